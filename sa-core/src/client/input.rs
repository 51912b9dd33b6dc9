//! What goes into the client: the port's state, signals, datagrams and time.

use super::{Client, Role};
use crate::driver::Signal;
use crate::event::{Event, EventKind, GapCause, LocalChange, LocalChanges, State};
use crate::id::Gid;
use crate::memory::Memory;
use crate::port::{Address, PortState};
use crate::srp::Srp;
use crate::subscription::Change;
use crate::table::Failure;
use crate::time::Instant;
use crate::topology::Known;
use crate::transaction::{Outcome, Owner, Transaction};
use crate::traps::Topic;
use crate::wire::performance;
use crate::wire::request::Request;
use crate::wire::{
    self, Attribute, Header, LinkRecord, Mad, Method, NodeRecord, Notice, PortRecord, Status,
};

/// Why a datagram had no effect. The client's state is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Ignored {
    /// It is not a well-formed SA datagram.
    #[error(transparent)]
    Malformed(#[from] wire::Error),
    /// It is not from the SA. A new master can be ahead of the port's event, so read
    /// the port and offer the datagram once more.
    #[error("it is not from the subnet's SA")]
    Sender,
    /// It is neither a response nor a Report of a Notice in this fabric's dialect.
    #[error("it is neither a response nor a Report")]
    Unexpected,
    /// It answers no request that is in flight, as a second answer to a retry does.
    #[error("it answers no open request")]
    Stray,
}

impl<M: Memory, E: Memory> Client<M, E> {
    /// Takes a fresh reading of our port.
    pub fn handle_port_state(&mut self, now: Instant, port: &PortState) {
        self.read_port(now, port, None);
        self.tick(now);
    }

    /// Takes a signal, with a reading of the port that was made after it.
    /// For a device that is gone, give the default [`PortState`].
    pub fn handle_signal(&mut self, now: Instant, signal: Signal, port: &PortState) {
        // Before the reading, which would judge denials that the signal makes unreliable.
        match signal {
            Signal::QpError => self.open_gap(now, GapCause::QpError),
            Signal::Overrun => self.resync(now, GapCause::Overflow),
            Signal::Port(_) => self.subscriptions.refresh(now),
        }
        let event = if let Signal::Port(change) = signal {
            Some(change)
        } else {
            None
        };
        self.read_port(now, port, event);
        self.tick(now);
    }

    fn read_port(&mut self, now: Instant, port: &PortState, event: Option<LocalChange>) {
        if !self.port.has_been_read() {
            self.transactions.jitter.mix_in(port.gid.guid().0);
        }
        let has_new_qp = self.sa.is_some() && self.port.state().qpn != port.qpn;
        let changes = self.port.update(now, port, event);
        for &change in &changes {
            use LocalChange::{Active, Down, Fatal, Removed};
            if matches!(change, Down | Active | Fatal | Removed) {
                self.roster.suspect_move();
            }
            self.outbox.push(EventKind::LocalPort(change));
        }
        match changes.first() {
            Some(&change) => self.open_gap(now, GapCause::LocalPort(change)),
            None if has_new_qp => self.open_gap(now, GapCause::QpError),
            None => {}
        }
        if changes.contains(&LocalChange::Sm) {
            self.recent.forget_all();
        }

        match port.sa_address(self.config.sa_address) {
            Ok(sa) => {
                if self.sa.replace(sa).is_none() {
                    self.stall = None;
                }
                self.roster.set_prefix(port.gid.prefix());
                self.roster.judge_absent(port.partitions.sees_everything());
            }
            Err(stall) => {
                self.sa = None;
                self.stall(stall);
            }
        }
    }

