//! Gaps: when one opens, what starts again, and what the caller has been told of it.

use core::mem::discriminant;
use core::time::Duration;

use super::{Client, Role};
use crate::event::{EventKind, GapCause, LocalChange, Stall};
use crate::memory::Memory;
use crate::table::Failure;
use crate::time::Instant;
use crate::transaction::{Overdue, Owner};
use crate::wire::request::Request;

/// After a gap every client of the subnet wants its table; each waits for up to this long.
const FETCH_JITTER: Duration = Duration::from_secs(2);

/// The last of the three state events that the caller was told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Told {
    /// Also before anything has been told.
    #[default]
    Gap,
    Subscribed,
    Synced,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Continuity {
    told: Told,
    has_ever_synced: bool,
    /// Since when events may be missing, after the first `Synced`.
    blind_since: Option<Instant>,
    /// Whether `Synced` is to be told again although there was no gap.
    has_widened: bool,
    /// The differences told since the gap.
    changes: u32,
}

impl Continuity {
    pub(super) fn is_blind(&self) -> bool {
        !self.has_ever_synced || self.blind_since.is_some()
    }

    pub(super) fn owes_synced(&self) -> bool {
        self.is_blind() || self.has_widened
    }

    pub(super) fn owe_synced(&mut self) {
        self.has_widened = true;
    }

    fn go_blind(&mut self, since: Instant) {
        if self.has_ever_synced {
            self.blind_since.get_or_insert(since);
        }
    }

    /// The caller has ended the watch itself, and needs no gap to be told.
    pub(super) fn fall_silent(&mut self, now: Instant) {
        self.go_blind(now);
        self.told = Told::Gap;
    }

    pub(super) fn count_change(&mut self) {
        self.changes = self.changes.saturating_add(u32::from(self.owes_synced()));
    }

    /// Says whether a gap is news to the caller, and if so takes it as told.
    pub(super) fn tell_gap(&mut self, cause: GapCause) -> bool {
        let is_news = match self.told {
            Told::Gap => false,
            // A slow reader would otherwise get one gap for each time that it falls behind.
            Told::Subscribed => cause != GapCause::Overflow,
            Told::Synced => true,
        };
        if is_news {
            self.told = Told::Gap;
        }
        is_news
    }

    pub(super) fn tell_subscribed(&mut self) {
        if self.told == Told::Gap {
            self.told = Told::Subscribed;
        }
    }

    pub(super) fn tell_synced(&mut self, now: Instant, ports: u32) -> EventKind {
        let blind = self.blind_since.map_or(Duration::ZERO, |since| now - since);
        let synced = EventKind::Synced {
            ports,
            changes: self.changes,
            blind,
        };
        *self = Self {
            told: Told::Synced,
            has_ever_synced: true,
            ..Self::default()
        };
        synced
    }
}

impl<M: Memory> Client<M> {
    /// Assumes the worst: that the SA has forgotten us, and that we have missed changes.
    pub(super) fn open_gap(&mut self, now: Instant, cause: GapCause) {
        let sm_is_suspect = matches!(
            cause,
            GapCause::SaSilent
                | GapCause::SmRestarted
                | GapCause::SmChanged
                | GapCause::SubscriptionLost
                | GapCause::LocalPort(LocalChange::Sm | LocalChange::Reregister)
        );
        if sm_is_suspect {
            self.recent.forget_all();
            // The trouble began some time after the last audit, not when we noticed it.
            self.continuity
                .go_blind(self.audit.last_clean().unwrap_or(now));
        }
        if self.role == Role::Standby {
            self.subscriptions.cancel_again(now, &self.traps);
        }
        self.restart_machines(now);
        self.doubt_everything(now, cause);
    }

    /// Assumes that we have missed changes, though our subscriptions stand.
    pub(super) fn doubt_everything(&mut self, now: Instant, cause: GapCause) {
        let jitter = if self.continuity.has_ever_synced {
            FETCH_JITTER
        } else {
            Duration::ZERO
        };
        self.reconciler
            .need(now + self.transactions.jitter.up_to(jitter));
        self.groups.recheck_all();
        self.prober.reset(&self.roster, &mut self.outbox);
        self.continuity.go_blind(now);
        if self.role == Role::Watching {
            self.outbox.push(EventKind::Gap(cause));
        }
    }

    /// Drops everything that is in flight: its answers would be from before.
    pub(super) fn restart_machines(&mut self, now: Instant) {
        self.transactions.cancel(|_| true);
        self.subscriptions.reset(now);
        self.audit.reset();
        self.roster.discard_absent();
        self.srp.reset();
        self.topology.reset();
        self.prober.reset(&self.roster, &mut self.outbox);
        self.questions.reset();
    }

    /// Tells of a stall, unless one of its kind is the last thing told.
    pub(super) fn stall(&mut self, stall: Stall) {
        if self.stall.replace(discriminant(&stall)) != Some(discriminant(&stall)) {
            self.outbox.push(EventKind::Stalled(stall));
        }
    }

    pub(super) fn handle_overdue(&mut self, overdue: Overdue) {
        let now = self.now;
        let transaction = match overdue {
            Overdue::Table(table) => return self.handle_table_end(&table, Err(Failure::TimedOut)),
            Overdue::Unanswered(transaction) => transaction,
        };
        let Some(sa) = self.sa else { return };
        let is_subscriber = !self.subscriptions.wanted().is_empty();
        let has_got_going = self.audit.has_baseline();

        let sa_is_gone = match (transaction.owner, transaction.request) {
            (Owner::Subscriptions, Request::Subscribe(_)) => has_got_going,
            (Owner::Audit, Request::SmInfo)
                if self.audit.has_ever_answered() || self.role == Role::Standby =>
            {
                has_got_going || is_subscriber
            }
            (Owner::Audit, _) => {
                self.audit
                    .skip(now, &mut self.subscriptions, &mut self.transactions);
                if is_subscriber {
                    return;
                }
                false
            }
            (Owner::Topology, _) => {
                self.transactions
                    .cancel(|open| open.owner == Owner::Topology);
                return self.topology.handle_failure(now, &transaction);
            }
            // The audit decides whether the SA is gone. These only explain a long wait.
            (Owner::Snapshot | Owner::Lookups | Owner::Groups, _)
                if self.continuity.owes_synced() =>
            {
                false
            }
            _ => return,
        };
        if sa_is_gone {
            self.open_gap(now, GapCause::SaSilent);
        }
        self.stall(transaction.stall(now, sa.lid));
    }
}
