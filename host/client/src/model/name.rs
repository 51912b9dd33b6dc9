//! Reads hosts, rails and switches from node descriptions. No other code parses a name.

mod pattern;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::net::Ipv4Addr;

use sa_core::id::Description;

pub use self::pattern::{NamePattern, NamePatternError};
use crate::Peer;

/// The default host names of installers and images.
const DEFAULT_HOSTS: [&str; 13] = [
    "almalinux",
    "archlinux",
    "centos",
    "debian",
    "fedora",
    "infiniband",
    "install",
    "linux",
    "localhost",
    "rhel",
    "rocky",
    "ubuntu",
    "ubuntu-server",
];
/// The first words of factory names, besides models.
const VENDORS: [&str; 4] = ["mellanox", "nvidia", "qlogic", "voltaire"];
/// The prefixes of adapters' names.
const DEVICES: [&str; 12] = [
    "hca", "hfi", "ib", "ipath", "mlx", "mthca", "nic", "opa", "port", "qib", "rail", "roce",
];
/// The words between `SUN` and the name of such a switch.
const SUN_MODEL_WORDS: [&str; 7] = ["dcs", "ib", "36", "36p", "qdr", "gw", "switch"];
/// The second word of a name that states its host and rail: `gpu017 rail b`.
const RAIL: &str = "rail";

/// What a node description, or a name from a node-name-map, says of its node.
///
/// ```
/// use ibwatch_client::Name;
///
/// for text in ["gpu017 mlx5_2", "gpu017.mlx5_2", "gpu017_mlx5_2"] {
///     let Name::Host { host, rail, .. } = Name::parse(text) else { panic!() };
///     assert_eq!((host, rail), ("gpu017", Some("mlx5_2")));
/// }
/// assert_eq!(Name::parse("MT4123 ConnectX6 Mellanox Technologies"), Name::Factory);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Name<'a> {
    /// A host's adapter. A switch that is described by one word reads the same.
    #[non_exhaustive]
    Host {
        /// Letters, digits, `.`, `-` and `_` only.
        host: &'a str,
        /// The adapter, such as `mlx5_2` or `HCA-3`.
        rail: Option<&'a str>,
        /// How the text sets the host apart.
        form: NameForm,
    },
    /// A managed switch, or one chip of it.
    #[non_exhaustive]
    Switch {
        /// The name of the chassis.
        name: &'a str,
        /// The card and chip, such as `L02/U1`, in a chassis that has several.
        chip: Option<&'a str>,
    },
    /// The SHARP aggregation node inside a switch.
    AggregationNode,
    /// A name that every device of a model shares.
    Factory,
    /// Any other text, of which this is the first word.
    Other(&'a str),
}

/// How a [`Name`] sets its host apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NameForm {
    /// `gpu017`. The word may end in a rail's name that we do not recognise.
    Bare,
    /// `gpu017 mlx5_2` or `gpu017_HCA-3`.
    WithAdapter,
    /// `gpu017 rail b`, as a [`NamePattern`] writes it. It overrides the node's own description.
    Explicit,
}

impl<'a> Name<'a> {
    /// Reads `text`.
    pub fn parse(text: &'a str) -> Self {
        let text = text.trim();
        let mut words = text.split_whitespace();
        let first = words.next().unwrap_or_default();
        if Description::new(text.as_bytes()).is_aggregation_node() {
            Self::AggregationNode
        } else if first.contains(';') {
            managed_switch(text)
        } else if is_sun_switch(text) {
            let name = words.find(|word| !is_one_of(word, &SUN_MODEL_WORDS));
            name.filter(|name| is_host(name) && !is_address(name))
                .map_or(Self::Factory, |name| Self::Switch { name, chip: None })
        } else if is_factory(first, words.next().unwrap_or_default()) {
            Self::Factory
        } else if let Some((host, rail, form)) = adapter(text) {
            Self::Host { host, rail, form }
        } else if text.contains("Mellanox Technologies") {
            Self::Factory
        } else {
            Self::Other(first)
        }
    }

    /// Reads `text`, given the `other` name of a renamed port. `oss-ib1` is not split into a host
    /// and a rail if the other name is `oss-ib1 HCA-1`.
    pub fn parse_with(text: &'a str, other: Option<&'a str>) -> Self {
        let name = Self::parse(text);
        let word = Self::without_domain(first_word(text));
        let is_word = |host| Self::without_domain(host).eq_ignore_ascii_case(word);
        let is_split = matches!(name, Self::Host { host, .. } if !is_word(host));
        match other.filter(|_| is_split).map(Self::parse) {
            Some(whole @ Self::Host { host, .. }) if is_word(host) => whole,
            _ => name,
        }
    }

