//! Listed ports that this subnet has never had. On a host with several ports another subnet may
//! have them, so [`judge_listed`](crate::subnet::judge_listed) gives their verdicts.

use super::slots::{Flags, Queue};
use super::{Roster, Slot};
use crate::event::State;
use crate::id::Guid;
use crate::memory::Table;

/// What one roster knows of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sighting {
    /// It has been on this subnet.
    Here,
    /// It has been on a subnet that our port has left.
    LeftBehind,
    /// It has never been seen, and the SA has denied it since the last gap.
    Denied,
    /// It has never been seen, and the SA has yet to answer.
    Unanswered,
}

impl Sighting {
    pub(crate) fn was_seen(self) -> bool {
        matches!(self, Self::Here | Self::LeftBehind)
    }
}

impl Slot {
    fn sighting(&self) -> Sighting {
        let is_denied = self.flags.contains(Flags::ABSENT) && !self.is_queued(Queue::Absent);
        match self.was_seen() {
            true if self.flags.contains(Flags::FOREIGN) => Sighting::LeftBehind,
            true => Sighting::Here,
            false if is_denied => Sighting::Denied,
            false => Sighting::Unanswered,
        }
    }
}

impl<T: Table<Slot>> Roster<T> {
    pub(crate) fn sighting(&self, guid: Guid) -> Sighting {
        let key = self.slots.find(guid);
        key.map_or(Sighting::Unanswered, |key| self.slots[key].sighting())
    }

    /// The next listed port that is [`Sighting::Denied`]. `cursor` starts at zero.
    pub(crate) fn next_denied(&self, cursor: &mut usize) -> Option<Guid> {
        while let Some(key) = self.slots.key_at(*cursor) {
            *cursor += 1;
            let slot = &self.slots[key];
            if slot.flags.contains(Flags::LISTED) && slot.sighting() == Sighting::Denied {
                return Some(slot.guid());
            }
        }
        None
    }

    /// Gives a denied port its verdict, unless it is down already. `may_be_elsewhere` chooses
    /// the cause of an unknown one.
    pub(crate) fn set_verdict(&mut self, guid: Guid, state: State, may_be_elsewhere: bool) {
        if let Some(key) = self.kept(guid)
            && self.slots[key].state != Some(State::Down)
        {
            self.slots[key].flags.set(Flags::FOREIGN, may_be_elsewhere);
            self.set_judged_state(key, state);
        }
    }

    /// Takes back the death of a denied port that another subnet has turned out to have.
    /// That subnet reports its state, so this one only emits a row.
    pub(crate) fn retract_verdict(&mut self, guid: Guid) {
        if let Some(key) = self.kept(guid)
            && self.slots[key].state == Some(State::Down)
        {
            let slot = &mut self.slots[key];
            slot.reported = Some(State::Unknown);
            slot.flags.insert(Flags::FOREIGN | Flags::NEW_DETAILS);
            self.set_judged_state(key, State::Unknown);
        }
    }
}
