//! The alert rules, with promtool, and with Debian's Prometheus and Alertmanager on a real fabric.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home, get};
use ibwatch_e2e::text;
use ibwatch_lab::{Process, Value, artifacts, eventually, succeed, unpack};

use crate::site::Site;

fn cases(name: &str) -> PathBuf {
    artifacts::workspace()
        .join("tests/e2e/tests/incidents")
        .join(name)
}

fn packaged(name: &str) -> PathBuf {
    artifacts::workspace().join("host/cli/packaging").join(name)
}

fn test_rules(cases: &Path) {
    let mut promtool = unpack(&["prometheus"]).command("promtool");
    succeed(promtool.args(["test", "rules"]).arg(cases));
}

#[test]
fn the_alerts_of_hosts_and_ports_carry_the_guid_of_their_dead_switch() {
    test_rules(&cases("alerts.yml"));
}

#[test]
fn alerts_last_while_nobody_can_see_blame_a_silent_sm_and_obey_mutes() {
    test_rules(&cases("alerts_held.yml"));
}

/// A line of input series, as Prometheus stores it if the scrape target has every one of our labels.
fn with_target_labels(line: &str) -> String {
    const OURS: &str = "guid name host rail switch switch_guid place kind key subnet";
    let (mut line, mut theirs) = (line.to_owned(), String::new());
    for label in OURS.split(' ') {
        line = line.replace(&format!(",{label}="), &format!(",exported_{label}="));
        theirs += &format!(",{label}=\"targets\"");
    }
    line.replacen("}'", &format!("{theirs}}}'"), 1)
}

