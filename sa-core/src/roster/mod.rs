//! Every port that we keep, its last known state, and the state last reported to the caller.

mod deferred;
mod evidence;
mod hints;
mod location;
mod lookup;
mod slots;

pub(crate) use deferred::Sighting;
pub use hints::Hint;
pub(crate) use hints::Hinted;
use location::Location;
pub use slots::Slot;
use slots::{Flags, Key, Queue, Slots};

use crate::event::{Event, EventKind, Port, State, UnknownCause};
use crate::filter::FilterError;
use crate::id::{Gid, Guid, Lid};
use crate::limits::MAX_LOOKUPS;
use crate::memory::Table;
use crate::wire::{NodeType, Notice};

/// How many slots of a full roster are searched for one to reuse, for each new port.
const EVICTION_SEARCH: usize = 256;

/// When it is full, a new port evicts one that is not up. If none is found, the port's
/// Reports still give events, and each table counts it as lost.
#[derive(Debug)]
pub(crate) struct Roster<T> {
    slots: Slots<T>,
    /// The subnet prefix, under which we show every GUID.
    prefix: u64,
    /// Whether the caller may have some ports under another prefix.
    pub(crate) has_stale_gids: bool,
    location: Location,
    /// The master SM under which ports were last asked for.
    manager: Option<Guid>,
    /// Whether a listed port that was never seen may be on another of the host's subnets.
    pub(crate) defers_verdicts: bool,
    /// Whether such a port has been denied since the host last judged them.
    pub(crate) has_new_denials: bool,
    /// Whether a Report has shown a switch's death, which the client has yet to act on.
    pub(crate) has_lost_switch: bool,
    /// Whether the SA withholds NodeRecords, so that ports are asked for by their paths.
    pub(crate) is_restricted: bool,
    /// Whether every port is kept, or only the listed ones.
    keeps_all: bool,
    listed: usize,
    /// Whether we have known the whole subnet, so that a port we never saw is a new one.
    has_baseline: bool,
    up: u32,
    /// A sequence number for Reports and answers, which orders them more finely than a clock.
    sequence: u64,
    /// The latest trap 64, from which to restore the notice of an arrival that was held back.
    last_arrival: Option<Notice>,
    /// The slot at which polling for aliases continues.
    poll_cursor: usize,
}

impl<T: Table<Slot>> Roster<T> {
    pub(crate) fn new(table: T) -> Self {
        Self {
            slots: Slots::new(table),
            prefix: Gid::DEFAULT_PREFIX,
            has_stale_gids: false,
            location: Location::Known,
            manager: None,
            defers_verdicts: false,
            has_new_denials: false,
            has_lost_switch: false,
            is_restricted: false,
            keeps_all: false,
            listed: 0,
            has_baseline: false,
            up: 0,
            sequence: 0,
            last_arrival: None,
            poll_cursor: 0,
        }
    }

    pub(crate) fn set_prefix(&mut self, prefix: u64) {
        self.has_stale_gids |= core::mem::replace(&mut self.prefix, prefix) != prefix;
    }

    /// Queues a row for every port, so that the caller learns its GID.
    pub(crate) fn refresh_gids(&mut self) {
        self.has_stale_gids = false;
        for key in self.slots.keys() {
            if self.slots[key].state.is_some() {
                self.queue_row(key);
            }
        }
    }

    fn queue_row(&mut self, key: Key) {
        self.slots[key].flags.insert(Flags::NEW_DETAILS);
        self.slots.push(Queue::Emit, key);
    }

    pub(crate) fn keeps_all(&self) -> bool {
        self.keeps_all
    }

    /// Whether reconciling takes the table, as opposed to one Get for each port.
    pub(crate) fn needs_table(&self) -> bool {
        !self.is_restricted && (self.keeps_all || self.listed > MAX_LOOKUPS)
    }

    pub(crate) fn up(&self) -> u32 {
        self.up
    }

    /// Chooses the ports to keep. Says whether any listed one has yet to be judged.
    pub(crate) fn set_filter(&mut self, all: bool, listed: &[Guid]) -> Result<bool, FilterError> {
        let capacity = self.slots.reserve(listed.len());
        if listed.len() > capacity {
            return Err(FilterError::TooManyPorts(capacity));
        }
        for key in self.slots.keys() {
            self.slots[key].flags.remove(Flags::LISTED);
        }
        // First those that have a slot, so that the others cannot take it.
        for &guid in listed {
            if let Some(key) = self.slots.find(guid) {
                self.slots[key].flags.insert(Flags::LISTED);
            }
        }
        // What we no longer follow would go stale.
        self.has_baseline &= all;
        for key in self.slots.keys() {
            let slot = &self.slots[key];
            let is_followed = all && (slot.state.is_some() || slot.was_seen());
            if !slot.flags.contains(Flags::LISTED) && !is_followed {
                self.forget(key);
            }
        }
        self.keeps_all = all;
        self.listed = listed.len();

        let mut any_is_new = false;
        for &guid in listed {
            let key = self
                .slots
                .find(guid)
                .or_else(|| self.slots.insert(guid, capacity, Slot::is_evictable));
            let key = key.ok_or(FilterError::TooManyPorts(capacity))?;
            let slot = &mut self.slots[key];
            slot.flags.insert(Flags::LISTED);
            if slot.state.is_none() && !slot.flags.contains(Flags::ABSENT) {
                self.recheck(key);
                any_is_new = true;
            }
        }
        Ok(any_is_new)
    }

