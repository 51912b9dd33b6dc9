//! `status` and `links`, and the options that they share with `watch`.

use std::process::Command;

use ibwatch_lab::Value;
use serde_json::json;

use crate::{ABSENT, IBWATCH, Scratch, ask, column, finish, on_both_fabrics, run, start, text};

#[test]
fn a_sound_fabric_is_healthy() {
    on_both_fabrics(|fabric| {
        let status = |more| ask(&format!("status --sim quiet --fabric {fabric} {more}"), 0);
        assert_eq!(
            status("--json").events(),
            [
                json!({"state": "healthy", "synced": true, "ports": {"up": 23, "down": 0, "unknown": 0},
                "problems": [], "muted": [], "simulated": true})
            ]
        );
        assert_eq!(
            status("").stdout(),
            "synced: 23 ports up\nhealthy: no problems\n"
        );
        assert_eq!(
            status("gpu[002-003] --brief").stdout(),
            "healthy: 4 ports up\n"
        );
        assert!(status("--local --brief").stdout().starts_with("healthy: "));
        // Omni-Path has no counters to wait for.
        status("--counters 1s");
    });
}

#[test]
fn an_expectation_that_is_not_met_is_a_problem() {
    let status = ask(
        "status gpu003 --sim quiet --expect-rails 3 --expect-rate 4xNDR --json",
        1,
    );
    let problems = status.events()[0]["problems"].as_array().unwrap().clone();
    assert_eq!(
        column(&problems, "kind"),
        ["rail_missing", "degraded", "degraded"]
    );
    let brief = ask("status --sim quiet --expect-rate 4xNDR --brief", 1).stdout();
    assert!(
        brief.starts_with("problem: ") && brief.ends_with(" more)\n") && brief.len() <= 81,
        "{brief}"
    );
    let links = ask(
        "links gpu003 --sim quiet --expect-rate 4xNDR --problems --json",
        0,
    )
    .events();
    assert_eq!(
        column(&links, "peer_name"),
        ["gpu003 mlx5_0", "gpu003 mlx5_1"]
    );
}

#[test]
fn what_cannot_be_told_is_still_one_object_or_one_line() {
    let nobody = format!("--from unix:{}", Scratch::new().path("socket"));
    for source in ["--sim silent -t 300", &nobody, "--ca no-such-device"] {
        let report = &run(&format!("status --json {source}"), 3).events()[0];
        assert_eq!(
            [&report["state"], &report["problems"]],
            [&json!("unknown"), &json!([])]
        );
        let brief = run(&format!("status --brief {source}"), 3).stdout();
        assert!(
            brief.starts_with("unknown: ") && brief.len() <= 81,
            "{brief}"
        );
        assert_eq!(brief.lines().count(), 1);
        let text = run(&format!("status {source}"), 3).stdout();
        assert!(text.starts_with("cannot see the fabric: "), "{text}");
        assert_eq!(run(&format!("links --json {source}"), 3).stdout(), "");
    }
    let brief = ask(&format!("status gpu001 {ABSENT} --sim quiet --brief"), 3).stdout();
    assert_eq!(brief, format!("unknown: no port matches {ABSENT}\n"));
    ask("links nosuchhost --sim quiet", 1);
    // A port of this scenario dies after three seconds, which a slow reading finds.
    let mut limited = start("status --sim limited -t 50000");
    assert!(matches!(limited.wait().code(), Some(1 | 3)));
    assert!(limited.stdout().contains("limited member"));
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    for (arguments, cause) in [
        ("status --expect-rate 400", "as in 4xNDR"),
        ("status --expect-rails 0", "1..=255"),
        ("links --counters 10ms", "at least 1s"),
        ("status --local gpu001", "cannot be used with"),
        ("links --map --json", "cannot be used with"),
        ("watch --event nonsense", "the kinds of event are"),
        ("links --plan /no/such/plan", "/no/such/plan"),
    ] {
        let stderr = run(&format!("{arguments} --sim quiet"), 2).stderr();
        assert!(stderr.contains(cause), "{arguments}: {stderr}");
    }
    let brief = run("status --brief --plan /no/such/plan --sim quiet", 2).stdout();
    assert!(
        brief.starts_with("unknown: ") && brief.lines().count() == 1,
        "{brief}"
    );
}

