//! Which ports and groups the caller cares about.
//!
//! The SA cannot filter for us: InformInfo's GID and LID range match a notice's issuer, which for
//! traps 64 to 67 is always the SM (OpenSM's `osm_inform.c`), and opa-fm never applies them
//! (`sa_Trap.c`).

use crate::id::{Gid, GidError, Guid};

bitflags::bitflags! {
    /// What is wanted besides the listed ports and groups.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Interest: u32 {
        /// Every port. The client fetches the whole table, and keeps it current.
        const ALL_PORTS = 1;
        /// Every multicast group.
        const ALL_GROUPS = 1 << 1;
        /// Ports that offer device management. The client then reports every port too.
        const SRP_TARGETS = 1 << 2;
        /// The cables, and their changes. The client then reports every port too.
        const TOPOLOGY = 1 << 3;
        /// The width and speed of every cable. It has no effect without
        /// [`TOPOLOGY`](Self::TOPOLOGY), and changes are noticed by traps 128 and 144.
        const RATES = 1 << 4;
    }
}

/// The ports and groups to report. Other notices are never filtered.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Filter<'a> {
    /// What is wanted besides the lists.
    pub interest: Interest,
    /// Ports, under any subnet prefix. Each gets a state even if the SA has never known it.
    pub ports: &'a [Guid],
    /// Groups, each of which is checked after a gap.
    pub groups: &'a [Gid],
}

/// Why a [`Filter`] cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FilterError {
    /// More ports than [`Filter::MAX_PORTS`], or than the lent roster holds.
    #[error("at most {0} ports can be listed; watch all ports instead")]
    TooManyPorts(usize),
    /// More groups than [`Filter::MAX_GROUPS`].
    #[error("at most {0} groups can be listed; watch all groups instead")]
    TooManyGroups(usize),
    /// A listed port's GUID is zero.
    #[error("no port has the GUID zero")]
    ZeroGuid,
    /// A listed group is not a valid MGID.
    #[error("{0} cannot name a group: {1}")]
    Group(Gid, GidError),
}

impl<'a> Filter<'a> {
    /// The most ports that can be listed.
    pub const MAX_PORTS: usize = 16_384;
    /// The most groups that can be listed.
    pub const MAX_GROUPS: usize = 256;
    /// Every port and every group.
    pub const EVERYTHING: Self =
        Self::new(Interest::ALL_PORTS.union(Interest::ALL_GROUPS), &[], &[]);

    /// A filter, not yet checked.
    pub const fn new(interest: Interest, ports: &'a [Guid], groups: &'a [Gid]) -> Self {
        Self {
            interest,
            ports,
            groups,
        }
    }

    /// Checks the length of each list, and every entry.
    pub fn check(&self) -> Result<(), FilterError> {
        if self.ports.len() > Self::MAX_PORTS {
            return Err(FilterError::TooManyPorts(Self::MAX_PORTS));
        }
        if self.groups.len() > Self::MAX_GROUPS {
            return Err(FilterError::TooManyGroups(Self::MAX_GROUPS));
        }
        if self.ports.contains(&Guid(0)) {
            return Err(FilterError::ZeroGuid);
        }
        let check = |&mgid: &Gid| {
            mgid.check_group()
                .map_err(|why| FilterError::Group(mgid, why))
        };
        self.groups.iter().try_for_each(check)
    }

    /// Whether changes of this port are wanted.
    pub fn wants_port(&self, guid: Guid) -> bool {
        self.interest.contains(Interest::ALL_PORTS) || self.ports.contains(&guid)
    }

    /// Whether changes of this group are wanted.
    pub fn wants_group(&self, mgid: Gid) -> bool {
        self.interest.contains(Interest::ALL_GROUPS) || self.groups.contains(&mgid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_of_a_list_is_checked_not_only_the_first() {
        let groups = ["ff12::1".parse().unwrap(), "fe80::1".parse().unwrap()];
        let error = FilterError::Group(groups[1], GidError::NotMulticast);
        assert_eq!(
            Filter::new(Interest::empty(), &[], &groups).check(),
            Err(error)
        );
        assert_eq!(
            Filter::new(Interest::empty(), &[Guid(1), Guid(0)], &[]).check(),
            Err(FilterError::ZeroGuid)
        );
    }

    #[test]
    fn a_list_has_a_stated_maximum() {
        let groups = ["ff12::1".parse().unwrap(); Filter::MAX_GROUPS + 1];
        assert_eq!(
            Filter::new(Interest::empty(), &[], &groups[1..]).check(),
            Ok(())
        );
        assert_eq!(
            Filter::new(Interest::empty(), &[], &groups).check(),
            Err(FilterError::TooManyGroups(256))
        );
    }
}
