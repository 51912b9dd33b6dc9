//! The series of switches, hosts and their rails.

use std::collections::BTreeMap;

use ibwatch_client::State;
use ibwatch_insight::Survey;

use super::page::Page;

pub(super) fn render(page: &mut Page, survey: &Survey, per_port: bool) {
    page.family(
        "switch_up",
        "Whether a switch was up when it could last be judged.",
    );
    for switch in survey
        .ports()
        .filter(|port| port.is_switch && port.state != State::Unknown)
    {
        let up = u8::from(switch.state == State::Up);
        page.sample(
            &[("switch_guid", &switch.guid), ("switch", &switch.label())],
            up,
        );
    }
    if !per_port {
        return;
    }
    let mut hosts = BTreeMap::<_, (u32, u32)>::new();
    page.family(
        "rail_info",
        "A port's host and adapter, and the switch on which it depends.",
    );
    for port in survey.ports() {
        let switch = survey
            .switch_of(port)
            .map(|(switch, _)| switch)
            .or(port.is_switch.then_some(port));
        let switch = switch
            .map(|switch| switch.guid.to_string())
            .unwrap_or_default();
        let (host, rail) = port
            .rail()
            .map_or(("", ""), |rail| (rail.host, rail.device.unwrap_or("")));
        page.sample(
            &[
                ("guid", &port.guid),
                ("host", &host),
                ("rail", &rail),
                ("switch_guid", &switch),
            ],
            1,
        );
        if !host.is_empty() {
            // A possible rail counts as one more, so that no rule calls its host dead.
            let possible = u32::from(survey.may_have_other_rails(port));
            let (rails, down) = hosts.entry(host).or_insert((possible, 0));
            *rails += 1;
            *down += u32::from(port.state == State::Down);
        }
    }
    page.family("host_rails", "How many ports a host has.");
    for (host, (rails, _)) in &hosts {
        page.sample(&[("host", host)], rails);
    }
    page.family(
        "host_rails_down",
        "How many of them were down when they could last be judged.",
    );
    for (host, (_, down)) in &hosts {
        page.sample(&[("host", host)], down);
    }
}
