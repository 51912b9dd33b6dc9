//! The state of each port as a hook knows it.

use std::collections::{BTreeSet, HashMap};

use ibwatch_client::Guid;

/// A port's state according to the changes that have passed a hook's gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Settled {
    Up,
    Down,
    /// Down, but the hook is not to get that: the death is older than the hook, is of a port that
    /// it does not list, or was skipped by a reset of its breaker.
    Skipped,
    /// The hook may take the port to be in either state, so it is to get the present one.
    Unsure,
}

impl Settled {
    /// Whether a change to this state would be no news.
    pub(super) fn is(self, up: bool) -> bool {
        match self {
            Self::Up => up,
            Self::Down | Self::Skipped => !up,
            Self::Unsure => false,
        }
    }

    /// Whether the last event that the hook has got may be the port's death.
    pub(super) fn awaits_return(self) -> bool {
        matches!(self, Self::Down | Self::Unsure)
    }
}

/// The settled states. A port that has none has been up whenever it could be judged.
#[derive(Debug, Default)]
pub(super) struct States {
    by_port: HashMap<Guid, Settled>,
    /// The ports whose saved state may be out of date.
    pub(super) unsaved: BTreeSet<Guid>,
}

impl States {
    pub(super) fn new(by_port: HashMap<Guid, Settled>) -> Self {
        let unsaved = BTreeSet::new();
        Self { by_port, unsaved }
    }

    pub(super) fn len(&self) -> usize {
        self.by_port.len()
    }

    pub(super) fn get(&self, guid: Guid) -> Option<Settled> {
        self.by_port.get(&guid).copied()
    }

    pub(super) fn set(&mut self, guid: Guid, state: Settled) {
        self.by_port.insert(guid, state);
        self.unsaved.insert(guid);
    }

    /// A port's state, which becomes `default` if it has none.
    pub(super) fn get_or_set(&mut self, guid: Guid, default: Settled) -> Settled {
        self.get(guid).unwrap_or_else(|| {
            self.set(guid, default);
            default
        })
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        let removed = self.by_port.extract_if(|guid, _| !keep(*guid));
        self.unsaved.extend(removed.map(|(guid, _)| guid));
    }
}

/// What a hook starts from.
#[derive(Debug)]
pub(super) enum Restored {
    /// No daemon has saved states for it. These ports were down when this one started.
    New(Vec<Guid>),
    Saved {
        states: HashMap<Guid, Settled>,
        /// Whether an earlier daemon ran the hook and could not save that. A port without a state
        /// is then unsure. That lasts, because any port may be one that the roster has lost too.
        has_lost_some: bool,
    },
}
