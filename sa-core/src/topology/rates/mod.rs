//! The width and speed of every cable, from the PortInfoRecords of both its ends.
//!
//! The full table is read at the start, after a gap, and after a sweep that no trap explains.
//! Otherwise only the ports of one switch, or one adapter, are read.
//!
//! These tables and those of LinkRecords take turns. So a record that is read after a cable's
//! return was also requested after it, and is not from before the sweep that found the cable.

mod schedule;
mod slots;

use slots::Flags;
pub use slots::{PortRate, RateSlot};

use self::schedule::{Read, Schedule};
use super::{CableSlot, Known};
use crate::event::{Cable, EventKind};
use crate::id::{Guid, Lid};
use crate::memory::{Table, entry};
use crate::roster::Slot;
use crate::schedule::Tick;
use crate::table::Failure;
use crate::time::Instant;
use crate::transaction::{Owner, Transactions};
use crate::wire::request::Request;
use crate::wire::{NodeType, PortRecord, SpeedFields};

/// One end of a cable: an index into the cables for a switch's, and into the roster for another's.
#[derive(Clone, Copy, Debug)]
enum EndIndex {
    Switch(usize),
    Adapter(usize),
}

#[derive(Debug)]
pub(crate) struct Rates<S, A> {
    switch_ports: S,
    adapters: A,
    pub(crate) schedule: Schedule,
    /// The table that is under way.
    reading: Option<Read>,
    /// The latest switch whose port 0 that table has shown.
    switch_fields: Option<(Lid, SpeedFields)>,
    /// No cable before these has an end to read, or a rate to check.
    first_to_read: usize,
    first_to_check: usize,
    /// How many cables have returned since nothing was left to read.
    returns: usize,
    /// Whether some end or port has [`Flags::RETURNED`] or [`Flags::CHANGED`].
    needs_scan: bool,
}

impl<S: Table<RateSlot>, A: Table<PortRate>> Rates<S, A> {
    pub(crate) fn new(switch_ports: S, adapters: A) -> Self {
        Self {
            switch_ports,
            adapters,
            schedule: Schedule::default(),
            reading: None,
            switch_fields: None,
            first_to_read: usize::MAX,
            first_to_check: usize::MAX,
            returns: 0,
            needs_scan: false,
        }
    }

    /// Turns the rates on or off. Returns whether this call turned them on.
    pub(crate) fn want(&mut self, is_wanted: bool, transactions: &mut Transactions) -> bool {
        if self.schedule.is_wanted() == is_wanted {
            return false;
        }
        transactions.cancel(|open| matches!(open.request, Request::Ports(_)));
        self.switch_ports.slots_mut().fill(RateSlot::default());
        self.adapters.slots_mut().fill(PortRate::default());
        (self.schedule, self.reading) = (Schedule::new(is_wanted), None);
        is_wanted
    }

