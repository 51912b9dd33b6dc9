//! The subnet's cables. Each is kept after it fails, so that both of its ends can be named.

mod cables;
mod polls;
mod query;
mod rates;

use core::time::Duration;

pub use cables::CableSlot;
pub(crate) use cables::{Cables, Flags};
use polls::Polls;
pub(crate) use query::CableQuery;
pub(crate) use rates::Rates;
pub use rates::{PortRate, RateSlot};

use crate::event::{Cable, End, EventKind, State};
use crate::id::Guid;
use crate::memory::Table;
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::request::Request;
use crate::wire::{LinkRecord, NodeType};

/// How long to wait before asking again for a full table that did not arrive.
const FAILURE_PAUSE: Duration = Duration::from_secs(30);

/// The cables, and the ports at their ends.
#[derive(Debug)]
pub(crate) struct Known<'a, C, P> {
    pub(crate) cables: &'a Cables<C>,
    pub(crate) roster: &'a Roster<P>,
}

impl<'a, C, P> Known<'a, C, P> {
    pub(crate) fn new(cables: &'a Cables<C>, roster: &'a Roster<P>) -> Self {
        Self { cables, roster }
    }
}

/// What a table has shown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    /// The switch that was polled, or `None` for all.
    pub(crate) switch: Option<Guid>,
    pub(crate) end_port_changed: bool,
    pub(crate) route_changed: bool,
    pub(crate) left_out: u64,
    rows: u64,
}

#[derive(Debug)]
pub(crate) struct Topology<T> {
    pub(crate) cables: Cables<T>,
    is_wanted: bool,
    /// Whether the full table is needed, and whether it has been asked for.
    needs_full_table: bool,
    is_fetching_full_table: bool,
    has_baseline: bool,
    polls: Polls,
    findings: Findings,
    /// The SM's port and ours when the switches' distances were last measured, and our switch.
    measured_for: Option<(Guid, Guid)>,
    our_switch: Option<Guid>,
    /// No slot before this has a change to report.
    first_pending: usize,
}

impl<T: Table<CableSlot>> Topology<T> {
    pub(crate) fn new(table: T) -> Self {
        Self {
            cables: Cables::new(table),
            is_wanted: false,
            needs_full_table: false,
            is_fetching_full_table: false,
            has_baseline: false,
            polls: Polls::default(),
            findings: Findings::default(),
            measured_for: None,
            our_switch: None,
            first_pending: 0,
        }
    }

    /// Turns the topology on or off. Returns whether this call turned it on.
    pub(crate) fn want(&mut self, is_wanted: bool, transactions: &mut Transactions) -> bool {
        if self.is_wanted == is_wanted {
            return false;
        }
        transactions.cancel_all(Owner::Topology);
        self.cables.clear();
        self.polls = Polls::default();
        (self.is_wanted, self.needs_full_table) = (is_wanted, is_wanted);
        (self.has_baseline, self.is_fetching_full_table) = (false, false);
        is_wanted
    }

    /// Restores a cable from an earlier run, as already reported to the caller.
    pub(crate) fn remember(
        &mut self,
        cable: Cable,
        is_up: bool,
        roster: &Roster<impl Table<Slot>>,
    ) {
        if self.is_wanted {
            self.set(
                cable.switch,
                cable.peer,
                is_switch(cable.peer.guid, roster),
                |slot| {
                    (slot.is_up, slot.reported) = (is_up, Some(is_up));
                },
            );
            self.has_baseline = true;
        }
    }

    /// Asks for the full table, once the roster can resolve its LIDs.
    pub(crate) fn refetch(&mut self) {
        self.needs_full_table = self.is_wanted;
    }

