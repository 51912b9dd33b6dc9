//! Against the real OpenSM.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::text;
use ibwatch_lab::{Lab, Process, Topology, artifacts, eventually};

use crate::metrics::check_with_promtool;
use crate::{RECORDER, column, fired, seq};

#[test]
fn two_clients_see_the_same_deaths_through_one_subscription() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let daemon = home.start_on(&lab.machine("host1"));
    let mut clients = [home.watch(""), home.watch("host5,host9")];
    assert_eq!(lab.subscriptions("host1").len(), 7, "one for each trap");
    for node in ["host5", "host9"] {
        lab.unlink(node);
        let [one, other] = clients
            .each_mut()
            .map(|client| client.expect_event("port_down"));
        assert_eq!(one["guid"], lab.guid_text(node));
        assert_eq!(
            (&one["guid"], &one["journal_seq"]),
            (&other["guid"], &other["journal_seq"])
        );
    }
    home.run("reachable host6 --from unix:socket -t 50000", 0);
    home.run("reachable host5 --from unix:socket -t 50000", 1);
    home.run("wait host5 0xdeadbeef --down --from unix:socket", 0);
    daemon.stop();
    assert_eq!(lab.subscriptions("host1").len(), 0);
}

#[test]
fn what_changed_while_the_daemon_was_stopped_is_reported_at_its_start() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let machine = lab.machine("host1");
    let daemon = home.start_on(&machine);
    let mut client = home.watch("");
    for node in ["host9", "host13"] {
        lab.unlink(node);
        client.expect_event("port_down");
    }
    daemon.stop();
    assert_eq!(client.expect_event("gap")["cause"], "daemon_stopped");
    lab.unlink("host5");
    lab.relink("host9");
    let sa = lab.client("host2");
    eventually("the SA sees both", || {
        !sa.knows(lab.guid("host5")) && sa.knows(lab.guid("host9"))
    });

    let daemon = home.start_on(&machine);
    assert_eq!(client.expect_event("synced")["changes"], 2);
    let deaths = client.events_named("port_down");
    assert_eq!(
        column(&deaths, "guid"),
        ["host9", "host13", "host5"].map(|node| lab.guid_text(node))
    );
    assert_eq!(deaths[2]["source"], "reconcile");
    assert!(text(&deaths[2]["name"]).starts_with("host5"));
    assert_eq!(
        column(&client.events_named("port_up"), "guid"),
        [lab.guid_text("host9")]
    );
    let gauges = ["host5", "host9", "host13"].map(|node| daemon.port_up(&lab.guid_text(node)));
    assert_eq!(gauges, [0.0, 1.0, 0.0].map(Some));
    let log = home.log("host5 --event port_down,gap,synced");
    let kinds = column(&log, "event");
    assert_eq!(kinds, ["synced", "gap", "port_down", "synced"]);
    assert!(log[3]["blind_seconds"].as_f64() > Some(0.0));
}

#[test]
fn a_port_that_returns_within_the_hold_time_fires_no_hook() {
    let lab = Lab::start(Topology::small());
    // A slow machine cannot make this one fire, and `observer` shows that there was something to hold.
    let home = Home::configured(&format!(
        "{RECORDER}hold = '1h'\n[[hook]]\nname = 'observer'\nhold = 0\nevents = ['port_down', 'port_up']\n\
         command = ['sh', '-c', 'cat >> observed']"
    ));
    let machine = lab.machine("host1");
    let daemon = home.start_on(&machine);
    lab.unlink("host5");
    eventually("it is down", || home.read("observed").contains("port_down"));
    lab.unlink("host9");
    lab.relink("host5");
    eventually("the observer has got all three changes", || {
        home.read("observed").lines().count() == 3
    });
    daemon.stop();
    assert_eq!(home.read("fired"), "");

    // What is still being held outlives the daemon, and only that fires.
    std::fs::write(
        home.path("ibwatch.toml"),
        format!("{RECORDER}hold = '100ms'"),
    )
    .unwrap();
    let daemon = home.start_on(&machine);
    eventually("the hook has run", || !home.read("runs").is_empty());
    daemon.stop();
    assert_eq!(column(&fired(&home), "guid"), [lab.guid_text("host9")]);
}

