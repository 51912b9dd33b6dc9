//! Each kind of fault, as an operator sees it from a port and through a daemon.

use std::thread;
use std::time::Duration;

use ibwatch_e2e::{column, text, watch};
use ibwatch_lab::{Process, Value, eventually, succeed};
use serde_json::json;

use crate::site::{
    Site, await_problems, ends, kinds, output, problems, rate, report, rows, servers,
};

const SYMBOL_ERRORS: &str = "SymbolErrorCounter";

#[test]
fn a_rail_that_died_before_the_first_reading_is_missing_and_fails_its_host() {
    let site = Site::on(servers(6));
    let plan = site.home.path("plan");
    std::fs::write(&plan, succeed(&mut site.lab.tool("host1", "ibnetdiscover"))).unwrap();
    site.lab.unlink("gpu002-5");
    site.lab.sweep();
    let _daemon = site.daemon("");

    for mut status in site.both("status --json") {
        let report = report(&mut status);
        assert_eq!(kinds(&report), ["rail_missing"]);
        assert_eq!(problems(&report)[0]["hosts"], json!(["gpu002"]));
    }
    for status in site.both("status gpu002 --brief") {
        let line = output(status, 1);
        assert!(
            line.starts_with("problem: ") && line.contains("gpu002"),
            "{line}"
        );
    }
    for sound in site.both("status gpu001,host2 --brief") {
        assert_eq!(output(sound, 0), "healthy: 9 ports up\n");
    }
    // A reader's own expectations count through a daemon too.
    for status in site.both("status gpu002 --expect-rails 7") {
        output(status, 0);
    }
    for mut status in site.both("status host2 --json --expect-rails 2 --expect-rate 4xNDR") {
        assert_eq!(kinds(&report(&mut status)), ["rail_missing", "degraded"]);
    }
    for status in site.both(&format!("status --plan {}", plan.display())) {
        let text = output(status, 1);
        assert!(
            text.contains("rail5-leaf0 port 7") && text.contains("1 problem"),
            "{text}"
        );
    }
}

#[test]
fn a_link_that_returns_at_one_lane_is_never_healthy_until_it_is_restored() {
    let site = Site::on(servers(6));
    let (lab, (leaf, port)) = (&site.lab, site.switch_port("gpu003-2"));
    // The ends of a link can be told its width only while it is up, so no daemon may see that.
    site.daemon("").stop();
    lab.set_width(leaf, port, 1);
    lab.unlink("gpu003-2");
    lab.sweep();
    let _daemon = site.daemon("");
    let mut client = site.home.watch("gpu003");
    let mut direct = watch(&site.machine(), "gpu003");
    let mut status = site.relayed("status gpu003 --json");
    await_problems(&mut status, &["rail_down"]);

    lab.relink("gpu003-2");
    eventually("the cable is degraded", || {
        let report = report(&mut status);
        assert_ne!(report["state"], "healthy");
        kinds(&report) == ["degraded"]
    });
    for watcher in [&mut client, &mut direct] {
        let event = watcher.expect_event("cable_degraded");
        assert_eq!(ends(&event)[0], (lab.guid(leaf), port));
        assert_eq!(
            (rate(&event), text(&event["expected_width"])),
            ("1xHDR".into(), "4x")
        );
    }
    for status in site.both("status") {
        let text = output(status, 1);
        assert!(text.starts_with("synced: "), "{text}");
        assert!(
            text.contains(&format!("{leaf} port {port}")) && text.contains("since"),
            "{text}"
        );
    }
    for mut links in site.both("links --problems --json") {
        let rows = rows(&mut links);
        assert_eq!(column(&rows, "peer_name"), ["gpu003 mlx5_2"]);
        assert_eq!(
            [&rows[0]["gbps"], &rows[0]["problems"]],
            [&json!(50), &json!(["degraded"])]
        );
    }
    for map in site.both("links --map --problems") {
        assert_eq!(
            output(map, 0).lines().nth(1),
            Some("rail2-leaf0  ====oooDoo")
        );
    }
    eventually("the journal has the cable", || {
        let flaps = site.home.run("flaps --state-dir state", 0).stdout();
        flaps.contains("1xHDR, not 4xHDR")
    });

    lab.set_width(leaf, port, 4);
    for watcher in [&mut client, &mut direct] {
        assert_eq!(rate(&watcher.expect_event("cable_restored")), "4xHDR");
        for row in ["cable_state", "cable_counters", "problem_state"] {
            assert_eq!(watcher.events_named(row), [] as [Value; 0]);
        }
    }
    await_problems(&mut status, &[]);
}

