//! The series of the daemon and of each port.

use std::sync::atomic::Ordering::Relaxed;

use ibwatch_client::sa_core::Stats;
use ibwatch_client::{Node, NodeType, Origin, Roster, State, Status, View};

use super::page::Page;
use super::{fabric, mutes, problems, silence};
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::{survey, watchdog};

pub(super) fn render(shared: &Shared, per_port: bool) -> String {
    let snapshot = shared.published.get();
    let Snapshot {
        roster,
        counts,
        status,
        ..
    } = &snapshot;
    let mut page = Page::default();
    let (version, simulated) = (env!("CARGO_PKG_VERSION"), snapshot.simulated == Some(true));
    page.family(
        "build_info",
        "The daemon's version, and whether its fabric is simulated.",
    )
    .sample(&[("version", &version), ("simulated", &simulated)], 1);
    let is_alive = snapshot.is_alive();
    watch(&mut page, &snapshot, is_alive);
    ports(&mut page, roster, is_alive, per_port);
    silence::render(&mut page, &snapshot);
    let last_known = survey::last_known(roster);
    fabric::render(&mut page, &last_known, per_port);
    problems::render(
        &mut page,
        &shared.health.of(&snapshot),
        &last_known,
        per_port,
    );
    mutes::render(&mut page, roster, &last_known, per_port);
    page.family("incidents_open", "Incidents that are open, by kind.");
    for kind in ["switch", "host", "cable", "ports"] {
        page.sample(
            &[("kind", &kind)],
            roster
                .incidents()
                .filter(|open| open.kind.as_str() == kind)
                .count(),
        );
    }
    traffic(&mut page, status);

    page.family("events_total", "Events, by kind.");
    // A counter that appears with its first event would hide that event from `increase`.
    let known = ibwatch_client::Kind::streamed_names()
        .into_iter()
        .map(|name| (name.to_string(), 0));
    let events: std::collections::BTreeMap<_, _> = known.chain(counts.events.clone()).collect();
    for (kind, count) in &events {
        page.sample(&[("event", kind)], count);
    }
    page.family(
        "events_not_stored_total",
        "Events that were served though the journal refused them.",
    )
    .sample(&[], counts.not_stored);
    page.family(
        "journal_writable",
        "Whether the journal took the last write.",
    )
    .sample(&[], u8::from(!counts.journal_failing));
    page.family("clients", "Open connections to the socket.")
        .sample(&[], shared.clients.load(Relaxed));
    page.family(
        "client_refusals_total",
        "Connections and requests that were refused.",
    )
    .sample(&[], shared.refusals.load(Relaxed));
    if let Some(publishing) = &shared.publishing {
        page.family(
            "nats_publishing",
            "Whether readers are being served through NATS.",
        )
        .sample(&[], u8::from(publishing.load(Relaxed)));
    }
    page.family(
        "nats_malformed_messages_total",
        "Messages from NATS that were skipped.",
    )
    .sample(&[], status.malformed);
    hooks(&mut page, shared);
    health(&mut page, shared, is_alive);
    page.text
}

fn watch(page: &mut Page, snapshot: &Snapshot, is_alive: bool) {
    let views = || snapshot.roster.views();
    // With no view there would be no series, and so nothing to alert on.
    let all = |test: fn(&View) -> bool| {
        u8::from(is_alive && views().next().is_some() && views().all(|(_, view)| test(view)))
    };
    page.family(
        "subscribed",
        "Whether the SA of every subnet has accepted our subscriptions.",
    )
    .sample(&[], all(|view| view.subscribed().is_some()));
    page.family(
        "synced",
        "Whether the roster of every subnet agrees with its SA.",
    )
    .sample(&[], all(|view| view.is_synced()));
    page.family(
        "local_port_synced",
        "Whether the roster of one watching port agrees with its SA.",
    );
    for (origin, view) in views() {
        page.of_port(origin, u8::from(is_alive && view.is_synced()));
    }
    page.family(
        "blind_seconds_total",
        "Time in which events may have been missed.",
    );
    for (origin, view) in views() {
        let open = view.gap_since().and_then(|since| since.elapsed().ok());
        let closed = snapshot
            .counts
            .blind
            .get(origin)
            .copied()
            .unwrap_or_default();
        let total = closed.saturating_add(open.unwrap_or_default());
        page.of_port(origin, format_args!("{:.3}", total.as_secs_f64()));
    }
}

