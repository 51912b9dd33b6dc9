//! Gaps: when one opens, what is restarted, and what has been reported of it.

use core::mem::discriminant;
use core::time::Duration;

use super::{Client, Role};
use crate::event::{EventKind, GapCause, LocalChange, Stall};
use crate::memory::Memory;
use crate::reconcile::FETCH_JITTER;
use crate::time::Instant;

/// Which of the three sync events was emitted last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum SyncEvent {
    /// Also before the first of them.
    #[default]
    Gap,
    Subscribed,
    Synced,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Continuity {
    reported: SyncEvent,
    has_ever_synced: bool,
    /// Since when events may be missing, after the first `Synced`.
    gap_since: Option<Instant>,
    /// Whether `Synced` is to be emitted again although there was no gap.
    has_widened: bool,
    /// The differences reported since the gap.
    changes: u32,
}

impl Continuity {
    pub(super) fn is_in_gap(&self) -> bool {
        !self.has_ever_synced || self.gap_since.is_some()
    }

    pub(super) fn is_synced_pending(&self) -> bool {
        self.is_in_gap() || self.has_widened
    }

    pub(super) fn repeat_synced(&mut self) {
        self.has_widened = true;
    }

    fn start_gap(&mut self, since: Instant) {
        if self.has_ever_synced {
            self.gap_since.get_or_insert(since);
        }
    }

    /// The caller has stopped watching itself, so no gap is reported.
    pub(super) fn stop(&mut self, now: Instant) {
        self.start_gap(now);
        self.reported = SyncEvent::Gap;
    }

    pub(super) fn count_change(&mut self) {
        self.changes = self
            .changes
            .saturating_add(u32::from(self.is_synced_pending()));
    }

    /// Says whether a gap is to be emitted, and if so notes that it has been.
    pub(super) fn report_gap(&mut self, cause: GapCause) -> bool {
        let is_new = match self.reported {
            SyncEvent::Gap => false,
            // A slow reader would otherwise get one gap for each time that it falls behind.
            SyncEvent::Subscribed => cause != GapCause::Overflow,
            SyncEvent::Synced => true,
        };
        if is_new {
            self.reported = SyncEvent::Gap;
        }
        is_new
    }

    pub(super) fn report_subscribed(&mut self) {
        if self.reported == SyncEvent::Gap {
            self.reported = SyncEvent::Subscribed;
        }
    }

    pub(super) fn report_synced(&mut self, now: Instant, ports: u32) -> EventKind {
        let blind = self.gap_since.map_or(Duration::ZERO, |since| now - since);
        let synced = EventKind::Synced {
            ports,
            changes: self.changes,
            blind,
        };
        *self = Self {
            reported: SyncEvent::Synced,
            has_ever_synced: true,
            ..Self::default()
        };
        synced
    }
}

impl<M: Memory, E: Memory> Client<M, E> {
    /// Assumes the worst: that the SA has lost our subscriptions, and that we have missed changes.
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
                .start_gap(self.audit.last_clean().unwrap_or(now));
        }
        if self.role == Role::Standby {
            self.subscriptions.cancel_again(now, &self.traps);
        }
        self.restart_machines(now);
        self.resync(now, cause);
    }

    /// Assumes that we have missed changes, though our subscriptions stand.
    pub(super) fn resync(&mut self, now: Instant, cause: GapCause) {
        let jitter = if self.continuity.has_ever_synced {
            FETCH_JITTER
        } else {
            Duration::ZERO
        };
        self.reconciler
            .need(now + self.transactions.jitter.up_to(jitter));
        self.groups.recheck_all();
        if M::HAS_CABLES {
            self.rates.schedule.refetch();
        }
        if M::HAS_CABLES {
            self.prober.reset();
        }
        self.continuity.start_gap(now);
        if self.role == Role::Watching {
            self.outbox.push(EventKind::Gap(cause));
        }
    }

    /// Drops everything that is in flight: its answers would be from before.
    pub(super) fn restart_machines(&mut self, now: Instant) {
        self.transactions.reset();
        self.access.reset();
        self.subscriptions.reset(now);
        self.audit.reset();
        self.sweeps.reset();
        self.roster.discard_absent();
        self.srp.reset();
        self.reset_topology();
        if M::HAS_CABLES {
            self.prober.reset();
        }
        self.questions.reset();
    }

    /// Starts the cables and their rates afresh. The caller has cancelled their transactions.
    pub(super) fn reset_topology(&mut self) {
        self.topology.reset();
        if M::HAS_CABLES {
            self.rates.reset();
        }
    }

    /// Reports a stall, unless the last one was of the same kind and still holds.
    pub(super) fn stall(&mut self, stall: Stall) {
        if self.stall.replace(discriminant(&stall)) != Some(discriminant(&stall)) {
            self.outbox.push(EventKind::Stalled(stall));
        }
    }
}
