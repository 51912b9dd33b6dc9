//! What readers get, and what the stream holds.

use ibwatch_e2e::nats::{Client, Daemon, Server};
use ibwatch_e2e::{ibwatch, reader, start_reader};
use ibwatch_lab::{Lab, Process, Topology, Value, eventually};

use crate::{guids, run, simulated};

#[test]
fn a_daemon_and_the_commands_on_nats_give_the_same_results_as_on_a_local_port() {
    let (lab, server) = (Lab::start(Topology::small()), Server::start(""));
    let url = server.url();
    let mut node = Daemon::start(&format!("--from {url}"));
    node.process.expect_stderr("no watcher has published");
    let _watcher = Daemon::watching(&lab.machine("host1"), &url);
    node.process.expect_stderr("is synced");
    let mut program = reader(&format!("unix:{}", node.socket().display()));

    let direct = Process::run(&mut ibwatch(&lab.machine("host2"), "nodes --json"), 0);
    let relayed = run(&format!("nodes --json --from {url}"), 0);
    assert_eq!(relayed.events().len(), lab.topology().nodes().len());
    assert_eq!(relayed.events(), direct.events());

    lab.unlink("host5");
    let death = program.expect_event("port_down");
    assert_eq!(
        (&death["guid"], &death["trap"]),
        (&lab.guid_text("host5").into(), &65.into())
    );
    let wait = |what: &str| run(&format!("wait {what} --from {url}"), 0);
    wait("host5 --down");
    wait("host6 --up");
    wait("0x1234 --down");
    let listed = reader(&format!(
        "{url} {} {}",
        lab.guid_text("host5"),
        lab.guid_text("host6")
    ));
    assert_eq!(guids(&listed, "port_down"), [lab.guid_text("host5")]);

    // It reports once what changed while it was stopped.
    assert!(node.process.terminate().success());
    lab.unlink("host9");
    wait("host9 --down");
    node.restart();
    program.expect(|event| event["guid"] == *lab.guid_text("host9"));
    program.expect_event("synced");
    assert_eq!(guids(&program, "port_down").len(), 2);
}

#[test]
fn malformed_messages_are_counted_and_skipped() {
    let (lab, server) = (Lab::start(Topology::small()), Server::start(""));
    let mut watcher = Daemon::watching(&lab.machine("host1"), &server.url());
    let mut reader = reader(&server.url());
    let own = format!("ibwatch.v1.lab.events.{}", watcher.await_publishing());
    let mut client = Client::connect(&server);
    let bad_event = br#"{"after":0,"seq":9999,"events":[{"event":"port_down"}]}"#;
    for body in [
        &b""[..],
        b"\xff\x1b[2J",
        br#"{"after":"\u001b[2J"}"#,
        bad_event,
    ] {
        assert_eq!(client.request(&own, body)["stream"], "ibwatch-lab");
    }
    client.request("ibwatch.v1.lab.events.stranger", b"[]");
    reader.expect_stderr("malformed messages skipped: 5 ");
    assert!(!reader.stderr().contains('\x1b'));

    lab.unlink("host5");
    assert_eq!(reader.expect_event("port_down")["source"], "report");
    assert_eq!(reader.events_named("gap"), [Value::Null; 0]);
}

#[test]
fn a_subnet_must_be_named_only_where_there_are_several() {
    let server = Server::start("");
    let url = server.url();
    let mut early = start_reader(&url);
    early.expect_stderr("no watcher has published");
    let _one = simulated(&format!("--nats {url} --subnet one"));
    assert_eq!(early.expect_event("synced")["simulated"], true);
    let mut two = simulated(&format!("--nats {url} --subnet two"));
    two.await_publishing();

    let nodes = |more: &str, status| run(&format!("nodes --from {url} {more}"), status);
    let ambiguous = nodes("", 2);
    assert!(ambiguous.stderr().contains("several subnets: one, two"));
    nodes("--subnet two -t 60000", 0);
    let unknown = nodes("--subnet three -t 100", 3);
    assert!(unknown.stderr().contains("NATS carries one, two"));
}

#[test]
fn the_stream_is_bounded_and_a_state_that_is_purged_is_published_again() {
    let server = Server::start("");
    let mut watcher = simulated(&format!("--nats {} --subnet one", server.url()));
    watcher.await_publishing();
    let mut client = Client::connect(&server);
    let config = &client.request("$JS.API.STREAM.INFO.ibwatch-one", b"")["config"];
    assert_eq!(config["max_bytes"], 256 << 20);
    assert_eq!(config["max_age"], 24 * 3600 * 1_000_000_000u64);
    assert_eq!(
        client.request("$JS.API.STREAM.PURGE.ibwatch-one", b"")["success"],
        true
    );
    reader(&server.url());
}

#[test]
fn a_daemon_that_watches_two_subnets_says_that_it_cannot_publish_them_as_one() {
    let server = Server::start("");
    let url = server.url();
    let mut watcher = Daemon::start(&format!("--sim subnets --nats {url} --subnet x"));
    watcher
        .process
        .expect_stderr("choose the subnet's port with -C");
    start_reader(&url).expect_stderr("a daemon can publish one subnet");
}

fn a_state_arrives_whole(scenario: &str, configuration: &str) -> usize {
    let server = Server::start(configuration);
    let url = server.url();
    let arguments = format!("--sim {scenario} --nats {url} --subnet big");
    let mut watcher = Daemon::start(&arguments);
    watcher.process.expect_stderr("is synced");
    // Its first state may have come before its first row.
    assert!(watcher.process.terminate().success());
    watcher.restart();
    watcher.await_publishing();

    let nodes = |from: &str| run(&format!("nodes --json -t 60000 {from}"), 0);
    let direct = nodes(&format!("--sim {scenario}")).stdout();
    let relayed = nodes(&format!("--from {url}")).stdout();
    let difference = relayed.lines().zip(direct.lines()).find(|(a, b)| a != b);
    let counts = [&relayed, &direct].map(|rows| rows.lines().count());
    assert!(relayed == direct, "{counts:?} rows; {difference:?}");
    eventually("a state has several parts", || {
        let stored = Client::connect(&server).stored("big");
        stored.iter().any(|(_, part)| part["part"] == 2)
    });
    direct.lines().count()
}

#[test]
fn a_state_is_divided_to_fit_a_small_message_limit() {
    assert!(a_state_arrives_whole("quiet", "max_payload: 3072") > 10);
}

#[test]
#[ignore = "slow: 49,151 ports in a debug build"]
fn the_largest_subnets_state_fits_the_default_message_limit() {
    // The test's own client takes the whole stream at once, and reads it slowly.
    let configuration = "max_pending: 1GB\nwrite_deadline: \"60s\"";
    assert_eq!(a_state_arrives_whole("large", configuration), 49_151);
}