    /// Starts afresh. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        self.reading = None;
        self.schedule.refetch();
    }

    /// Takes the row of a cable that is up. It may come from a late table of LinkRecords.
    pub(crate) fn handle_cable_row(
        &mut self,
        now: Instant,
        cable: Cable,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        let at = known.cables.find(cable.switch, cable.peer);
        if at.is_some_and(|at| self.get(EndIndex::Switch(at)).is_unasked()) {
            self.schedule.read_all_at(now);
        }
    }

    pub(crate) fn handle_cable_up(
        &mut self,
        cable: Cable,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        for (near, far) in [(cable.switch, cable.peer), (cable.peer, cable.switch)] {
            let end = known.cables.find(near, far).map(EndIndex::Switch);
            self.note(end, Flags::RETURNED);
        }
    }

    /// Notes that a port has come up. Its cables may have returned without being seen down.
    pub(crate) fn handle_port_up(
        &mut self,
        port: Guid,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        self.note(
            known.roster.index_of(port).map(EndIndex::Adapter),
            Flags::RETURNED,
        );
    }

    /// Takes a trap by which an adapter has said that its link may have changed.
    pub(crate) fn handle_adapter_trap(
        &mut self,
        now: Instant,
        port: Guid,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        self.schedule.explain_sweep(now);
        self.note(
            known.roster.index_of(port).map(EndIndex::Adapter),
            Flags::CHANGED,
        );
    }

    fn note(&mut self, end: Option<EndIndex>, flags: Flags) {
        if let Some(end) = end {
            self.set_flags(end, flags);
            self.needs_scan = true;
        }
    }

    /// Starts the next table, if one is due. `has_cables` says whether the cables are settled.
    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        has_cables: bool,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
        transactions: &mut Transactions,
    ) {
        // What one table has shown is reported before the next makes it uncertain again.
        while transactions.has_room(Owner::Topology)
            && !self.has_events()
            && self.schedule.may_read(tick, has_cables)
        {
            if self.needs_scan && self.schedule.may_scan(tick) {
                self.scan(tick.now, known);
            }
            if self.returns > many(known) {
                self.schedule.read_all_at(tick.now);
            }
            let next = self.schedule.take_full_read(tick);
            let next = next.or_else(|| self.next_to_read(known));
            let Some(read) = next.or_else(|| self.schedule.next_poll(tick)) else {
                return;
            };
            let lid = read
                .port(known.cables)
                .map(|guid| known.roster.live_lid(guid));
            for at in read.slots(known.cables) {
                match read {
                    Read::All => self.read_both_ends(at, known),
                    Read::Poll(_) => self.set_flags(EndIndex::Switch(at), Flags::TO_READ),
                    Read::Switch(_) | Read::Adapter(_) => {}
                }
                self.first_to_read = self.first_to_read.min(at);
            }
            if read == Read::All {
                self.returns = 0;
            }
            // OpenSM logs an error for a LID that it does not know.
            if lid == Some(None) {
                self.end_read(read, known);
                continue;
            }
            (self.reading, self.switch_fields) = (Some(read), None);
            transactions.start(tick.now, Owner::Topology, Request::Ports(lid.flatten()), 0);
        }
    }

    /// Finds the cables of the ports that were [noted](Self::note). The cables are hashed only by
    /// their switch, so this is done for many ports at once.
    fn scan(&mut self, now: Instant, known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>) {
        self.needs_scan = false;
        for at in Read::All.slots(known.cables) {
            let (slot, near) = (&known.cables.all()[at], EndIndex::Switch(at));
            let ports = [slot.switch, slot.peer].map(|guid| known.roster.index_of(guid));
            let ends = ports.into_iter().flatten().map(EndIndex::Adapter);
            let flags = ends.fold(self.get(near).flags, |all, end| all | self.get(end).flags);
            if flags.contains(Flags::RETURNED) {
                self.returns += 1;
                self.read_both_ends(at, known);
                self.set_flags(near, Flags::TO_REPEAT);
            }
            if flags.intersects(Flags::RETURNED | Flags::CHANGED) {
                self.schedule.start_polling(now, Some(slot.switch));
            }
        }
        let switch_ports = self.switch_ports.slots_mut().iter_mut();
        for end in switch_ports
            .map(|slot| &mut slot.port)
            .chain(self.adapters.slots_mut())
        {
            end.flags -= Flags::RETURNED | Flags::CHANGED;
        }
    }

    fn next_to_read(
        &mut self,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Read> {
        while let Some(slot) = known.cables.all().get(self.first_to_read) {
            let at = self.first_to_read;
            if slot.is_up && self.get(EndIndex::Switch(at)).is_to_read() {
                return Some(Read::Switch(slot.switch));
            }
            let is_to_read = |far| self.get(far).is_to_read();
            if slot.is_up && !slot.leads_to_switch() && far_end(at, known).is_some_and(is_to_read) {
                return Some(Read::Adapter(at));
            }
            self.first_to_read += 1;
        }
        (self.first_to_read, self.returns) = (usize::MAX, 0);
        self.schedule.handle_all_read();
        None
    }

    pub(crate) fn handle_row(
        &mut self,
        now: Instant,
        record: &PortRecord,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        let Some(port) = known.roster.at_lid(record.lid) else {
            return;
        };
        let guid = port.gid.guid();
        if port.node_type != Some(NodeType::SWITCH) {
            let end = known.roster.index_of(guid).map(EndIndex::Adapter);
            if let Some(end) = end.and_then(|end| self.get_mut(end)) {
                // The switch's record serves meanwhile.
                let _is_held = end.update(record, record.fields);
            }
            return;
        }
        if record.port == 0 {
            self.switch_fields = Some((record.lid, record.fields));
            return;
        }
        let fields = self.switch_fields.filter(|(lid, _)| *lid == record.lid);
        let fields = fields.map_or(SpeedFields::ALL, |(_, fields)| fields);
        for (at, slot) in known.cables.of(guid) {
            if slot.port == record.port
                && let Some(end) = self.get_mut(EndIndex::Switch(at))
                && end.update(record, fields)
            {
                self.schedule.start_polling(now, Some(guid));
            }
        }
    }

    /// Ends the table that is under way.
    pub(crate) fn handle_table_end(
        &mut self,
        now: Instant,
        end: Result<(), Failure>,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        let Some(read) = self.reading.take() else {
            return;
        };
        match (read, end) {
            (Read::All, Ok(()) | Err(Failure::TooLarge)) => {
                // The SA may have cut it short. What it lacks is read switch by switch.
                let is_unread = |&at: &usize| self.get(EndIndex::Switch(at)).is_to_read();
                let unread = read.slots(known.cables).filter(is_unread).count();
                self.schedule
                    .handle_full_table(now, unread > many(known), end.is_ok());
            }
            (_, Ok(())) => {
                self.schedule.handle_success();
                return self.end_read(read, known);
            }
            (_, Err(_)) => self.schedule.handle_failure(now, read),
        }
        for at in read.slots(known.cables) {
            self.check(at);
        }
    }

    /// Ends a read of one switch or adapter, which has shown all that it will.
    fn end_read(&mut self, read: Read, known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>) {
        for at in read.slots(known.cables) {
            let (near, far) = (EndIndex::Switch(at), far_end(at, known));
            let asked = match read {
                Read::Adapter(_) => far,
                _ => Some(near),
            };
            if let Some(end) = asked.and_then(|end| self.get_mut(end))
                && end.is_to_read()
            {
                end.forget();
            }
            // Only after a poll, or two ends that differ for good would be read for ever.
            if let (Read::Poll(_), Some(far)) = (read, far)
                && !self.get(near).flags.contains(Flags::DOWN)
                && !self.get(near).agrees_with(self.get(far))
            {
                self.set_flags(far, Flags::TO_READ);
                self.first_to_read = self.first_to_read.min(far.slot().unwrap_or(at));
            }
            self.check(at);
        }
    }

    /// Whether [`poll_event`](Self::poll_event) has cables to check.
    pub(crate) fn has_events(&self) -> bool {
        self.first_to_check != usize::MAX
    }

    /// The next cable whose rate has not been reported. Every cable's state must have been.
    pub(crate) fn poll_event(
        &mut self,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<EventKind> {
        while let Some(slot) = known.cables.all().get(self.first_to_check) {
            let at = self.first_to_check;
            self.first_to_check += 1;
            let near = self.get(EndIndex::Switch(at));
            if !near.flags.contains(Flags::TO_CHECK) {
                continue;
            }
            self.switch_ports.slots_mut()[at].port.flags -= Flags::TO_CHECK;
            let far = far_end(at, known);
            let rate = near.cable_rate(far.map(|far| self.get(far)).unwrap_or_default());
            let twin = far.and_then(EndIndex::slot);
            let first = twin.filter(|_| !slot.is_first_end()).unwrap_or(at);
            let (Some(rate), true, Some(first)) = (
                rate,
                slot.is_up,
                self.switch_ports.slots_mut().get_mut(first),
            ) else {
                continue;
            };
            let is_repeated = first.port.flags.contains(Flags::TO_REPEAT);
            first.port.flags -= Flags::TO_REPEAT;
            if first.reported.replace(rate) != Some(rate) || is_repeated {
                return Some(EventKind::CableRate {
                    cable: slot.cable(),
                    active: rate.0,
                    enabled: rate.1,
                });
            }
        }
        self.first_to_check = usize::MAX;
        None
    }

    fn check(&mut self, at: usize) {
        self.set_flags(EndIndex::Switch(at), Flags::TO_CHECK);
        self.first_to_check = self.first_to_check.min(at);
    }

    /// Marks the end in this slot for reading, and the other unless that has a slot of its own.
    fn read_both_ends(
        &mut self,
        at: usize,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        self.set_flags(EndIndex::Switch(at), Flags::TO_READ);
        if !known.cables.all()[at].leads_to_switch()
            && let Some(far) = far_end(at, known)
        {
            self.set_flags(far, Flags::TO_READ);
        }
        self.first_to_read = self.first_to_read.min(at);
    }

    fn set_flags(&mut self, end: EndIndex, flags: Flags) {
        if let Some(end) = self.get_mut(end) {
            end.flags |= flags;
        }
    }

    fn get(&self, end: EndIndex) -> PortRate {
        let found = match end {
            EndIndex::Switch(at) => self.switch_ports.slots().get(at).map(|slot| &slot.port),
            EndIndex::Adapter(at) => self.adapters.slots().get(at),
        };
        found.copied().unwrap_or_default()
    }

    /// `None` if the table is too small, and cannot grow.
    fn get_mut(&mut self, end: EndIndex) -> Option<&mut PortRate> {
        match end {
            EndIndex::Switch(at) => Some(&mut entry(&mut self.switch_ports, at)?.port),
            EndIndex::Adapter(at) => entry(&mut self.adapters, at),
        }
    }
}

impl EndIndex {
    fn slot(self) -> Option<usize> {
        match self {
            Self::Switch(at) => Some(at),
            Self::Adapter(_) => None,
        }
    }
}

fn far_end(
    at: usize,
    known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
) -> Option<EndIndex> {
    let slot = &known.cables.all()[at];
    match slot.leads_to_switch() {
        true => known
            .cables
            .find(slot.far(), slot.near())
            .map(EndIndex::Switch),
        false => known.roster.index_of(slot.peer).map(EndIndex::Adapter),
    }
}

/// For more cable ends than this, the full table is cheaper or quicker than a table for each.
fn many(known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>) -> usize {
    (known.cables.all().len() / 8).clamp(64, 512)
}
