//! What a reader makes of ports and incidents that its watcher lacks, on real OpenSM.

use ibwatch_e2e::nats::{Daemon, Server};
use ibwatch_e2e::{reader, set_alias};
use ibwatch_lab::{Lab, Process, Topology};

use crate::{guids, run, simulated};

/// Stops the reader's only watcher, runs `meanwhile`, and starts one with no history.
/// Returns that one once the reader has synced again.
fn replace(
    lab: &Lab,
    server: &Server,
    (mut watcher, reader): (Daemon, &mut Process),
    meanwhile: impl FnOnce(),
) -> Daemon {
    assert!(watcher.process.terminate().success());
    reader.expect_event("gap");
    meanwhile();
    let successor = Daemon::watching(&lab.machine("host2"), &server.url());
    reader.expect_event("synced");
    successor
}

#[test]
fn a_successor_with_a_cut_table_makes_only_the_dead_port_down() {
    let (lab, server) = (Lab::start(Topology::small()), Server::start(""));
    let first = Daemon::watching(&lab.machine("host1"), &server.url());
    let mut reader = reader(&server.url());
    let successor = replace(&lab, &server, (first, &mut reader), || {
        lab.unlink("host5");
        lab.sweep();
        lab.cut_next_node_table();
    });
    let rows = run(
        &format!("nodes --json --from unix:{}", successor.socket().display()),
        0,
    );
    assert!(rows.events().len() < lab.topology().nodes().len() - 1);
    assert_eq!(guids(&reader, "port_down"), [lab.guid_text("host5")]);
    assert_eq!(guids(&reader, "port_unknown"), [""; 0]);
}

#[test]
fn an_incident_that_ended_between_two_watchers_closes_and_its_id_is_not_reused() {
    let (lab, server) = (Lab::start(Topology::small()), Server::start(""));
    let first = Daemon::watching(&lab.machine("host1"), &server.url());
    let mut reader = reader(&server.url());
    lab.unlink("host5");
    assert_eq!(reader.expect_event("incident")["id"], 1);
    let _successor = replace(&lab, &server, (first, &mut reader), || {
        lab.relink("host5");
        lab.sweep();
    });
    lab.unlink("host9");
    reader.expect(|event| event["hosts"][0] == "host9");
    let incidents = reader.events_named("incident");
    let brief = incidents
        .iter()
        .map(|one| format!("{} {}", one["id"], one["state"]));
    assert_eq!(
        brief.collect::<Vec<_>>(),
        [r#"1 "open""#, r#"1 "closed""#, r#"2 "open""#]
    );
}

#[test]
fn a_listed_alias_is_up_until_it_goes() {
    const ALIAS: u64 = 0x0014_0500_0000_00a1;
    let (lab, server) = (Lab::start(Topology::small()), Server::start(""));
    set_alias(&lab, "host5", ALIAS);
    let _watcher = Daemon::watching(&lab.machine("host1"), &server.url());
    let mut reader = reader(&format!("{} {ALIAS:#018x}", server.url()));
    assert_eq!(reader.events_named("synced")[0]["ports"], 1);
    set_alias(&lab, "host5", 0);
    assert_eq!(
        reader.expect_event("port_down")["guid"],
        format!("{ALIAS:#018x}")
    );
}

#[test]
fn a_reader_that_may_not_ask_keeps_its_stream_and_calls_an_absent_port_unknown() {
    let server = Server::start(
        r#"authorization { users: [{user: w, password: w},
           {user: r, password: r, permissions: { publish: "$JS.>", subscribe: "_INBOX.>" }}] }"#,
    );
    let url = |user: &str| format!("nats://{user}:{user}@127.0.0.1:{}", server.port);
    let _watcher = simulated(&format!("--nats {} --subnet one", url("w")));
    run(&format!("wait 0x1234 --down --from {}", url("w")), 0);
    let mut reader = reader(&format!("{} 0x1234", url("r")));
    assert_eq!(
        reader.events_named("port_unknown")[0]["cause"],
        "unconfirmed"
    );
    reader.expect_stderr("let this user publish on ibwatch.ask.>");
    assert_eq!(reader.events_named("gap"), [""; 0]);
}