    /// Lets the client do what [`poll_at`](Self::poll_at) said was due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.tick(now);
    }

    /// Takes one datagram, without its GRH and exactly as long as it was received.
    pub fn handle_datagram(
        &mut self,
        now: Instant,
        from: &Address,
        bytes: &[u8],
    ) -> Result<(), Ignored> {
        self.now = now;
        let result = self.dispatch(from, bytes);
        self.stats.ignored += u64::from(result.is_err());
        result
    }

    fn dispatch(&mut self, from: &Address, bytes: &[u8]) -> Result<(), Ignored> {
        if M::HAS_CABLES
            && let Some(answer) = performance::Response::parse(bytes)
        {
            self.tick_soon();
            let (now, (prober, context)) = (self.now, self.prober());
            return prober
                .handle_answer(now, from, answer, context)
                .then_some(())
                .ok_or(Ignored::Stray);
        }
        let mut padded = [0; size_of::<Header>()];
        let mad = Mad::parse(wire::pad_refusal(bytes, &mut padded))?;
        // Nothing authenticates the SA. This at least keeps other ports from impersonating it.
        let sa = self
            .sa
            .filter(|sa| sa.is_source_of(from))
            .ok_or(Ignored::Sender)?;
        if mad.header.method().is_response() {
            return self.handle_response(&sa, &mad);
        }
        let expected = (Method::REPORT, Attribute::NOTICE, self.port.state().dialect);
        if (mad.header.method(), mad.header.attribute(), mad.dialect) != expected {
            return Err(Ignored::Unexpected);
        }

        let notice = Notice::parse(mad.dialect, mad.data)?;
        // A completion shows only 16 bits of the sender's LID.
        self.replies.acknowledge(
            &Address {
                lid: sa.lid,
                ..*from
            },
            mad.header,
            &notice,
        );
        self.stats.reports += 1;
        if self
            .recent
            .is_repeat(self.now, mad.header.tid.get(), &notice)
        {
            self.stats.duplicates += 1;
        } else if self
            .subscriptions
            .wanted()
            .covers(notice.trap().map_or(Topic::Vendor, Topic::Trap))
        {
            self.handle_notice(&notice);
        }
        Ok(())
    }

    fn handle_notice(&mut self, notice: &Notice) {
        // These come in storms, and the roster makes their events.
        match (notice.trap(), notice.subject_port()) {
            (Some(64), Some(gid)) => return self.handle_port_report(gid, State::Up, notice),
            (Some(65), Some(gid)) => return self.handle_port_report(gid, State::Down, notice),
            _ => {}
        }
        let mut event = Event::from_notice(*notice);
        match &mut event.kind {
            EventKind::GroupCreated(_) | EventKind::GroupDeleted(_) => {
                self.tick_soon();
                let Self {
                    mgids,
                    groups,
                    outbox,
                    transactions,
                    ..
                } = self;
                return mgids.handle_report(self.now, event, groups, outbox, transactions);
            }
            EventKind::LinkChanged { lid, switch } => {
                let known = match switch {
                    Some(issuer) => self.roster.get(issuer.gid.guid()).map(|(port, _)| port),
                    None => None,
                };
                // A manager may name itself as the issuer, so the LID decides.
                let issuer = switch.filter(|_| notice.issuer_lid() == *lid);
                *switch = known
                    .filter(|port| port.lid == Some(*lid))
                    .or(self.roster.at_lid(*lid))
                    .or(issuer);
                let switch = switch.map(|port| port.gid.guid());
                self.sweeps.handle_link_report();
                self.expect_routing();
                self.topology.start_polling(self.now, switch);
                if M::HAS_CABLES {
                    let dialect = self.port.state().dialect;
                    self.prober
                        .handle_trap(self.now, switch, dialect, &self.topology);
                }
                self.tick_soon();
            }
            EventKind::CapabilitiesChanged {
                lid,
                capabilities,
                changes,
                ..
            } => {
                self.srp
                    .handle_capabilities(*lid, *capabilities, &mut self.roster);
                if changes.contains(LocalChanges::NODE_DESCRIPTION) {
                    self.roster.recheck_lid(*lid);
                }
                self.tick_soon();
            }
            _ => {}
        }
        if M::HAS_CABLES {
            self.check_rate_notice(&event.kind);
        }
        self.outbox.push(event);
    }

    fn handle_port_report(&mut self, gid: Gid, state: State, notice: &Notice) {
        let ours = self.port.state();
        if state == State::Down && gid.guid() == ours.gid.guid() {
            // It has just arrived on the port that it calls dead, so it is a late retransmission.
            self.roster.recheck_lid(ours.lid);
            self.stats.repeats += 1;
            return self.tick_soon();
        }
        self.expect_routing();
        let opposite = Topic::Trap(if state == State::Up { 65 } else { 64 });
        let receives_opposite = || self.subscriptions.may_receive(opposite);
        if !self.roster.handle_report(
            self.now,
            (gid, state),
            notice,
            receives_opposite,
            &mut self.outbox,
        ) {
            self.stats.repeats += 1;
            return;
        }
        if state == State::Up {
            self.srp.rescan();
        } else if M::HAS_CABLES {
            self.prober.handle_death(gid.guid(), &mut self.topology);
        }
        let is_switch_death = core::mem::take(&mut self.roster.has_lost_switch);
        if self.sweeps.handle_port_report(is_switch_death) {
            self.tick_soon();
        }
        if self.roster.pending_rechecks() > 0 {
            self.reconciler.handle_port_report(self.now);
            self.tick_soon();
        }
    }

    fn handle_response(&mut self, sa: &Address, mad: &Mad<'_>) -> Result<(), Ignored> {
        let (now, port) = (self.now, self.port.state());
        // Reports share the receive queue with a table's segments.
        let limits = (port.dialect, port.receives / 4);
        let (outcome, reply) = self
            .transactions
            .handle_response(now, mad, limits, |table, row| match table.owner {
                Owner::Audit => self.audit.handle_row(port, row),
                Owner::Leaving => self.subscriptions.handle_row(now, port, row),
                Owner::Srp => Srp::handle_row(row, &mut self.roster),
                Owner::Topology if matches!(table.request, Request::Ports(_)) => {
                    if M::HAS_CABLES
                        && let Ok(record) = PortRecord::parse(mad.dialect, row)
                    {
                        let known = Known::new(&self.topology.cables, &self.roster);
                        self.rates.handle_row(now, &record, &known);
                    }
                }
                Owner::Topology => {
                    if M::HAS_CABLES
                        && let Ok(link) = LinkRecord::parse(mad.dialect, row)
                    {
                        self.topology.handle_row(now, &link, &self.roster);
                    }
                }
                _ => self.reconciler.handle_row(
                    now,
                    table,
                    NodeRecord::parse(mad.dialect, row).ok(),
                    &mut self.roster,
                ),
            });
        if let Some(header) = reply {
            self.replies.push_rmpp(sa, header);
        }
        match outcome {
            Outcome::Stray => return Err(Ignored::Stray),
            Outcome::Partial => {}
            Outcome::Deferred(transaction) => self.handle_deferral(&transaction),
            Outcome::Answered(transaction) => self.handle_answer(&transaction, mad),
            Outcome::Ended(table, end) => self.handle_table_end(&table, end),
        }
        self.tick_soon();
        Ok(())
    }

    fn handle_answer(&mut self, transaction: &Transaction, mad: &Mad<'_>) {
        let (now, status) = (self.now, mad.header.status());
        let transactions = &mut self.transactions;
        if transaction.owner == Owner::Subscriptions
            || (self.role == Role::Standby && transaction.owner != Owner::Access)
        {
            self.stall = None;
        }
        match transaction.owner {
            Owner::Subscriptions => self.handle_subscription_answer(transaction, status),
            Owner::Access => self.handle_access_answer(transaction),
            Owner::Stranded => self.stranded.handle_answer(transaction.request),
            Owner::Audit => {
                if let Err(cause) = self.audit.handle_answer(
                    now,
                    transaction,
                    mad,
                    &mut self.subscriptions,
                    transactions,
                ) {
                    self.open_gap(now, cause);
                } else if transaction.request != Request::AnySubscription
                    && self.role == Role::Watching
                {
                    self.check_activity(status);
                }
            }
            Owner::Snapshot | Owner::Lookups => {
                self.reconciler.handle_answer(
                    now,
                    transaction,
                    mad,
                    &mut self.roster,
                    transactions,
                );
            }
            Owner::Groups => self.groups.handle_answer(transaction, status),
            Owner::Mgids => {
                self.mgids.handle_answer(
                    now,
                    (transaction, status),
                    &mut self.groups,
                    &mut self.outbox,
                    transactions,
                );
            }
            Owner::Srp => self.srp.handle_answer(transaction, status),
            Owner::Questions => self.questions.handle_answer(transaction, mad, &self.roster),
            Owner::Leaving => self
                .subscriptions
                .handle_any_record(now, status, transactions),
            // It only asks for tables.
            Owner::Topology => {}
        }
    }

    pub(super) fn handle_subscription_answer(&mut self, set: &Transaction, status: Status) {
        match self.subscriptions.handle_answer(self.now, set, status) {
            Some(Change::Gained) => self.reconciler.need(self.now),
            Some(Change::Lost) => self.open_gap(self.now, GapCause::SubscriptionLost),
            Some(Change::Stalled(stall)) => self.stall(stall),
            None => self.recent.prepare(),
        }
    }

    /// Looks for a sweep in the activity count that the audit has just read.
    fn check_activity(&mut self, status: Status) {
        // After a refusal the audit still holds its last record, whose count would show no rise.
        let Some(manager) = self.audit.manager().filter(|_| status == Status::OK) else {
            return self.sweeps.skip_audit();
        };
        let roster = self.reconciler.summary(self.port.state(), &self.roster);
        if self
            .sweeps
            .handle_count(self.now, manager.act_count, roster)
        {
            self.reconciler
                .handle_sweep(self.now, &mut self.transactions.jitter);
            if M::HAS_CABLES {
                self.rates.schedule.handle_sweep(self.now);
            }
        }
        if self.sweeps.has_just_jumped() {
            self.expect_routing();
        }
    }

    pub(super) fn handle_table_end(&mut self, table: &Transaction, end: Result<(), Failure>) {
        let now = self.now;
        // A manager may answer an empty table with an error.
        let is_empty = end == Err(Failure::Refused(Status::NO_RECORDS));
        match table.owner {
            Owner::Audit => {
                let end = if is_empty { Ok(()) } else { end };
                if let Err(cause) = self.audit.handle_table_end(
                    now,
                    self.port.state().dialect,
                    end,
                    &mut self.subscriptions,
                    &mut self.transactions,
                ) {
                    self.open_gap(now, cause);
                }
            }
            Owner::Leaving => self
                .subscriptions
                .handle_table_end(now, end.is_ok() || is_empty),
            Owner::Srp if end.is_err() && !is_empty => self.srp.handle_table_failure(now),
            Owner::Srp => self.roster.end_srp_scan(),
            Owner::Topology if M::HAS_CABLES && matches!(table.request, Request::Ports(_)) => {
                self.end_rate_table(if is_empty { Ok(()) } else { end });
            }
            Owner::Topology if end.is_err() && !is_empty => {
                self.topology.handle_failure(now, table)
            }
            Owner::Topology => {
                let sees_everything = self.port.state().partitions.sees_everything();
                let findings = self
                    .topology
                    .handle_table(now, sees_everything, &self.roster);
                if M::HAS_CABLES {
                    self.prober
                        .handle_findings(now, &findings, &mut self.topology);
                }
                if findings.left_out > 0 {
                    self.outbox.push(EventKind::Lost {
                        count: findings.left_out,
                    });
                }
            }
            _ => match self.reconciler.handle_table_end(
                now,
                table,
                end,
                self.port.state(),
                &mut self.roster,
            ) {
                Ok(0) => {}
                Ok(count) => self.outbox.push(EventKind::Lost { count }),
                Err(stall) => self.stall(stall),
            },
        }
    }
}
