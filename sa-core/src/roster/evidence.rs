//! How Reports and the SA's answers change the roster.
//!
//! The two race: an answer may describe a moment before a Report that arrived first.
//! So an answer counts only if nothing has been learnt of its port since the request was sent.
//! Where evidence conflicts, the port is rechecked: the SA is asked for it again.

use core::time::Duration;

use super::slots::{Flags, Key, Queue};
use super::{Roster, Slot};
use crate::event::{Event, EventKind, Port, State};
use crate::id::{Gid, Guid, Lid};
use crate::memory::Table;
use crate::outbox::Outbox;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::wire::{NodeRecord, NodeType, Notice};

/// A Report that reverses evidence younger than this may be a late retransmission.
/// OpenSM's Reports are sent up to four times, unpaced (opensm `osm_vendor_ibumad.c`).
const CONTRADICTION_WINDOW: Duration = Duration::from_secs(5);
/// The longest that the arrival of a port we never saw waits for its name.
const NAMING_TIME: Duration = Duration::from_secs(1);

/// The roster's sequence number when a request was started.
type Mark = u64;

impl<T: Table<Slot>> Roster<T> {
    pub(crate) fn mark(&self) -> Mark {
        self.sequence
    }

    fn touch(&mut self, now: Instant, key: Key) {
        self.sequence += 1;
        let slot = &mut self.slots[key];
        (slot.touched, slot.touched_at) = (self.sequence, now);
        slot.flags
            .remove(Flags::ABSENT | Flags::REFUSED | Flags::UNCONFIRMED);
    }

    pub(super) fn recheck(&mut self, key: Key) {
        self.slots[key].flags.insert(Flags::RECHECK);
        self.slots.push(Queue::Recheck, key);
    }

    /// Rechecks a port, and discards any answer about it that is on its way.
    pub(super) fn recheck_now(&mut self, key: Key) {
        self.sequence += 1;
        self.slots[key].touched = self.sequence;
        self.recheck(key);
    }

    /// Takes trap 64 or 65. Says whether it gave a change.
    ///
    /// A repeat of the known state is a change only if we are not subscribed to the opposite trap.
    pub(crate) fn handle_report(
        &mut self,
        now: Instant,
        (gid, state): (Gid, State),
        notice: &Notice,
        receives_opposite: impl FnOnce() -> bool,
        outbox: &mut Outbox,
    ) -> bool {
        let event = |port| {
            let kind = match state {
                State::Up => EventKind::PortUp(port),
                _ => EventKind::PortDown(port),
            };
            Event::new(kind, Some(*notice))
        };
        let Some(key) = self.slot_for(gid.guid()) else {
            if self.keeps_all {
                outbox.push(event(Port::new(gid)));
            }
            return true;
        };
        let Slot {
            state: before,
            reported,
            touched_at,
            node_guid,
            node_type,
            flags,
            ..
        } = self.slots[key];
        if state == State::Down && flags.contains(Flags::ALIAS) {
            // Some managers report aliases (NVIDIA's `aguid_inout_notice`). Only a path can judge one.
            if before.is_some() {
                self.recheck_now(key);
            }
            return true;
        }
        if before == Some(state) && receives_opposite() {
            self.touch(now, key);
            return false;
        }

        // Emit an earlier change that is still pending, or this one would overwrite it.
        if reported != before {
            if outbox.claim_room() {
                self.emit_change(key)
                    .into_iter()
                    .for_each(|earlier| outbox.push(earlier));
            } else {
                outbox.lose(1 + u64::from(reported == Some(state)));
            }
        }
        self.touch(now, key);
        self.set_state(key, Some(state));
        self.slots[key].flags = (self.slots[key].flags | Flags::REPORTED) - Flags::FOREIGN;
        if flags.contains(Flags::ALIAS) {
            // It may be a real port by now, so its NodeRecord is asked for first.
            self.slots[key].flags.remove(Flags::FOUND);
        }
        self.has_lost_switch = state == State::Down && node_type == NodeType::SWITCH;
        // A port that comes back may have another LID or name.
        if state == State::Up || (before.is_some() && now < touched_at + CONTRADICTION_WINDOW) {
            self.recheck(key);
        }

        if state == State::Up && node_guid == Guid(0) && self.slots[key].reported != Some(state) {
            self.last_arrival = Some(*notice);
            self.slots[key]
                .flags
                .insert(Flags::NAMING | Flags::BY_REPORT);
            self.slots.push(Queue::Naming, key);
        } else if outbox.claim_room() {
            self.slots[key].reported = Some(state);
            outbox.push(event(Port {
                gid,
                ..self.port(key)
            }));
        } else {
            self.slots.push(Queue::Emit, key);
        }
        true
    }

