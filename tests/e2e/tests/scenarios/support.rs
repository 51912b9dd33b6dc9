//! Steps and checks that many scenarios share.

use std::thread;
use std::time::Duration;

use ibwatch_e2e::ibwatch;
pub(crate) use ibwatch_e2e::text;
use ibwatch_lab::{
    Device, Lab, Machine, Options, OverQuota, Port, Process, Quirks, TIMEOUT, Topology, Value,
    Wire, poll_until,
};

/// The traps to which `watch` subscribes by default.
pub(crate) const STANDARD_TRAPS: [u16; 7] = [64, 65, 66, 67, 128, 144, 145];
/// A multicast group that OpenSM does not make by itself.
pub(crate) const GROUP: &str = "ff12:abcd:ffff::1234";
/// For a question that must be answered, however busy this host is.
pub(crate) const LONG_TIMEOUT: &str = "--timeout 50000";
/// No changes, for comparing with [`changes`].
pub(crate) const NONE: [&str; 0] = [];

/// The small lab, and the machine at `host1`.
pub(crate) fn small_lab() -> (Lab, Machine) {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    (lab, machine)
}

/// The small lab, with more lines for `opensm.conf`.
pub(crate) fn lab_with(opensm_conf: &str) -> Lab {
    let options = Options {
        opensm_conf: opensm_conf.into(),
        ..Options::default()
    };
    Lab::start_with(Topology::small(), options)
}

/// Like [`small_lab`], with limits of NVIDIA's subnet manager.
pub(crate) fn restricted_lab(
    enhanced_trust_model: bool,
    subscription_quota: Option<(usize, OverQuota)>,
) -> (Lab, Machine) {
    let options = Options {
        quirks: Quirks {
            enhanced_trust_model,
            subscription_quota,
        },
        ..Options::default()
    };
    let lab = Lab::start_with(Topology::small(), options);
    let machine = lab.machine("host1");
    (lab, machine)
}

/// A line of `partitions.conf` that makes these hosts full members.
pub(crate) fn partition_of(lab: &Lab, pkey: u16, hosts: &[&str]) -> String {
    let members: Vec<_> = hosts
        .iter()
        .map(|host| format!("{}=full", lab.guid_text(host)))
        .collect();
    format!("\np{pkey}={pkey:#x} : {};", members.join(", "))
}

/// Partitions in which the only hosts that are full members are the SM's, `host1` and a tenant's.
pub(crate) fn limited_hosts(lab: &Lab, tenant: &[&str]) -> String {
    format!(
        "Default=0x7fff : ALL=limited, ALL_SWITCHES=full, SELF=full, {}=full;{}",
        lab.guid_text("host1"),
        partition_of(lab, 0x12, tenant)
    )
}

/// A machine with this one port.
pub(crate) fn machine_with(port: Port) -> Machine {
    Machine::new([Device::new("mlx5_0", [port])])
}

/// An active port with no fabric behind it.
pub(crate) fn unconnected_port() -> Port {
    Port::new(Wire::None, 0x10)
}

/// Runs a command to its end, which must have this exit status.
#[track_caller]
pub(crate) fn run(machine: &Machine, arguments: &str, status: i32) -> Process {
    Process::run(&mut ibwatch(machine, arguments), status)
}

/// Ends a watcher, which must exit 0, have numbered its events, and not have misused verbs.
#[track_caller]
pub(crate) fn finish(watch: &mut Process, machine: &Machine) {
    assert_eq!(watch.terminate().code(), Some(0));
    for (event, seq) in watch.events().iter().zip(1..) {
        assert_eq!(event["seq"], seq);
    }
    assert_eq!(machine.refusals(), NONE);
}

/// Each change of a port so far, such as `port_down host5 report`.
pub(crate) fn changes(watch: &Process) -> Vec<String> {
    let describe = |event: &Value| match text(&event["event"]) {
        kind @ ("port_up" | "port_down" | "port_unknown") => {
            let host = event["name"].as_str().unwrap_or("-").split(' ').next()?;
            let reason = event["source"].as_str().or(event["cause"].as_str())?;
            Some(format!("{kind} {host} {reason}"))
        }
        _ => None,
    };
    watch.events().iter().filter_map(describe).collect()
}

/// Waits until these, in sorted order, are all the ports and cables that have been reported down.
/// A cable is written `host5-leaf1`.
#[track_caller]
pub(crate) fn expect_failures(watch: &Process, ports: &[&str], cables: &[&str]) {
    let reported = |kind, fields: &[&str]| {
        let describe = |event: &Value| {
            let node = |field: &&str| event[field].as_str().unwrap_or("?").split(' ').next();
            let mut nodes: Vec<_> = fields.iter().filter_map(node).collect();
            nodes.sort_unstable();
            nodes.join("-")
        };
        let mut all: Vec<_> = watch.events_named(kind).iter().map(describe).collect();
        all.sort_unstable();
        all
    };
    let ports_down = || reported("port_down", &["name"]);
    let cables_down = || reported("cable_down", &["switch_name", "peer_name"]);
    let _ = poll_until(TIMEOUT, || {
        ports_down().len() >= ports.len() && cables_down().len() >= cables.len()
    });
    assert_eq!(ports_down(), ports);
    assert_eq!(cables_down(), cables);
}

/// Waits for an event that has this value in this field.
#[track_caller]
pub(crate) fn expect_with(watch: &mut Process, name: &str, field: &str, value: &str) -> Value {
    watch.expect(|event| event["event"] == name && event[field] == value)
}

/// Waits for `gap`, `subscribed` and `synced`, and returns the first and the last.
#[track_caller]
pub(crate) fn expect_recovery(watch: &mut Process) -> (Value, Value) {
    let gap = watch.expect_event("gap");
    watch.expect_event("subscribed");
    (gap, watch.expect_event("synced"))
}

/// Pulls a node's cable and waits for its `port_down`, which shows that the watcher still works.
#[track_caller]
pub(crate) fn kill(lab: &Lab, watch: &mut Process, node: &str) -> Value {
    lab.unlink(node);
    expect_with(watch, "port_down", "guid", &lab.guid_text(node))
}

/// The traps for which OpenSM holds a record of this node's port, in order.
pub(crate) fn records(lab: &Lab, node: &str) -> Vec<u16> {
    let records = lab.subscriptions(node);
    let mut traps: Vec<_> = records.iter().map(|record| record.trap).collect();
    traps.sort_unstable();
    traps
}

/// Checks that standard error names the cause once, and has the remedy on the next line.
#[track_caller]
pub(crate) fn assert_logged_once(process: &Process, cause: &str, remedy: &str) {
    let stderr = process.stderr();
    let mut lines = stderr.lines().skip_while(|line| !line.contains(cause));
    let hint = lines.nth(1).unwrap_or_default();
    assert!(hint.starts_with("hint: ") && hint.contains(remedy));
    assert!(!lines.any(|line| line.contains(cause)));
}

/// Checks that a process uses next to no processor time. A busy loop would use more even on a
/// loaded host.
#[track_caller]
pub(crate) fn assert_idle(process: &Process) {
    let before = process.cpu_time();
    // This is the period that is measured.
    thread::sleep(Duration::from_secs(3));
    let used = process.cpu_time().saturating_sub(before);
    assert!(used < Duration::from_millis(100), "it used {used:?}");
}
