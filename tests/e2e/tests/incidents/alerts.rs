//! The alert rules for switches and hosts, and the labels that Alertmanager's inhibition uses.

use ibwatch_lab::{artifacts, succeed, unpack};

#[test]
fn the_alerts_of_hosts_and_ports_carry_the_guid_of_their_dead_switch() {
    let test = artifacts::workspace().join("tests/e2e/tests/incidents/alerts.yml");
    let mut promtool = unpack(&["prometheus"]).command("promtool");
    succeed(promtool.args(["test", "rules"]).arg(test));
}