    /// The first word of `text`, if [`parse`](Self::parse) splits it into a host and a rail.
    /// The whole word may still be a host's name.
    pub fn unsplit_word(text: &str) -> Option<&str> {
        let word = first_word(text);
        matches!(Name::parse(text), Name::Host { host, .. } if host != word).then_some(word)
    }

    /// The host or chassis, or else the first word of free text.
    pub fn owner(self) -> Option<&'a str> {
        match self {
            Self::Host { host: name, .. } | Self::Switch { name, .. } | Self::Other(name) => {
                Some(name)
            }
            Self::AggregationNode | Self::Factory => None,
        }
    }

    /// The hosts that this port may belong to, although its name does not say so in a known form.
    /// The shortest is first: `rack1` and `rack1-n2` for `rack1-n2-b`, and `n2` for `n2.b`. A number
    /// is no rail, so `hpc-001` has none. Nor has a port whose `other` name confirms its host.
    pub fn possible_hosts(self, other: Option<&str>) -> impl Iterator<Item = &'a str> + use<'a> {
        let (word, whole) = match self {
            Self::Host {
                host,
                form: NameForm::Bare,
                ..
            } if !other.is_some_and(|other| confirms_host(other, host)) => {
                let short = Self::without_domain(host);
                (short, Self::has_one_dot(host).then_some(short))
            }
            Self::Other(word) => (word, Some(word)),
            _ => ("", None),
        };
        let separators = word.match_indices(|c: char| !c.is_alphanumeric());
        separators
            .filter(move |(at, it)| word[at + it.len()..].starts_with(char::is_alphabetic))
            .map(move |(at, _)| &word[..at])
            .chain(whole)
    }

    /// Whether what follows the dot may be a rail as well as a domain.
    pub(crate) fn has_one_dot(host: &str) -> bool {
        host.matches('.').count() == 1
    }

    /// `host` with ever more of its domain, but not all: `a` and `a.site1` for `a.site1.org`.
    pub fn abbreviations(host: &str) -> impl Iterator<Item = &str> {
        let dots = host.match_indices('.').filter(|_| !is_address(host));
        dots.map(|(at, _)| &host[..at])
    }

    /// `a` for `a.site1.org`.
    pub fn without_domain(host: &str) -> &str {
        Self::abbreviations(host).next().unwrap_or(host)
    }

    /// The targets that find a port of the name `text`.
    pub(crate) fn targets(
        text: &'a str,
        other: Option<&'a str>,
    ) -> impl Iterator<Item = Cow<'a, str>> {
        let parsed = Self::parse_with(text, other);
        let word = literal_owner(text).or_else(|| Self::unsplit_word(text));
        let short = word.and_then(|word| Some(word.split_once('.')?.0));
        let owners = parsed.owner().into_iter();
        let owners = owners.flat_map(|owner| Self::abbreviations(owner).chain([owner]));
        let owners = owners.chain([text]).chain(word).chain(short);
        let mut chips = Vec::new();
        if let Self::Switch {
            name,
            chip: Some(chip),
        } = parsed
        {
            let card = chip.split_once('/').map(|(card, _)| card);
            let parts = card.into_iter().chain([chip]);
            chips.extend(parts.map(|part| Cow::Owned(format!("{name}/{part}"))));
        }
        owners.map(Cow::Borrowed).chain(chips)
    }
}

/// Each name of `peer`, with its other name if it has been renamed.
pub(crate) fn names_of(peer: &Peer) -> impl Iterator<Item = (&str, Option<&str>)> {
    let (name, description) = (peer.name.as_deref(), peer.description.as_deref());
    let pairs = [(name, description), (description, name)].into_iter();
    pairs.filter_map(|(text, other)| Some((text?, other)))
}

/// The word that finds a port however its name is read: the first, or a managed switch's name.
fn literal_owner(text: &str) -> Option<&str> {
    match text.split_once(';') {
        Some((prefix, rest)) if !prefix.contains(' ') => rest.split(':').next(),
        _ if text.contains("Mellanox Technologies") || is_sun_switch(text) => None,
        _ => text.split(' ').next(),
    }
}