    /// Restores a port from an earlier run, without an event: the caller knows it already.
    pub(crate) fn remember(&mut self, port: &Port, state: State) {
        let Some(key) = self.slot_for(port.gid.guid()) else {
            return;
        };
        self.set_state(key, Some(state));
        if let Some(lid) = port.lid {
            self.slots.set_lid(key, lid);
        }
        let slot = &mut self.slots[key];
        slot.reported = Some(state);
        slot.name = port.name.unwrap_or_default();
        slot.node_guid = port.node_guid.unwrap_or_default();
        slot.node_type = port.node_type.unwrap_or_default();
        // A port with neither a record nor the flag is undecided until the SA shows it.
        let has_record = port.node_guid.is_some() || port.node_type.is_some();
        slot.flags.set(Flags::ALIAS, port.is_alias);
        slot.flags
            .set(Flags::PHYSICAL, has_record && !port.is_alias);
        self.has_stale_gids |= port.gid.prefix() != self.prefix;
        self.has_baseline = self.keeps_all;
    }

    fn forget(&mut self, key: Key) {
        self.set_state(key, None);
        self.slots[key].reported = None;
        self.slots[key].flags &=
            Flags::PHYSICAL | Flags::REPORTED | Flags::HOME | Flags::LAST_HOME | Flags::FOREIGN;
    }

    /// The slot of a port that we keep, if it has one.
    fn kept(&self, guid: Guid) -> Option<Key> {
        self.slots
            .find(guid)
            .filter(|&key| self.keeps_all || self.slots[key].flags.contains(Flags::LISTED))
    }

    /// The slot of a port that we keep, a new one if need be.
    fn slot_for(&mut self, guid: Guid) -> Option<Key> {
        match self.kept(guid) {
            None if self.keeps_all => self.slots.insert(guid, EVICTION_SEARCH, Slot::is_evictable),
            found => found,
        }
    }

    fn set_state(&mut self, key: Key, state: Option<State>) {
        let slot = &mut self.slots[key];
        let before = core::mem::replace(&mut slot.state, state);
        if state != Some(State::Up) {
            slot.flags
                .remove(Flags::SRP | Flags::IGNORES_PROBES | Flags::NAMING | Flags::BY_REPORT);
        }
        self.up =
            self.up + u32::from(state == Some(State::Up)) - u32::from(before == Some(State::Up));
    }

    fn port(&self, key: Key) -> Port {
        let slot = &self.slots[key];
        Port {
            gid: Gid::new(self.prefix, slot.guid()),
            lid: slot.lid(),
            name: slot.name.non_empty(),
            node_guid: Some(slot.node_guid).filter(|&guid| guid != Guid(0)),
            node_type: Some(slot.node_type).filter(|&kind| kind != NodeType(0)),
            is_alias: slot.flags.contains(Flags::ALIAS),
        }
    }

    fn row(&self, key: Key) -> Option<(Port, State)> {
        Some((self.port(key), self.slots[key].state?))
    }

