//! `nodes`, `reachable` and `wait`, whose exit status is an answer.

use ibwatch_lab::Signal;

use crate::{ABSENT, adapters, ask, column, on_both_fabrics, run, start, text};

#[test]
fn nodes_lists_every_port_as_json_and_as_a_table() {
    on_both_fabrics(|fabric| {
        let nodes = ask(&format!("nodes --json --sim quiet --fabric {fabric}"), 0).events();
        let count = |kind| nodes.iter().filter(|node| node["type"] == kind).count();
        assert_eq!((count("ca"), count("switch")), (18, 5));
        assert!(
            nodes
                .iter()
                .all(|node| node["state"] == "up" && node["simulated"] == true)
        );

        let table = ask(&format!("nodes --sim quiet --fabric {fabric}"), 0);
        assert!(table.stderr().contains("simulated"));
        let lines = table.stdout();
        assert_eq!(lines.lines().count(), nodes.len() + 1);
        for (line, node) in lines.lines().skip(1).zip(&nodes) {
            assert!(line.starts_with(&format!("{} ", node["lid"])), "{line}");
            assert!(
                line.contains(text(&node["guid"])) && line.ends_with(text(&node["name"])),
                "{line}"
            );
        }
    });
}

#[test]
fn nodes_says_no_to_a_target_that_it_does_not_list() {
    let nodes = ask("nodes --json --sim quiet leaf01 gpu999", 1);
    assert_eq!(column(&nodes.events(), "name"), ["leaf01"]);
    assert!(nodes.stderr().contains("no port matches 'gpu999'"));
}

#[test]
fn reachable_answers_in_three_values() {
    on_both_fabrics(|fabric| {
        let port = &adapters(fabric, "gpu002")[0];
        let live = format!(
            "{} {} lid:{} gpu002",
            text(&port["guid"]),
            text(&port["gid"]),
            port["lid"]
        );
        let states = |targets: &str, status| {
            let asked = ask(
                &format!("reachable {targets} --json --sim quiet --fabric {fabric}"),
                status,
            );
            column(&asked.events(), "state").join(" ")
        };
        assert_eq!(states(&live, 0), "reachable reachable reachable reachable");
        assert_eq!(
            states(&format!("gpu002,{ABSENT}"), 1),
            "reachable unreachable"
        );
        assert_eq!(
            states(&format!("gpu999,{ABSENT}"), 3),
            "unknown unreachable"
        );
    });
    assert_eq!(
        ask("reachable gpu002 --sim quiet", 0).stdout(),
        "gpu002: reachable\n"
    );
}

#[test]
fn reachable_differs_by_partition() {
    on_both_fabrics(|fabric| {
        for (pkey, status) in [("0x8001", 1), ("0x8002", 0), ("2", 0)] {
            ask(
                &format!("reachable gpu005 --pkey {pkey} --sim limited --fabric {fabric}"),
                status,
            );
        }
    });
}

#[test]
fn a_silent_sa_gives_status_3() {
    on_both_fabrics(|fabric| {
        for question in [
            "nodes -t 200",
            "reachable 0x1 -t 200",
            "wait 0x1 --down --for 200ms",
            "wait 0x1 --down -t 200",
        ] {
            let asked = run(&format!("{question} --sim silent --fabric {fabric}"), 3);
            assert!(asked.stderr().contains("\nerror: ") && asked.stderr().contains("\nhint: "));
        }
    });
}

#[test]
fn wait_returns_at_once_for_a_state_that_holds() {
    on_both_fabrics(|fabric| {
        let sim = format!("--sim quiet --fabric {fabric}");
        assert_eq!(
            run(&format!("wait gpu002 --up {sim}"), 0).stdout(),
            "gpu002: up\n"
        );
        let dead = run(&format!("wait {ABSENT} --down --json {sim}"), 0).events();
        assert_eq!(
            (text(&dead[0]["target"]), text(&dead[0]["state"])),
            (ABSENT, "down")
        );
    });
}

#[test]
fn wait_blocks_until_a_death_or_a_return() {
    on_both_fabrics(|fabric| {
        let port = &adapters(fabric, "gpu006")[1];
        let mut death = start(&format!(
            "wait {} --down --sim failover --fabric {fabric}",
            text(&port["guid"])
        ));
        run(&format!("wait store02 --up --sim srp --fabric {fabric}"), 0);
        assert!(death.wait().success());
    });
}

#[test]
fn wait_that_runs_out_says_no_only_if_it_knows() {
    let mut unknown = start("wait gpu999 --down --for 3s --sim quiet");
    assert_eq!(
        run("wait gpu002 --down --for 3s --sim quiet", 1).stdout(),
        "gpu002: up\n"
    );
    assert_eq!(unknown.wait().code(), Some(3));
}

#[test]
fn wait_for_any_ends_at_the_first_port_and_names_it() {
    let mut nothing = start("wait gpu[002-004] --any --down --for 3s --sim quiet");
    let mut blind = start("wait gpu[002-004] --any --down --for 3500ms --sim standby -C sim0");
    let up = run("wait gpu999,gpu002 --any --up --sim quiet", 0);
    assert_eq!(up.stdout(), "gpu002: up\n");
    let rail = run("wait gpu[002-006],gpu999 --any --down --sim failover", 0);
    assert_eq!(rail.stdout(), "gpu006 mlx5_1: down\n");
    assert_eq!(
        (nothing.wait().code(), blind.wait().code()),
        (Some(1), Some(3))
    );
}

#[test]
fn losing_our_own_link_is_not_the_death_of_a_peer() {
    let waited = run("wait gpu002 --down --for 3500ms --sim standby -C sim0", 3);
    assert_eq!(waited.stdout(), "gpu002: unknown\n");
}

#[test]
fn an_interrupted_question_exits_3() {
    for question in [
        "wait gpu002 --down --sim quiet",
        "reachable 0x1 --sim silent",
        "nodes --sim silent",
        "doctor --sim silent",
    ] {
        for signal in [Signal::INT, Signal::TERM] {
            let mut asking = start(&format!("{question} -t 600000"));
            asking.expect_stderr("simulated");
            asking.signal(signal);
            assert_eq!(asking.wait().code(), Some(3));
        }
    }
}

#[test]
fn waiting_for_the_death_of_a_port_that_was_never_seen_gives_a_warning() {
    let warning = format!("warning: port {ABSENT} has never been seen");
    let stderr = run(&format!("wait {ABSENT} --down --sim quiet"), 0).stderr();
    assert!(stderr.contains(&warning), "{stderr}");

    let dies = text(&adapters("ib", "gpu006")[1]["guid"]).to_owned();
    let stderr = run(&format!("wait {dies} --down --sim standby"), 0).stderr();
    assert!(!stderr.contains("never been seen"), "{stderr}");
}
