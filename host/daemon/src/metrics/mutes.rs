//! The series of mutes, by which the alert rules leave out what is muted.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ibwatch_client::{Roster, State};
use ibwatch_insight::{Mutes, Survey};

use super::page::{Page, unix_seconds};
use crate::sequencer::list_mutes;

pub(super) fn render(page: &mut Page, roster: &Roster, survey: &Survey, per_port: bool) {
    let now = SystemTime::now();
    let listed = list_mutes(roster, now).mutes;
    page.family("mutes", "Targets that are muted.")
        .sample(&[], listed.len());
    page.family("mute_end_time_seconds", "When a mute expires.");
    for mute in &listed {
        page.sample(&[("target", &mute.target)], unix_seconds(mute.until));
    }

    page.family("port_muted", "A port or switch that a mute covers.");
    // For each host, whether any of its ports is muted, and whether any other is down.
    let mut hosts = BTreeMap::<_, (bool, bool)>::new();
    if !listed.is_empty() {
        let mutes = Mutes::of(roster, now);
        for port in survey.ports().filter(|port| per_port || port.is_switch) {
            let is_muted = mutes.covers_death(roster, port.guid);
            if is_muted {
                page.sample(&[("guid", &port.guid)], 1);
            }
            if let Some(rail) = port.rail() {
                let (has_muted, has_other_down) = hosts.entry(rail.host).or_default();
                *has_muted |= is_muted;
                *has_other_down |= !is_muted && port.state == State::Down;
            }
        }
    }
    page.family(
        "host_muted",
        "A host that has a muted port, and no other port that is down.",
    );
    for (host, _) in hosts.iter().filter(|(_, flags)| **flags == (true, false)) {
        page.sample(&[("host", host)], 1);
    }
}
