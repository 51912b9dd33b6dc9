//! A fabric of two subnets, its source, and what a hook's program has done.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_client::{Event, Guid, Kind, Roster, State};
use serde_json::{Value, json};

use crate::hooks::queue::Batch;

pub(super) const PORTS: u64 = 6;
pub(super) const SUBNETS: [u64; 2] = [0, 1];

/// Ports are numbered from 1.
pub(super) fn subnet_of(port: u64) -> u64 {
    port % 2
}

#[derive(Default)]
pub(super) struct Fabric {
    pub(super) down: BTreeSet<u64>,
    pub(super) ever_down: BTreeSet<u64>,
}

/// Reports the changes of its synced subnets at once, and the others' when they sync.
pub(super) struct Source {
    is_up: BTreeMap<u64, bool>,
    pub(super) synced: BTreeSet<u64>,
}

impl Source {
    /// A source that is given the saved roster.
    pub(super) fn resume(roster: &Roster) -> Self {
        let states = roster.views().flat_map(|(_, view)| view.states());
        let states = states.map(|(guid, state)| (guid.0, state == State::Up));
        Self {
            is_up: states.collect(),
            synced: BTreeSet::new(),
        }
    }

    pub(super) fn gap(&mut self, subnet: u64) -> Vec<Event> {
        let gap = event(subnet, json!({"event": "gap", "cause": "sa_silent"}));
        Vec::from_iter(self.synced.remove(&subnet).then_some(gap))
    }

    pub(super) fn sync(&mut self, subnet: u64, fabric: &Fabric) -> Vec<Event> {
        if !self.synced.insert(subnet) {
            return Vec::new();
        }
        let subscribed = json!({"event": "subscribed", "sm_lid": 1, "traps": [65]});
        let synced = json!({"event": "synced", "ports": 0, "changes": 0, "blind_seconds": 0.0});
        let mut events = vec![event(subnet, subscribed)];
        events.extend(self.changes(fabric));
        events.push(event(subnet, synced));
        events
    }

    pub(super) fn changes(&mut self, fabric: &Fabric) -> Vec<Event> {
        let seen = (1..=PORTS).filter(|port| self.synced.contains(&subnet_of(*port)));
        let change = |port: u64| {
            let up = !fabric.down.contains(&port);
            let state = if up { "up" } else { "down" };
            let mut fields = match self.is_up.insert(port, up) {
                Some(before) if before == up => return None,
                Some(_) => json!({"event": format!("port_{state}"), "source": "report"}),
                None => json!({"event": "port_state", "type": "ca", "state": state}),
            };
            fields["gid"] = format!("fe80::{port}").into();
            fields["guid"] = Guid(port).to_string().into();
            Some(event(subnet_of(port), fields))
        };
        seen.filter_map(change).collect()
    }
}

fn event(subnet: u64, mut fields: Value) -> Event {
    (fields["v"], fields["seq"], fields["port"]) = (1.into(), 1.into(), (subnet + 1).into());
    (fields["time"], fields["device"]) = ("2026-01-01T00:00:00Z".into(), "d".into());
    serde_json::from_value(fields).unwrap()
}

/// Each port of a batch, and whether the event says that it is up.
pub(super) fn changes_in(batch: &Batch) -> Vec<(u64, bool)> {
    let events = batch.lines().map(|line| serde_json::from_str(&line.json));
    let change = |event: Event| match event.kind {
        Kind::PortUp(change) => (change.peer.guid.0, true),
        Kind::PortDown(change) => (change.peer.guid.0, false),
        other => panic!("the hook has not asked for {other:?}"),
    };
    events.map(Result::unwrap).map(change).collect()
}
