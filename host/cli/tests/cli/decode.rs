//! `decode` on hex text.

use std::fs;
use std::io::{self, Write};

use ibwatch_lab::{Process, Value};
use serde_json::json;

use crate::{Scratch, column, from_windows, ibwatch, run};

const CAPTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../sa-core/tests/captures");

fn hex(name: &str) -> String {
    fs::read_to_string(format!("{CAPTURES}/{name}.hex"))
        .unwrap()
        .trim()
        .into()
}

fn decode(options: &str, contents: impl AsRef<[u8]>, status: i32) -> Process {
    let scratch = Scratch::new();
    run(
        &format!("decode {options} {}", scratch.write("mads.hex", contents)),
        status,
    )
}

#[track_caller]
fn assert_holds(actual: &Value, expected: &Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[field], value, "{field} in {actual}");
    }
}

#[test]
fn a_report_gives_its_header_and_its_event() {
    for (name, expected) in [
        (
            "report_65",
            json!({"method": "Report", "attribute": "Notice", "status": 0, "tid": "0x0000000202dab002",
            "event": "port_down", "trap": 65, "gid": "fe80::10:b", "guid": "0x000000000010000b", "issuer_lid": 1}),
        ),
        (
            "report_66",
            json!({"event": "group_created", "mgid": "ff12:abcd:ffff::1234"}),
        ),
        ("report_128", json!({"event": "link_changed", "lid": 3})),
        (
            "report_144",
            json!({"event": "capabilities_changed", "lid": 7, "capability_mask": "0x0050c048"}),
        ),
        (
            "report_257",
            json!({"event": "bad_pkey", "lid1": 8, "lid2": 9, "key": "0x8001", "qp2": 0x49}),
        ),
        (
            "reportresp_65",
            json!({"method": "ReportResp", "event": null}),
        ),
        (
            "getresp_noderecord_dead",
            json!({"method": "GetResp", "status": 0x300}),
        ),
    ] {
        assert_holds(&decode("--json", hex(name), 0).events()[0], &expected);
    }
}

#[test]
fn every_kind_of_record_is_shown() {
    for (name, expected) in [
        (
            "getresp_classportinfo",
            json!({"capability_mask": "0x2602", "resp_time": 16}),
        ),
        (
            "set_unsubscribe",
            json!({"subscribe": false, "trap": 65535, "qpn": 1, "resp_time": 19}),
        ),
        (
            "getresp_informinforecord",
            json!({"subscriber_gid": "fe80::10:3", "subscribe": true}),
        ),
        (
            "getresp_noderecord",
            json!({"lid": 9, "guid": "0x000000000010000b", "name": "H5", "type": "ca"}),
        ),
        (
            "getresp_pathrecord",
            json!({"dgid": "fe80::10:b", "dlid": 9, "slid": 5, "pkey": "0xffff"}),
        ),
        (
            "links/portinforecord_switch_1x_hdr",
            json!({"end_port_lid": 6, "port": 2, "rate": "1xHDR", "enabled_rate": "1xHDR"}),
        ),
        (
            "getresp_sminforecord",
            json!({"lid": 1, "act_count": 147, "state": 3}),
        ),
        (
            "getresp_mcmemberrecord_join",
            json!({"mgid": "ff12:abcd:ffff::1234", "mlid": 0xc001}),
        ),
    ] {
        assert_holds(
            &decode("--json", hex(name), 0).events()[0]["records"][0],
            &expected,
        );
    }
}

#[test]
fn the_padding_of_a_table_is_not_taken_for_records() {
    for (table, records) in [
        ("informinforecord_empty", 0),
        ("informinforecord_2", 2),
        ("informinforecord_3", 3),
        ("noderecord_truncated", 1),
    ] {
        let mads = decode("--json", hex(&format!("gettableresp_{table}")), 0).events();
        assert_eq!(
            mads[0]["records"].as_array().map_or(0, Vec::len),
            records,
            "{table}"
        );
    }
}

