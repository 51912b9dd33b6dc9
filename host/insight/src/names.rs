//! Hosts, adapters and switches, as the client's [`Name`] reads them.

use std::ops::Range;

use ibwatch_client::{Name, NameForm};

/// A host's adapter, as its description or the node-name-map gives it.
///
/// ```
/// use ibwatch_insight::Rail;
///
/// assert_eq!(Rail::of("gpu017 mlx5_2"), Some(Rail { host: "gpu017", device: Some("mlx5_2") }));
/// assert_eq!(Rail::of("MT4123 ConnectX6 Mellanox Technologies"), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rail<'a> {
    /// The host: letters, digits, `.`, `-` and `_` only.
    pub host: &'a str,
    /// The adapter, such as `mlx5_2` or `HCA-3`.
    pub device: Option<&'a str>,
}

impl<'a> Rail<'a> {
    /// The host and adapter in a description, if it names a host.
    pub fn of(description: &'a str) -> Option<Self> {
        match Name::parse(description) {
            Name::Host { host, rail, .. } => Some(Self { host, device: rail }),
            _ => None,
        }
    }
}

/// What [`Name`] has read from a port's name. Reading is most of a survey's work, so it is done once.
#[derive(Clone, Debug, Default)]
pub(crate) struct ParsedName {
    /// Where the host and the adapter are in the name. Each is empty if there is none.
    host: Range<usize>,
    device: Range<usize>,
    pub(crate) is_aggregation_node: bool,
    /// Whether [`Name::possible_hosts`] can give any.
    pub(crate) may_suggest_hosts: bool,
}

impl ParsedName {
    pub(crate) fn of(text: &str) -> Self {
        let range = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        let mut parsed = Self::default();
        match Name::parse(text) {
            Name::Host {
                host, rail, form, ..
            } => {
                (parsed.host, parsed.device) = (range(host), rail.map_or(0..0, range));
                parsed.may_suggest_hosts = form == NameForm::Bare;
            }
            Name::AggregationNode => parsed.is_aggregation_node = true,
            Name::Other(_) => parsed.may_suggest_hosts = true,
            _ => {}
        }
        parsed
    }

    /// The same as [`Rail::of`], for the text that was read.
    pub(crate) fn rail<'a>(&self, text: &'a str) -> Option<Rail<'a>> {
        let part = |range: &Range<usize>| text.get(range.clone()).filter(|it| !it.is_empty());
        let (host, device) = (part(&self.host)?, part(&self.device));
        Some(Rail { host, device })
    }
}

/// A switch's name without what its firmware adds. The chips of a director share it.
/// `None` for a factory name, which every unmanaged switch of a model shares.
///
/// ```
/// use ibwatch_insight::switch_name;
///
/// assert_eq!(switch_name("MF0;leaf12:MQM8700/U1"), Some("leaf12"));
/// assert_eq!(switch_name("rack 7 top"), Some("rack 7 top"));
/// assert_eq!(switch_name("Quantum Mellanox Technologies"), None);
/// ```
pub fn switch_name(description: &str) -> Option<&str> {
    match Name::parse(description) {
        Name::Switch { name, .. } => Some(name),
        Name::Factory => None,
        _ => Some(description.trim()).filter(|name| !name.is_empty()),
    }
}

/// A switch's name, with its card and chip if it has several: `big-a/L02/U1`.
pub fn switch_label(description: &str) -> Option<String> {
    match Name::parse(description) {
        Name::Switch {
            name,
            chip: Some(chip),
            ..
        } => Some(format!("{name}/{chip}")),
        _ => switch_name(description).map(String::from),
    }
}
