//! Whether our port is still on the subnet that the roster describes.
//!
//! After our port has been cabled into another subnet, the SA there denies every port of the old
//! one. So while a move is possible, denials wait until the SA has answered for every port, and
//! the [`Overlap`] of the old ports with the live ones then decides what they mean.

use super::slots::Flags;
use super::{Roster, Slot};
use crate::event::{Port, State};
use crate::id::Guid;
use crate::memory::Table;
use crate::subnet::Overlap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    /// Our port is on the roster's subnet.
    Known,
    /// It may have moved. Finding the same SM again would rule that out.
    Suspected,
    /// It may have moved, and only the ports can show whether it has.
    InDoubt,
    /// It may have moved again while in doubt, so the ports found since may be gone too.
    InDoubtAgain,
}

impl<T: Table<Slot>> Roster<T> {
    pub(crate) fn is_located(&self) -> bool {
        self.location == Location::Known
    }

    /// Notes that our port may be on another subnet from now on.
    pub(crate) fn suspect_move(&mut self) {
        match self.location {
            Location::Known => {}
            Location::Suspected => return,
            Location::InDoubt | Location::InDoubtAgain => {
                self.location = Location::InDoubtAgain;
                return;
            }
        }
        for key in self.slots.keys() {
            let slot = &mut self.slots[key];
            slot.flags.remove(Flags::HOME);
            if slot.was_seen() {
                self.location = Location::Suspected;
                if !slot.flags.contains(Flags::FOREIGN) {
                    slot.flags = (slot.flags | Flags::HOME) - Flags::LAST_HOME;
                }
            }
        }
    }

    /// Notes that `guid` was the watching port until now. Its absence shows no move of ours.
    pub(crate) fn exclude_former_watcher(&mut self, guid: Guid) {
        if let Some(key) = self.slots.find(guid) {
            self.slots[key].flags.remove(Flags::HOME);
        }
    }

    /// Like [`remember`](Self::remember), for a roster that may be of another subnet.
    pub(crate) fn restore(&mut self, port: &Port, state: State) {
        self.remember(port, state);
        let Some(key) = self.kept(port.gid.guid()) else {
            return;
        };
        let slot = &mut self.slots[key];
        if slot.was_seen() {
            self.location = Location::InDoubt;
            // The earlier run may have left an unknown port behind on another subnet.
            slot.flags.insert(match state {
                State::Unknown => Flags::FOREIGN,
                State::Up | State::Down => Flags::HOME,
            });
        }
    }

    /// Takes the GUID of the master SM, before any port is asked for. `own` is our port.
    pub(crate) fn handle_manager(&mut self, manager: Option<Guid>, own: Guid) {
        let before = core::mem::replace(&mut self.manager, manager);
        // Our switch may have been moved with our link up. A list of ports is too few to show
        // that, and a failover would then hide their deaths.
        if self.keeps_all && !self.is_restricted && before.is_some() && before != manager {
            self.suspect_move();
        }
        if self.location == Location::Suspected {
            // An SM on our own port moves with it.
            let is_same = manager == before && manager.is_some_and(|manager| manager != own);
            self.location = if is_same {
                Location::Known
            } else {
                Location::InDoubt
            };
        }
    }

    /// Decides whether our port, `own`, has moved. The SA must have answered for every port.
    pub(crate) fn locate(&mut self, own: Guid) {
        let moved_again = self.location == Location::InDoubtAgain;
        self.location = Location::Known;
        let home = self.overlap(Flags::HOME, own);
        let has_moved = home.old > 0 && !home.is_same_subnet();
        let has_returned = self.overlap(Flags::LAST_HOME, own).is_same_subnet();
        for key in self.slots.keys() {
            let slot = &mut self.slots[key];
            let (flags, is_present) = (slot.flags, slot.is_present());
            if has_moved || has_returned {
                slot.flags.remove(Flags::LAST_HOME);
            }
            if is_present {
                continue;
            }
            if has_returned && flags.contains(Flags::LAST_HOME) {
                slot.flags.remove(Flags::FOREIGN);
                if slot.state.is_some() {
                    self.recheck(key);
                }
            } else if flags.contains(Flags::HOME) {
                if has_moved {
                    slot.flags.insert(Flags::FOREIGN | Flags::LAST_HOME);
                    if slot.state.is_some() {
                        self.set_judged_state(key, State::Unknown);
                    }
                }
            } else if moved_again && slot.state == Some(State::Up) {
                slot.flags.insert(Flags::FOREIGN);
            }
        }
    }

    /// How the ports that have `flag` overlap with the live ones. Our own port is on every
    /// subnet that we see, and a dead port is on none, so neither counts.
    fn overlap(&self, flag: Flags, own: Guid) -> Overlap {
        let mut overlap = Overlap::default();
        for key in self.slots.keys() {
            let slot = &self.slots[key];
            if slot.guid() != own && slot.state != Some(State::Down) {
                let (is_old, is_new) = (slot.flags.contains(flag), slot.is_present());
                overlap.old += usize::from(is_old);
                overlap.new += usize::from(is_new);
                overlap.shared += usize::from(is_old && is_new);
            }
        }
        overlap
    }
}

impl Slot {
    fn is_present(&self) -> bool {
        self.state == Some(State::Up) && !self.flags.contains(Flags::ABSENT)
    }

    /// Whether some SA has shown or reported the port, as opposed to the caller only listing it.
    pub(super) fn was_seen(&self) -> bool {
        let shown = Flags::PHYSICAL | Flags::ALIAS | Flags::REPORTED;
        self.flags.intersects(shown) || self.lid().is_some()
    }
}
