//! The metrics and the alert rules, with Debian's Prometheus, and `ibwatch forget`.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use ibwatch_e2e::daemon::{Home, Upstream, get};
use ibwatch_lab::{Process, Value, artifacts, eventually, succeed, unpack};

use crate::RECORDER;

fn prometheus(program: &str) -> Command {
    unpack(&["prometheus"]).command(program)
}

pub(crate) fn check_with_promtool(page: &str) {
    let home = Home::default();
    fs::write(home.path("page"), page).unwrap();
    succeed(
        prometheus("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(home.path("page")).unwrap()),
    );
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_which_name_only_metrics_that_exist() {
    let home = Home::configured(RECORDER);
    let page = home.start("--sim quiet").scrape();
    check_with_promtool(&page);
    let rules = artifacts::workspace().join("host/cli/packaging/alerts.yml");
    succeed(prometheus("promtool").args(["check", "rules"]).arg(&rules));
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/alerts_test.yml");
    succeed(prometheus("promtool").args(["test", "rules", cases]));
    let rules = fs::read_to_string(rules).unwrap();
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("ibwatch_")) {
        assert!(page.contains(&format!("# TYPE {name} ")), "{name}");
    }
}

#[test]
#[ignore = "slow: Prometheus waits 5 s before its first scrape"]
fn prometheus_scrapes_a_dead_port() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 3);
    upstream.change("port_down", [2]);
    let job = format!(
        "scrape_configs: [{{job_name: ibwatch, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
        daemon.address
    );
    fs::write(home.path("prometheus.yml"), job).unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let mut command = prometheus("prometheus");
    command
        .current_dir(home.path(""))
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    let _server = Process::spawn(command.args(["--web.listen-address", &address]));
    eventually("Prometheus has scraped the dead port", || {
        let answer = get(&address, "/api/v1/query?query=ibwatch_port_up%3D%3D0");
        answer
            .and_then(|text| text.parse::<Value>().ok())
            .is_some_and(|answer| {
                answer["data"]["result"][0]["metric"]["guid"] == Upstream::guid(2)
            })
    });
}

#[test]
fn a_dead_port_stays_at_zero_across_restarts_until_it_is_forgotten() {
    let home = Home::default();
    let start = || home.start("--sim hostile");
    let daemon = start();
    let mut watch = home.watch("");
    eventually("a port dies", || {
        daemon.metric(r#"ports{state="down"}"#) == Some(1.0)
    });
    let (dead, _) = home
        .states()
        .into_iter()
        .find(|(_, state)| state == "down")
        .unwrap();
    assert!(
        home.run("forget gpu003 --state-dir state", 2)
            .stderr()
            .contains("it is up")
    );
    assert!(
        home.run(&format!("forget {dead} nobody --socket socket"), 2)
            .stderr()
            .contains("no such port")
    );
    assert_eq!(daemon.port_up(&dead), Some(0.0));
    assert!(
        home.run(&format!("forget {dead} --state-dir state"), 0)
            .stdout()
            .contains(&dead)
    );
    assert_eq!(watch.expect_event("port_forgotten")["guid"], dead);
    assert!(!daemon.scrape().contains(&dead) && !home.states().contains_key(&dead));
    daemon.stop();

    // It is up again in the new simulation, and dies again.
    let daemon = start();
    eventually("it is known again", || daemon.port_up(&dead) == Some(0.0));
    daemon.stop();
    home.run(&format!("forget {dead} --state-dir state"), 0);
    assert_eq!(home.log("--event port_forgotten").len(), 2);
}

#[test]
fn per_port_series_can_be_turned_off_and_idle_connections_block_no_scrape() {
    let home = Home::configured("[metrics]\nper_port = false");
    let daemon = home.start("--sim quiet");
    let _idle: Vec<_> = (0..40)
        .map(|_| TcpStream::connect(&daemon.address).unwrap())
        .collect();
    assert!(!daemon.scrape().contains("{guid="));
    assert_eq!(
        daemon.metric(r#"ports{state="up"}"#),
        Some(home.states().len() as f64)
    );
    assert_eq!(get(&daemon.address, "/"), None);
}

#[test]
fn in_a_gap_a_port_keeps_its_value_and_is_marked_as_unknown() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 3);
    let dead = Upstream::guid(2);
    let mark = || daemon.metric(&format!("port_unknown{{guid=\"{dead}\"}}"));
    upstream.change("port_down", [2]);
    eventually("it dies", || daemon.port_up(&dead) == Some(0.0));
    assert_eq!(mark(), None);
    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    eventually("it is marked", || mark() == Some(1.0));
    assert_eq!(daemon.port_up(&dead), Some(0.0));
}
