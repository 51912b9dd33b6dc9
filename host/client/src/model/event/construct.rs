//! Makes the kinds of event that another crate cannot write as literals.

use std::time::{Duration, SystemTime};

use super::{Cable, GapCause, Kind, Problem, Rates, UnknownCause};
use crate::{Peer, State};

impl Kind {
    /// A [`Gap`](Self::Gap), for a source or a daemon to emit.
    pub fn gap(cause: GapCause) -> Self {
        Self::Gap { cause }
    }

    /// A [`Synced`](Self::Synced), for a source to emit.
    pub fn synced(ports: u32, changes: u32, blind: Duration) -> Self {
        Self::Synced {
            ports,
            changes,
            blind,
            restricted: false,
        }
    }

    /// A [`Synced`](Self::Synced) that counts nothing, as a snapshot has.
    #[doc(hidden)]
    pub fn synced_state(restricted: bool) -> Self {
        Self::Synced {
            ports: 0,
            changes: 0,
            blind: Duration::ZERO,
            restricted,
        }
    }

    /// Whether this is a [`Synced`](Self::Synced) with an SA that withholds its tables.
    pub fn is_restricted(&self) -> bool {
        matches!(
            self,
            Self::Synced {
                restricted: true,
                ..
            }
        )
    }

    /// A [`PortUnknown`](Self::PortUnknown), for a source to emit.
    pub fn port_unknown(peer: Peer, cause: UnknownCause) -> Self {
        Self::PortUnknown { peer, cause }
    }

    /// A [`Lost`](Self::Lost), for a source to emit.
    pub fn lost(count: u64) -> Self {
        Self::Lost { count }
    }

    /// A [`Retired`](Self::Retired), for a daemon to emit.
    pub fn retired() -> Self {
        Self::Retired {}
    }

    /// A [`NotStored`](Self::NotStored), for a daemon to emit.
    pub fn not_stored(count: u64, since: SystemTime) -> Self {
        Self::NotStored { count, since }
    }

    /// A [`CableState`](Self::CableState), for a source to emit.
    pub fn cable_state(cable: Cable, state: State) -> Self {
        Self::cable_row(cable, state, Rates::default())
    }

    /// A [`CableState`](Self::CableState) with rates.
    #[doc(hidden)]
    pub fn cable_row(cable: Cable, state: State, rates: Rates) -> Self {
        Self::CableState {
            cable,
            state,
            rates,
        }
    }

    /// A [`ProblemState`](Self::ProblemState).
    #[doc(hidden)]
    pub fn problem_state(problem: Problem, is_open: bool) -> Self {
        Self::ProblemState {
            problem: problem.into(),
            is_open,
        }
    }

    /// A [`Flapping`](Self::Flapping).
    pub fn flapping(cable: Cable, count: u32, at_least: bool, window: Duration) -> Self {
        Self::Flapping {
            cable,
            count,
            at_least,
            window,
        }
    }
}
