//! Problems at the start. Each gives one message with its remedy, and then status 3 or recovery.

use ibwatch_e2e::{start_watch, watch};
use ibwatch_lab::{Device, Lab, Machine, Options, Port, Topology};

use crate::support::*;

const ENOSYS: i32 = 38;
const EACCES: i32 = 13;

#[track_caller]
fn assert_fatal(machine: &Machine, options: &str, cause: &str, remedy: &str) {
    for command in ["watch", "nodes", "reachable lid:1", "wait lid:1 --up"] {
        let process = run(machine, &format!("{command} {options}"), 3);
        assert_logged_once(&process, cause, remedy);
        assert_eq!(process.stderr().lines().count(), 2);
        assert_eq!(process.stdout(), "");
    }
}

#[test]
fn no_device() {
    let machine = Machine::new([]);
    assert_fatal(&machine, "", "no RDMA device", "ibv_devices");
    machine.configure(|config| config.list_error = Some(ENOSYS));
    assert_fatal(&machine, "", "no RDMA support", "modprobe ib_uverbs");
}

#[test]
fn no_such_device_or_port() {
    let machine = machine_with(unconnected_port());
    assert_fatal(&machine, "-C mlx5_9", "found: mlx5_0", "name one of");
    assert_fatal(&machine, "-P 2", "no such port", "ibstat");
}

#[test]
fn only_ethernet() {
    let machine = machine_with(Port::ethernet(0x10));
    assert_fatal(&machine, "", "Ethernet", "use an InfiniBand");
    machine.add_device(Device::new("mlx5_1", [Port::ethernet(0x20)]));
    assert_fatal(&machine, "", "Ethernet", "use an InfiniBand");
}

#[test]
fn no_cap_net_raw() {
    let machine = machine_with(unconnected_port());
    machine.configure(|config| config.unprivileged = true);
    assert_fatal(&machine, "", "needs CAP_NET_RAW", "setcap cap_net_raw");
}

#[test]
fn no_access_to_the_device() {
    let machine = machine_with(unconnected_port());
    machine.configure(|config| config.devices[0].open_error = Some(EACCES));
    assert_fatal(&machine, "", "Permission denied", "/dev/infiniband");
}

#[test]
fn a_memlock_limit_that_allows_nothing() {
    let machine = machine_with(unconnected_port());
    machine.configure(|config| config.memlock = Some(1024));
    assert_fatal(&machine, "", "memlock limit is too low", "ulimit -l");
}

#[test]
fn a_low_memlock_limit_is_a_warning_and_watching_works() {
    let (lab, machine) = small_lab();
    machine.configure(|config| config.memlock = Some(64 << 10));
    let mut watch = watch(&machine, "");
    kill(&lab, &mut watch, "host5");
    assert_eq!(watch.terminate().code(), Some(0));
    assert_logged_once(&watch, "memlock limit allows only", "ulimit -l");
}

#[test]
fn a_port_that_is_down_is_waited_for_and_used_when_it_comes_up() {
    let (lab, machine) = small_lab();
    lab.unlink("host1");
    lab.sweep();
    let mut watch = start_watch(&machine, "");
    watch.expect_stderr("mlx5_0 port 1: the port is down");
    assert_idle(&watch);

    lab.relink("host1");
    watch.expect_event("synced");
    kill(&lab, &mut watch, "host5");
    finish(&mut watch, &machine);
    assert_logged_once(&watch, "the port is down", "cable");
    assert_eq!(changes(&watch), ["port_down host5 report"]);
}

#[test]
fn a_fabric_without_an_sm_is_waited_for() {
    let options = Options {
        start_sm: false,
        ..Options::default()
    };
    let lab = Lab::start_with(Topology::small(), options);
    let machine = lab.machine("host1");
    let mut watch = start_watch(&machine, "");
    watch.expect_stderr("no subnet manager");
    lab.start_sm();
    watch.expect_event("synced");
    finish(&mut watch, &machine);
    assert_logged_once(&watch, "no subnet manager", "sminfo");
}

#[test]
fn a_silent_sa_is_named_once_and_used_when_it_answers() {
    let (lab, machine) = small_lab();
    lab.kill_sm();
    let mut watch = start_watch(&machine, "");
    let silence = format!("the SA at LID {} did not answer", lab.lid("host0"));
    watch.expect_stderr(&silence);
    assert_idle(&watch);
    assert_eq!(watch.stdout(), "");

    lab.start_sm();
    watch.expect_event("synced");
    kill(&lab, &mut watch, "host5");
    finish(&mut watch, &machine);
    assert_logged_once(&watch, &silence, "sminfo");
}

#[test]
fn a_wrong_key_which_opensm_ignores_is_named() {
    let (_lab, machine) = small_lab();
    let mut watch = start_watch(&machine, "--smkey 0xbad");
    watch.expect_stderr("the SA key is wrong");
    finish(&mut watch, &machine);
    assert!(!watch.stderr().contains("0xbad"));
}