    /// Releases the arrivals whose names have not come in time.
    pub(crate) fn release_unnamed(&mut self, tick: &mut Tick) {
        while let Some(key) = self.slots.front(Queue::Naming) {
            let slot = &self.slots[key];
            if slot.flags.contains(Flags::NAMING) && !tick.due(slot.touched_at + NAMING_TIME) {
                break;
            }
            self.slots.pop(Queue::Naming);
            self.release(key);
        }
    }

    fn release(&mut self, key: Key) {
        let slot = &mut self.slots[key];
        slot.flags.remove(Flags::NAMING);
        if slot.reported != slot.state || slot.flags.contains(Flags::NEW_DETAILS) {
            self.slots.push(Queue::Emit, key);
        }
    }

    /// Takes a NodeRecord. Says whether the roster had room for it.
    pub(crate) fn handle_record(&mut self, now: Instant, mark: Mark, record: &NodeRecord) -> bool {
        if record.port_guid == Guid(0) {
            return true;
        }
        let Some(key) = self.slot_for(record.port_guid) else {
            return !self.keeps_all;
        };
        let slot = &mut self.slots[key];
        let details = (record.description, record.node_guid, record.node_type);
        if (slot.name, slot.node_guid, slot.node_type) != details {
            (slot.name, slot.node_guid, slot.node_type) = details;
            slot.flags.insert(Flags::NEW_DETAILS);
        }
        self.set_physical(key);
        self.present(now, mark, key, record.lid);
        true
    }

    /// Takes an answer that a port has a NodeRecord, which could not be used.
    pub(crate) fn handle_unusable_record(&mut self, now: Instant, mark: Mark, guid: Guid) {
        let Some(key) = self.kept(guid) else { return };
        self.set_physical(key);
        self.present(now, mark, key, Lid(0));
    }

    /// Takes a path to a port for which the SA had no NodeRecord.
    pub(crate) fn handle_path(&mut self, now: Instant, mark: Mark, guid: Guid, lid: Lid) {
        let Some(key) = self.kept(guid) else { return };
        let slot = &mut self.slots[key];
        // After a later Report, it may be a real port that came up between the two questions.
        let lacks_record = !self.is_restricted && slot.touched <= mark;
        if lacks_record && !slot.flags.intersects(Flags::PHYSICAL | Flags::ALIAS) {
            slot.flags.insert(Flags::ALIAS | Flags::NEW_DETAILS);
        }
        if !(lacks_record && self.withdraw_arrival(key)) {
            self.present(now, mark, key, lid);
        }
    }

    /// Drops the arrival of an unlisted GUID that has no NodeRecord, unless it has been emitted.
    /// Says whether it did. Otherwise each virtual machine that stops would be a dead port.
    fn withdraw_arrival(&mut self, key: Key) -> bool {
        let slot = &self.slots[key];
        let is_withdrawn =
            slot.reported.is_none() && !slot.flags.intersects(Flags::LISTED | Flags::PHYSICAL);
        if is_withdrawn {
            self.set_state(key, None);
        }
        is_withdrawn
    }

    /// Notes that a port has had a NodeRecord, which no alias has.
    fn set_physical(&mut self, key: Key) {
        let flags = &mut self.slots[key].flags;
        flags.insert(Flags::PHYSICAL);
        if flags.contains(Flags::ALIAS) {
            flags.remove(Flags::ALIAS);
            self.queue_row(key);
        }
    }

    fn present(&mut self, now: Instant, mark: Mark, key: Key, lid: Lid) {
        if let Some(lid) = lid
            .assigned()
            .filter(|&lid| self.slots[key].lid() != Some(lid))
        {
            self.slots.set_lid(key, lid);
            self.slots[key].flags.insert(Flags::NEW_DETAILS);
        }
        let slot = &mut self.slots[key];
        slot.flags.insert(Flags::FOUND);
        if slot.touched <= mark {
            // Finding a port that was there before we began to look is no change.
            let is_first_look = !slot.flags.contains(Flags::FOREIGN)
                && (!self.has_baseline || slot.flags.contains(Flags::LISTED));
            if slot.state.is_none() && is_first_look {
                slot.reported = Some(State::Up);
                slot.flags.insert(Flags::NEW_DETAILS);
            }
            slot.flags.remove(Flags::RECHECK | Flags::FOREIGN);
            self.touch(now, key);
            self.set_state(key, Some(State::Up));
        } else if slot.state != Some(State::Up) || slot.flags.contains(Flags::ABSENT) {
            self.recheck(key);
        }
        self.release(key);
    }

