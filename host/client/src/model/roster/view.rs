//! What one watching port sees of its subnet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use sa_core::id::Guid;

use super::cables::{Cables, merged};
use super::ports::Ports;
use crate::event::{Cable, CableCounters, Rates};
use crate::{Event, Kind, Node, Origin, State};

/// Whether a [`View`] agrees with the SA.
#[derive(Clone, Debug, Default)]
pub enum SyncState {
    /// Neither `gap` nor `synced` has come, and the rows are taken as current.
    #[default]
    Assumed,
    /// Neither has come, and the rows may be old. Every port is unknown.
    Pending,
    /// This `gap` was the last of the two. Every port is unknown.
    Gap(Box<Event>),
    /// This `synced` was the last of the two.
    Synced(Box<Event>),
}

/// The ports, cables and sync state of one watching port. It is cheap to clone.
///
/// Its ports and cables have their *last known* states. [`current`](Self::current) says
/// what such a state is worth now.
#[derive(Clone, Debug, Default)]
pub struct View {
    ports: Arc<Ports>,
    cables: Arc<Cables>,
    /// The last reading of each end that has errors, by that end.
    counters: Arc<BTreeMap<(Guid, u8), CableCounters>>,
    pub(super) sync: SyncState,
    subscribed: Option<Box<Event>>,
    pub(super) gap_since: Option<SystemTime>,
    pub(super) is_dormant: bool,
}

impl View {
    /// Applies an event of this view's watching port. Returns the ports that it evicted.
    pub(super) fn apply(&mut self, event: &Event) -> Vec<Guid> {
        let (peer, state) = match &event.kind {
            Kind::PortUp(change) => (&change.peer, State::Up),
            Kind::PortDown(change) => (&change.peer, State::Down),
            Kind::PortUnknown { peer, .. } => (peer, State::Unknown),
            Kind::PortState(node) => (&node.peer, node.state),
            _ => {
                self.apply_other(event);
                return Vec::new();
            }
        };
        if state == State::Down {
            self.forget_rates_of(peer.guid);
        }
        let ports = Arc::make_mut(&mut self.ports);
        let evicted = ports.make_room_for(peer.guid);
        match &event.kind {
            Kind::PortState(node) => ports.set_node(node),
            _ => _ = ports.set(peer, state),
        }
        if !evicted.is_empty() {
            Arc::make_mut(&mut self.cables).retain(|guid| evicted.binary_search(&guid).is_err());
        }
        evicted
    }

    fn apply_other(&mut self, event: &Event) {
        match &event.kind {
            Kind::CableUp(cable) => self.set_cable(cable, State::Up, Rates::default()),
            Kind::CableDown(cable) => self.set_cable(cable, State::Down, Rates::default()),
            Kind::CableState {
                cable,
                state,
                rates,
            } => self.set_cable(cable, *state, *rates),
            Kind::CableCounters(reading) => self.set_counters(reading),
            Kind::PortForgotten(peer) => {
                Arc::make_mut(&mut self.ports).remove(peer.guid);
                Arc::make_mut(&mut self.cables).retain(|guid| guid != peer.guid);
            }
            Kind::Subscribed { .. } => {
                (self.subscribed, self.is_dormant) = (Some(event.clone().into()), false);
            }
            Kind::Gap { .. } => {
                self.gap_since.get_or_insert(event.time);
                (self.sync, self.subscribed) = (SyncState::Gap(event.clone().into()), None);
            }
            Kind::Synced { .. } => {
                (self.gap_since, self.is_dormant) = (None, false);
                self.sync = SyncState::Synced(event.clone().into());
            }
            _ => {}
        }
    }

    /// Takes the death of a port. Its cables may never be seen down, as the SA keeps those of a dead
    /// switch, and they may return at another rate. The core reports their rates again when it is up.
    fn forget_rates_of(&mut self, guid: Guid) {
        let port = self.ports.get(guid).filter(|_| !self.cables.is_empty());
        let Some(port) = port.filter(|port| port.last_verdict == State::Up) else {
            return;
        };
        let cables = Arc::make_mut(&mut self.cables);
        match port.is_switch() {
            true => cables.forget_rates_of_switch(guid),
            false => cables.forget_rate_of_end_port(guid),
        }
    }

    fn set_cable(&mut self, cable: &Cable, state: State, rates: Rates) {
        Arc::make_mut(&mut self.cables).set(cable, state, rates);
    }

    fn set_counters(&mut self, reading: &CableCounters) {
        let end = reading.counted_at();
        let counters = Arc::make_mut(&mut self.counters);
        counters.remove(&end);
        if !reading.totals.is_zero() && counters.len() < sa_core::limits::MAX_CABLE_ENDS {
            counters.insert(end, reading.clone());
        }
    }

