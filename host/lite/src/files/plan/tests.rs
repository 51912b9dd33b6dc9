use super::*;

const PLAN: &str = "#\n# Topology file: generated on Fri Dec 25 03:12:09 2026\n#\n\n\
vendid=0x2c9\nswitchguid=0xb0(b0)\n\
Switch\t8 \"S-00000000000000b0\"\t\t# \"leaf #1\" enhanced port 0 lid 3 lmc 0\n\
[1]\t\"H-0000000000000010\"[2](12) \t\t# \"gpu001 mlx5_0\" lid 5 4xNDR\n\
[8]\t\"S-00000000000000a0\"[3]\t\t# \"spine\" lid 2 2xHDR\n\n\
switchguid=0xa0(a0)\n\
Switch\t8 \"S-00000000000000a0\"\t\t# \"spine\" base port 0 lid 2 lmc 0\n\
[3]\t\"S-00000000000000b0\"[8]\t\t# \"leaf #1\" lid 3 2xHDR\n\n\
caguid=0x10\nCa\t2 \"H-0000000000000010\"\t\t# \"gpu001 mlx5_0\"\n\
[2](12) \t\"S-00000000000000b0\"[1]\t\t# lid 5 lmc 0 \"leaf #1\" lid 3 4xNDR\n";

const CABLES: [&str; 2] = [
    r#""leaf #1" guid 0x00000000000000b0 port 1 to "gpu001 mlx5_0" guid 0x0000000000000012 port 2 4xNDR"#,
    r#""spine" guid 0x00000000000000a0 port 3 to "leaf #1" guid 0x00000000000000b0 port 8 2xHDR"#,
];

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let plan = read_plan(file.path()).map_err(|failure| failure.message)?;
    let show = |it: &PlannedCable| format!("{} {}", it.cable, it.rate.unwrap());
    Ok(plan.cables.iter().map(show).collect())
}

#[test]
fn a_plan_is_read_however_it_was_saved() {
    let header = "Cabling, as accepted\n[root@sm1 ~]# ibnetdiscover -g\nSwitch 3 was replaced\n\
                  ibwarn: [77] mad_rpc: failed\n[2026-12-25 03:12] saved\nChassis 1 (guid 0xb0)\n";
    let grouped = PLAN
        .replace("[8]", "[8][ext 2]")
        .replace("caguid", "Non-Chassis Nodes\ncaguid");
    for text in [
        PLAN.to_owned(),
        PLAN.replace('\t', ""),
        PLAN.replace('\t', "    "),
        PLAN.replace('\t', "\u{a0}"),
        PLAN.replace('\n', "\r\n"),
        PLAN.replace('\n', "\n    "),
        PLAN.replace("DR\n", "DR s=4 w=2 v=4 e=8\n"),
        PLAN.repeat(2),
        format!("\u{feff}{header}{grouped}$ exit"),
    ] {
        assert_eq!(read(&text).unwrap(), CABLES, "{text}");
    }
    let utf16: Vec<_> = PLAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).unwrap(), CABLES);
}

#[test]
fn the_list_of_ports_is_a_plan_too() {
    let ports = "SW     3  1 0x00000000000000b0 4x NDR - CA     5  2 0x0000000000000012 ( 'leaf #1' - 'gpu001 mlx5_0' )\n\
                 SW     3  2 0x00000000000000b0 4x ???                                    'leaf #1'\n\
                 SW     3  8 0x00000000000000b0 2x HDR - SW     2  3 0x00000000000000a0 ( 'leaf #1' - 'spine' )\n\
                 CA     5  2 0x0000000000000012 4x NDR - SW     3  1 0x00000000000000b0 ( 'gpu001 mlx5_0' - 'leaf #1' )\n";
    assert_eq!(read(ports).unwrap(), CABLES);
}

#[test]
fn a_switch_is_known_by_the_guid_of_its_port() {
    let cables = read(PLAN.replace("0xa0(a0)", "0xa0(c0)")).unwrap();
    let uplink = r#""leaf #1" guid 0x00000000000000b0 port 8 to "spine" guid 0x00000000000000c0 port 3 2xHDR"#;
    assert_eq!(cables, [CABLES[0], uplink]);
}

#[test]
fn a_damaged_plan_is_refused_with_its_cause() {
    for (text, cause) in [
        (String::new(), "it lists no cable"),
        ("gpu001\ngpu002\n".into(), "it lists no cable"),
        (
            PLAN.replace("[2](12) \t\t#", "[2] #"),
            "line 8: a port's line",
        ),
        (
            PLAN.replace("[1]\t\"H", "[999]\t\"H"),
            "line 8: a port's line",
        ),
        (PLAN.replace("[1]\t\"H", "\"H"), "line 8: a port's line"),
        (
            PLAN.replace("[1]\t\"H", "[1]\n\"H"),
            "line 8: a port's line",
        ),
        (
            PLAN.replace("b0\"[8]", "b0\"[7]"),
            "already has another cable",
        ),
        (
            PLAN[..PLAN.find("switchguid=0xa0").unwrap()].into(),
            "may be cut short",
        ),
        (
            PLAN[PLAN.find("[1]").unwrap()..].into(),
            "before any Switch",
        ),
    ] {
        let message = read(&text).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_plan_has_a_size_limit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_BYTES as u64 + 1).unwrap();
    let message = read_plan(file.path()).unwrap_err().message;
    assert!(message.ends_with("larger than the limit of 64 MiB"));
}

#[test]
fn the_first_rate_that_cannot_be_read_gives_a_warning() {
    let warning = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let (plan, warning) = read_with_warning(file.path()).unwrap();
        assert_eq!(plan.cables[0].rate, None, "{text}");
        warning.map(|failure| failure.message)
    };
    let row = |rate| format!("SW 3 1 0xb0 {rate} - CA 5 2 0x12 ( 'leaf' - 'gpu001 mlx5_0' )\n");
    for rate in ["4xHDR10", "5xHDR", "HDR100", "400G"] {
        for (text, line) in [(PLAN.replace("4xNDR", rate), 8), (row(rate), 1)] {
            let message = warning(&text).unwrap();
            assert!(
                message.contains(&format!("line {line}: '{rate}'")),
                "{message}"
            );
        }
    }
    for rate in ["4x???", "??HDR", "?????", "4x??? s=4 w=2 v=4", ""] {
        assert_eq!(warning(&PLAN.replace("4xNDR", rate)), None, "{rate}");
    }
    assert_eq!(warning(&row("4x ???")), None);
}