/// Whether `text` names an adapter of `host`, with or without a domain.
fn confirms_host(text: &str, host: &str) -> bool {
    let Name::Host {
        host: full, form, ..
    } = Name::parse(text)
    else {
        return false;
    };
    let mut names = Name::abbreviations(full).chain([full]);
    form != NameForm::Bare && names.any(|name| name.eq_ignore_ascii_case(host))
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

fn is_sun_switch(text: &str) -> bool {
    let second = text.split_whitespace().nth(1).unwrap_or_default();
    first_word(text).eq_ignore_ascii_case("sun") && is_one_of(second, &SUN_MODEL_WORDS)
}

/// Before an adapter's name, even a vendor or a model is a host: `BlueField-07 mlx5_0`.
fn is_factory(first: &str, second: &str) -> bool {
    // `Voltaire HCA410Ex` is a model.
    let is_adapter = second == RAIL || (is_certain_device(second) && !second.starts_with("HCA4"));
    !is_adapter && (is_model(first) || is_one_of(first, &VENDORS) || first.starts_with("OmniPth"))
}

/// `MF0;leaf12:MQM8700/U1`, or `MF0;big-a:MCS8500/L02/U1` in a director.
fn managed_switch(text: &str) -> Name<'_> {
    let rest = text.split_once(';').map_or(text, |(_, rest)| rest);
    let (name, model) = rest.split_once(':').unwrap_or((rest, ""));
    let chip = model.split_once('/').map(|(_, chip)| chip);
    match name.trim() {
        "" => Name::Factory,
        name => Name::Switch {
            name,
            chip: chip.filter(|chip| !matches!(*chip, "" | "U1")),
        },
    }
}

fn adapter(text: &str) -> Option<(&str, Option<&str>, NameForm)> {
    let mut words = text.split_whitespace();
    let first = words.next()?;
    let (host, rail, form) = match words.next() {
        Some(RAIL) => (first, words.next(), NameForm::Explicit),
        Some(word) if is_device(word) => (first, Some(word), NameForm::WithAdapter),
        // Exadata: `cell01 C 192.0.2.3 HCA-1`.
        Some("S" | "C") => {
            let rail = words.next_back().filter(|word| is_device(word))?;
            (first, Some(rail), NameForm::WithAdapter)
        }
        Some(word) if !is_model(word) && !word.eq_ignore_ascii_case("hca") => return None,
        model => match split_device(first) {
            Some((host, rail)) => (host, Some(rail), NameForm::WithAdapter),
            None if model.is_some() => (first, None, NameForm::WithAdapter),
            // The description of a host without a name is only its adapter's name.
            None if is_device(first) && (first.contains('_') || first.starts_with("HCA-")) => {
                return None;
            }
            None => (first, None, NameForm::Bare),
        },
    };
    is_host(host).then_some((host, rail, form))
}

/// Splits a word such as `gpu017_HCA-3` or `gpu017-ib0.example.org` into host and adapter.
fn split_device(word: &str) -> Option<(&str, &str)> {
    let mut separators = word.match_indices(['_', '.', '-', ':', '/']);
    separators.find_map(|(at, _)| {
        let device = word[at + 1..].split('.').next()?;
        // `ib0.example.org` after a dot is a domain.
        let is_domain = word[at..].starts_with('.') && word[at + 1..].contains('.');
        (is_certain_device(device) && !is_domain).then_some((&word[..at], device))
    })
}

fn is_host(word: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(is_allowed)
        && !is_one_of(Name::without_domain(word), &DEFAULT_HOSTS)
}

fn is_device(word: &str) -> bool {
    let has_stem = |stem: &&str| strip_prefix(word, stem).is_some();
    DEVICES.iter().any(has_stem) && word.contains(|c: char| c.is_ascii_digit())
}

/// Stricter than [`is_device`], because `rack1-ibnode1` and `rack1-ib01` may well be hosts.
fn is_certain_device(word: &str) -> bool {
    DEVICES.iter().any(|stem| {
        let rest = strip_prefix(word, stem).unwrap_or_default();
        match (*stem, rest.trim_start_matches(['-', '_']).as_bytes()) {
            (_, [digit]) => digit.is_ascii_digit(),
            ("hca" | "hfi" | "mlx", [digit, ..]) => digit.is_ascii_digit(),
            // Named by its PCI address or slot: `ibp12s0`, `ibs3`.
            ("ib" | "roce", [b'p' | b's', digit, ..]) => digit.is_ascii_digit(),
            _ => false,
        }
    })
}

/// `MT4119` or `ConnectX-5`. The case counts, because `mt0001` may be a host.
fn is_model(word: &str) -> bool {
    let is_number = |rest: &str| rest.len() >= 4 && rest.bytes().all(|b| b.is_ascii_digit());
    word.strip_prefix("MT").is_some_and(is_number)
        || word.starts_with("ConnectX")
        || word.starts_with("BlueField")
}

fn is_address(word: &str) -> bool {
    word.parse::<Ipv4Addr>().is_ok()
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|one| one.eq_ignore_ascii_case(word))
}

/// Ignores the case.
pub(crate) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The characters by which names are compared.
pub(crate) fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// All that [`fold`] gives.
pub(crate) fn folded(name: &str) -> String {
    match name.is_ascii() {
        true => name.to_ascii_lowercase(),
        false => fold(name).collect(),
    }
}
