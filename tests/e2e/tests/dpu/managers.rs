//! The agent, and the relays behind it, under an SA that wants its key.

use std::fs;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::dpu::Agent;
use ibwatch_e2e::nats::Server;
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Lab, Options, Process, Topology};

#[test]
fn every_relay_says_that_tables_are_withheld_until_the_key_file_has_the_key() {
    let mut options = Options::default();
    options.quirks.enhanced_trust_model = true;
    let lab = Lab::start_with(Topology::small(), options);
    let key_file = lab.folder().join("key");
    fs::write(&key_file, "0\n").unwrap();
    let mut command = Agent::command(&lab.machine("host1"));
    let mut agent = Agent::spawn(command.arg("--smkey-file").arg(&key_file));
    agent.process.expect_stderr("enhanced trust model");

    let (home, nats) = (Home::default(), Server::start(""));
    let from_agent = format!("dpu:{}", agent.address);
    let arguments = format!("--from {from_agent} --nats {} --subnet lab", nats.url());
    let _daemon = Daemon::synced(home.daemon(without_rdma(""), &arguments));
    let from_daemon = format!("unix:{}", home.path("socket").display());
    let sources = [from_agent, from_daemon, nats.url()];

    let live = lab.guid_text("host6");
    let run = |arguments: &str, source: &str, status| {
        let arguments = format!("{arguments} --timeout 50000 --from {source}");
        Process::run(&mut without_rdma(&arguments), status)
    };
    let mut watches = sources.each_ref().map(|source| {
        let mut watch = Process::spawn(&mut without_rdma(&format!("watch --json --from {source}")));
        assert_eq!(watch.expect_event("synced")["restricted"], true, "{source}");
        watch.expect_stderr("enhanced trust model");
        assert!(run("nodes", source, 3).stderr().contains("--smkey-file"));
        run(&format!("wait {live} --up --for 50s"), source, 0);
        watch
    });
    lab.unlink("host5");
    for watch in &mut watches {
        assert_eq!(
            watch.expect_event("port_down")["guid"],
            lab.guid_text("host5")
        );
    }

    // OpenSM's default key.
    fs::write(&key_file, "1\n").unwrap();
    for (watch, source) in watches.iter_mut().zip(&sources) {
        watch.expect(|event| event["event"] == "synced" && event["restricted"].is_null());
        run("nodes host6", source, 0);
        assert_eq!(watch.events_named("port_down").len(), 1);
    }
}