    /// Every port that has been judged, with its last known state.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Port, State)> {
        self.slots.keys().filter_map(|key| self.row(key))
    }

    pub(crate) fn get(&self, guid: Guid) -> Option<(Port, State)> {
        self.row(self.slots.find(guid)?)
    }

    /// The live port that has `lid`. An alias shares its port's LID, and is not meant.
    pub(crate) fn at_lid(&self, lid: Lid) -> Option<Port> {
        self.key_at_lid(lid).map(|key| self.port(key))
    }

    /// The LID of a port that is up.
    pub(crate) fn live_lid(&self, guid: Guid) -> Option<Lid> {
        let slot = &self.slots[self.slots.find(guid)?];
        slot.lid().filter(|_| slot.state == Some(State::Up))
    }

    /// The number of a port's slot, by which other tables keep more about it.
    pub(crate) fn index_of(&self, guid: Guid) -> Option<usize> {
        self.slots.find(guid).map(Key::index)
    }

    pub(crate) fn is_listed(&self, guid: Guid) -> bool {
        self.has_flag(guid, Flags::LISTED)
    }

    /// Whether a port is known not to answer probes.
    pub(crate) fn ignores_probes(&self, guid: Guid) -> bool {
        self.has_flag(guid, Flags::IGNORES_PROBES)
    }

    pub(crate) fn set_ignores_probes(&mut self, guid: Guid) {
        if let Some(key) = self.slots.find(guid) {
            self.slots[key].flags.insert(Flags::IGNORES_PROBES);
        }
    }

    fn has_flag(&self, guid: Guid, flag: Flags) -> bool {
        self.slots
            .find(guid)
            .is_some_and(|key| self.slots[key].flags.contains(flag))
    }

    fn key_at_lid(&self, lid: Lid) -> Option<Key> {
        self.slots.with_lid(lid).find(|&key| {
            let slot = &self.slots[key];
            slot.state == Some(State::Up) && !slot.flags.contains(Flags::ALIAS)
        })
    }

    /// The next pending change or row.
    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        loop {
            let key = self.slots.pop(Queue::Emit)?;
            let slot = &mut self.slots[key];
            if slot.flags.contains(Flags::NAMING) {
                continue;
            }
            if slot.reported != slot.state {
                return self.emit_change(key);
            }
            if slot.flags.contains(Flags::NEW_DETAILS) {
                slot.flags.remove(Flags::NEW_DETAILS);
                if let Some((port, state)) = self.row(key) {
                    return Some(EventKind::PortRow(port, state).into());
                }
            }
        }
    }

    /// The event for a slot's present state, which then counts as reported.
    fn emit_change(&mut self, key: Key) -> Option<Event> {
        let (port, state) = self.row(key)?;
        let slot = &mut self.slots[key];
        let flags = slot.flags;
        slot.reported = slot.state;
        slot.flags
            .remove(Flags::NEW_DETAILS | Flags::NAMING | Flags::BY_REPORT);
        let kind = match state {
            State::Up => EventKind::PortUp(port),
            State::Down => EventKind::PortDown(port),
            State::Unknown if flags.contains(Flags::REFUSED) => {
                EventKind::PortUnknown(port, UnknownCause::Refused)
            }
            State::Unknown if flags.contains(Flags::FOREIGN) => {
                EventKind::PortUnknown(port, UnknownCause::OtherSubnet)
            }
            State::Unknown => EventKind::PortUnknown(port, UnknownCause::Partition),
        };
        let notice = self
            .last_arrival
            .filter(|_| flags.contains(Flags::BY_REPORT));
        let notice = notice.map(|notice| notice.with_subject(port.gid));
        Some(Event::new(kind, notice))
    }

    /// Notes whether the port at `lid` is an SRP target. Says whether we know that port.
    pub(crate) fn set_srp_target(&mut self, lid: Lid, is_target: bool) -> bool {
        let Some(key) = self.key_at_lid(lid) else {
            return false;
        };
        if is_target && !self.slots[key].flags.contains(Flags::SRP) {
            self.slots.push(Queue::Srp, key);
        }
        self.slots[key]
            .flags
            .set(Flags::SRP | Flags::STILL_SRP, is_target);
        true
    }

    pub(crate) fn begin_srp_scan(&mut self) {
        self.slots
            .keys()
            .for_each(|key| self.slots[key].flags.remove(Flags::STILL_SRP));
    }

    /// Forgets the targets that the scan did not find, so that each is reported when it returns.
    pub(crate) fn end_srp_scan(&mut self) {
        for key in self.slots.keys() {
            let slot = &mut self.slots[key];
            if !slot.flags.contains(Flags::STILL_SRP) && !slot.is_queued(Queue::Srp) {
                slot.flags.remove(Flags::SRP);
            }
        }
    }

    /// Forgets which ports are SRP targets, so that all of them are found again.
    pub(crate) fn forget_srp_targets(&mut self) {
        self.slots
            .keys()
            .for_each(|key| self.slots[key].flags.remove(Flags::SRP));
    }

    /// The first SRP target that has yet to be reported.
    pub(crate) fn next_srp_target(&mut self) -> Option<Port> {
        loop {
            let key = self.slots.front(Queue::Srp)?;
            if self.slots[key].flags.contains(Flags::SRP) {
                return Some(self.port(key));
            }
            self.slots.pop(Queue::Srp);
        }
    }

    /// Moves on from [`next_srp_target`](Self::next_srp_target).
    pub(crate) fn finish_srp_target(&mut self) {
        self.slots.pop(Queue::Srp);
    }
}

impl Slot {
    fn is_evictable(&self) -> bool {
        self.state != Some(State::Up) && !self.flags.contains(Flags::LISTED)
    }
}
