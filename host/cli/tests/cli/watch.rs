//! `watch` and `demo`.

use ibwatch_lab::{Process, Value};
use serde_json::json;

use crate::{ABSENT, adapters, ask, column, ibwatch, on_both_fabrics, run, start, text};

/// The kind of each event, and the name or MGID of its subject.
fn summaries(events: &[Value]) -> Vec<String> {
    let line = |event: &Value| {
        let subject = event["name"].as_str().or(event["mgid"].as_str());
        let host = subject.and_then(|name| name.split(' ').next());
        format!("{} {}", text(&event["event"]), host.unwrap_or_default())
            .trim()
            .to_owned()
    };
    events.iter().map(line).collect()
}

#[test]
fn the_demo_plays_its_tour_and_ends_by_itself() {
    let mut as_text = start("demo");
    on_both_fabrics(|fabric| {
        let events = run(&format!("demo --json --fabric {fabric}"), 0).events();
        let mut reported = summaries(&events).into_iter();
        for expected in [
            "subscribed",
            "synced",
            "port_down gpu003",
            "port_up gpu003",
            "group_created ff12:401b:ffff::f01:203",
            "group_deleted ff12:401b:ffff::f01:203",
            "gap",
            "subscribed",
            "port_down gpu006",
            "synced",
        ] {
            assert!(reported.any(|line| line == expected), "{expected}");
        }
        for (seq, event) in (1..).zip(&events) {
            assert_eq!(
                [&event["v"], &event["seq"], &event["simulated"]],
                [&json!(1), &json!(seq), &json!(true)]
            );
        }
    });
    assert!(as_text.wait().success());
    let lines = as_text.stdout();
    assert!(lines.lines().all(|line| line.contains("(simulated)")));
    assert!(lines.contains("port_down     \"gpu003 mlx5_0\" lid "));
    assert!(!lines.contains('\x1b'), "a pipe gets no colour");
}

#[test]
fn text_is_in_local_time() {
    let mut watch = Process::spawn(ibwatch("--sim quiet").env("TZ", "EAST-9"));
    let line = watch.expect_line("subscribed");
    let printed: jiff::Timestamp = format!("{}+09", &line[..23]).parse().unwrap();
    assert_eq!(jiff::Timestamp::now().duration_since(printed).as_hours(), 0);
}

#[test]
fn forced_colour_marks_the_kind_of_event() {
    let mut watch = Process::spawn(
        ibwatch("--sim quiet")
            .env_remove("NO_COLOR")
            .env("CLICOLOR_FORCE", "1"),
    );
    watch.expect_line("\x1b[32msubscribed");
}

#[test]
fn each_form_of_target_narrows_the_port_events() {
    on_both_fabrics(|fabric| {
        let port = &adapters(fabric, "gpu003")[1];
        let forms = [
            text(&port["guid"]).to_uppercase(),
            text(&port["gid"]).into(),
            format!("lid:{}", port["lid"]),
            text(&port["name"]).replace(' ', "~"),
        ];
        for mut watch in
            forms.map(|form| start(&format!("{form} --json --sim tour --fabric {fabric}")))
        {
            watch.expect_event("port_up");
            assert!(watch.terminate().success());
            let ports: Vec<_> = watch
                .events()
                .into_iter()
                .filter(|event| event["gid"].is_string())
                .collect();
            assert_eq!(column(&ports, "event"), ["port_down", "port_up"]);
            assert!(ports.iter().all(|event| event["guid"] == port["guid"]));
        }
    });
}

#[test]
fn an_absent_guid_is_down_but_an_absent_name_is_only_a_warning() {
    let mut watch = start(&format!("watch {ABSENT},gpu999 --json --sim quiet"));
    watch.expect_stderr("warning: no port matches 'gpu999'");
    assert!(watch.terminate().success());
    assert_eq!(column(&watch.events_named("port_down"), "guid"), [ABSENT]);
}

#[test]
fn a_snapshot_has_one_row_for_each_port() {
    on_both_fabrics(|fabric| {
        let mut watch = start(&format!("--snapshot --json --sim quiet --fabric {fabric}"));
        let synced = watch.expect_event("synced");
        let nodes = ask(&format!("nodes --json --sim quiet --fabric {fabric}"), 0).events();
        assert_eq!(synced["ports"], nodes.len());
        assert!(watch.terminate().success());
        assert_eq!(watch.events_named("port_state").len(), nodes.len());
    });
}

