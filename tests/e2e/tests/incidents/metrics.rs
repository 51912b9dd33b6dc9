//! The series of rates, errors and problems, on a real fabric.

use ibwatch_e2e::daemon::Daemon;
use ibwatch_lab::eventually;

use crate::site::Site;

/// The lines of a family.
fn series(daemon: &Daemon, family: &str) -> Vec<String> {
    let (page, start) = (daemon.scrape(), format!("ibwatch_{family}{{"));
    let lines = page.lines().filter(|line| line.starts_with(&start));
    lines.map(String::from).collect()
}

/// Waits for the one series of a family.
#[track_caller]
fn expect_one(daemon: &Daemon, family: &str) -> String {
    eventually(family, || !series(daemon, family).is_empty());
    let mut lines = series(daemon, family);
    assert_eq!(lines.len(), 1, "{lines:?}");
    lines.remove(0)
}

#[test]
fn only_the_cables_that_have_a_fault_have_series_which_name_their_ends() {
    let site = Site::start();
    let (lab, leaf) = (&site.lab, &site.leaves()[0]);
    let uplinks = site.uplinks(leaf);
    let (narrow, noisy) = (uplinks[0].port, uplinks[1].port);
    let errors = |count| lab.set_errors(leaf, noisy, "SymbolErrorCounter", count);
    errors(7);
    let daemon = site.start_daemon("--counters 1s --error-threshold SymbolErrorCounter=2");
    let total = expect_one(&daemon, "cable_errors_total");
    assert!(
        total.ends_with(r#"counter="SymbolErrorCounter"} 7"#),
        "{total}"
    );
    assert!(series(&daemon, "cable_gbps").is_empty());
    assert!(series(&daemon, "problem_start_time_seconds").is_empty());

    errors(10);
    let problem = expect_one(&daemon, "problem_start_time_seconds");
    assert!(problem.contains(r#"kind="errors""#), "{problem}");
    assert!(
        problem.contains(&format!("{leaf} port {noisy}")),
        "{problem}"
    );

    lab.set_width(leaf, narrow, 1);
    let [gbps, expected] = ["cable_gbps", "cable_expected_gbps"].map(|family| {
        let line = expect_one(&daemon, family);
        assert!(line.contains(&lab.guid_text(leaf)), "{line}");
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    });
    assert_eq!(4.0 * gbps, expected);
    assert_eq!(daemon.metric(r#"problems{kind="degraded"}"#), Some(1.0));

    let mute = format!("mute {} --for 1h --socket socket", lab.guid_text(leaf));
    site.home.run(&mute, 0);
    assert_eq!(series(&daemon, "problem_muted").len(), 2);
    assert!(series(&daemon, "problem_start_time_seconds").is_empty());
}
