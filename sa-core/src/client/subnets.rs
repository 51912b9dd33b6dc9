//! What a client offers to a host that watches through several ports.

use super::{Client, Role};
use crate::memory::{Memory, PortTable};
use crate::roster::Roster;
use crate::transaction::Owner;

impl<M: Memory, E: Memory> Client<M, E> {
    /// From now on, leaves the verdict on a listed port that this subnet has never had to
    /// [`judge_listed`](crate::subnet::judge_listed). Call it on every client of the host.
    #[doc(hidden)]
    pub fn defer_verdicts(&mut self) {
        self.roster.defers_verdicts = true;
    }

    /// Whether [`judge_listed`](crate::subnet::judge_listed) is due. `Synced` waits for it.
    #[doc(hidden)]
    pub fn awaits_verdicts(&self) -> bool {
        self.role == Role::Watching
            && self.roster.has_new_denials
            && self.roster.pending_rechecks() + self.transactions.in_flight(Owner::Lookups) == 0
    }

    pub(crate) fn finish_verdicts(&mut self) {
        if core::mem::take(&mut self.roster.has_new_denials) {
            // The cables are fetched once the roster has settled.
            self.tick_soon();
        }
    }

    pub(crate) fn roster(&self) -> &Roster<PortTable<M, E>> {
        &self.roster
    }

    pub(crate) fn roster_mut(&mut self) -> &mut Roster<PortTable<M, E>> {
        &mut self.roster
    }

    pub(crate) fn can_send(&self) -> bool {
        self.sa.is_some() && self.role != Role::Closed
    }

    pub(crate) fn is_synced_pending(&self) -> bool {
        self.continuity.is_synced_pending()
    }
}
