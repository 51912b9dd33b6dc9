//! `--pcap`, read by tshark and by `decode`.

use std::fs;
use std::process::Command;

use crate::{Scratch, ask, column, finish, on_both_fabrics, run, start, traps_set};

/// Records a tour as far as its first death.
fn record(scratch: &Scratch, fabric: &str) -> String {
    let capture = scratch.path("tour.pcap");
    let mut watch = start(&format!(
        "--json --sim tour --fabric {fabric} --pcap {capture}"
    ));
    watch.expect_event("port_down");
    assert!(watch.terminate().success());
    capture
}

#[test]
fn decode_reads_back_the_subscriptions_the_table_and_the_reports() {
    on_both_fabrics(|fabric| {
        let scratch = Scratch::new();
        let capture = record(&scratch, fabric);
        assert_eq!(traps_set(&capture, true), [64, 65, 66, 67, 128, 144, 145]);
        let mads = run(&format!("decode --json {capture}"), 0).events();
        let report = mads.iter().find(|mad| mad["event"] == "port_down").unwrap();
        assert_eq!(report["fabric"], fabric);
        assert!(
            mads.iter()
                .any(|mad| (&mad["method"], &mad["tid"], &mad["dlid"])
                    == (&"ReportResp".into(), &report["tid"], &report["slid"]))
        );

        let segments = mads
            .iter()
            .filter(|mad| mad["attribute"] == "NodeRecord" && mad["rmpp"] == "data");
        let rows: Vec<_> = segments
            .filter_map(|mad| mad["records"].as_array())
            .flatten()
            .cloned()
            .collect();
        let nodes = ask(&format!("nodes --json --sim quiet --fabric {fabric}"), 0).events();
        let (mut decoded, mut listed) = (column(&rows, "name"), column(&nodes, "name"));
        decoded.sort_unstable();
        decoded.dedup();
        listed.sort_unstable();
        assert_eq!(decoded, listed);
    });
}

#[test]
fn tshark_reads_what_decode_reads_and_decode_reads_its_pcapng() {
    let scratch = Scratch::new();
    let capture = record(&scratch, "ib");
    let tshark = || {
        let mut command = Command::new("tshark");
        command.arg("-r").arg(scratch.file("tour.pcap"));
        command
    };
    let fields = "-T fields -e infiniband.mad.transactionid -e infiniband.lrh.slid -e infiniband.notice.trapnumberdeviceid";
    let dissected = finish(tshark().args(fields.split(' ')), 0).stdout();
    let mads = run(&format!("decode --json {capture}"), 0).events();
    assert_eq!(dissected.lines().count(), mads.len());
    for (line, mad) in dissected.lines().zip(&mads) {
        let trap = mad["trap"]
            .as_u64()
            .map(|trap| format!("{trap:#06x}"))
            .unwrap_or_default();
        assert!(
            line.starts_with(&format!(
                "{}\t{}\t{trap}",
                crate::text(&mad["tid"]),
                mad["slid"]
            )),
            "{line} is not {mad}"
        );
    }

    finish(
        tshark()
            .args(["-F", "pcapng", "-w"])
            .arg(scratch.file("saved")),
        0,
    );
    let saved = run(&format!("decode --json {}", scratch.path("saved")), 0).events();
    assert_eq!(column(&saved, "tid"), column(&mads, "tid"));
}

#[test]
fn the_key_is_in_no_capture() {
    let scratch = Scratch::new();
    let capture = scratch.path("pcap");
    run(
        &format!("nodes --sim silent -t 1500 --smkey 0xa1a2a3a4a5a6a7a8 --pcap {capture}"),
        3,
    );
    assert_ne!(run(&format!("decode {capture}"), 0).stdout(), "");
    let bytes = fs::read(scratch.file("pcap")).unwrap();
    assert!(
        !bytes
            .windows(8)
            .any(|window| window == 0xa1a2_a3a4_a5a6_a7a8_u64.to_be_bytes())
    );
}

#[test]
fn a_capture_that_is_cut_short_is_decoded_as_far_as_it_goes() {
    let scratch = Scratch::new();
    ask(
        &format!("nodes --sim quiet --pcap {}", scratch.path("whole")),
        0,
    );
    let whole = run(&format!("decode --json {}", scratch.path("whole")), 0).events();
    let bytes = fs::read(scratch.file("whole")).unwrap();
    let cut = run(
        &format!(
            "decode --json {}",
            scratch.write("cut", &bytes[..bytes.len() - 9])
        ),
        2,
    );
    assert_eq!(cut.events(), whole[..whole.len() - 1]);
    assert!(
        cut.stderr()
            .contains(&format!("cut, packet {}: ", whole.len()))
    );

    let mut ethernet = bytes;
    ethernet[20..24].fill(0);
    assert!(
        run(&format!("decode {}", scratch.write("other", ethernet)), 2)
            .stderr()
            .contains("not ERF")
    );
}
