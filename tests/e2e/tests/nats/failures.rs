//! Two watchers of a real OpenSM, while one thing after another fails.

use std::time::Duration;

use ibwatch_e2e::nats::{Client, Daemon, Server};
use ibwatch_e2e::reader;
use ibwatch_lab::{Lab, Process, Signal, Topology, Value, eventually};

use crate::{guids, run, stored_events};

/// OpenSM takes too long over a larger fabric on a busy machine. The benchmark has one.
const STORM: usize = 200;

struct Cluster {
    reader: Process,
    /// The watcher that the reader follows at first, on `host1`.
    first: Daemon,
    second: Daemon,
    server: Server,
    lab: Lab,
}

impl Cluster {
    fn start(topology: Topology) -> Self {
        let (lab, server) = (Lab::start(topology), Server::start(""));
        let first = Daemon::watching(&lab.machine("host1"), &server.url());
        let reader = reader(&server.url());
        let mut second = Daemon::watching(&lab.machine("host2"), &server.url());
        let subject = format!("ibwatch.v1.lab.events.{}", second.await_publishing());
        eventually("the second watcher has said that it is synced", || {
            let stored = Client::connect(&server).stored("lab");
            let mut batches = stored.iter().filter(|(on, _)| *on == subject);
            batches.any(|(_, batch)| batch["pulse"]["synced"] == true)
        });
        Self {
            reader,
            first,
            second,
            server,
            lab,
        }
    }

    /// Kills every port behind the one link. `fail` runs when the first death has reached the
    /// reader, and `recover` once the link is pulled.
    fn storm(&mut self, fail: impl FnOnce(&mut Self), recover: impl FnOnce(&mut Self)) {
        self.lab.unlink_port("edge0", 1);
        self.reader.expect_event("port_down");
        fail(self);
        self.lab.unlink_port("near", 1);
        recover(self);
        (1..STORM).for_each(|_| _ = self.reader.expect_event("port_down"));
        // A marker: any duplicate would arrive before this death.
        self.lab.unlink("host3");
        self.expect("port_down", "host3");
        let mut deaths = guids(&self.reader, "port_down");
        assert_eq!(deaths.len(), STORM + 1);
        deaths.dedup();
        assert_eq!(deaths.len(), STORM + 1);
        assert_eq!(guids(&self.reader, "port_up"), [""; 0]);
    }

    fn expect(&mut self, event: &str, host: &str) -> Value {
        let guid = self.lab.guid_text(host);
        self.reader
            .expect(|line| line["event"] == event && line["guid"] == *guid)
    }

    /// The kinds of the reader's events about a host.
    fn events_about(&self, host: &str) -> Vec<Value> {
        let (events, guid) = (self.reader.events(), self.lab.guid_text(host));
        let about = events.iter().filter(|event| event["guid"] == *guid);
        about.map(|event| event["event"].clone()).collect()
    }

    fn assert_no_gap(&self) {
        assert_eq!(self.reader.events_named("gap"), [Value::Null; 0]);
    }
}

#[test]
fn a_watcher_is_killed_in_a_storm_and_each_death_is_seen_once_with_no_gap() {
    let mut cluster = Cluster::start(Topology::behind_one_link(STORM));
    cluster.storm(|cluster| cluster.first.process.kill(), |_| ());
    cluster.assert_no_gap();
    let deaths = cluster.reader.events_named("port_down");
    assert_eq!(deaths[0]["watcher"], *cluster.first.await_publishing());
    assert_ne!(deaths[STORM - 1]["watcher"], deaths[0]["watcher"]);
}

#[test]
fn the_server_is_killed_in_a_storm_and_nothing_is_lost() {
    let mut cluster = Cluster::start(Topology::behind_one_link(STORM));
    cluster.storm(
        |cluster| cluster.server.process.kill(),
        |cluster| {
            cluster
                .first
                .process
                .expect_stderr("not publishing: cannot reach the NATS server");
            cluster.server.restart();
        },
    );
    assert_eq!(cluster.reader.events_named("lost"), [Value::Null; 0]);
    eventually("the stream has each watcher's every death", || {
        let events = stored_events(&cluster.server);
        let deaths = events.iter().filter(|event| event["event"] == "port_down");
        deaths.count() == 2 * (STORM + 1)
    });
}

