//! What to subscribe to.

use core::fmt;

/// The subject of one subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Topic {
    /// One generic trap.
    Trap(u16),
    /// Every generic trap.
    AllTraps,
    /// Every vendor's own notices.
    Vendor,
}

impl Topic {
    /// The trap number on the wire, where `0xffff` is the wildcard.
    pub const fn number(self) -> u16 {
        match self {
            Self::Trap(trap) => trap,
            Self::AllTraps | Self::Vendor => 0xffff,
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trap(trap) => write!(f, "trap {trap}"),
            Self::AllTraps => f.write_str("all traps"),
            Self::Vendor => f.write_str("vendor notices"),
        }
    }
}

/// A set of [`Topic`]s that never overlap.
///
/// The SA sends one Report for each subscription that matches, so the wildcard
/// replaces all named traps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Traps {
    /// In rising order.
    named: heapless::Vec<u16, { Self::MAX_NAMED }>,
    all: bool,
    vendor: bool,
}

/// More than [`Traps::MAX_NAMED`] traps were named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error(
    "at most {} traps can be named; subscribe to all traps instead",
    Traps::MAX_NAMED
)]
pub struct TooManyTraps;

impl Traps {
    /// The most traps that can be named one by one.
    pub const MAX_NAMED: usize = 32;

    /// What a watcher of the whole fabric wants: ports, groups, links and capabilities.
    pub fn standard() -> Self {
        Self {
            named: [64, 65, 66, 67, 128, 144, 145].into(),
            ..Self::default()
        }
    }

    /// The set of these topics.
    pub fn from_topics(topics: impl IntoIterator<Item = Topic>) -> Result<Self, TooManyTraps> {
        let mut traps = Self::default();
        topics
            .into_iter()
            .try_for_each(|topic| traps.insert(topic))?;
        Ok(traps)
    }

    /// Adds a topic, unless the set covers it already.
    pub fn insert(&mut self, topic: Topic) -> Result<(), TooManyTraps> {
        match topic {
            Topic::Vendor => self.vendor = true,
            Topic::AllTraps | Topic::Trap(0xffff) => {
                self.all = true;
                self.named.clear();
            }
            Topic::Trap(trap) => match self.named.binary_search(&trap) {
                Err(at) if !self.all => self.named.insert(at, trap).or(Err(TooManyTraps))?,
                _ => {}
            },
        }
        Ok(())
    }

    /// Whether subscribing to this set brings the notices of `topic`.
    pub fn covers(&self, topic: Topic) -> bool {
        match topic {
            Topic::Trap(trap) => self.all || self.named.contains(&trap),
            Topic::AllTraps => self.all,
            Topic::Vendor => self.vendor,
        }
    }

    /// Whether `topic` is itself one of the subscriptions.
    pub(crate) fn has(&self, topic: Topic) -> bool {
        self.covers(topic) && !(self.all && matches!(topic, Topic::Trap(_)))
    }

    /// One topic for each subscription.
    pub fn topics(&self) -> impl Iterator<Item = Topic> + '_ {
        let named = self.named.iter().copied().map(Topic::Trap);
        named
            .chain(self.all.then_some(Topic::AllTraps))
            .chain(self.vendor.then_some(Topic::Vendor))
    }

    /// Whether there is nothing to subscribe to.
    pub fn is_empty(&self) -> bool {
        self.topics().next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wildcard_and_named_traps_are_never_both_subscribed() {
        let topics = [
            Topic::Trap(65),
            Topic::AllTraps,
            Topic::Trap(64),
            Topic::Vendor,
        ];
        let traps = Traps::from_topics(topics).unwrap();
        assert!(traps.topics().eq([Topic::AllTraps, Topic::Vendor]));
        assert!(traps.covers(Topic::Trap(64)));
    }

    #[test]
    fn a_trap_named_twice_counts_once_toward_the_limit() {
        let mut traps = Traps::from_topics((0..32).chain(0..32).map(Topic::Trap)).unwrap();
        assert_eq!(traps.topics().count(), 32);
        assert_eq!(traps.insert(Topic::Trap(32)), Err(TooManyTraps));
    }
}
