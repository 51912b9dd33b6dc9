//! One pass over the state machines.

use super::{Client, Role};
use crate::memory::{CableSlot, Memory, Slot};
use crate::probe::{Prober, Scene};
use crate::schedule::Turn;
use crate::time::Instant;

type ProbeScene<'a, M> = Scene<'a, <M as Memory>::Table<Slot>, <M as Memory>::Table<CableSlot>>;

impl<M: Memory> Client<M> {
    /// Lets every state machine do what is due, in the order in which they depend on each other:
    /// subscribe, then note the SM's activity count, then fetch.
    pub(super) fn turn(&mut self, now: Instant) {
        self.now = now;
        let turn = &mut Turn::new(now);
        while let Some(late) = self
            .transactions
            .poll_late(turn, self.port.state().patience())
        {
            self.handle_late(late);
        }

        let transactions = &mut self.transactions;
        let can_send = self.sa.is_some() && self.role != Role::Closed;
        self.roster.release_unnamed(turn);
        self.mgids
            .advance(turn, &mut self.groups, &mut self.outbox, transactions);
        self.questions.advance(turn, can_send, transactions);
        if can_send {
            self.subscriptions.advance(turn, transactions);
            self.stranded.advance(now, self.port.state(), transactions);
        }
        match self.role {
            Role::Leaving(deadline)
                if !can_send || self.subscriptions.is_empty() || turn.due(deadline) =>
            {
                self.role = Role::Closed;
                transactions.cancel(|_| true);
            }
            Role::Standby if can_send => self.audit.advance(turn, true, transactions),
            Role::Watching if can_send && self.subscriptions.is_ready() => {
                self.audit.advance(turn, false, transactions);
                if self.audit.has_baseline() {
                    self.probe(turn);
                    self.fetch(turn);
                }
            }
            _ => {}
        }

        // The transactions that were just started have deadlines too. None of those has come.
        let _none = self
            .transactions
            .poll_late(turn, self.port.state().patience());
        self.next_turn = turn.next();
    }

    fn fetch(&mut self, turn: &mut Turn) {
        let transactions = &mut self.transactions;
        if self
            .reconciler
            .advance(turn, &mut self.roster, transactions)
        {
            self.srp.rescan();
            self.topology.refetch();
        }
        self.groups.advance(turn.now, transactions);
        let is_settled = self.reconciler.is_settled(&self.roster, transactions);
        self.topology
            .advance(turn, is_settled, &self.roster, transactions);
        self.srp.advance(
            turn,
            is_settled,
            self.port.state(),
            &mut self.roster,
            transactions,
        );
    }

    fn probe(&mut self, turn: &mut Turn) {
        let port = self.port.state();
        if self.prober.is_on() && self.is_synced() && port.partitions.sees_everything() {
            let sm = self.roster.at_lid(port.sm_lid).map(|sm| sm.gid.guid());
            self.topology
                .measure(sm.unwrap_or_default(), port.gid.guid());
            let (prober, scene) = self.prober();
            prober.advance(turn, scene);
        }
    }

    pub(super) fn prober(&mut self) -> (&mut Prober, ProbeScene<'_, M>) {
        let Self {
            prober,
            port,
            roster,
            topology,
            outbox,
            ..
        } = self;
        (
            prober,
            Scene {
                port: port.state(),
                roster,
                topology,
                outbox,
            },
        )
    }

    /// Has the next turn come at once, but only after the acknowledgements have gone.
    pub(super) fn turn_soon(&mut self) {
        self.next_turn = Some(self.now);
    }
}
