//! Whether the subnet manager is the reason for a gap.

use std::collections::BTreeMap;

use ibwatch_client::event::GapCause;
use ibwatch_client::sa_core::event::Stall;
use ibwatch_client::{DiagnosticKind, Kind, LocalPort, NodeType, Origin, State, SyncState, View};

use super::page::Page;
use crate::snapshot::Snapshot;

/// The label of a subnet of which no switch has been seen.
const UNKNOWN_SUBNET: &str = "unknown";

pub(super) fn render(page: &mut Page, snapshot: &Snapshot) {
    page.family(
        "sa_silent",
        "1 while a subnet's SA does not answer, and 0 while we are synced with it.",
    );
    if !snapshot.is_alive() {
        return;
    }
    let (roster, ports) = (&snapshot.roster, &snapshot.status.ports);
    let mut subnets = BTreeMap::new();
    for (origin, view) in roster.views() {
        let port = ports.iter().find(|port| is_port(port, origin));
        // A daemon that starts while the SM is dead has only its stall to say so.
        let is_silent = port
            .and_then(blames_sm)
            .unwrap_or_else(|| is_in_sa_gap(view));
        if is_silent || view.is_synced() {
            *subnets.entry(subnet_of(view)).or_insert(true) &= !view.is_synced();
        }
    }
    if roster.views().next().is_none() && ports.iter().any(|it| blames_sm(it) == Some(true)) {
        subnets.insert(UNKNOWN_SUBNET.into(), true);
    }
    for (subnet, is_silent) in subnets {
        page.sample(&[("subnet", &subnet)], u8::from(is_silent));
    }
}

fn is_port(port: &LocalPort, origin: &Origin) -> bool {
    port.device == origin.device && port.port == Some(origin.port)
}

/// `None` if the port is not stalled.
fn blames_sm(port: &LocalPort) -> Option<bool> {
    let DiagnosticKind::Stalled(stall) = &port.stall.as_ref()?.kind else {
        return None;
    };
    Some(matches!(stall, Stall::SaSilent { .. } | Stall::NoSm))
}

fn is_in_sa_gap(view: &View) -> bool {
    let SyncState::Gap(gap) = view.sync_state() else {
        return false;
    };
    matches!(&gap.kind, Kind::Gap { cause, .. } if *cause == GapCause::SaSilent)
}

/// The lowest GUID of a live switch, on which all daemons of a subnet agree. Subnet prefixes do
/// not tell subnets apart, as most sites keep the default.
fn subnet_of(view: &View) -> String {
    let mut switches = view.ports().filter(|node| {
        node.node_type == Some(NodeType::Switch) && view.last_verdict(node.peer.guid) == State::Up
    });
    let lowest = switches.next().map(|node| node.peer.guid.to_string());
    lowest.unwrap_or_else(|| UNKNOWN_SUBNET.into())
}
