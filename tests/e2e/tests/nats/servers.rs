//! Several servers, and a stream's limit of consumers.

use ibwatch_e2e::nats::{Client, Cluster, Daemon, Server};
use ibwatch_e2e::{reader, start_reader};
use ibwatch_lab::{Lab, Process, Signal, Topology, Value, eventually};
use serde_json::json;

use crate::{guids, run, simulated, stored_events};

/// Enough that each server is likely to have a reader, and a reader's consumer.
const READERS: usize = 6;

struct Site {
    readers: Vec<Process>,
    watchers: [Daemon; 2],
    /// The GUIDs of the hosts that have been unlinked, sorted.
    dead: Vec<String>,
    nats: Cluster,
    lab: Lab,
}

impl Site {
    fn start() -> Self {
        let (lab, nats) = (Lab::start(Topology::small()), Cluster::start());
        let watchers = ["host1", "host2"].map(|host| {
            let mut watcher = Daemon::watching(&lab.machine(host), &nats.url());
            watcher.process.expect_stderr("is synced");
            watcher
        });
        let mut readers = Vec::from_iter((0..READERS).map(|_| start_reader(&nats.url())));
        for reader in &mut readers {
            reader.expect_event("synced");
        }
        Self {
            readers,
            watchers,
            dead: Vec::new(),
            nats,
            lab,
        }
    }

    /// Makes a follower fail and recover, and then the leader. A host dies each time.
    fn survive(&mut self, fail: fn(&mut Server), recover: fn(&mut Server)) {
        for offset in [1, 0] {
            let victim = (self.nats.leader() + offset) % 3;
            fail(&mut self.nats.servers[victim]);
            self.kill_host();
            let url = self.nats.url();
            let nodes = run(&format!("nodes --json -t 50000 --from {url}"), 0).events();
            let down = nodes.iter().filter(|node| node["state"] == "down");
            assert_eq!(down.count(), self.dead.len());
            recover(&mut self.nats.servers[victim]);
        }
        let leader = self.nats.leader();
        self.kill_host();
        for reader in &self.readers {
            assert_eq!(guids(reader, "port_down"), self.dead);
            for event in ["port_up", "lost"] {
                assert_eq!(reader.events_named(event), [Value::Null; 0]);
            }
            // A gap while it was starting, on a busy machine, is not a server's fault.
            let events = reader.events();
            let mut later = events.iter().skip_while(|line| line["event"] != "synced");
            assert_eq!(later.find(|line| line["event"] == "gap"), None);
        }
        eventually("the stream has each watcher's every death", || {
            let events = stored_events(&self.nats.servers[leader]);
            let deaths = events.iter().filter(|event| event["event"] == "port_down");
            deaths.count() == 2 * self.dead.len()
        });
    }

    fn kill_host(&mut self) {
        let host = format!("host{}", 5 + 4 * self.dead.len());
        self.lab.unlink(&host);
        let guid = self.lab.guid_text(&host);
        for reader in &mut self.readers {
            reader.expect(|line| line["event"] == "port_down" && line["guid"] == *guid);
        }
        self.dead.push(guid);
        self.dead.sort();
    }

    fn expect_gap(&mut self, cause: &str) {
        for reader in &mut self.readers {
            assert_eq!(reader.expect_event("gap")["cause"], cause);
        }
    }
}

#[test]
#[ignore = "slow: NATS elects a leader"]
fn a_killed_server_of_three_gives_no_gap_and_dead_watchers_still_do() {
    let mut site = Site::start();
    site.survive(|server| server.process.kill(), Server::restart);
    for watcher in &mut site.watchers {
        watcher.process.kill();
    }
    site.expect_gap("watchers_lost");
}

#[test]
#[ignore = "slow: NATS elects a leader"]
fn a_hung_server_of_three_gives_no_gap_and_two_give_one_that_blames_nats() {
    let mut site = Site::start();
    site.survive(
        |server| server.process.signal(Signal::STOP),
        |server| server.process.signal(Signal::CONT),
    );
    // The leader is left, and goes on answering for a while.
    let leader = site.nats.leader();
    for offset in [1, 2] {
        let follower = &mut site.nats.servers[(leader + offset) % 3];
        follower.process.signal(Signal::STOP);
    }
    site.expect_gap("nats_lost");
}

