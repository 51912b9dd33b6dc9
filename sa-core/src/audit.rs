//! Detects a restarted SM or a lost subscription, neither of which need raise an event.
//!
//! A restarted SM has lost our subscriptions, yet our port may see no event at all (OpenSM's
//! `osm_lid_mgr.c` sends ClientReregister only to ports that support it). So every few seconds we
//! get the SMInfoRecord, whose ActCount restarts with the SM, and then our InformInfoRecords.

use core::time::Duration;

use crate::event::GapCause;
use crate::limits::AUDIT_INTERVAL;
use crate::port::PortState;
use crate::schedule::Tick;
use crate::subscription::Subscriptions;
use crate::table::Failure;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::traps::Topic;
use crate::wire::request::Request;
use crate::wire::{InformRecord, Mad, SmRecord, Status};

/// The audit interval of a standby port, which only needs to know which SM manages its subnet.
const STANDBY_INTERVAL: Duration = Duration::from_secs(30);
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// If the SA confirms our subscriptions and then fails to list them more often than this in a row,
/// we assume that its list is unreliable and stop reporting a loss.
const MAX_MISSES: u32 = 3;

/// The subscriptions that the SA holds for our port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Census {
    /// This client's.
    pub ours: u32,
    /// Those of other users of this crate, running or crashed.
    pub other_ibwatch: u32,
    /// Those of other programs.
    pub foreign: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Audit {
    next_at: Instant,
    refresh_at: Option<Instant>,
    /// Whether the SMInfoRecord has been answered or skipped since the last gap. The node table is
    /// fetched only after that, so that no restart can fall between it and the first ActCount.
    has_baseline: bool,
    has_ever_answered: bool,
    manager: Option<SmRecord>,
    /// When the current audit started.
    started_at: Instant,
    /// When the last audit that reported no loss started.
    last_clean: Option<Instant>,
    /// The confirmed topics that this audit has yet to see listed.
    unseen: heapless::Vec<Topic, { Owner::Subscriptions.quota() }>,
    misses: u32,
    partial_census: Census,
    census: Option<Census>,
}

impl Audit {
    pub(crate) fn manager(&self) -> Option<SmRecord> {
        self.manager
    }

    pub(crate) fn census(&self) -> Option<Census> {
        self.census
    }

    pub(crate) fn has_baseline(&self) -> bool {
        self.has_baseline
    }

    pub(crate) fn has_ever_answered(&self) -> bool {
        self.has_ever_answered
    }

    /// The last moment at which the SA is known to have held our subscriptions.
    pub(crate) fn last_clean(&self) -> Option<Instant> {
        self.last_clean
    }

    /// Resets the audit after a gap. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        *self = Self {
            has_ever_answered: self.has_ever_answered,
            misses: self.misses,
            ..Self::default()
        };
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        standby: bool,
        transactions: &mut Transactions,
    ) {
        let interval = if standby {
            STANDBY_INTERVAL
        } else {
            AUDIT_INTERVAL
        };
        if transactions.has_room(Owner::Audit)
            && tick.repeat(&mut self.next_at, || transactions.jitter.about(interval))
        {
            self.started_at = tick.now;
            transactions.start(tick.now, Owner::Audit, Request::SmInfo, 0);
        }
    }

    /// Handles the response to a Get. An `Err` is the cause of a gap that it reveals.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        transaction: &Transaction,
        mad: &Mad<'_>,
        subscriptions: &mut Subscriptions,
        transactions: &mut Transactions,
    ) -> Result<(), GapCause> {
        let status = mad.header.status();
        if matches!(transaction.request, Request::AnySubscription) {
            // No record proves a loss. A record proves nothing: it may be another process's.
            if status != Status::NO_RECORDS {
                self.unseen.clear();
            }
            return self.finish(now, subscriptions);
        }

        let manager = SmRecord::parse(mad.dialect, mad.data)
            .ok()
            .filter(|_| status == Status::OK);
        match (self.manager, manager) {
            (Some(old), Some(new)) if old.guid != new.guid => return Err(GapCause::SmChanged),
            (Some(old), Some(new)) if old.act_count > new.act_count => {
                return Err(GapCause::SmRestarted);
            }
            _ => self.manager = manager.or(self.manager),
        }
        (self.has_baseline, self.has_ever_answered) = (true, true);
        if !subscriptions.wanted().is_empty() {
            self.unseen = subscriptions.accepted().collect();
            self.partial_census = Census::default();
            transactions.start(now, Owner::Audit, Request::Subscriptions, 0);
        }
        Ok(())
    }

    /// Handles one row of the table of our port's subscriptions.
    pub(crate) fn handle_row(&mut self, port: &PortState, record: &[u8]) {
        let Ok(InformRecord { info, .. }) = InformRecord::parse(port.dialect, record) else {
            return;
        };
        let topic = info.topic();
        let ours = self
            .unseen
            .iter()
            .position(|&unseen| Some(unseen) == topic && info.could_be_from(port));
        match (ours, topic) {
            (Some(at), _) => {
                self.unseen.swap_remove(at);
                self.partial_census.ours += 1;
            }
            (None, Some(_)) => self.partial_census.other_ibwatch += 1,
            (None, None) => self.partial_census.foreign += 1,
        }
    }

    pub(crate) fn handle_table_end(
        &mut self,
        now: Instant,
        end: Result<(), Failure>,
        subscriptions: &mut Subscriptions,
        transactions: &mut Transactions,
    ) -> Result<(), GapCause> {
        if end.is_err() {
            transactions.start(now, Owner::Audit, Request::AnySubscription, 0);
            return Ok(());
        }
        self.census = Some(self.partial_census);
        self.finish(now, subscriptions)
    }

    /// Ends an audit that the SA ignores, as some do for untrusted ports (NVIDIA's
    /// `sa_enhanced_trust_model`). Such an SA still answers Set(InformInfo), so we refresh the
    /// subscriptions to check that it is alive.
    pub(crate) fn skip(
        &mut self,
        now: Instant,
        subscriptions: &mut Subscriptions,
        transactions: &mut Transactions,
    ) {
        transactions.cancel(|transaction| transaction.owner == Owner::Audit);
        self.next_at = now
            + if self.has_ever_answered {
                Duration::ZERO
            } else {
                AUDIT_INTERVAL
            };
        self.has_baseline = true;
        if !self.has_ever_answered || self.refresh_is_due(now) {
            subscriptions.refresh(now);
        }
    }

    fn finish(&mut self, now: Instant, subscriptions: &mut Subscriptions) -> Result<(), GapCause> {
        if subscriptions
            .accepted()
            .any(|topic| self.unseen.contains(&topic))
        {
            self.misses = self.misses.saturating_add(1);
            if self.misses <= MAX_MISSES {
                return Err(GapCause::SubscriptionLost);
            }
        } else {
            self.misses = 0;
        }
        self.last_clean = Some(self.started_at);
        // Refresh only after the check, because a refresh would have hidden a loss.
        if self.refresh_is_due(now) {
            subscriptions.refresh(now);
        }
        Ok(())
    }

    fn refresh_is_due(&mut self, now: Instant) -> bool {
        let due = self.refresh_at.is_some_and(|at| at <= now);
        if due || self.refresh_at.is_none() {
            self.refresh_at = Some(now + REFRESH_INTERVAL);
        }
        due
    }
}