#[test]
fn omni_path_is_detected_by_its_base_version() {
    let header = format!("80038006 00000000 0000000000000007 0002{}", "00".repeat(38));
    let notice = "84000004 0041 0000 00010002 00000000 fe80000000000000 00117501010000aa fe80000000000000 0011750101000042";
    let mads = decode(
        "--json",
        format!("{header} {notice} {}", "00".repeat(16)),
        0,
    )
    .events();
    assert_holds(
        &mads[0],
        &json!({"fabric": "opa", "event": "port_down", "gid": "fe80::11:7501:100:42", "issuer_lid": 0x1_0002}),
    );
}

#[test]
fn text_has_the_same_facts() {
    let lines = decode(
        "",
        format!("{}\n{}", hex("report_65"), hex("getresp_noderecord_dead")),
        0,
    )
    .stdout();
    assert!(lines.starts_with("line=1 Report(Notice) tid=0x0000000202dab002 "));
    assert!(lines.contains("\n    port_down guid 0x000000000010000b gid fe80::10:b (trap 65)\n"));
    assert!(lines.contains("line=2 GetResp(NodeRecord) status=0x0300 (no records) "));
}

#[test]
fn no_key_is_shown() {
    let mut trusted = hex("set_subscribe_256");
    trusted.replace_range(72..88, "0102030405060708");
    for options in ["", "--json"] {
        let decoded = decode(
            options,
            format!("{trusted}\n{}\n{trusted}x", hex("report_256")),
            2,
        );
        assert!(decoded.stdout().contains("bad_mkey"));
        assert!(!(decoded.stdout() + &decoded.stderr()).contains("02030405060708"));
    }
}

#[test]
fn hex_is_read_as_people_paste_it() {
    let plain = hex("report_64");
    let bytes: Vec<_> = (0..256)
        .map(|at| format!("0x{}", &plain[2 * at..][..2]))
        .collect();
    let pasted = format!(
        "# from the log\n\n{}\n\t{} # again\n",
        plain.to_uppercase(),
        bytes.join(", ")
    );
    for contents in [pasted.clone().into_bytes(), from_windows(&pasted)] {
        assert_eq!(
            column(&decode("--json", contents, 0).events(), "event"),
            ["port_up"; 2]
        );
    }
}

#[test]
fn a_bad_line_is_named_and_the_others_are_still_decoded() {
    let good = hex("report_65");
    let lines = [
        &good,
        "not hex",
        &good[..101],
        &good[..200],
        &good.repeat(2),
        &"0".repeat(1 << 20),
        &good.replacen("0103", "0181", 1),
        &good,
    ];
    let decoded = decode("--json", lines.join("\n"), 2);
    let numbers: Vec<_> = decoded
        .events()
        .iter()
        .map(|mad| mad["line"].clone())
        .collect();
    assert_eq!(numbers, [1, 8]);
    let stderr = decoded.stderr();
    assert_eq!(stderr.lines().count(), 6);
    for ((number, cause), error) in (2..)
        .zip([
            "not a hex digit",
            "whole bytes",
            "needs 80",
            "at most 256",
            "longer than",
            "class",
        ])
        .zip(stderr.lines())
    {
        assert!(
            error.contains(&format!("mads.hex, line {number}: ")) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_line_from_a_pipe_is_decoded_before_the_next_comes() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut decode = Process::spawn(ibwatch("decode --json -").stdin(reader));
    for (name, event) in [("report_65", "port_down"), ("report_64", "port_up")] {
        writeln!(writer, "{}", hex(name)).unwrap();
        decode.expect_event(event);
    }
    drop(writer);
    assert!(decode.wait().success());
}

#[test]
fn what_is_no_file_of_mads_is_refused() {
    for (path, cause) in [
        ("/dev/zero", "binary data"),
        ("/", "cannot read /"),
        ("/nonexistent", "cannot read /nonexistent"),
    ] {
        assert!(run(&format!("decode {path}"), 2).stderr().contains(cause));
    }
    assert_eq!(decode("", "", 0).stdout(), "");
}