#[test]
fn rising_symbol_errors_are_named_and_old_totals_are_not() {
    let site = Site::on(servers(2));
    let (lab, (leaf, port)) = (&site.lab, site.switch_port("gpu001-4"));
    lab.set_errors(leaf, port, SYMBOL_ERRORS, 7);
    lab.set_errors("gpu000-0", 1, SYMBOL_ERRORS, 9000);
    let _daemon = site.daemon("--counters 1s");
    let mut client = site.home.watch("");
    eventually("the daemon has read both totals", || {
        let links = rows(&mut site.relayed("links --json"));
        links
            .iter()
            .filter(|row| row["counters"].is_object())
            .count()
            == 2
    });
    for mut status in [
        site.direct("status --json --counters 1s"),
        site.relayed("status --json"),
    ] {
        assert_eq!(report(&mut status)["state"], "healthy");
    }

    lab.set_errors(leaf, port, SYMBOL_ERRORS, 5007);
    let event = client.expect_event("cable_errors");
    assert_eq!(ends(&event)[0], (lab.guid(leaf), port));
    assert_eq!(
        [&event["counters"], &event["end"]],
        [&json!({SYMBOL_ERRORS: 5000}), &json!("switch")]
    );
    let found = await_problems(&mut site.relayed("status --json"), &["errors"]);
    assert!(text(&found[0]["summary"]).contains(&format!("{leaf} port {port}")));
    for journal in ["--state-dir state", "--from unix:socket"] {
        let flaps = || rows(&mut site.home.command(&format!("flaps --json {journal}")));
        eventually("the journal has the errors", || !flaps().is_empty());
        let [row] = <[Value; 1]>::try_from(flaps()).unwrap();
        assert_eq!((ends(&row), rate(&row)), (ends(&event), "4xHDR".into()));
        assert_eq!(
            [&row["count"], &row["errors"]],
            [&json!(0), &event["counters"]]
        );
    }

    // No output shows when a reader has had its first round, so the counter keeps rising.
    let mut narrowed = watch_errors(&site);
    let mut status = Process::spawn(&mut site.direct("status --json --counters 1s"));
    let mut totals = (0..60_000).step_by(150).cycle();
    eventually("both readers have seen a rise", || {
        lab.set_errors(leaf, port, SYMBOL_ERRORS, totals.next().unwrap());
        thread::sleep(Duration::from_millis(100));
        !status.is_running() && !narrowed.events().is_empty()
    });
    assert_eq!(status.wait().code(), Some(1));
    assert_eq!(kinds(&status.events()[0]), ["errors"]);
    assert_eq!(narrowed.expect(|_| true)["peer_name"], "gpu001 mlx5_4");
}

fn watch_errors(site: &Site) -> Process {
    let mut watch =
        Process::spawn(&mut site.direct("watch gpu001 --json --counters 1s --event cable_errors"));
    watch.expect_stderr("synced");
    watch
}

