//! The daemon under systemd, and after a crash or a restart.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixDatagram;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::{WiredSim, without_rdma};
use ibwatch_lab::{Device, Lab, TIMEOUT, Topology, artifacts, eventually, unpack};
use ibwatch_sim::Config;
use sa_core::wire::Dialect;

use crate::column;

#[test]
fn systemd_gets_ready_watchdog_and_stopping_notifications() {
    let home = Home::default();
    let systemd = UnixDatagram::bind(home.path("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut command = home.daemon(without_rdma(""), "--sim quiet");
    command.env("NOTIFY_SOCKET", home.path("notify"));
    let mut daemon = Daemon::listening(command);
    let expect = |wanted: &str| {
        let mut buffer = [0; 256];
        while ibwatch_lab::uninterrupted(|| systemd.recv(&mut buffer))
            .map(|len| &buffer[..len])
            .unwrap()
            .trim_ascii()
            != wanted.as_bytes()
        {}
    };
    for message in [
        "READY=1",
        "STATUS=sim0 port 1 is synced",
        "WATCHDOG=1",
        "WATCHDOG=1",
    ] {
        expect(message);
    }
    daemon.process.signal(ibwatch_lab::Signal::TERM);
    expect("STOPPING=1");
    assert_eq!(daemon.process.wait().code(), Some(0));
}

#[test]
fn systemd_analyze_finds_no_fault_in_the_units() {
    let packaging = artifacts::workspace().join("host/cli/packaging");
    let [unit, slurm] = ["ibwatch.service", "ibwatch-slurm.service"]
        .map(|name| fs::read_to_string(packaging.join(name)).unwrap());
    let systemd = unpack(&["systemd", "libsystemd-shared"]);
    let errors = |unit: &str| {
        let home = Home::default();
        let unit = unit.replace("/usr/bin/ibwatch", artifacts::ibwatch().to_str().unwrap());
        fs::write(home.path("ibwatch.service"), unit).unwrap();
        let mut analyze = systemd.command("systemd-analyze");
        let units = ["usr/lib/systemd/system", "lib/systemd/system"]
            .map(|folder| systemd.root().join(folder));
        analyze.env("SYSTEMD_UNIT_PATH", std::env::join_paths(units).unwrap());
        let private = systemd.library("systemd");
        analyze.env(
            "LD_LIBRARY_PATH",
            std::env::join_paths([&private, private.parent().unwrap()]).unwrap(),
        );
        let output = analyze
            .args(["verify", "--man=no"])
            .arg(home.path("ibwatch.service"))
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        (!output.status.success() || message.contains("ibwatch.service")).then_some(message)
    };
    assert_eq!(errors(&unit), None);
    assert_eq!(errors(&slurm), None);
    assert!(
        errors(&unit.replace("WatchdogSec", "WatchDog"))
            .unwrap()
            .contains("WatchDog")
    );
}

#[test]
fn on_omni_path_the_subscriptions_of_a_crashed_daemon_are_cancelled() {
    for (dialect, subscribers) in [(Dialect::OmniPath, 1), (Dialect::InfiniBand, 2)] {
        let mut config = Config::default();
        config.dialect = dialect;
        let (sim, home) = (WiredSim::start(&config), Home::default());
        let qpns = || {
            sim.fabric
                .subscriptions()
                .iter()
                .map(|held| held.qpn)
                .collect::<BTreeSet<_>>()
        };
        home.start_on(&sim.machine).process.kill();
        assert_eq!(qpns().len(), 1);
        let _daemon = home.start_on(&sim.machine);
        eventually("only the expected ones are left", || {
            qpns().len() == subscribers
        });
        assert!(qpns().contains(&sim.machine.last_qpn()));
        assert_eq!(sim.fabric.subscriptions().len(), 7 * subscribers);
    }
}

#[test]
fn the_roster_follows_its_subnet_when_the_adapter_is_renamed() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let start =
        |device, node| home.start_on(&lab.machine_with([Device::new(device, [lab.port(node)])]));
    let kill = |node| {
        lab.unlink(node);
        let sa = lab.client("host3");
        eventually("the SA has lost it", || !sa.knows(lab.guid(node)));
    };
    start("mlx5_0", "host1").stop();
    kill("host5");
    let daemon = start("ibp3s0", "host1");
    assert_eq!(
        column(&home.log("--event port_down"), "guid"),
        [lab.guid_text("host5")]
    );
    assert_eq!(daemon.metric("synced"), Some(1.0));
    assert!(!daemon.scrape().contains("mlx5_0\",port"));
    daemon.stop();
    assert_eq!(home.log("--event handover")[0]["from"]["device"], "mlx5_0");
}

#[test]
fn the_roster_of_another_subnet_gives_no_deaths() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let sim = WiredSim::start(&Config::default());
    home.start_on(&sim.machine).stop();
    // It has the same name, mlx5_0.
    let daemon = home.start_on(&lab.machine("host1"));
    assert_eq!(home.log("--event port_down").len(), 0);
    assert_eq!(home.states().len(), lab.topology().nodes().len());
    let former = sim.fabric.ports();
    assert_eq!(
        daemon.metric(r#"ports{state="unknown"}"#),
        Some(former.len() as f64)
    );
    let guids: Vec<_> = former.iter().map(|port| port.guid.to_string()).collect();
    let listed = home.watch(&guids[0]);
    assert_eq!(listed.events_named("port_down").len(), 0);
    home.run(&format!("forget --state-dir state {}", guids.join(",")), 0);
    assert_eq!(daemon.metric("synced"), Some(1.0));
}