#[test]
fn the_traps_asked_for_are_the_traps_subscribed() {
    for (options, traps, vendor) in [
        ("", json!([64, 65, 66, 67, 128, 144, 145]), Value::Null),
        (
            "--trap 65,0x40 --trap 128",
            json!([64, 65, 128]),
            Value::Null,
        ),
        ("--trap 65,ALL --vendor", json!([65535]), json!(true)),
    ] {
        let subscribed = start(&format!("--json --sim quiet {options}")).expect_event("subscribed");
        assert_eq!(
            (&subscribed["traps"], &subscribed["vendor"]),
            (&traps, &vendor)
        );
    }
}

#[test]
fn a_security_trap_is_refused_without_the_key_and_accepted_with_it() {
    let mut watch = start("--json --sim quiet --trap 65,257");
    assert_eq!(watch.expect_event("subscription_refused")["trap"], 257);
    assert_eq!(watch.expect_event("subscribed")["traps"], json!([65]));
    let mut trusted = start("--json --sim quiet --trap 65,257 --smkey 1");
    assert_eq!(
        trusted.expect_event("subscribed")["traps"],
        json!([65, 257])
    );
}

#[test]
fn srp_targets_present_booting_and_announced_are_each_reported_once() {
    on_both_fabrics(|fabric| {
        let mut watch = start(&format!("watch --srp --json --sim srp --fabric {fabric}"));
        for _ in 0..3 {
            assert_eq!(watch.expect_event("srp_target")["pkeys"], json!(["0xffff"]));
        }
        assert!(watch.terminate().success());
        let targets = watch.events_named("srp_target");
        assert_eq!(
            summaries(&targets),
            [
                "srp_target store01",
                "srp_target store02",
                "srp_target store03"
            ]
        );
    });
}

#[test]
fn a_port_that_is_down_at_the_start_is_explained_and_waited_for() {
    let mut watch = start("--json --sim down");
    watch.expect_stderr("port 1: the port is down");
    watch.expect_stderr("hint: ");
    watch.expect_event("synced");
}

#[test]
fn one_port_watches_a_subnet_unless_all_are_asked_for() {
    let mut every = start("--json --sim standby --all-ports");
    let devices = [(); 2].map(|()| every.expect_event("subscribed")["device"].clone());
    assert_ne!(devices[0], devices[1]);

    let mut one = start("--json --sim standby");
    one.expect_event("gap");
    assert!(one.terminate().success());
    let before_the_gap = summaries(&one.events())
        .into_iter()
        .take_while(|line| line != "gap");
    assert_eq!(
        before_the_gap.filter(|line| line == "subscribed").count(),
        1
    );
}

#[test]
fn reconciling_finds_a_port_that_left_our_partition_with_no_trap() {
    let mut watch = start("--json --sim limited --reconcile 1s");
    let hidden = watch.expect_event("port_unknown");
    assert_eq!(
        (text(&hidden["name"]), text(&hidden["cause"])),
        ("gpu002 mlx5_0", "partition")
    );
}

#[test]
fn a_hostile_description_never_reaches_the_terminal_or_breaks_a_line() {
    const ESCAPED: &str = r#"\x1b[2J\x0a"},{"event":"x\xff\u{202e}"#;
    let is_tame =
        |output: &str| !output.contains(|c: char| c == '\u{202e}' || (c.is_control() && c != '\n'));
    on_both_fabrics(|fabric| {
        let sim = format!("--sim hostile --fabric {fabric}");
        let (mut json, mut plain) = (start(&format!("--json {sim}")), start(&sim));
        assert_eq!(json.expect_event("port_down")["name"], ESCAPED);
        assert!(plain.expect_line("port_down").contains(ESCAPED));
        let nodes = ask(&format!("nodes {sim}"), 0).stdout();
        assert!(nodes.contains(ESCAPED));
        assert!(
            [json.stdout(), plain.stdout(), nodes]
                .iter()
                .all(|output| is_tame(output))
        );
    });
}
