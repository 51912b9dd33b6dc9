//! With no `--from`, a command uses the host's daemon only if it would otherwise fail.

use std::os::unix::net::UnixListener;
use std::process::Command;

use ibwatch_e2e::daemon::Home;
use ibwatch_lab::{Lab, Machine, Process, Topology};

const NOTE: &str = "note: using the daemon at ";

/// `ibwatch` on a machine whose daemon is that of `home`.
fn beside(home: &Home, machine: &Machine, arguments: &str) -> Command {
    let mut command = ibwatch_e2e::ibwatch(machine, arguments);
    command
        .current_dir(home.path(""))
        .env("IBWATCH_SOCKET", home.path("socket"));
    command
}

#[test]
fn without_a_device_the_questions_get_the_daemons_answers() {
    let (home, no_device) = (Home::default(), Machine::new([]));
    let _daemon = home.start("--sim quiet");
    for question in ["nodes", "reachable gpu002", "wait gpu002 --up"] {
        let question = format!("{question} --json --timeout 60000");
        let implicit = Process::run(&mut beside(&home, &no_device, &question), 0);
        let explicit = Process::run(
            &mut beside(&home, &no_device, &format!("{question} --from unix:")),
            0,
        );
        assert!(!implicit.events().is_empty());
        assert_eq!(implicit.events(), explicit.events());
        let stderr = implicit.stderr();
        assert!(
            stderr.starts_with(NOTE) && stderr.contains("no RDMA device"),
            "{stderr}"
        );
        assert!(!explicit.stderr().contains(NOTE));
    }
}

#[test]
fn the_ports_are_preferred_and_a_fallback_watch_reports_each_incident_once() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let _daemon = home.start_on(&lab.machine("host1"));
    let direct = Process::run(
        &mut beside(&home, &lab.machine("host2"), "nodes --timeout 60000"),
        0,
    );
    assert_eq!(direct.stderr(), "");

    let no_device = Machine::new([]);
    let mut watch = Process::spawn(&mut beside(&home, &no_device, "watch --json"));
    watch.expect_stderr(NOTE);
    watch.expect_event("synced");
    lab.unlink("host5");
    watch.expect(|event| event["event"] == "incident" && event["state"] == "open");
    lab.relink("host5");
    watch.expect(|event| event["event"] == "incident" && event["state"] == "closed");
    let incidents = watch.events_named("incident");
    assert_eq!(incidents.len(), 2);
    assert!(incidents.iter().all(|event| event["journal_seq"].is_u64()));
}

#[test]
fn options_and_commands_that_concern_local_ports_never_use_the_daemon() {
    let (home, no_device) = (Home::default(), Machine::new([]));
    let _daemon = home.start("--sim quiet");
    std::fs::write(home.path("names"), "0x1 one").unwrap();
    for (arguments, status) in [
        ("nodes -C mlx5_0", 3),
        ("nodes -P 1", 3),
        ("nodes --all-ports", 3),
        ("nodes --fabric ib", 3),
        ("nodes --sa-address lid:1", 3),
        ("nodes --smkey 1", 3),
        ("nodes --node-name-map names", 3),
        ("nodes --pcap capture", 3),
        ("watch --reconcile 1m", 3),
        ("ports", 3),
        ("doctor", 1),
        ("asyncwatch -s", 3),
        (
            "daemon --config /dev/null --state-dir other --socket other.sock",
            3,
        ),
    ] {
        let stderr = Process::run(&mut beside(&home, &no_device, arguments), status).stderr();
        assert!(!stderr.contains(NOTE), "{arguments}: {stderr}");
    }
    let mut opted_out = beside(&home, &no_device, "nodes");
    opted_out.env("IBWATCH_SOCKET", "");
    assert!(
        Process::run(&mut opted_out, 3)
            .stderr()
            .starts_with("error: no RDMA device")
    );
}

#[test]
fn if_the_daemon_does_not_answer_either_both_causes_are_given() {
    let (home, no_device) = (Home::default(), Machine::new([]));
    let stderr = || Process::run(&mut beside(&home, &no_device, "nodes"), 3).stderr();
    assert!(stderr().starts_with("error: no RDMA device"));

    // What a crashed daemon leaves behind.
    drop(UnixListener::bind(home.path("socket")).unwrap());
    let stderr = stderr();
    assert!(
        stderr.starts_with("warning: cannot reach the daemon"),
        "{stderr}"
    );
    assert!(stderr.contains("\nerror: no RDMA device"), "{stderr}");
}