    /// Makes the stored events those of another watching port.
    pub(super) fn move_to(&mut self, origin: &Origin) {
        let sync = match &mut self.sync {
            SyncState::Gap(event) | SyncState::Synced(event) => Some(event),
            SyncState::Assumed | SyncState::Pending => None,
        };
        for event in sync.into_iter().chain(&mut self.subscribed) {
            event.origin = origin.clone();
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        Arc::make_mut(&mut self.ports).retain(&keep);
        Arc::make_mut(&mut self.cables).retain(&keep);
    }

    pub(super) fn make_dormant(&mut self) {
        (self.sync, self.subscribed, self.is_dormant) = (SyncState::Pending, None, true);
    }

    pub(super) fn clear_cables(&mut self) {
        (self.cables, self.counters) = Default::default();
    }

    /// Whether it agrees with the SA.
    pub fn sync_state(&self) -> &SyncState {
        &self.sync
    }

    /// Whether `synced` has come, and no `gap` since.
    pub fn is_synced(&self) -> bool {
        matches!(self.sync, SyncState::Synced(_))
    }

    /// Whether it is synced with an SA that withholds its tables, so that it may lack live ports.
    pub fn is_restricted(&self) -> bool {
        matches!(&self.sync, SyncState::Synced(synced) if synced.kind.is_restricted())
    }

    /// Whether its ports are unknown for now.
    pub fn is_in_gap(&self) -> bool {
        matches!(self.sync, SyncState::Pending | SyncState::Gap(_))
    }

    /// Whether an earlier run saved it, and no watching port has subscribed for it since.
    pub fn is_dormant(&self) -> bool {
        self.is_dormant
    }

    /// The time of the first `gap` since the last `synced`.
    pub fn gap_since(&self) -> Option<SystemTime> {
        self.gap_since
    }

    /// The last `subscribed`, unless a gap has opened since.
    pub fn subscribed(&self) -> Option<&Event> {
        self.subscribed.as_deref()
    }

    /// What a last known state is worth now: in a gap it is unknown.
    pub fn current(&self, last_known: State) -> State {
        if self.is_in_gap() {
            State::Unknown
        } else {
            last_known
        }
    }

    /// How many ports it has.
    pub fn port_count(&self) -> usize {
        self.ports.len()
    }

    /// The GUID and last known state of each port, by GUID.
    pub fn states(&self) -> impl Iterator<Item = (Guid, State)> {
        let rows = self.ports.iter();
        rows.map(|(guid, row)| (guid, row.state))
    }

    /// A port's last known state.
    pub fn state(&self, guid: Guid) -> Option<State> {
        Some(self.ports.get(guid)?.state)
    }

    /// A port's last state that was up or down; unknown if it has had neither.
    pub fn last_verdict(&self, guid: Guid) -> State {
        let row = self.ports.get(guid);
        row.map_or(State::Unknown, |row| row.last_verdict)
    }

    /// A port, as last known.
    pub fn port(&self, guid: Guid) -> Option<Node> {
        Some(self.ports.node(guid, self.ports.get(guid)?))
    }

    /// Every port as last known, by GUID.
    pub fn ports(&self) -> impl Iterator<Item = Node> {
        let rows = self.ports.iter();
        rows.map(|(guid, row)| self.ports.node(guid, row))
    }

    /// A cable's last known state.
    pub fn cable(&self, cable: &Cable) -> Option<State> {
        Some(self.cables.get(cable)?.0)
    }

    /// A cable's last known rates.
    pub fn rates(&self, cable: &Cable) -> Option<Rates> {
        Some(self.cables.get(cable)?.1)
    }

    /// The last reading of each end that has errors, on the cables that the view has.
    pub fn counters(&self) -> impl Iterator<Item = &CableCounters> {
        let readings = self.counters.values();
        readings.filter(|reading| self.cable(&reading.cable).is_some())
    }

    /// The last reading of the same end and cable as `reading`, if it had errors.
    pub fn last_reading(&self, reading: &CableCounters) -> Option<&CableCounters> {
        let last = self.counters.get(&reading.counted_at());
        last.filter(|last| last.cable.ends() == reading.cable.ends())
    }

    /// Whether `kind` is a row of a port, a cable or its counters that says nothing new.
    pub fn has_row(&self, kind: &Kind) -> bool {
        match kind {
            Kind::PortState(row) => self.port(row.peer.guid).as_ref() == Some(row),
            Kind::CableState {
                cable,
                state,
                rates,
            } => self.cables.get(cable).is_some_and(|(known_state, known)| {
                known_state == *state && merged(known, *state, *rates) == known
            }),
            Kind::CableCounters(new) => match self.last_reading(new) {
                Some(last) => {
                    (last.totals, last.rise, last.stuck) == (new.totals, new.rise, new.stuck)
                }
                None => new.totals.is_zero(),
            },
            _ => false,
        }
    }

    /// The rows that make an empty view equal to this one: ports, cables, and then counters.
    pub fn rows(&self) -> impl Iterator<Item = Kind> {
        let cables = self.cable_rows();
        let cables = cables.map(|(cable, state, rates)| Kind::cable_row(cable, state, rates));
        let counters = self.counters().cloned().map(Box::new);
        let ports = self.ports().map(Kind::PortState);
        ports.chain(cables).chain(counters.map(Kind::CableCounters))
    }

    /// Those of [`cable_rows`](Self::cable_rows) whose `switch_guid` is `switch`.
    pub fn cable_rows_of(&self, switch: Guid) -> impl Iterator<Item = (Cable, State, Rates)> {
        self.cables.of_switch(switch)
    }

    /// Every cable as last known, with its rates, and without names.
    pub fn cable_rows(&self) -> impl Iterator<Item = (Cable, State, Rates)> {
        self.cables.iter()
    }

    /// Every cable as last known, without names.
    pub fn cables(&self) -> impl Iterator<Item = (Cable, State)> {
        self.cables.iter().map(|(cable, state, _)| (cable, state))
    }
}