#[test]
fn port_up_holds_its_values_through_a_gap() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let machine = lab.machine("host1");
    let daemon = home.start_on(&machine);
    let mut client = home.watch("");
    lab.unlink("host5");
    client.expect_event("port_down");
    let gauges = || {
        let page = daemon.scrape();
        page.lines()
            .filter(|line| line.starts_with("ibwatch_port_up"))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let before = gauges();
    assert_eq!(before.len(), lab.topology().nodes().len());

    lab.unlink("host1");
    client.expect_event("gap");
    assert_eq!(daemon.metric("synced"), Some(0.0));
    assert_eq!(
        daemon.metric(r#"ports{state="unknown"}"#),
        Some(before.len() as f64)
    );
    assert_eq!(gauges(), before);
    home.run("wait host5 --down --for 200ms --from unix:socket", 3);
    lab.relink("host1");
    client.expect_event("synced");
    assert_eq!(gauges(), before);
    assert!(daemon.metric(r#"blind_seconds_total{device="mlx5_0",port="1"}"#) > Some(0.2));
}

#[test]
fn a_hostile_description_stays_text_everywhere() {
    let mut topology = Topology::small();
    topology.describe(
        "host5",
        b"a\"' $(touch pwned) `id` \x1b[2J\n\\\"} 1\n'); DROP TABLE ports;--",
    );
    let shown = r#"a"' $(touch pwned) `id` \x1b[2J\x0a\"} 1\x0a'); DROP TABLE ports;--"#;
    let (lab, home) = (
        Lab::start(topology),
        Home::configured(&format!("{RECORDER}hold = 0")),
    );
    let machine = lab.machine("host1");
    let daemon = home.start_on(&machine);
    let mut terminal = Process::spawn(&mut home.command("watch --from unix:socket"));
    terminal.expect_line("synced");
    lab.unlink("host5");

    assert!(terminal.expect_line("port_down").contains(shown));
    eventually("the hook has run", || !home.read("runs").is_empty());
    assert_eq!(column(&fired(&home), "name"), [shown]);
    assert!(!home.path("pwned").exists());
    daemon.stop();
    assert_eq!(column(&home.log("--event port_down"), "name"), [shown]);
    let log = home.run("log --state-dir state", 0).stdout();
    assert!(log.contains(shown) && !log.contains('\x1b'));
    let page = home.start_on(&machine).scrape();
    let label = shown.replace('\\', r"\\").replace('"', "\\\"");
    assert!(page.contains(&format!(",name=\"{label}\",")), "{page}");
    check_with_promtool(&page);
}

#[test]
#[ignore = "slow: OpenSM sweeps 1,000 ports"]
fn a_storm_of_a_thousand_ports_trips_the_breaker() {
    let lab = Lab::start(Topology::behind_one_link(1000));
    // `marker` has no breaker. Once it has run for a later death, the storm's hold time is over.
    let home = Home::configured(&format!(
        "{RECORDER}hold = '3s'\n[[hook]]\nname = 'marker'\nhold = '3s'\ntargets = ['host3']\n\
         breaker_ports = 0\nbreaker_percent = 0\ncommand = ['touch', 'marked']"
    ));
    let mut daemon = home.start_on(&lab.machine("host1"));
    lab.unlink_port("near", 1);
    daemon
        .process
        .expect_stderr("stopped by its circuit breaker");
    eventually("all are down", || {
        daemon.metric(r#"ports{state="down"}"#) == Some(1000.0)
    });
    lab.unlink("host3");
    eventually("the marker hook has run", || home.path("marked").exists());
    assert_eq!(
        daemon.metric(r#"hook_breaker_tripped{hook="recorder"}"#),
        Some(1.0)
    );
    daemon.stop();
    assert_eq!(home.read("runs"), "");
}

#[test]
#[ignore = "slow: twenty storms"]
fn after_twenty_kills_in_storms_the_journal_has_all_that_a_client_saw() {
    const PORTS: usize = 300;
    let (lab, home) = (
        Lab::start(Topology::behind_one_link(PORTS)),
        Home::default(),
    );
    let machine = lab.machine("host1");
    let mut random = fastrand::Rng::with_seed(6);
    let mut daemon = home.start_on(&machine);
    let mut resuming = home.watch("");
    let mut seen = BTreeMap::new();
    for round in 0..20 {
        let mut client = home.connect().live();
        match round % 2 {
            0 => lab.unlink_port("near", 1),
            _ => lab.relink_port("near", 1),
        }
        thread::scope(|scope| {
            scope.spawn(|| lab.sweep());
            let mut countdown = random.usize(1..PORTS);
            while let Some(line) = client.read() {
                if line["source"].is_string() && countdown > 0 {
                    countdown -= 1;
                    if countdown == 0 {
                        daemon.process.kill();
                    }
                }
                if line["event"].is_string() {
                    assert_eq!(
                        seen.insert(seq(&line), line),
                        None,
                        "a number was used twice"
                    );
                }
            }
        });
        daemon = Daemon::synced(home.daemon(machine.command(artifacts::ibwatch()), ""));
        let wanted = Some(if round % 2 == 0 { PORTS as f64 } else { 0.0 });
        eventually("the storm is over", || {
            daemon.metric(r#"ports{state="down"}"#) == wanted
        });
    }

    let rows = home.log("--event port_state,cable_state");
    let stored = [home.log(""), rows].concat();
    let stored: BTreeMap<_, _> = stored.iter().map(|event| (seq(event), event)).collect();
    for (seq, event) in &seen {
        assert_eq!(stored.get(seq), Some(&event));
    }
    let crashes = stored
        .values()
        .filter(|event| event["cause"] == "daemon_crashed");
    assert_eq!(crashes.count(), 20);
    let states = home.states();
    let fabric: BTreeSet<_> = lab
        .topology()
        .nodes()
        .iter()
        .map(|node| lab.guid_text(&node.name))
        .collect();
    assert!(states.keys().eq(&fabric) && states.values().all(|state| state == "up"));
    // The client that resumed each time got each change once.
    daemon.stop();
    resuming.expect(|event| event["cause"] == "daemon_stopped");
    for kind in ["port_down", "port_up"] {
        assert_eq!(resuming.events_named(kind).len(), 10 * PORTS, "{kind}");
    }
}