    /// Whether a port that has no NodeRecord might still be there, as an alias. OpenSM resolves
    /// aliases only for paths (opensm `osm_sa_node_record.c`, `osm_sa_path_record.c`).
    pub(crate) fn may_be_alias(&self, guid: Guid) -> bool {
        self.kept(guid)
            .is_some_and(|key| !self.slots[key].flags.contains(Flags::PHYSICAL))
    }

    /// Takes the SA's denial of a port, for [`judge_absent`](Self::judge_absent) to judge.
    pub(crate) fn handle_absence(&mut self, now: Instant, mark: Mark, guid: Guid) {
        let Some(key) = self.kept(guid) else { return };
        let slot = &self.slots[key];
        let never_had_path = slot.flags.contains(Flags::REPORTED) && slot.lid().is_none();
        if self.is_restricted && (slot.node_type == NodeType::SWITCH || never_had_path) {
            // Some routing engines give no path to a live switch.
            if slot.state != Some(State::Down) {
                self.handle_refusal(mark, guid);
            }
        } else if slot.touched <= mark {
            self.touch(now, key);
            if self.withdraw_arrival(key) {
                return;
            }
            self.slots[key].flags.insert(Flags::ABSENT);
            self.slots.push(Queue::Absent, key);
        } else if self.slots[key].state != Some(State::Down) {
            self.recheck(key);
        }
    }

    pub(crate) fn has_absent(&self) -> bool {
        self.slots.waiting(Queue::Absent) > 0
    }

    /// Judges the absent ports by our membership, as read *after* the SA answered:
    /// had we just been made a limited member, live ports would be absent too.
    pub(crate) fn judge_absent(&mut self, sees_everything: bool) {
        while self.is_located()
            && let Some(key) = self.slots.pop(Queue::Absent)
        {
            let slot = &mut self.slots[key];
            if !slot.flags.contains(Flags::ABSENT) {
                continue;
            }
            if self.defers_verdicts && slot.flags.contains(Flags::LISTED) && !slot.was_seen() {
                if slot.state.is_none() {
                    slot.flags.insert(Flags::FOREIGN);
                }
                self.has_new_denials = true;
                continue;
            }
            slot.flags.remove(Flags::ABSENT);
            if slot.state != Some(State::Down) {
                let is_dead = sees_everything && !slot.flags.contains(Flags::FOREIGN);
                self.set_judged_state(key, if is_dead { State::Down } else { State::Unknown });
            }
        }
    }

    /// Drops the denials from before a gap.
    pub(crate) fn discard_absent(&mut self) {
        while self.slots.pop(Queue::Absent).is_some() {}
        for key in self.slots.keys() {
            self.slots[key]
                .flags
                .remove(Flags::ABSENT | Flags::UNCONFIRMED);
        }
    }

    /// Takes the SA's refusal to say anything of a port.
    pub(crate) fn handle_refusal(&mut self, mark: Mark, guid: Guid) {
        if let Some(key) = self
            .kept(guid)
            .filter(|&key| self.slots[key].touched <= mark)
        {
            self.slots[key].flags.insert(Flags::REFUSED);
            self.set_judged_state(key, State::Unknown);
        }
    }

    pub(super) fn set_judged_state(&mut self, key: Key, state: State) {
        self.set_state(key, Some(state));
        self.release(key);
    }

    pub(crate) fn begin_round(&mut self) {
        self.slots
            .keys()
            .for_each(|key| self.slots[key].flags.remove(Flags::FOUND));
    }

    /// Ends a table that arrived whole. Even such a table may have been cut short by the
    /// SA, so a port that is missing from it is only rechecked.
    pub(crate) fn end_table(&mut self, mark: Mark, sees_everything: bool) {
        self.has_baseline = self.keeps_all;
        for key in self.slots.keys() {
            let slot = &mut self.slots[key];
            let is_explained = match slot.state {
                _ if slot.flags.contains(Flags::FOUND) => continue,
                None if !slot.flags.contains(Flags::LISTED) => continue,
                _ if slot.needs_polling() => false,
                Some(State::Down) => true,
                Some(State::Unknown) => !sees_everything || slot.flags.contains(Flags::FOREIGN),
                Some(State::Up) | None => false,
            };
            if !is_explained {
                self.recheck(key);
            } else if slot.touched <= mark {
                slot.flags.remove(Flags::RECHECK);
            }
        }
    }
}