#[test]
#[ignore = "slow: it waits until a dead SM is noticed"]
fn a_dead_leaf_and_hosts_that_died_together_are_a_line_each_and_outlast_the_sm() {
    let site = Site::on(servers(6));
    let _daemon = site.daemon("");
    let mut status = site.relayed("status --json");
    site.lab.unlink("rail3-leaf0");
    await_problems(&mut status, &["switch_down"]);
    let text = output(site.relayed("status"), 1);
    assert_eq!(text.lines().count(), 3, "{text}");
    site.lab.relink("rail3-leaf0");
    await_problems(&mut status, &[]);

    for adapter in (1..4).flat_map(|host| (0..8).map(move |rail| format!("gpu00{host}-{rail}"))) {
        site.lab.unlink(&adapter);
    }
    site.lab.sweep();
    await_problems(&mut status, &["host_down"; 3]);
    assert_eq!(
        output(site.relayed("status --brief"), 1),
        "problem: 3 hosts down: gpu[001-003]\n"
    );
    assert_eq!(
        output(site.relayed("status --verbose"), 1).lines().count(),
        5
    );

    site.home
        .run("mute gpu[001-002] --for 1h --from unix:socket", 0);
    let muted = report(&mut status);
    assert_eq!(
        (
            problems(&muted).len(),
            muted["muted"].as_array().unwrap().len()
        ),
        (1, 2)
    );
    output(site.relayed("status gpu001"), 0);
    assert!(
        output(site.relayed("status"), 1)
            .contains("2 muted:\n  host_down  2 hosts down: gpu[001-002]")
    );

    // Only what the daemon has recorded is known in a gap.
    eventually("the problems are recorded", || {
        site.home
            .log("--event problem_state")
            .iter()
            .any(|row| row.to_string().contains("host_down:gpu003"))
    });
    site.lab.kill_sm();
    eventually("the daemon is blind", || {
        report(&mut status)["synced"] == false
    });
    let blind = report(&mut status);
    assert_eq!(
        (&blind["state"], kinds(&blind)),
        (&json!("unknown"), vec!["host_down".into()])
    );
    let text = output(site.relayed("status"), 3);
    assert!(
        text.starts_with("cannot see the fabric: ") && text.contains("gpu003"),
        "{text}"
    );
}

#[test]
#[ignore = "slow: it waits for forty-two sweeps"]
fn reroutings_and_reboots_give_no_errors() {
    let site = Site::on(servers(32));
    let lab = &site.lab;
    let adapters = (0..30).flat_map(|host| (0..8).map(move |rail| format!("gpu{host:03}-{rail}")));
    let adapters: Vec<_> = adapters.collect();
    let (leaf, port) = site.switch_port("gpu031-7");
    lab.set_errors(leaf, port, SYMBOL_ERRORS, 1);
    for adapter in adapters.iter().step_by(8) {
        lab.set_errors(adapter, 1, SYMBOL_ERRORS, 3000);
    }
    let _daemon = site.daemon("--probe --counters 1s");
    let mut client = site.home.watch("");
    let await_totals = |count| {
        eventually("the daemon has read the totals", || {
            let links = rows(&mut site.relayed("links --json"));
            links
                .iter()
                .filter(|row| row["counters"].is_object())
                .count()
                == count
        });
    };
    await_totals(31);

    for nth in 0..20 {
        let (leaf, uplink) = (format!("rail{}-leaf{}", nth % 8, nth / 8 % 2), 1 + nth % 3);
        lab.unlink_port(&leaf, uplink);
        lab.sweep();
        lab.relink_port(&leaf, uplink);
        lab.sweep();
    }
    adapters.iter().for_each(|adapter| lab.unlink(adapter));
    lab.sweep();
    // A reboot clears the adapter's counters, and the switch counts the link's loss and its training.
    for adapter in adapters.iter().step_by(8) {
        let (leaf, port) = site.switch_port(adapter);
        lab.set_errors(adapter, 1, SYMBOL_ERRORS, 0);
        lab.set_errors(leaf, port, "LinkDownedCounter", 1);
        lab.set_errors(leaf, port, SYMBOL_ERRORS, 500);
    }
    adapters.iter().for_each(|adapter| lab.relink(adapter));
    lab.sweep();
    eventually("the daemon has read the switches' new totals", || {
        let links = rows(&mut site.relayed("links --json"));
        links
            .iter()
            .filter(|row| row["counters"]["switch"][SYMBOL_ERRORS] == 500)
            .count()
            == 30
    });

    lab.set_errors(leaf, port, SYMBOL_ERRORS, 5000);
    assert_eq!(
        ends(&client.expect_event("cable_errors"))[0],
        (lab.guid(leaf), port)
    );
    await_problems(&mut site.relayed("status --json"), &["errors"]);
}
