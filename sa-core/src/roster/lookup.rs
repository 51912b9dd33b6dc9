//! Which ports the SA is asked for one by one, and by which request.

use core::time::Duration;

use super::slots::{Flags, Queue};
use super::{Roster, Slot};
use crate::event::State;
use crate::id::{Guid, Lid};
use crate::limits::MAX_LOOKUPS;
use crate::memory::Table;
use crate::time::Instant;
use crate::wire::request::{PathEnd, Request};

impl<T: Table<Slot>> Roster<T> {
    /// Rechecks every port that is listed or has been judged.
    pub(crate) fn recheck_all(&mut self) {
        for key in self.slots.keys() {
            let slot = &self.slots[key];
            if slot.flags.contains(Flags::LISTED) || slot.state.is_some() {
                self.recheck(key);
            }
        }
    }

    /// Takes a denial. Says whether it must be confirmed by another that comes `pause` after the
    /// first, since it is of a path alone.
    pub(crate) fn defer_path_denial(&mut self, now: Instant, pause: Duration, guid: Guid) -> bool {
        let Some(key) = self.kept(guid).filter(|_| self.is_restricted) else {
            return false;
        };
        let slot = &mut self.slots[key];
        if !slot.flags.contains(Flags::UNCONFIRMED) {
            slot.touched_at = now;
        }
        let is_deferred = slot.state != Some(State::Down) && now < slot.touched_at + pause;
        slot.flags.set(Flags::UNCONFIRMED, is_deferred);
        is_deferred
    }

    /// Rechecks the ports whose denials were deferred.
    pub(crate) fn recheck_unconfirmed(&mut self) {
        for key in self.slots.keys() {
            if self.slots[key].flags.contains(Flags::UNCONFIRMED) {
                self.recheck(key);
            }
        }
    }

    /// Rechecks the next few listed ports that may be aliases, or of any kind if the SA is
    /// restricted, since nothing then shows that a Report was lost.
    pub(crate) fn recheck_aliases(&mut self) {
        if self.listed == 0 {
            return;
        }
        let keys = self.slots.keys().enumerate();
        let mut left = MAX_LOOKUPS;
        for (at, key) in keys.clone().cycle().skip(self.poll_cursor).take(keys.len()) {
            let slot = &self.slots[key];
            let is_polled =
                slot.needs_polling() || (self.is_restricted && slot.flags.contains(Flags::LISTED));
            if left > 0 && is_polled {
                self.recheck(key);
                (left, self.poll_cursor) = (left - 1, at + 1);
            }
        }
    }

    /// Rechecks the port at `lid`, to learn its new name.
    pub(crate) fn recheck_lid(&mut self, lid: Lid) {
        if let Some(key) = self.key_at_lid(lid) {
            self.recheck_now(key);
        }
    }

    /// At most this many ports are waiting to be rechecked.
    pub(crate) fn pending_rechecks(&self) -> usize {
        self.slots.waiting(Queue::Recheck)
    }

    /// The request for the port that has waited longest to be rechecked.
    pub(crate) fn next_lookup(&mut self) -> Option<Request> {
        loop {
            let key = self.slots.pop(Queue::Recheck)?;
            let slot = &mut self.slots[key];
            if slot.flags.contains(Flags::RECHECK) {
                slot.flags.remove(Flags::RECHECK);
                // Once a round, an alias is checked for a NodeRecord: a port that came up
                // between the two questions has a path, and seemed to have no record.
                let is_alias = slot.flags.contains(Flags::ALIAS | Flags::FOUND);
                return Some(match is_alias || self.is_restricted {
                    true => Request::Path(PathEnd::Guid(slot.guid()), None),
                    false => Request::Node(slot.guid()),
                });
            }
        }
    }
}

impl Slot {
    /// Whether it is listed and may be an alias, for which OpenSM raises no trap.
    pub(super) fn needs_polling(&self) -> bool {
        self.flags.contains(Flags::LISTED) && !self.flags.contains(Flags::PHYSICAL)
    }
}
