//! Each of `doctor`'s checks passes on a healthy fabric, and fails when its fault is present.

use ibwatch_e2e::watch;
use ibwatch_lab::mad::{attribute, method};
use ibwatch_lab::{Loss, Machine, Port, PortState, Value};

use crate::support::*;

/// For a run in which one check must time out. It is long enough for the others.
const SHORT_TIMEOUT: &str = "--timeout 8000";

/// Checks that exactly this check is not `ok`, and returns its row.
#[track_caller]
fn assert_finds(machine: &Machine, options: &str, finding: (&str, &str), remedy: &str) -> Value {
    let status = i32::from(finding.1 == "fail");
    let mut rows = run(machine, &format!("doctor --json {options}"), status).events();
    rows.retain(|row| row["result"] != "ok");
    let findings: Vec<_> = rows
        .iter()
        .map(|row| (text(&row["check"]), text(&row["result"])))
        .collect();
    assert_eq!(findings, [finding], "{rows:?}");
    assert!(text(&rows[0]["remedy"]).contains(remedy), "{rows:?}");
    rows.remove(0)
}

fn port_in(state: PortState) -> Machine {
    machine_with(Port {
        state,
        ..unconnected_port()
    })
}

#[test]
fn every_check_passes_on_a_healthy_fabric() {
    let (_lab, machine) = small_lab();
    let rows = run(&machine, &format!("doctor --json {LONG_TIMEOUT}"), 0).events();
    assert!(rows.iter().all(|row| row["result"] == "ok"), "{rows:?}");
    // A check that is added here needs a test below.
    let checks: Vec<_> = rows.iter().map(|row| text(&row["check"])).collect();
    assert_eq!(
        checks.join(" "),
        "device permission buffers link sm partition sa subscription roster stranded"
    );
}

#[test]
fn device() {
    assert_finds(&Machine::new([]), "", ("device", "fail"), "ibv_devices");
}

#[test]
fn permission() {
    let machine = machine_with(unconnected_port());
    machine.configure(|config| config.unprivileged = true);
    assert_finds(&machine, "", ("permission", "fail"), "cap_net_raw");
}

#[test]
fn buffers() {
    let (_lab, machine) = small_lab();
    machine.configure(|config| config.memlock = Some(64 << 10));
    assert_finds(&machine, LONG_TIMEOUT, ("buffers", "warn"), "ulimit -l");
}

#[test]
fn link() {
    assert_finds(&port_in(PortState::Down), "", ("link", "fail"), "cable");
}

#[test]
fn sm() {
    assert_finds(&port_in(PortState::Init), "", ("sm", "fail"), "sminfo");
}

#[test]
fn partition() {
    let (lab, machine) = small_lab();
    lab.set_partitions("Default=0x7fff : ALL=limited, SELF=full;");
    assert_finds(&machine, LONG_TIMEOUT, ("partition", "fail"), "full member");
}

#[test]
fn sa() {
    let (lab, machine) = small_lab();
    lab.kill_sm();
    assert_finds(&machine, "--timeout 500", ("sa", "fail"), "sminfo");
}

#[test]
fn subscription() {
    let (_lab, machine) = small_lab();
    let options = format!("--trap 65,256 {LONG_TIMEOUT}");
    let row = assert_finds(&machine, &options, ("subscription", "fail"), "log");
    assert!(text(&row["detail"]).contains("256"));
}

#[test]
fn roster() {
    let (_lab, machine) = small_lab();
    let tables = Loss::received().method(method::GET_TABLE_RESP);
    machine.lose(tables.attribute(attribute::NODE_RECORD));
    assert_finds(&machine, SHORT_TIMEOUT, ("roster", "fail"), "");
}

#[test]
fn stranded() {
    let (_lab, machine) = small_lab();
    watch(&machine, "").kill();
    let row = assert_finds(&machine, LONG_TIMEOUT, ("stranded", "warn"), "killed");
    assert!(text(&row["detail"]).contains("7 of ibwatch"));
}