    /// Starts afresh. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        self.is_fetching_full_table = false;
        self.refetch();
    }

    pub(crate) fn is_settled(&self) -> bool {
        !self.needs_full_table && !self.is_fetching_full_table
    }

    pub(crate) fn our_switch(&self) -> Option<Guid> {
        self.our_switch
    }

    /// Notes that some cable of `switch`, or of any switch, may have changed.
    pub(crate) fn start_polling(&mut self, now: Instant, switch: Option<Guid>) {
        if self.is_wanted {
            self.polls.start(now, switch);
        }
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        roster_is_settled: bool,
        roster: &Roster<impl Table<Slot>>,
        transactions: &mut Transactions,
    ) {
        while transactions.has_room(Owner::Topology) {
            let switch = if self.needs_full_table && roster_is_settled {
                (self.needs_full_table, self.is_fetching_full_table) = (false, true);
                None
            } else if let Some(switch) = self.polls.next(tick, polls::doubling) {
                switch
            } else {
                return;
            };

            let from = switch.and_then(|switch| roster.live_lid(switch));
            if from.is_some() == switch.is_some() {
                self.cables
                    .update(switch, |slot| slot.flags.remove(Flags::SEEN));
                self.findings = Findings {
                    switch,
                    ..Findings::default()
                };
                transactions.start(tick.now, Owner::Topology, Request::Links(from), 0);
            }
        }
    }

    pub(crate) fn handle_row(
        &mut self,
        now: Instant,
        link: &LinkRecord,
        roster: &Roster<impl Table<Slot>>,
    ) {
        let Some(from) = roster
            .at_lid(link.from_lid)
            .filter(|port| port.node_type == Some(NodeType::SWITCH))
        else {
            return;
        };
        self.findings.rows += 1;
        let near = End {
            guid: from.gid.guid(),
            port: link.from_port,
        };
        let Some(to) = roster.at_lid(link.to_lid) else {
            // Its far end is new, or has just died. A later poll will show which.
            return self.cables.update(Some(near.guid), |slot| {
                if slot.port == near.port {
                    slot.flags.insert(Flags::SEEN);
                }
            });
        };

        let far = End {
            guid: to.gid.guid(),
            port: link.to_port,
        };
        let to_switch = to.node_type == Some(NodeType::SWITCH);
        let mut is_new = false;
        self.set(near, far, to_switch, |slot| {
            if !core::mem::replace(&mut slot.is_up, true) {
                // The loss that it returns from may never have been read.
                (is_new, slot.baseline) = (true, CableSlot::NO_BASELINE);
            }
            slot.flags.remove(Flags::MISSING);
            slot.flags.insert(Flags::SEEN);
        });
        if is_new && self.has_baseline {
            self.findings.note_change(to_switch);
            if to_switch && self.findings.switch.is_some() {
                // It may be a new switch, whose cables no trap would announce.
                self.start_polling(now, Some(far.guid));
            }
        }
    }

    /// Calls `change` on the one or two slots of a cable.
    fn set(
        &mut self,
        near: End,
        far: End,
        to_switch: bool,
        mut change: impl FnMut(&mut CableSlot),
    ) {
        let mut flags = Flags::empty();
        flags.set(Flags::TO_SWITCH, to_switch);
        flags.set(Flags::BASELINE, !self.has_baseline);
        for (near, far) in [(near, far), (far, near)]
            .into_iter()
            .take(1 + usize::from(to_switch))
        {
            let Some(at) = self.cables.find_or_insert(near, far, flags) else {
                self.findings.left_out += 1;
                continue;
            };
            let slot = &mut self.cables.all_mut()[at];
            change(slot);
            if slot.reported != Some(slot.is_up) {
                self.first_pending = self.first_pending.min(at);
                if slot.is_first_end() {
                    self.measured_for = None;
                }
            }
        }
    }

    /// Ends a table whose transfer completed. The SA may have cut it short, so a cable is down
    /// only when it is missing from two tables, and only if the SA hides nothing from us.
    pub(crate) fn handle_table(
        &mut self,
        now: Instant,
        sees_everything: bool,
        roster: &Roster<impl Table<Slot>>,
    ) -> Findings {
        self.has_baseline |= self.findings.switch.is_none();
        self.is_fetching_full_table = false;
        // Either the switch is down, or OpenSM cannot select it: with an LMC above 0 it masks the
        // LID that we ask for, but not the switch's (`osm_sa_link_record.c`).
        if let Some(switch) = self.findings.switch
            && sees_everything
            && self.findings.rows == 0
        {
            self.polls.stop(Some(switch));
            self.start_polling(now, None);
        }
        let mut next = self
            .next_unseen(0)
            .filter(|_| sees_everything && self.findings.rows > 0);
        while let Some(at) = next {
            next = self.next_unseen(at + 1);
            let slot = self.cables.all()[at];
            if !slot.is_up || roster.live_lid(slot.switch).is_none() {
                // Its counter may change unread, and no Report may have told of its switch's death.
                self.cables.all_mut()[at].baseline = CableSlot::NO_BASELINE;
                continue;
            }
            if slot.flags.contains(Flags::MISSING) {
                if self.may_be_hidden(&slot, roster) {
                    continue;
                }
                self.findings.note_change(slot.leads_to_switch());
                self.set(slot.near(), slot.far(), slot.leads_to_switch(), |slot| {
                    slot.is_up = false;
                    slot.flags.remove(Flags::MISSING);
                });
            } else {
                self.cables.all_mut()[at].flags.insert(Flags::MISSING);
                self.start_polling(now, Some(slot.switch));
            }
        }
        self.findings
    }

    /// Whether a missing cable may be there all the same. OpenSM lists a host's cable only while the
    /// host is a full member of some partition (`osm_sa_link_record.c`).
    fn may_be_hidden(&self, cable: &CableSlot, roster: &Roster<impl Table<Slot>>) -> bool {
        let replaces_it = |other: &CableSlot| {
            (other.far() == cable.far() || other.near() == cable.near())
                && other.is_up
                && !other.flags.contains(Flags::MISSING)
        };
        is_live_end_port(cable.peer, roster) && !self.cables.all().iter().any(replaces_it)
    }

    /// The first slot from `start` on that the table under way should have shown, and has not.
    fn next_unseen(&self, start: usize) -> Option<usize> {
        let is_unseen = |&(at, slot): &(usize, &CableSlot)| {
            at >= start && slot.is_up && !slot.flags.contains(Flags::SEEN)
        };
        match self.findings.switch {
            Some(switch) => self
                .cables
                .of(switch)
                .filter(is_unseen)
                .map(|(at, _)| at)
                .min(),
            None => self
                .cables
                .all()
                .iter()
                .enumerate()
                .skip(start)
                .find(is_unseen)
                .map(|(at, _)| at),
        }
    }

    /// Ends a table that did not arrive. The roster does not wait for the next try.
    pub(crate) fn handle_failure(&mut self, now: Instant, table: &Transaction) {
        if matches!(table.request, Request::Links(None))
            && core::mem::take(&mut self.is_fetching_full_table)
        {
            self.polls.postpone_all(now + FAILURE_PAUSE);
        }
    }

    /// Brings the switches' distances from the SM up to date.
    pub(crate) fn measure(&mut self, sm: Guid, ours: Guid) {
        if self.measured_for.replace((sm, ours)) != Some((sm, ours)) {
            self.cables.measure_from(self.cables.switch_of(sm));
            self.our_switch = self.cables.switch_of(ours);
        }
    }

    /// The next cable whose state has not been reported.
    pub(crate) fn poll_event(&mut self) -> Option<EventKind> {
        while let Some(slot) = self.cables.all_mut().get_mut(self.first_pending) {
            self.first_pending += 1;
            let reported = slot.reported.replace(slot.is_up);
            if reported != Some(slot.is_up) && slot.is_first_end() {
                return Some(match (reported, slot.is_up) {
                    (None, is_up) if slot.flags.contains(Flags::BASELINE) => {
                        EventKind::CableRow(slot.cable(), is_up)
                    }
                    (_, true) => EventKind::CableUp(slot.cable()),
                    (_, false) => EventKind::CableDown(slot.cable()),
                });
            }
        }
        None
    }
}

impl Findings {
    fn note_change(&mut self, to_switch: bool) {
        self.route_changed |= to_switch;
        self.end_port_changed |= !to_switch;
    }
}

/// Whether this is the port of an adapter or router that is not known to be down.
fn is_live_end_port(guid: Guid, roster: &Roster<impl Table<Slot>>) -> bool {
    let is_live = roster.get(guid).is_some_and(|row| row.1 != State::Down);
    is_live && !is_switch(guid, roster)
}

fn is_switch(guid: Guid, roster: &Roster<impl Table<Slot>>) -> bool {
    roster
        .get(guid)
        .is_some_and(|(port, _)| port.node_type == Some(NodeType::SWITCH))
}