#[test]
fn a_port_goes_down_up_and_down_while_a_watcher_lags_and_the_reader_ends_right() {
    let mut cluster = Cluster::start(Topology::small());
    cluster.second.process.signal(Signal::STOP);
    cluster.lab.unlink("host5");
    cluster.expect("port_down", "host5");
    cluster.lab.relink("host5");
    cluster.expect("port_up", "host5");
    cluster.lab.unlink("host5");
    cluster.expect("port_down", "host5");

    // The reader switches at once to the second watcher, which has yet to publish all three changes.
    assert!(cluster.first.process.terminate().success());
    cluster.second.process.signal(Signal::CONT);
    cluster.lab.unlink("host9");
    cluster.expect("port_down", "host9");
    assert_eq!(
        cluster.events_about("host5"),
        ["port_down", "port_up", "port_down"]
    );
    let (host, url) = (cluster.lab.guid_text("host5"), cluster.server.url());
    run(&format!("wait {host} --down --from {url}"), 0);
}

#[test]
fn both_watchers_are_killed_and_the_reader_reports_a_gap_and_no_deaths() {
    let mut cluster = Cluster::start(Topology::small());
    cluster.first.process.kill();
    cluster.second.process.kill();
    assert_eq!(cluster.reader.expect_event("gap")["cause"], "watchers_lost");
    assert_eq!(guids(&cluster.reader, "port_down"), [""; 0]);
    let url = cluster.server.url();
    let wait = run(&format!("wait host5 --down --for 1s --from {url}"), 3);
    assert!(wait.stderr().contains("no watcher of the subnet is alive"));

    cluster.lab.unlink("host5");
    cluster.second.restart();
    cluster.expect("port_down", "host5");
    eventually("the gap closes", || {
        cluster.reader.events_named("synced").len() == 2
    });
    assert_eq!(guids(&cluster.reader, "port_down").len(), 1);
    stored_events(&cluster.server);
}

#[test]
fn a_watcher_that_has_lost_its_link_does_not_overrule_one_that_is_synced() {
    let mut cluster = Cluster::start(Topology::small());
    cluster.lab.unlink("host1");
    cluster.expect("port_down", "host1");
    cluster.lab.relink("host1");
    cluster.expect("port_up", "host1");
    cluster.assert_no_gap();
    assert_eq!(guids(&cluster.reader, "port_down").len(), 1);
    assert_eq!(cluster.reader.events_named("local_port"), [Value::Null; 0]);
}

#[test]
fn a_death_and_a_return_while_nats_is_down_are_reported_afterwards() {
    let mut cluster = Cluster::start(Topology::small());
    let socket = cluster.first.socket();
    let mut local = reader(&format!("unix:{}", socket.display()));
    assert!(cluster.second.process.terminate().success());
    cluster.server.process.terminate();
    cluster.lab.unlink("host5");
    local.expect_event("port_down");
    cluster.lab.relink("host5");
    local.expect_event("port_up");
    assert_eq!(cluster.reader.expect_event("gap")["cause"], "nats_lost");

    cluster.server.restart();
    cluster.reader.expect_event("synced");
    assert_eq!(cluster.events_about("host5"), ["port_down", "port_up"]);
    assert_eq!(
        guids(&cluster.reader, "link_changed"),
        guids(&local, "link_changed")
    );
    stored_events(&cluster.server);
}

#[test]
fn a_server_that_has_lost_its_store_is_filled_again() {
    let mut cluster = Cluster::start(Topology::small());
    cluster.server.process.kill();
    cluster.server.wipe();
    cluster.lab.unlink("host5");
    cluster.server.restart();
    cluster.expect("port_down", "host5");
    let mut late = reader(&format!("{} --snapshot", cluster.server.url()));
    assert_eq!(
        guids(&late, "port_state").len(),
        cluster.lab.topology().nodes().len()
    );
    assert!(late.terminate().success());
    assert_eq!(cluster.events_about("host5"), ["port_down"]);
}

#[test]
fn a_stream_that_is_lost_together_with_the_followed_watcher_is_not_lost_in_silence() {
    let mut cluster = Cluster::start(Topology::small());
    cluster.reader.signal(Signal::STOP);
    cluster.first.process.kill();
    cluster.server.process.kill();
    cluster.server.wipe();
    cluster.server.restart();
    cluster.reader.signal(Signal::CONT);
    cluster
        .reader
        .expect(|line| line["event"] == "lost" || line["event"] == "gap");
}

#[test]
fn a_reader_that_was_suspended_reports_no_gap() {
    let mut cluster = Cluster::start(Topology::small());
    cluster.reader.signal(Signal::STOP);
    cluster.lab.unlink("host5");
    // The time is what is tested: longer than the reader lets a watcher be silent.
    std::thread::sleep(Duration::from_secs(6));
    cluster.reader.signal(Signal::CONT);
    assert_eq!(cluster.expect("port_down", "host5")["source"], "report");
    cluster.assert_no_gap();
}