#[test]
fn links_has_a_row_for_each_cable_and_the_map_a_character_for_each_end() {
    let rows = ask("links --sim quiet --json", 0).events();
    for row in &rows {
        let fields =
            ["state", "width", "speed", "gbps", "problems"].map(|field| row[field].clone());
        assert_eq!(
            Value::from(fields.to_vec()),
            json!(["up", "4x", "HDR", 200, []])
        );
    }
    let table = ask("links --sim quiet", 0).stdout();
    assert_eq!(table.lines().count(), 1 + rows.len());
    assert_eq!(ask("links --sim quiet --problems --json", 0).stdout(), "");

    let map = ask("links --sim quiet --map", 0).stdout();
    let (switches, legend) = map.split_once("\n\n").unwrap();
    let lines: Vec<_> = switches
        .lines()
        .skip(1)
        .map(|line| line.split_once("  ").unwrap())
        .collect();
    let labels: Vec<_> = lines.iter().map(|line| line.0).collect();
    assert_eq!(labels, ["leaf01", "leaf02", "leaf03", "spine01", "spine02"]);
    let count = |symbol| {
        lines
            .iter()
            .map(|line| line.1.matches(symbol).count())
            .sum::<usize>()
    };
    let is_uplink = |row: &&Value| {
        ["leaf", "spine"]
            .iter()
            .any(|it| text(&row["peer_name"]).contains(it))
    };
    let uplinks = rows.iter().filter(is_uplink).count();
    assert_eq!(
        [count('o'), count('=')],
        [rows.len() - uplinks, 2 * uplinks]
    );
    assert!(legend.contains("X down") && !map.contains('\x1b'));
}

#[test]
fn a_name_from_the_fabric_stays_text() {
    for arguments in ["links", "links --map", "status --expect-rate 4xNDR"] {
        let mut process = start(&format!("{arguments} --sim hostile -t 50000"));
        assert!(matches!(process.wait().code(), Some(0 | 1)));
        let output = process.stdout();
        assert!(
            !output.contains(|c: char| c.is_control() && c != '\n'),
            "{output:?}"
        );
    }
}

#[test]
fn watch_prints_only_the_kinds_asked_for_and_notes_the_gaps() {
    let mut watch = start(&format!(
        "watch {ABSENT} --sim quiet --json --event Port-Down,port_up"
    ));
    watch.expect_event("port_down");
    watch.expect_stderr(" synced: ");
    assert!(watch.terminate().success());
    assert_eq!(column(&watch.events(), "event"), ["port_down"]);

    let mut watch =
        start("watch gpu003 --sim quiet --json --expect-rate 4xNDR --event cable_degraded");
    let degraded = [(); 2].map(|()| watch.expect(|_| true));
    assert_eq!(
        column(&degraded, "peer_name"),
        ["gpu003 mlx5_0", "gpu003 mlx5_1"]
    );
}

#[test]
fn a_long_reading_shows_its_progress_only_on_a_terminal() {
    let arguments = "status --brief --sim silent --timeout 1000";
    let mut piped = start(arguments);
    let mut script = Command::new("script");
    script.args(["-qec", &format!("\"$IBWATCH\" {arguments}"), "/dev/null"]);
    script.envs([
        ("IBWATCH", IBWATCH),
        ("SHELL", "/bin/sh"),
        ("TERM", "xterm"),
    ]);
    let (input, _keyboard) = std::io::pipe().unwrap();
    let screen = finish(script.stdin(input), 3).stdout();
    assert!(
        screen.contains("waiting for the list of ports") && screen.contains("\r\x1b[Kunknown: "),
        "{screen:?}"
    );
    assert_eq!(piped.wait().code(), Some(3));
    assert!(!piped.stderr().contains("list of ports"));
}

#[test]
fn links_shows_the_cables_that_only_the_plan_has() {
    let leaf = &ask("links leaf01 --sim quiet --json", 0).events()[0]["switch_guid"];
    let (leaf, scratch) = (text(leaf), Scratch::new());
    let plan = scratch.write(
        "plan",
        format!(
            "SW 1 12 {leaf} 4x HDR - CA 2 1 0xa1 ( 'leaf01' - 'gpu099 mlx5_0' )\n\
             SW 3 2 0xb0 4x HDR - CA 4 1 0xa2 ( 'leaf09' - 'gpu099 mlx5_1' )\n"
        ),
    );
    let links = |more| ask(&format!("links --sim quiet --plan {plan} {more}"), 0);
    for options in ["--problems --json", "gpu099 --json"] {
        let rows = links(options).events();
        assert_eq!(
            column(&rows, "peer_name"),
            ["gpu099 mlx5_1", "gpu099 mlx5_0"]
        );
        assert_eq!(column(&rows, "state"), ["down"; 2]);
        assert_eq!(rows[0]["problems"], json!(["rail_missing"]));
    }
    let table = links("gpu099").stdout();
    let last: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(last[..6], ["leaf09", "2", "gpu099", "mlx5_1", "1", "down"]);
    let map = links("--map --problems").stdout();
    assert!(map.contains("==.X\nleaf09  .X\n"), "{map}");

    let unplanned = ask("links --sim quiet --problems --expect-rails 3", 0).stderr();
    assert!(unplanned.contains("no row for "), "{unplanned}");
}
