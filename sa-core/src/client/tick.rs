//! One pass over the state machines.

use core::time::Duration;

use super::{Client, Role};
use crate::id::SmKey;
use crate::memory::{CableSlot, Memory, PortTable};
use crate::port::LinkState;
use crate::probe::{ProbeContext, Prober};
use crate::schedule::Tick;
use crate::time::Instant;

/// How long a sweep's other Reports are given to arrive, before a table shows their changes.
const REPORTS_TIME: Duration = Duration::from_secs(1);

type ClientProbeContext<'a, M, E> =
    ProbeContext<'a, PortTable<M, E>, <M as Memory>::Table<CableSlot>>;

impl<M: Memory, E: Memory> Client<M, E> {
    /// Lets every state machine do what is due, in the order in which they depend on each other:
    /// subscribe, then note the SM's activity count, then fetch.
    pub(super) fn tick(&mut self, now: Instant) {
        self.now = now;
        let tick = &mut Tick::new(now);
        while let Some(overdue) = self
            .transactions
            .poll_overdue(tick, self.port.state().sa_timeout())
        {
            self.handle_overdue(overdue);
        }

        let (can_send, was_located) = (self.can_send(), self.roster.is_located());
        let is_restricted = self.access.is_restricted();
        self.roster.is_restricted = is_restricted;
        let transactions = &mut self.transactions;
        self.roster.release_unnamed(tick);
        self.mgids
            .advance(tick, &mut self.groups, &mut self.outbox, transactions);
        self.questions.advance(tick, can_send, transactions);
        if can_send {
            self.subscriptions.advance(tick, transactions);
            self.stranded.advance(now, self.port.state(), transactions);
        }
        // A link that has just come back is worth waiting for, to cancel our subscriptions.
        let may_send_soon = can_send || self.port.state().link == LinkState::Initializing;
        match self.role {
            Role::Leaving(deadline)
                if !may_send_soon || self.subscriptions.is_empty() || tick.due(deadline) =>
            {
                self.role = Role::Closed;
                transactions.reset();
            }
            Role::Standby if can_send => {
                self.audit.advance(tick, true, is_restricted, transactions)
            }
            Role::Watching if can_send && self.subscriptions.is_ready() => {
                self.audit.advance(tick, false, is_restricted, transactions);
                if self.audit.has_baseline() {
                    self.probe(tick);
                    self.fetch(tick);
                }
            }
            _ => {}
        }
        if can_send && matches!(self.role, Role::Watching | Role::Standby) {
            let has_key = self.config.sm_key != SmKey::default();
            self.access.advance(
                tick,
                self.port.state().gid.guid(),
                (has_key, self.audit.has_baseline()),
                &mut self.transactions,
            );
        }

        // The transactions that were just started have deadlines too. None of those has come.
        let _none = self
            .transactions
            .poll_overdue(tick, self.port.state().sa_timeout());
        self.next_tick = tick.next();
        if !was_located && self.roster.is_located() {
            // Denials may have been waiting for this, and other ports may need a recheck.
            self.tick_soon();
        }
    }

    fn fetch(&mut self, tick: &mut Tick) {
        let transactions = &mut self.transactions;
        let own = self.port.state().gid.guid();
        self.roster.handle_manager(self.audit.manager_guid(), own);
        if self.sweeps.take_reported() {
            self.reconciler
                .handle_sweep(tick.now + REPORTS_TIME, &mut transactions.jitter);
        }
        if self.reconciler.advance(
            tick,
            !self.audit.has_ever_answered(),
            &mut self.roster,
            transactions,
        ) {
            self.srp.rescan();
            self.topology.refetch();
        }
        if !self.roster.is_located() && self.reconciler.has_all_answers(&self.roster, transactions)
        {
            self.roster.locate(own);
        }
        self.groups.advance(tick.now, transactions);
        if self.access.is_restricted() {
            return;
        }
        let is_settled = self.reconciler.is_settled(&self.roster, transactions);
        self.topology
            .advance(tick, is_settled, &self.roster, transactions);
        self.srp.advance(
            tick,
            is_settled,
            self.port.state(),
            &mut self.roster,
            transactions,
        );
        if M::HAS_CABLES {
            self.fetch_rates(tick, is_settled);
        }
    }

    fn probe(&mut self, tick: &mut Tick) {
        let port = self.port.state();
        let knows_cables =
            M::HAS_CABLES && port.partitions.sees_everything() && !self.is_restricted();
        if self.prober.is_on() && self.is_synced() && knows_cables {
            let sm = self.roster.at_lid(port.sm_lid).map(|sm| sm.gid.guid());
            self.topology
                .measure(sm.unwrap_or_default(), port.gid.guid());
            let (prober, context) = self.prober();
            prober.advance(tick, context);
            self.read_errors(tick);
        }
    }

    pub(super) fn prober(&mut self) -> (&mut Prober, ClientProbeContext<'_, M, E>) {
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
            ProbeContext {
                port: port.state(),
                roster,
                topology,
                outbox,
            },
        )
    }

    /// Has the next tick come at once, but only after the acknowledgements have gone.
    pub(super) fn tick_soon(&mut self) {
        self.next_tick = Some(self.now);
    }
}