#[test]
fn the_labels_of_the_scrape_target_change_no_alert() {
    let original = fs::read_to_string(cases("alerts_held.yml")).unwrap();
    let change = |line: &str| match line.trim_start() {
        start if start.starts_with("- {series:") => with_target_labels(line),
        start if start.starts_with("rule_files") => {
            format!("rule_files: [{:?}]", packaged("alerts.yml"))
        }
        _ => line.into(),
    };
    let changed = original.lines().map(change).collect::<Vec<_>>().join("\n");
    assert!(changed.contains(r#"exported_host="n1",guid="targets""#));
    let home = Home::default();
    fs::write(home.path("cases.yml"), changed).unwrap();
    test_rules(&home.path("cases.yml"));
}

/// Debian's build reads its templates from `/usr/share`, so it gets the package's own in a mount
/// namespace that no other process sees.
fn alertmanager() -> Command {
    let package = unpack(&["prometheus-alertmanager"]);
    let script = r#"mount --bind "$0" /usr/share && exec setpriv --pdeathsig KILL "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    command.arg(package.root().join("usr/share"));
    command.arg(package.program("prometheus-alertmanager"));
    command
}

/// Prometheus and Alertmanager, with the packaged rules but without their delays.
struct Monitor {
    _processes: [Process; 2],
    alertmanager: String,
}

impl Monitor {
    fn start(home: &Home, daemon: &str) -> Self {
        let write = |name, text: String| fs::write(home.path(name), text).unwrap();
        let read = |name| fs::read_to_string(packaged(name)).unwrap();
        let start = |mut command: Command, arguments: &str| {
            command
                .current_dir(home.path(""))
                .args(arguments.split_whitespace());
            let mut process = Process::spawn(command.arg("--web.listen-address=127.0.0.1:0"));
            let line = process.expect_stderr("Listening on");
            let address = line.rsplit("address=").next().unwrap().trim().to_owned();
            (process, address)
        };
        let route = "route: {receiver: nobody}\nreceivers: [{name: nobody}]";
        write("am.yml", format!("{route}\n{}", read("inhibit.yml")));
        let (alertmanager, address) = start(
            alertmanager(),
            "--config.file=am.yml --storage.path=am --cluster.listen-address=",
        );

        let rules = read("alerts.yml").replace("interval: 10s", "interval: 1s");
        let is_delay = |line: &str| line.contains(" for: ") || line.contains("keep_firing_for:");
        // IbwatchBlind needs its delay to give way to the alert for a silent SM.
        let rules = rules.lines();
        let rules = rules.filter(|line| !is_delay(line) || line.ends_with("5m"));
        write("rules.yml", rules.collect::<Vec<_>>().join("\n"));
        let target = format!("{{targets: ['{daemon}'], labels: {{host: admin1, switch: eth7}}}}");
        write(
            "prometheus.yml",
            format!(
                "rule_files: [rules.yml]\n\
                 alerting: {{alertmanagers: [{{static_configs: [{{targets: ['{address}']}}]}}]}}\n\
                 scrape_configs: [{{job_name: ibwatch, scrape_interval: 2s, static_configs: [{target}]}}]"
            ),
        );
        let (prometheus, _) = start(
            unpack(&["prometheus"]).command("prometheus"),
            "--config.file=prometheus.yml --storage.tsdb.path=tsdb --rules.alert.resend-delay=1s",
        );
        Self {
            _processes: [prometheus, alertmanager],
            alertmanager: address,
        }
    }

    /// The summaries of the alerts that are `active` or `suppressed`, sorted.
    fn summaries(&self, state: &str) -> Vec<String> {
        let alerts = get(&self.alertmanager, "/api/v2/alerts").unwrap_or_default();
        let alerts: Vec<Value> = serde_json::from_str(&alerts).unwrap_or_default();
        let alerts = alerts.iter().filter(|it| it["status"]["state"] == state);
        let summary = |alert: &Value| text(&alert["annotations"]["summary"]).to_owned();
        let mut summaries: Vec<_> = alerts.map(summary).collect();
        summaries.sort();
        summaries
    }

    /// Waits until the alerts that page have these words, one each, and `inhibited` others do not.
    #[track_caller]
    fn expect(&self, paging: &[&str], inhibited: usize) {
        let mut last = Default::default();
        eventually(&format!("{paging:?} and {inhibited} inhibited"), || {
            let now = (self.summaries("active"), self.summaries("suppressed").len());
            if now != last {
                println!("{now:?}");
                last = now;
            }
            let mut pairs = last.0.iter().zip(paging);
            (last.0.len(), last.1) == (paging.len(), inhibited)
                && pairs.all(|(summary, words)| summary.contains(words))
        });
    }
}

#[test]
#[ignore = "slow: Prometheus waits 5 s before its first scrape, and a dead SM is noticed after 9 s"]
fn a_leaf_and_a_host_page_once_each_unless_muted_and_a_dead_sm_resolves_neither() {
    let site = Site::start();
    let (lab, leaves) = (&site.lab, site.leaves());
    let daemon = site.start_daemon("");
    let monitor = Monitor::start(&site.home, &daemon.address);
    let down = || daemon.metric(r#"ports{state="down"}"#).unwrap() as usize;

    let (host, adapters) = site.host(&leaves[1], 0);
    adapters.iter().for_each(|adapter| lab.unlink(adapter));
    let host_down = format!("Host {host} has lost");
    monitor.expect(&[&host_down], adapters.len());
    let cable = &lab.topology().node(&adapters[0]).cables[0];
    let place = format!(" port {}", cable.peer_port);
    eventually("a port's alert names its switch's port", || {
        let ports = monitor.summaries("suppressed");
        ports.iter().any(|summary| summary.ends_with(&place))
    });

    site.home
        .run(&format!("mute {host} --for 1h --socket socket"), 0);
    monitor.expect(&[], 0);

    adapters.iter().for_each(|adapter| lab.relink(adapter));
    eventually("the host is back", || down() == 0);
    site.home.run(&format!("unmute {host} --socket socket"), 0);
    lab.unlink(&leaves[0]);
    let cables = lab.topology().node(&leaves[0]).cables.len();
    let dead = 1 + cables - site.uplinks(&leaves[0]).len();
    monitor.expect(&["Fabric switch"], dead);

    lab.kill_sm();
    monitor.expect(&["Fabric switch", "subnet manager does not answer"], dead);
    let incidents = site.home.run("incidents --open --state-dir state", 3);
    assert!(incidents.stderr().contains("blind now"));

    // A daemon that starts now has never heard from this SA.
    let silent = |daemon: &Daemon| {
        let page = daemon.scrape();
        let line = page.lines().find(|it| it.starts_with("ibwatch_sa_silent{"));
        line.map(String::from)
    };
    let before = silent(&daemon);
    drop(daemon);
    let next = Daemon::listening(site.daemon_command(""));
    eventually("it blames the same SM", || silent(&next) == before);
}
