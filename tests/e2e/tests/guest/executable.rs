//! The `ibwatch` executable, as an operator would run it.

use ibwatch_lab::{Process, Value, eventually, succeed};

use crate::device::{self, SA_GID, command, with_device};
use crate::link::break_queue_pair;
use crate::sa::{self, Sa};

const WITHOUT_IPC_LOCK: &str = "setpriv --bounding-set=-ipc_lock";

fn watch_under(wrapper: &str) -> Process {
    Process::spawn(&mut command(&format!(
        "{wrapper} ibwatch watch --json --sa-address {SA_GID}"
    )))
}

fn synced_watch() -> Process {
    let mut watch = watch_under("");
    watch.expect_event("synced");
    watch
}

fn guid_text(lid: u16) -> String {
    format!("{:#018x}", sa::guid(lid))
}

#[track_caller]
fn expect_death(watch: &mut Process, lid: u16, source: &str) {
    let event = watch.expect_event("port_down");
    assert_eq!(
        [&event["guid"], &event["name"], &event["source"]],
        [&guid_text(lid), &sa::name(lid), source]
    );
}

fn expect_local(watch: &mut Process, change: &str) {
    watch.expect(|event| event["event"] == "local_port" && event["change"] == change);
}

/// Checks that Reports arrive, that there was no false death, and that it leaves no subscription.
#[track_caller]
fn finish(mut watch: Process, sa: &Sa, earlier_deaths: usize) {
    sa.kill(1);
    expect_death(&mut watch, 1, "report");
    assert!(watch.terminate().success());
    assert_eq!(watch.events_named("port_down").len(), earlier_deaths + 1);
    assert_eq!(sa.subscribers().len(), 0);
}

#[test]
#[ignore = "slow: boots a guest"]
fn watch_subscribes_acknowledges_and_prints_each_of_200_reports_and_unsubscribes() {
    with_device(|| {
        let sa = Sa::start(1..=300);
        let mut watch = watch_under("");
        watch.expect_event("subscribed");
        assert_eq!(watch.expect_event("synced")["ports"], 300);
        (101..=300).for_each(|lid| sa.kill(lid));
        (101..=300).for_each(|lid| expect_death(&mut watch, lid, "report"));
        eventually("every Report is acknowledged", || sa.acknowledged() == 200);
        finish(watch, &sa, 200);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn nodes_fetches_5000_rows_from_the_kernels_rmpp_sender() {
    with_device(|| {
        let _sa = Sa::start(1..=5000);
        let listing = succeed(&mut command(&format!(
            "ibwatch nodes --json -t 120000 --sa-address {SA_GID}"
        )));
        let mut rows: Vec<Value> = listing.lines().map(|line| line.parse().unwrap()).collect();
        rows.sort_by_key(|row| row["lid"].as_u64());
        assert_eq!(rows.len(), 5000);
        for (lid, row) in (1..).zip(rows) {
            assert_eq!(
                [&row["guid"], &row["name"], &row["state"]],
                [&guid_text(lid), &sa::name(lid), "up"]
            );
        }
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn watch_survives_a_carrier_flap() {
    with_device(|| {
        let sa = Sa::start(1..=10);
        let mut watch = synced_watch();
        device::set_carrier(false);
        expect_local(&mut watch, "down");
        device::set_carrier(true);
        expect_local(&mut watch, "active");
        assert_eq!(watch.expect_event("synced")["changes"], 0);
        assert!(!watch.events_named("gap").is_empty());
        finish(watch, &sa, 0);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn watch_closes_a_removed_device_and_catches_up_when_it_returns() {
    with_device(|| {
        let sa = Sa::start(1..=10);
        let mut watch = synced_watch();
        drop(sa);
        assert!(device::start_removal().wait().success());
        expect_local(&mut watch, "removed");

        device::add();
        let sa = Sa::start(1..=9);
        expect_death(&mut watch, 10, "reconcile");
        watch.expect_event("synced");
        finish(watch, &sa, 1);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn watch_recovers_from_a_queue_pair_error_and_leaves_no_stale_subscription() {
    with_device(|| {
        let sa = Sa::start(1..=10);
        let mut watch = synced_watch();
        let before = sa.subscribers();
        break_queue_pair(*before.first().unwrap());
        assert_eq!(watch.expect_event("gap")["cause"], "qp_error");
        watch.expect_event("synced");
        assert_eq!(sa.subscribers(), before);
        finish(watch, &sa, 0);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn watch_warns_of_a_low_memlock_limit_and_works() {
    with_device(|| {
        let sa = Sa::start(1..=1000);
        let mut watch = watch_under(&format!("prlimit --memlock=65536 {WITHOUT_IPC_LOCK}"));
        watch.expect_stderr("memlock limit allows only");
        watch.expect_stderr("ulimit -l");
        assert_eq!(watch.expect_event("synced")["ports"], 1000);
        finish(watch, &sa, 0);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn watch_names_the_remedy_and_exits_3_where_waiting_cannot_help() {
    with_device(|| {
        for (mut watch, cause, remedy) in [
            (
                watch_under("setpriv --bounding-set=-net_raw"),
                "CAP_NET_RAW",
                "setcap cap_net_raw+ep",
            ),
            (
                watch_under(&format!("prlimit --memlock=0 {WITHOUT_IPC_LOCK}")),
                "memlock",
                "ulimit -l",
            ),
            (
                watch_under(&format!("prlimit --memlock=4096 {WITHOUT_IPC_LOCK}")),
                "memlock",
                "ulimit -l",
            ),
            (
                Process::spawn(&mut command("ibwatch watch")),
                "Ethernet",
                "InfiniBand or Omni-Path port",
            ),
        ] {
            assert_eq!(watch.wait().code(), Some(3), "{cause}");
            let message = watch.stderr();
            assert!(
                ["rxe0 port 1", cause, remedy]
                    .iter()
                    .all(|part| message.contains(part)),
                "{message}"
            );
        }
    });
}
