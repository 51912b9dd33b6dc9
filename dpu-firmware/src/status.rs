//! The agent's status, which its heartbeats carry.

use core::time::Duration;

use sa_core::event::{EventKind, Stall};
use sa_core::id::Lid;
use sa_core::traps::Traps;
use sa_core::wire;

use crate::layout::{self, Heartbeat, Subscription};
use crate::record::micros;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct Flags: u8 {
        const SUBSCRIBED = 1;
        const SYNCED = 1 << 1;
        const COMPLETE = 1 << 2;
        const WARNS_EARLY = 1 << 3;
        const HAS_CABLES = 1 << 4;
        const ANSWERS_QUESTIONS = 1 << 5;
        const RESTRICTED = 1 << 6;
        const READS_COUNTERS = 1 << 7;
    }
}

/// The agent's present state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The SM's LID and the traps that it has accepted, if it has since the last gap.
    pub subscription: Option<(Lid, Traps)>,
    /// Whether the roster agrees with the SA. If not, every port is unknown.
    pub synced: bool,
    /// Whether the roster has room for every port, and the agent is a full member of the default
    /// partition, from which the SA hides no live port. Even then a port without a row may be
    /// up, as an alias GUID or after a table that was cut short: ask before calling it down.
    pub complete: bool,
    /// Whether the agent asks ports itself, to warn of a death before the SA does.
    pub warns_early: bool,
    /// Whether the stream carries cable events and cable rows.
    pub has_cables: bool,
    /// Whether the agent answers a [`Question`](crate::Question). Send none to one that does
    /// not: it ignores them, and closes the connection after a few.
    pub answers_questions: bool,
    /// Whether the SA withholds its tables, so that only reported ports have rows.
    pub restricted: bool,
    /// Whether the agent reads the cables' error counters.
    pub reads_counters: bool,
    /// What the agent is waiting for.
    pub stall: Option<Stall>,
}

impl Heartbeat {
    pub(crate) fn set(&mut self, flag: Flags, on: bool) {
        let mut flags = Flags::from_bits_retain(self.flags);
        flags.set(flag, on);
        self.flags = flags.bits();
    }

    /// Applies an event that changes the agent's status. Others are ignored.
    pub(crate) fn apply(&mut self, event: &EventKind) {
        match event {
            EventKind::Gap(_) => self.set(Flags::SUBSCRIBED | Flags::SYNCED, false),
            EventKind::Stalled(stall) => self.stall = layout::Stall::new(*stall),
            EventKind::Subscribed { sm_lid, traps } => {
                self.set(Flags::SUBSCRIBED, true);
                self.subscription = Subscription::new(*sm_lid, traps);
            }
            EventKind::Synced { .. } => {
                self.set(Flags::SYNCED, true);
                self.stall = layout::Stall::ZERO;
            }
            _ => {}
        }
    }

    pub(crate) fn status(&self) -> Status {
        let flags = Flags::from_bits_retain(self.flags);
        Status {
            subscription: flags
                .contains(Flags::SUBSCRIBED)
                .then(|| self.subscription.parts()),
            synced: flags.contains(Flags::SYNCED),
            complete: flags.contains(Flags::COMPLETE),
            warns_early: flags.contains(Flags::WARNS_EARLY),
            has_cables: flags.contains(Flags::HAS_CABLES),
            answers_questions: flags.contains(Flags::ANSWERS_QUESTIONS),
            restricted: flags.contains(Flags::RESTRICTED),
            reads_counters: flags.contains(Flags::READS_COUNTERS),
            stall: self.stall.stall(),
        }
    }
}

impl layout::Stall {
    fn new(stall: Stall) -> Self {
        let mut layout = Self::ZERO;
        let (cause, status) = match stall {
            Stall::PortDown => (1, None),
            Stall::NoSm => (2, None),
            Stall::NoDefaultPartition => (3, None),
            Stall::SaSilent {
                sm_lid,
                tries,
                waited,
                status,
            } => {
                layout.sm_lid = sm_lid.0.into();
                layout.tries = tries.into();
                layout.waited_micros = micros(waited);
                (4, status)
            }
            Stall::AllRefused(status) => (5, Some(status)),
            Stall::NoTable { status } => (6, status),
            Stall::WrongKey => (7, None),
            _ => (0, None),
        };
        layout.cause = cause;
        layout.status = status.unwrap_or_default().0.into();
        layout
    }

    fn stall(&self) -> Option<Stall> {
        let status = (self.status != 0).then(|| wire::Status(self.status.get()));
        Some(match self.cause {
            1 => Stall::PortDown,
            2 => Stall::NoSm,
            3 => Stall::NoDefaultPartition,
            4 => Stall::SaSilent {
                sm_lid: Lid(self.sm_lid.get()),
                tries: self.tries.get(),
                waited: Duration::from_micros(self.waited_micros.get()),
                status,
            },
            5 => Stall::AllRefused(status.unwrap_or_default()),
            6 => Stall::NoTable { status },
            7 => Stall::WrongKey,
            _ => return None,
        })
    }
}
