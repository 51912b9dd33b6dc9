//! Reads host, adapter and switch names from node descriptions.

/// The default host names of installers and images.
const DEFAULT_NAMES: [&str; 14] = [
    "almalinux",
    "archlinux",
    "centos",
    "debian",
    "fedora",
    "infiniband",
    "install",
    "linux",
    "localhost",
    "mellanox",
    "rhel",
    "rocky",
    "ubuntu",
    "ubuntu-server",
];
/// The prefixes of adapters' names. Such a name also contains a digit.
const DEVICES: [&str; 9] = [
    "hca", "hfi", "ib", "ipath", "mlx", "mthca", "opa", "qib", "roce",
];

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
    /// Reads a host's name, alone or followed by an adapter's. Any other text names no host,
    /// which rules out factory names without a list of them.
    pub fn of(description: &'a str) -> Option<Self> {
        let mut words = description.split_whitespace();
        let (host, device) = (words.next()?, words.next());
        let short = host.split('.').next()?;
        let is_host = host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && host
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
            && !(DEFAULT_NAMES.iter()).any(|name| name.eq_ignore_ascii_case(short));
        // The description of a host without a name is only its adapter's name.
        let is_valid_device = device.map_or(!is_bare_device(host), is_device);
        (is_host && is_valid_device).then_some(Self { host, device })
    }
}

fn is_device(word: &str) -> bool {
    let begins = |stem: &&str| {
        word.get(..stem.len())
            .is_some_and(|it| it.eq_ignore_ascii_case(stem))
    };
    DEVICES.iter().any(begins) && word.contains(|c: char| c.is_ascii_digit())
}

/// Stricter than [`is_device`], because `ibnode01` and `opa12` may well be hosts.
fn is_bare_device(word: &str) -> bool {
    is_device(word) && (word.contains('_') || word.starts_with("HCA-"))
}

/// A switch's name without what its firmware adds: `MF0;leaf12:MQM8700/U1` is `leaf12`.
/// `None` for a factory name, which every unmanaged switch of a model shares.
pub fn switch_name(description: &str) -> Option<&str> {
    let name = match description.split_once(';') {
        Some((_, rest)) => rest.split(':').next()?,
        None => description,
    };
    let is_factory = name.contains("Mellanox Technologies") || name.starts_with("OmniPth");
    Some(name.trim()).filter(|name| !name.is_empty() && !is_factory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_in_the_forms_that_fabrics_have() {
        for (description, host) in [
            ("gpu017 mlx5_2 ", "gpu017"),
            ("ai400x-3 HCA-1", "ai400x-3"),
            ("n1.example.org hfi1_0", "n1.example.org"),
            ("ibnode01", "ibnode01"),
            ("gpu017 ibp12s0 (rack 3)", "gpu017"),
        ] {
            assert_eq!(Rail::of(description).map(|rail| rail.host), Some(host));
        }
    }

    #[test]
    fn factory_default_and_hostile_names_make_no_host() {
        for description in [
            "",
            "MT4123 ConnectX6   Mellanox Technologies",
            "Mellanox Technologies Aggregation Node",
            "QLogic Infiniband HCA",
            "localhost HCA-1",
            "Localhost.localdomain mlx5_0",
            "ubuntu HCA-1",
            "(none) HCA-1",
            " HCA-1",
            "mlx5_0",
            "gpu[1-9] mlx5_0",
            "-x mlx5_0",
        ] {
            assert_eq!(Rail::of(description), None, "{description}");
        }
    }

    #[test]
    fn a_switch_name_loses_what_the_firmware_adds() {
        assert_eq!(switch_name("MF0;leaf12:MQM8700/U1"), Some("leaf12"));
        assert_eq!(switch_name("Quantum Mellanox Technologies"), None);
    }
}
