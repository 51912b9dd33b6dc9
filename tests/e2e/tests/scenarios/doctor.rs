//! Each of `doctor`'s checks passes on a healthy fabric, and fails when its fault is present.

use ibwatch_e2e::watch;
use ibwatch_lab::mad::{self, attribute, class, method};
use ibwatch_lab::{Lab, Loss, Machine, OverQuota, Port, PortState, Topology, Value};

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
        "device permission buffers link sm partition sa key trust subscription quota roster \
         stranded cables names adapters switches"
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
    assert!(text(&row["remedy"]).contains("sa_db_file"));
}

#[test]
fn a_wrong_key_is_told_from_a_dead_sa() {
    let (lab, machine) = small_lab();
    let options = format!("--smkey 0x1122 {LONG_TIMEOUT}");
    assert_finds(&machine, &options, ("key", "fail"), "correct the key");
    lab.kill_sm();
    assert_finds(&machine, "--smkey 0x1122", ("sa", "fail"), "not the cause");
}

#[test]
fn trust() {
    let (_lab, machine) = restricted_lab(true, None);
    let row = assert_finds(&machine, LONG_TIMEOUT, ("trust", "fail"), "--smkey-file");
    assert!(text(&row["detail"]).contains("sa_enhanced_trust_model"));
    run(&machine, &format!("doctor --smkey 1 {LONG_TIMEOUT}"), 0);
}

fn assert_over_quota(quota: usize, over_quota: OverQuota) {
    let (_lab, machine) = restricted_lab(false, Some((quota, over_quota)));
    let setting = "sa_etm_max_num_event_subs";
    let row = assert_finds(&machine, LONG_TIMEOUT, ("quota", "fail"), setting);
    let refused = format!("{} subscriptions", STANDARD_TRAPS.len() - quota);
    assert!(text(&row["detail"]).contains(&refused), "{row}");
}

#[test]
fn quota_that_drops() {
    assert_over_quota(4, OverQuota::Dropped);
}

#[test]
fn quota_that_answers() {
    assert_over_quota(4, OverQuota::NoResources);
}

#[test]
fn quota_that_is_used_up() {
    assert_over_quota(0, OverQuota::Dropped);
}

#[test]
fn cables() {
    let (lab, machine) = small_lab();
    lab.set_partitions(&limited_hosts(&lab, &["host5", "host9"]));
    let row = assert_finds(&machine, LONG_TIMEOUT, ("cables", "warn"), "partition");
    let detail = text(&row["detail"]);
    assert!(detail.contains("12 of 22 live ports"), "{detail}");
    assert!(detail.contains(&lab.guid_text("host2")), "{detail}");
}

#[test]
fn a_missing_table_of_cables() {
    let (_lab, machine) = small_lab();
    machine.lose(Loss::sent().attribute(attribute::LINK_RECORD));
    assert_finds(&machine, SHORT_TIMEOUT, ("cables", "warn"), "saquery");
}

#[test]
fn names() {
    let mut fabric = Topology::small();
    fabric
        .describe("host5", "MT4123 ConnectX6 Mellanox Technologies")
        .describe("host6", "localhost mlx5_0")
        .describe("host7", "Mellanox Technologies Aggregation Node");
    let lab = Lab::start(fabric);
    let machine = lab.machine("host1");
    let row = assert_finds(&machine, LONG_TIMEOUT, ("names", "warn"), "rdma-ndd");
    assert!(
        text(&row["detail"]).contains("2 of 15 adapter ports"),
        "{row}"
    );

    let map = lab.folder().join("names");
    // The map has node GUIDs, which ibsim places just below the port's.
    let line = |host| format!("{:#x} \"{host} mlx5_0\"\n", lab.guid(host) - 1);
    std::fs::write(&map, line("host5") + &line("host6")).unwrap();
    let options = format!("--node-name-map {}", map.display());
    assert!(detail_of(&machine, &options, "names").starts_with("each of 15"));
}

/// The detail of one check, in a run in which none fails.
fn detail_of(machine: &Machine, options: &str, check: &str) -> String {
    let rows = run(
        machine,
        &format!("doctor --json {LONG_TIMEOUT} {options}"),
        0,
    )
    .events();
    let row = rows.iter().find(|row| row["check"] == check).unwrap();
    text(&row["detail"]).into()
}

/// Runs `doctor` while one node answers no Get, and OpenSM does not sweep.
fn assert_finds_mute(node: &str, check: &str, count: &str) {
    let lab = lab_with("sweep_interval 0");
    lab.set_error_rate(node, 100);
    // A probe is given a fifth of this.
    let rows = run(&lab.machine("host1"), "doctor --json --timeout 25000", 0).events();
    let row = rows.iter().find(|row| row["check"] == check).unwrap();
    assert_eq!(row["result"], "warn");
    assert!(text(&row["remedy"]).contains("perfquery"));
    for part in [count, &lab.guid_text(node), "round trips: median"] {
        assert!(text(&row["detail"]).contains(part), "{row}");
    }
}

#[test]
fn adapters() {
    assert_finds_mute("host9", "adapters", "1 of 15 asked");
}

#[test]
fn switches() {
    assert_finds_mute("leaf2", "switches", " 1 of ");
}

#[test]
fn a_fabric_that_answers_no_get_fails_no_check() {
    let (_lab, machine) = small_lab();
    machine.lose(Loss::sent().field(mad::CLASS, [class::PERFORMANCE]));
    let rows = run(&machine, "doctor --json --timeout 15000", 0).events();
    let warnings = rows.iter().filter(|row| row["result"] == "warn");
    let checks: Vec<_> = warnings.map(|row| text(&row["check"])).collect();
    assert_eq!(checks, ["adapters", "switches"]);
}

#[test]
fn only_a_sample_of_a_larger_fabric_is_probed() {
    let lab = Lab::start(Topology::fat_tree(97));
    let detail = detail_of(&lab.machine("host1"), "", "adapters");
    assert!(detail.starts_with("32 of 32 asked answered"), "{detail}");
}
