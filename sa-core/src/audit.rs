//! Detects a restarted SM or a lost subscription, neither of which need raise an event.
//!
//! A restarted SM has lost our subscriptions, yet our port may see no event at all (OpenSM's
//! `osm_lid_mgr.c` sends ClientReregister only to ports that support it). So every few seconds we
//! get the SMInfoRecord, whose ActCount restarts with the SM, and then our InformInfoRecords.
//! An SA that withholds both is asked for a path to the SM's port, which at least names the SM.

use core::mem::replace;
use core::time::Duration;

use crate::event::GapCause;
use crate::id::Guid;
use crate::limits::AUDIT_INTERVAL;
use crate::port::PortState;
use crate::schedule::Tick;
use crate::subscription::Subscriptions;
use crate::table::Failure;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::traps::Topic;
use crate::wire::request::Request;
use crate::wire::{Dialect, InformRecord, Mad, SmRecord, Status, ib, view};

/// The audit interval of a standby port, which only needs to know which SM manages its subnet.
const STANDBY_INTERVAL: Duration = Duration::from_secs(30);
/// How often subscriptions are repeated if the audit cannot prove that the SA holds them.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// The same, if the SA gives no activity count either.
const RESTRICTED_REFRESH_INTERVAL: Duration = Duration::from_secs(10);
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
    manager_guid: Option<Guid>,
    /// When the current audit started.
    started_at: Instant,
    /// When the last audit that reported no loss started.
    last_clean: Option<Instant>,
    /// The confirmed topics, and whether this audit has seen each listed.
    expected: heapless::Vec<(Topic, bool), { Owner::Subscriptions.quota() }>,
    /// The further records that look like ours, in this audit and in the last. They are of a QP
    /// that has the same tag, or copies that OpenSM made of ours.
    lookalikes: u32,
    last_lookalikes: u32,
    misses: u32,
    partial_census: Census,
    census: Option<Census>,
}

impl Audit {
    pub(crate) fn manager(&self) -> Option<SmRecord> {
        self.manager
    }

    pub(crate) fn manager_guid(&self) -> Option<Guid> {
        self.manager_guid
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
        is_restricted: bool,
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
            let request = match is_restricted {
                true => Request::SmPath { has_key: true },
                false => Request::SmInfo,
            };
            transactions.start(tick.now, Owner::Audit, request, 0);
            // An SA that has ignored this from the start is expected to.
            transactions.explain_if_silent(self.has_ever_answered || !self.has_baseline);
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
        match transaction.request {
            Request::AnySubscription => {
                // No record proves a loss. A record proves nothing: it may be another process's.
                if status != Status::NO_RECORDS {
                    self.expected.clear();
                }
                return self.finish(now, false, subscriptions);
            }
            Request::SmPath { .. } => return self.handle_path(now, mad, subscriptions),
            _ => {}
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
        self.manager_guid = self.manager.map(|manager| manager.guid);
        (self.has_baseline, self.has_ever_answered) = (true, true);
        if !subscriptions.wanted().is_empty() {
            let accepted = subscriptions.accepted();
            self.expected = accepted.map(|topic| (topic, false)).collect();
            (self.partial_census, self.lookalikes) = (Census::default(), 0);
            transactions.start(now, Owner::Audit, Request::Subscriptions, 0);
        }
        Ok(())
    }

    fn handle_path(
        &mut self,
        now: Instant,
        mad: &Mad<'_>,
        subscriptions: &mut Subscriptions,
    ) -> Result<(), GapCause> {
        if let Ok(path) = view::<ib::PathRecord>("PathRecord", mad.data)
            && mad.header.status() == Status::OK
            && let new = path.dgid.guid()
            && self.manager_guid.replace(new).is_some_and(|old| old != new)
        {
            return Err(GapCause::SmChanged);
        }
        (self.has_baseline, self.has_ever_answered) = (true, true);
        self.last_clean = Some(self.started_at);
        self.refresh_if_due(now, RESTRICTED_REFRESH_INTERVAL, subscriptions);
        Ok(())
    }

    /// Handles one row of the table of our port's subscriptions.
    pub(crate) fn handle_row(&mut self, port: &PortState, record: &[u8]) {
        let Ok(InformRecord { info, .. }) = InformRecord::parse(port.dialect, record) else {
            return;
        };
        let ours = info.our_topic(port);
        let mut expected = self.expected.iter_mut();
        match (
            expected.find(|(topic, _)| Some(*topic) == ours),
            info.topic(),
        ) {
            (Some((_, is_seen @ false)), _) => {
                *is_seen = true;
                self.partial_census.ours += 1;
            }
            (Some(_), _) => {
                self.lookalikes += 1;
                self.partial_census.other_ibwatch += 1;
            }
            (None, Some(_)) => self.partial_census.other_ibwatch += 1,
            (None, None) => self.partial_census.foreign += 1,
        }
    }

    pub(crate) fn handle_table_end(
        &mut self,
        now: Instant,
        dialect: Dialect,
        end: Result<(), Failure>,
        subscriptions: &mut Subscriptions,
        transactions: &mut Transactions,
    ) -> Result<(), GapCause> {
        if end.is_err() {
            transactions.start(now, Owner::Audit, Request::AnySubscription, 0);
            return Ok(());
        }
        self.census = Some(self.partial_census);
        // opa-fm may hide the QPN and has no tag, so there any process's record looks like ours.
        let has_tags = dialect == Dialect::InfiniBand;
        // The record that has gone may be ours.
        let were_more = replace(&mut self.last_lookalikes, self.lookalikes) > self.lookalikes;
        if has_tags && were_more {
            return Err(GapCause::SubscriptionLost);
        }
        self.finish(now, has_tags, subscriptions)
    }

    /// Ends an audit that the SA ignores. It still answers Set(InformInfo), so we refresh the
    /// subscriptions to check that it is alive.
    pub(crate) fn skip(
        &mut self,
        now: Instant,
        subscriptions: &mut Subscriptions,
        transactions: &mut Transactions,
    ) {
        transactions.cancel_all(Owner::Audit);
        self.next_at = now
            + if self.has_ever_answered {
                Duration::ZERO
            } else {
                AUDIT_INTERVAL
            };
        self.has_baseline = true;
        match self.has_ever_answered {
            true => self.refresh_if_due(now, REFRESH_INTERVAL, subscriptions),
            false => subscriptions.refresh(now),
        }
    }

    /// `is_proof` says whether a record that looks like ours shows that the SA holds ours.
    fn finish(
        &mut self,
        now: Instant,
        is_proof: bool,
        subscriptions: &mut Subscriptions,
    ) -> Result<(), GapCause> {
        let is_missing = |topic| self.expected.contains(&(topic, false));
        if subscriptions.accepted().any(is_missing) {
            self.misses = self.misses.saturating_add(1);
            if self.misses <= MAX_MISSES {
                return Err(GapCause::SubscriptionLost);
            }
        } else {
            self.misses = 0;
        }
        self.last_clean = Some(self.started_at);
        // Refresh only after the check, because a refresh would have hidden a loss. And only if
        // need be: OpenSM keeps a second copy if a Set's address differs in any byte
        // (`match_inf_rec` in `osm_inform.c`).
        if !is_proof || self.misses > 0 {
            self.refresh_if_due(now, REFRESH_INTERVAL, subscriptions);
        }
        Ok(())
    }

    fn refresh_if_due(&mut self, now: Instant, every: Duration, subscriptions: &mut Subscriptions) {
        if *self.refresh_at.get_or_insert(now + every) <= now {
            self.refresh_at = Some(now + every);
            subscriptions.refresh(now);
        }
    }
}
