//! However `watch` is stopped it unsubscribes, as its own capture shows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use ibwatch_lab::{Process, Signal, eventually};
use rustix::process::{Pid, kill_process};

use crate::{IBWATCH, Scratch, ibwatch, on_both_fabrics, start, traps_set};

const STANDARD: [u64; 7] = [64, 65, 66, 67, 128, 144, 145];

/// A watcher whose standard output the test holds itself.
struct Piped(Child);

impl Piped {
    fn start(args: &str, stdout: impl Into<Stdio>) -> Self {
        Self(
            ibwatch(args)
                .stdout(stdout)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    fn status(&mut self) -> Option<i32> {
        eventually("it ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// How many MADs of this method a capture that is still being written holds.
fn count(capture: &str, method: &str) -> usize {
    let decoded = ibwatch(&format!("decode {capture}"))
        .output()
        .unwrap()
        .stdout;
    String::from_utf8(decoded)
        .unwrap()
        .matches(&format!(" {method}("))
        .count()
}

#[test]
fn every_signal_unsubscribes_and_exits_0() {
    on_both_fabrics(|fabric| {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
            let scratch = Scratch::new();
            let capture = scratch.path("pcap");
            let mut watch = Process::spawn(&mut ibwatch(&format!(
                "--json --sim quiet --fabric {fabric} --pcap {capture}"
            )));
            watch.expect_event("subscribed");
            watch.signal(signal);
            assert_eq!(watch.wait().code(), Some(0));
            assert_eq!(traps_set(&capture, false), STANDARD);
        }
    });
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let mut watch =
        Process::spawn(Command::new("nohup").args([IBWATCH, "--json", "--sim", "tour"]));
    watch.expect_event("subscribed");
    watch.signal(Signal::HUP);
    watch.expect_event("port_up");
}

#[test]
fn a_closed_pipe_is_noticed_while_nothing_happens() {
    let scratch = Scratch::new();
    let capture = scratch.path("pcap");
    let mut watch = Piped::start(&format!("--sim quiet --pcap {capture}"), Stdio::piped());
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("synced")));
    drop(lines);
    assert_eq!(watch.status(), Some(0));
    assert_eq!(traps_set(&capture, false), STANDARD);
}

#[test]
fn a_blocked_output_delays_neither_acknowledgements_nor_leaving() {
    let scratch = Scratch::new();
    let capture = scratch.path("pcap");
    let mut watch = Piped::start(
        &format!("--json --snapshot --sim storm --pcap {capture}"),
        Stdio::piped(),
    );
    eventually("the storm is acknowledged", || {
        count(&capture, "ReportResp") >= 1024
    });
    kill_process(Pid::from_child(&watch.0), Signal::TERM).unwrap();
    assert_eq!(watch.status(), Some(0));
    assert_eq!(traps_set(&capture, false), STANDARD);

    let mut printed = String::new();
    watch
        .0
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut printed)
        .unwrap();
    assert!(
        !printed.contains("port_down"),
        "the snapshot should have filled the pipe"
    );
    assert!(printed.ends_with("}\n"), "no line is torn");
}

#[test]
fn a_reader_that_returns_gets_the_whole_storm() {
    let scratch = Scratch::new();
    let capture = scratch.path("pcap");
    let mut watch = start(&format!("--json --sim storm --pcap {capture}"));
    watch.expect_event("subscribed");
    watch.pause_reading();
    eventually("the storm is acknowledged", || {
        count(&capture, "ReportResp") >= 1024
    });
    watch.resume_reading();
    watch.expect_event("port_up");
    assert_eq!(watch.events_named("port_down").len(), 1024 + 32);
}

#[test]
fn a_full_disk_is_an_error_and_still_unsubscribes() {
    let scratch = Scratch::new();
    let capture = scratch.path("pcap");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let mut watch = Piped::start(&format!("--sim quiet --pcap {capture}"), full);
    assert_eq!(watch.status(), Some(3));
    assert_eq!(traps_set(&capture, false), STANDARD);
}
