//! Notices the losses that come with no sign.
//!
//! A restarted SM has forgotten us, yet our port may see no event at all. So every
//! few seconds we ask for the SM's own record, whose activity count starts again
//! with the SM, and then for our subscriptions.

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

/// A port that stands by only needs to know whose subnet it is on.
const STANDBY_INTERVAL: Duration = Duration::from_secs(30);
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// An SA that confirms our subscriptions this many times in a row, and then does not
/// list them, is one whose list we cannot read.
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
    /// Whether the SM has been asked for since the last gap. A snapshot waits for that,
    /// so that no restart can fall between the snapshot and the first activity count.
    has_baseline: bool,
    has_ever_answered: bool,
    manager: Option<SmRecord>,
    /// When the audit under way began, and when the last clean one did.
    began: Instant,
    last_clean: Option<Instant>,
    /// The confirmed topics that this audit has yet to see listed.
    unseen: heapless::Vec<Topic, { Owner::Subscriptions.quota() }>,
    misses: u32,
    counting: Census,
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

    /// Starts afresh. The caller has cancelled all transactions.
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
            self.began = tick.now;
            transactions.start(tick.now, Owner::Audit, Request::SmInfo, 0);
        }
    }

    /// Takes the answer to a Get.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        transaction: &Transaction,
        mad: &Mad<'_>,
        subscriptions: &mut Subscriptions,
        transactions: &mut Transactions,
    ) -> Result<(), GapCause> {
        let status = mad.header.status();
        if transaction.request == Request::AnySubscription {
            // Absence proves a loss. Presence may be another process's, and proves nothing.
            if status != Status::NO_RECORDS {
                self.unseen.clear();
            }
            return self.conclude(now, subscriptions);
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
            self.counting = Census::default();
            transactions.start(now, Owner::Audit, Request::Subscriptions, 0);
        }
        Ok(())
    }

    /// Takes one of our port's subscriptions.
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
                self.counting.ours += 1;
            }
            (None, Some(_)) => self.counting.other_ibwatch += 1,
            (None, None) => self.counting.foreign += 1,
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
        self.census = Some(self.counting);
        self.conclude(now, subscriptions)
    }

    /// Ends an audit that the SA ignores, as some do to untrusted ports. Our Sets it must
    /// answer, so those now show whether it is alive.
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

    fn conclude(
        &mut self,
        now: Instant,
        subscriptions: &mut Subscriptions,
    ) -> Result<(), GapCause> {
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
        self.last_clean = Some(self.began);
        // Only now, because a refresh would have hidden a loss.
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
