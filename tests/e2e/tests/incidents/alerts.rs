//! The alert rules for switches and hosts, and the labels that their inhibition rests on.

use ibwatch_lab::{artifacts, succeed, unpack};

#[test]
fn a_dead_switch_lends_its_guid_to_the_alerts_of_its_hosts_and_ports() {
    let test = artifacts::workspace().join("tests/e2e/tests/incidents/alerts.yml");
    let mut promtool = unpack(&["prometheus"]).command("promtool");
    succeed(promtool.args(["test", "rules"]).arg(test));
}
