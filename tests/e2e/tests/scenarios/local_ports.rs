//! A host with several ports: one watches each subnet, and the others stand by.

use ibwatch_e2e::{start_watch, watch};
use ibwatch_lab::{Device, Lab, Machine, Options, Port, Topology, eventually};

use crate::support::*;

const EIO: i32 = 5;
/// The node at which each device of [`two_adapters`] is attached.
const ADAPTERS: [(&str, &str); 2] = [("mlx5_0", "host1"), ("mlx5_1", "host6")];

fn two_adapters() -> (Lab, Machine) {
    let lab = Lab::start(Topology::small());
    let machine =
        lab.machine_with(ADAPTERS.map(|(name, node)| Device::new(name, [lab.port(node)])));
    (lab, machine)
}

#[test]
fn a_standby_port_takes_over_with_no_false_event() {
    let (lab, machine) = two_adapters();
    let mut watch = watch(&machine, "");
    let [mut first, mut second] = ADAPTERS;
    if watch.events_named("synced")[0]["device"] == second.0 {
        (first, second) = (second, first);
    }
    assert_eq!(records(&lab, first.1), STANDARD_TRAPS);
    eventually("the standby holds no record", || {
        records(&lab, second.1).is_empty()
    });
    kill(&lab, &mut watch, "host13");

    // OpenSM still reaches the port, so no peer changes at all.
    machine.configure_port(first.0, 1, |port| port.held_down = true);
    let (_, synced) = expect_recovery(&mut watch);
    assert_eq!(synced["device"], second.0);
    assert_eq!(synced["changes"], 0);
    assert_eq!(kill(&lab, &mut watch, "host9")["device"], second.0);

    machine.configure_port(first.0, 1, |port| port.held_down = false);
    eventually("the old watcher has cancelled its records", || {
        records(&lab, first.1).is_empty()
    });
    kill(&lab, &mut watch, "host14");
    finish(&mut watch, &machine);
    assert_eq!(
        changes(&watch),
        ["host13", "host9", "host14"].map(|host| format!("port_down {host} report"))
    );
    assert_eq!(lab.subscriptions(second.1), []);
}

#[test]
fn all_ports_subscribes_and_reports_on_each() {
    let (lab, machine) = two_adapters();
    let mut watch = watch(&machine, "--all-ports");
    watch.expect_event("synced");
    for (_, node) in ADAPTERS {
        assert_eq!(records(&lab, node), STANDARD_TRAPS);
    }
    lab.unlink("host9");
    let mut devices = [(); 2].map(|()| watch.expect_event("port_down")["device"].to_string());
    devices.sort();
    assert_eq!(devices, [r#""mlx5_0""#, r#""mlx5_1""#]);
    finish(&mut watch, &machine);
    for (_, node) in ADAPTERS {
        assert_eq!(lab.subscriptions(node), []);
    }
}

#[test]
fn a_named_device_is_the_only_one_used() {
    let (lab, machine) = two_adapters();
    let watch = watch(&machine, "-C mlx5_1 -P 1");
    assert_eq!(watch.events()[0]["device"], "mlx5_1");
    assert_eq!(machine.counts().qps, 1);
    assert_eq!(records(&lab, "host6"), STANDARD_TRAPS);
}

#[test]
fn each_of_two_subnets_gets_a_watcher() {
    // The lab's GUIDs follow the order of the nodes, so this manager's differs from host0's.
    let mut other = Topology::default();
    other.add_switch("hub");
    for name in ["first", "second", "manager"] {
        other.add_adapter(name, name).connect(name, "hub");
    }
    let options = Options {
        start_sm: false,
        ..Default::default()
    };
    let other = Lab::start_with(other, options);
    other.start_sm_at("manager", 0);
    let (lab, machine) = small_lab();
    let port = other.machine("first").config().devices[0].ports[0].clone();
    machine.add_device(Device::new("mlx5_1", [port]));

    let mut watch = watch(&machine, "");
    watch.expect_event("synced");
    assert_eq!(kill(&lab, &mut watch, "host9")["device"], "mlx5_0");
    assert_eq!(kill(&other, &mut watch, "second")["device"], "mlx5_1");
    finish(&mut watch, &machine);
}

#[test]
fn ports_says_why_each_is_used_or_skipped() {
    let (lab, machine) = two_adapters();
    machine.add_device(Device::new("mlx5_2", [Port::ethernet(0x20)]));
    machine.add_device(Device {
        open_error: Some(EIO),
        ..Device::new("mlx5_3", [unconnected_port()])
    });
    let rows = run(&machine, &format!("ports --json {LONG_TIMEOUT}"), 0).events();
    let mut roles: Vec<_> = rows.iter().map(|row| text(&row["role"])).collect();
    roles[..2].sort_unstable();
    assert_eq!(roles, ["standby", "used", "skipped", "skipped"]);
    assert_eq!(rows[0]["guid"], lab.guid_text("host1"));
    assert!(text(&rows[2]["reason"]).contains("Ethernet"));
    assert!(text(&rows[3]["reason"]).contains("cannot open"));

    let mut watch = watch(&machine, "");
    kill(&lab, &mut watch, "host9");
    finish(&mut watch, &machine);
    assert_logged_once(&watch, "mlx5_3: cannot open", "dmesg");
}

#[test]
fn bounces_of_our_port_add_no_record() {
    let (lab, machine) = small_lab();
    let hold_down = |down| machine.configure_port("mlx5_0", 1, |port| port.held_down = down);
    machine.configure_port("mlx5_0", 1, |port| port.pkeys = vec![0xffff, 0x8012, 0x13]);
    hold_down(true);
    let mut watch = start_watch(&machine, "");
    watch.expect_stderr("the port is down");
    for _ in 0..=3 {
        hold_down(false);
        watch.expect_event("synced");
        assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);
        hold_down(true);
        watch.expect_event("gap");
    }
    finish(&mut watch, &machine);
    assert_eq!(machine.counts().qps, 1);
    assert_eq!(changes(&watch), NONE);
}