fn ports(page: &mut Page, roster: &Roster, is_alive: bool, per_port: bool) {
    let state = |node: &Node| if is_alive { node.state } else { State::Unknown };
    page.family(
        "ports",
        "Remembered ports, by what can be said of them now.",
    );
    for wanted in [State::Up, State::Down, State::Unknown] {
        let count = roster.nodes().filter(|node| state(node) == wanted).count();
        page.sample(&[("state", &wanted)], count);
    }
    page.family(
        "port_unknown",
        "A port or switch that cannot be judged now, and whose other series are of the past.",
    );
    for node in roster.nodes() {
        let has_series = per_port || node.node_type == Some(NodeType::Switch);
        if has_series && state(&node) == State::Unknown {
            page.sample(&[("guid", &node.peer.guid)], 1);
        }
    }
    if !per_port {
        return;
    }
    page.family(
        "port_up",
        "Whether a port was up when it could last be judged.",
    );
    for node in survey::last_known_ports(roster) {
        if node.state != State::Unknown {
            page.sample(
                &[("guid", &node.peer.guid)],
                u8::from(node.state == State::Up),
            );
        }
    }
    page.family("port_info", "A port's name, LID and type.");
    for node in roster.nodes() {
        let name = node.peer.name.as_deref().unwrap_or_default();
        let lid = node.peer.lid.map(|lid| lid.to_string()).unwrap_or_default();
        let node_type = node.node_type.as_ref().map_or("", |known| known.as_str());
        page.sample(
            &[
                ("guid", &node.peer.guid),
                ("name", &name),
                ("lid", &lid),
                ("type", &node_type),
            ],
            1,
        );
    }
}

fn traffic(page: &mut Page, status: &Status) {
    let mut counter = |name, help, read: fn(&Stats) -> u64| {
        page.family(name, help);
        for local in &status.ports {
            if let Some(port) = local.port {
                let device = local.device.clone();
                page.of_port(&Origin { device, port }, read(&local.stats));
            }
        }
    };
    counter(
        "reports_total",
        "Reports acknowledged, duplicates included.",
        |stats| stats.reports,
    );
    counter(
        "duplicate_reports_total",
        "Reports that were retransmissions.",
        |stats| stats.duplicates,
    );
    counter(
        "requests_total",
        "Requests sent to the SA, retries included.",
        |stats| stats.requests,
    );
    counter(
        "retries_total",
        "Requests sent again for want of an answer.",
        |stats| stats.retries,
    );
    counter(
        "lost_events_total",
        "Events dropped or merged because a queue was full.",
        |stats| stats.lost,
    );
}

fn health(page: &mut Page, shared: &Shared, is_alive: bool) {
    page.family(
        "stuck",
        "Whether a part of the daemon has made no progress for 10 s.",
    );
    for (part, is_stuck) in watchdog::parts(shared, is_alive) {
        page.sample(&[("part", &part)], u8::from(is_stuck));
    }
    page.family(
        "log_lines_dropped_total",
        "Lines that were dropped because the log was not read fast enough.",
    )
    .sample(&[], shared.logger.dropped());
}

fn hooks(page: &mut Page, shared: &Shared) {
    page.family("hook_runs_total", "Runs of a hook, by how they ended.");
    for hook in &shared.hooks {
        for (outcome, count) in hook.runs() {
            page.sample(&[("hook", &hook.name), ("outcome", &outcome)], count);
        }
    }
    page.family(
        "hook_dropped_events_total",
        "Events that a hook was not given, being too far behind or stopped by its breaker.",
    );
    for hook in &shared.hooks {
        page.sample(&[("hook", &hook.name)], hook.dropped.load(Relaxed));
    }
    page.family(
        "hook_breaker_tripped",
        "Whether a hook is stopped by its circuit breaker.",
    );
    for hook in &shared.hooks {
        page.sample(
            &[("hook", &hook.name)],
            u8::from(hook.tripped.load(Relaxed)),
        );
    }
}