#[test]
fn a_sole_server_that_hangs_is_blamed_and_not_the_watchers() {
    let mut server = Server::start("");
    let _watcher = simulated(&format!("--nats {} --subnet one", server.url()));
    let mut reader = reader(&server.url());
    server.process.signal(Signal::STOP);
    assert_eq!(reader.expect_event("gap")["cause"], "nats_lost");
    server.process.signal(Signal::CONT);
    reader.expect_event("synced");
}

#[test]
fn a_full_stream_that_refuses_messages_is_blamed_and_not_the_watchers() {
    let server = Server::start("");
    let _watcher = simulated(&format!("--nats {} --subnet one", server.url()));
    let mut reader = reader(&server.url());
    let mut config = stream_info(&server)["config"].take();
    (config["discard"], config["max_msgs"]) = ("new".into(), 1.into());
    let subject = "$JS.API.STREAM.UPDATE.ibwatch-one";
    let answer = Client::connect(&server).request(subject, config.to_string().as_bytes());
    assert_eq!(answer["error"], Value::Null);
    assert_eq!(reader.expect_event("gap")["cause"], "nats_lost");
}

fn create_stream(server: &Server, subnet: &str, max_consumers: i32) {
    let (name, subjects) = (
        format!("ibwatch-{subnet}"),
        format!("ibwatch.v1.{subnet}.>"),
    );
    let stream = json!({"name": name, "subjects": [subjects], "max_consumers": max_consumers});
    let subject = format!("$JS.API.STREAM.CREATE.{name}");
    let answer = Client::connect(server).request(&subject, stream.to_string().as_bytes());
    assert_eq!(answer["error"], Value::Null);
}

fn stream_info(server: &Server) -> Value {
    Client::connect(server).request("$JS.API.STREAM.INFO.ibwatch-one", b"")
}

#[test]
fn connections_go_to_every_server_and_past_a_first_one_that_hangs() {
    // Each carries another subnet, so the reader's warnings show which one it has reached.
    let mut servers = ["hung", "left", "right"].map(|subnet| {
        let server = Server::start("");
        create_stream(&server, subnet, -1);
        server
    });
    servers[0].process.signal(Signal::STOP);
    let url = servers.each_ref().map(Server::url).join(",");
    let readers = [(); READERS].map(|()| start_reader(&format!("{url} --subnet none")));
    for warning in ["NATS carries left", "NATS carries right"] {
        eventually(warning, || {
            readers.iter().any(|one| one.stderr().contains(warning))
        });
    }
}

#[test]
fn a_low_limit_of_consumers_is_warned_of_and_serves_as_many_readers() {
    let server = Server::start("");
    create_stream(&server, "one", 2);
    let _watchers = [(); 2].map(|()| {
        let mut watcher = simulated(&format!("--nats {} --subnet one", server.url()));
        watcher.process.expect_stderr("allows only 2 consumers");
        watcher
    });
    let mut readers = [(); 2].map(|()| reader(&server.url()));
    // Whichever is left out says why. It may be one that was loading the second watcher's state.
    let mut third = start_reader(&server.url());
    eventually("a reader is refused", || {
        let mut all = readers.iter().chain([&third]);
        all.any(|one| one.stderr().contains("raise max_consumers"))
    });
    readers.iter_mut().for_each(Process::kill);
    third.expect_event("synced");
    eventually("one consumer is left", || {
        stream_info(&server)["state"]["consumer_count"] == 1
    });
}

#[test]
fn a_new_stream_has_room_for_every_reader_or_as_many_as_its_account_allows() {
    let limited = "accounts { A { jetstream { max_consumers: 50 }, users: [{user: a, password: a}] } }\n\
                   no_auth_user: a";
    for (configuration, limit) in [("", 100_000), (limited, -1)] {
        let server = Server::start(configuration);
        let _watcher = simulated(&format!("--nats {} --subnet one", server.url()));
        reader(&server.url());
        assert_eq!(stream_info(&server)["config"]["max_consumers"], limit);
    }
}
