use super::*;

fn host_and_rail(text: &str) -> Option<(&str, &str)> {
    match Name::parse(text) {
        Name::Host { host, rail, .. } => Some((host, rail.unwrap_or_default())),
        _ => None,
    }
}

#[test]
fn hosts_and_rails_are_read_in_the_forms_that_fabrics_have() {
    for (text, host, rail) in [
        ("gpu017 mlx5_2 ", "gpu017", "mlx5_2"),
        ("store-3 HCA-1", "store-3", "HCA-1"),
        ("n1.example.org hfi1_0", "n1.example.org", "hfi1_0"),
        ("gpu017 ibp12s0 (rack 3)", "gpu017", "ibp12s0"),
        ("alpha1_HCA-1", "alpha1", "HCA-1"),
        ("alpha1-hca12", "alpha1", "hca12"),
        ("alpha1.mlx5_0", "alpha1", "mlx5_0"),
        (
            "alpha1.example.org:mlx5_10",
            "alpha1.example.org",
            "mlx5_10",
        ),
        ("rack1-n2/ibp12s0", "rack1-n2", "ibp12s0"),
        ("alpha1-ib0.example.org", "alpha1", "ib0"),
        ("alpha1  MT4119 ConnectX5", "alpha1", ""),
        ("alpha1 ConnectX-6 Mellanox Technologies", "alpha1", ""),
        ("cell01 C 192.0.2.3,192.0.2.4 HCA-1", "cell01", "HCA-1"),
        ("alpha1 rail b", "alpha1", "b"),
        ("ibnode01", "ibnode01", ""),
        ("rack1-ib01", "rack1-ib01", ""),
        ("node-ib1 mlx5_0", "node-ib1", "mlx5_0"),
        ("a.ib0.example.org", "a.ib0.example.org", ""),
        ("sun mlx5_0", "sun", "mlx5_0"),
        ("BlueField-07 mlx5_0", "BlueField-07", "mlx5_0"),
        ("MT0001 HCA-1", "MT0001", "HCA-1"),
        ("nvidia mlx5_0", "nvidia", "mlx5_0"),
    ] {
        assert_eq!(host_and_rail(text), Some((host, rail)), "{text}");
    }
}

#[test]
fn factory_default_and_malformed_names_make_no_host() {
    for text in [
        "",
        "MT4123 ConnectX6   Mellanox Technologies",
        "MT25408 ConnectX",
        "Mellanox Technologies Aggregation Node",
        "QLogic Infiniband HCA",
        "Voltaire HCA410Ex",
        "localhost HCA-1",
        "localhost_HCA-1",
        "Localhost.localdomain mlx5_0",
        "ubuntu HCA-1",
        "(none) HCA-1",
        " HCA-1",
        "_HCA-1",
        "mlx5_0",
        "gpu[1-9] mlx5_0",
        "-x mlx5_0",
        "é-é.é",
    ] {
        assert_eq!(host_and_rail(text), None, "{text}");
    }
}

#[test]
fn a_switch_is_read_with_its_card_and_chip() {
    for (text, name, chip) in [
        ("MF0;leaf12:MQM8700/U1", "leaf12", None),
        ("MF0;big-a:MCS8500/L02/U1", "big-a", Some("L02/U1")),
        ("SUN DCS 36P QDR sw-iba0 192.0.2.11", "sw-iba0", None),
        ("SUN IB QDR GW switch gw01 192.0.2.12", "gw01", None),
    ] {
        assert_eq!(Name::parse(text), Name::Switch { name, chip });
    }
    for text in [
        "Quantum Mellanox Technologies",
        "Sun DCS 36 QDR switch localhost",
        "SUN DCS 36P QDR 192.0.2.11",
        "MF0;:MQM8700/U1",
    ] {
        assert_eq!(Name::parse(text), Name::Factory, "{text}");
    }
}

#[test]
fn a_pattern_gives_names_that_read_back_and_are_not_renamed_twice() {
    let pattern: NamePattern = r"(?<host>[\w-]+)(?: (?<rail>.+))?".parse().unwrap();
    for (text, host, rail) in [("n1 top left", "n1", "top-left"), ("n-ib1", "n-ib1", "")] {
        let renamed = pattern.rename(text).unwrap();
        assert_eq!(host_and_rail(&renamed), Some((host, rail)));
        assert_eq!(pattern.rename(&renamed), None);
    }
    for text in ["#n1 a", "localhost a", "Vendor Aggregation Node"] {
        assert_eq!(pattern.rename(text), None, "{text}");
    }
}

#[test]
fn a_bad_pattern_is_refused() {
    let too_large = "(?<host>((a{999}){999}){999})";
    let [groups, long] =
        ["()".repeat(64), "a".repeat(16 << 10)].map(|end| format!("(?<host>a){end}"));
    for text in [
        "",
        "(",
        r"\w+",
        "(?<host>a)(?<rial>b)",
        too_large,
        &groups,
        &long,
    ] {
        assert!(text.parse::<NamePattern>().is_err(), "{text}");
    }
}
