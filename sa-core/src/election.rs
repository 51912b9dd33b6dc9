//! Which of a host's ports watch, and which stand by.
//!
//! Every subscriber costs the SM one Report for each notice, so one port watches each subnet.
//! Nothing names a subnet: two fabrics often share a prefix and an SM LID, and the SM's GUID
//! changes at a failover. That GUID only groups ports at one moment, so a group, once formed,
//! holds for as long as its ports stay up.
//!
//! Keep one [`Seat`] for each port and [`observe`](Seat::observe) it. Then carry out and
//! [`apply`](Change::apply) each [`next_change`] until there is none.

use core::time::Duration;

use crate::id::{Guid, Lid};
use crate::port::{PortState, SaAddress};
use crate::time::Instant;

/// How long a port may take to learn its SM before the others go on without it.
const SM_DISCOVERY_TIME: Duration = Duration::from_millis(250);
/// How long a port may go without an SM before it counts as cut off: more than two audits.
const CUT_OFF_TIME: Duration = Duration::from_secs(12);
/// How long two ports of one subnet may disagree about its SM. A standby asks every 30 s.
const MAX_DISAGREEMENT: Duration = Duration::from_secs(45);

/// How many ports are to watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Policy {
    /// One on each subnet, a full member of the default partition if there is one.
    #[default]
    OnePerSubnet,
    /// Every port that has come up.
    AllPorts,
}

/// What a port does. Ports are named by their index among the seats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Role {
    /// Nothing: it is down, or its subnet is not known yet.
    #[default]
    Waiting,
    /// It holds its subnet's subscriptions and roster, also while it is down.
    Watching,
    /// It can take over from this watcher.
    Standby(usize),
}

/// What the election knows of one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Seat {
    role: Role,
    usable: bool,
    full_member: bool,
    /// The prefix and SM LID that it last had. Ports that differ here are on different subnets.
    prefix_and_sm_lid: (u64, Lid),
    manager: Option<Guid>,
    last_manager: Option<Guid>,
    /// When `usable` or `manager` last changed.
    since: Instant,
}

impl Seat {
    /// Records the port's state, and the GUID of the master SM if its client knows it now.
    pub fn observe(
        &mut self,
        now: Instant,
        port: &PortState,
        sa: Option<SaAddress>,
        manager: Option<Guid>,
    ) {
        let usable = port.sa_address(sa).is_ok();
        let manager = manager.filter(|_| usable);
        if (usable, manager) != (self.usable, self.manager) {
            (self.usable, self.manager, self.since) = (usable, manager, now);
        }
        if usable {
            self.full_member = port.partitions.sees_everything();
            self.prefix_and_sm_lid = (port.gid.prefix(), port.sm_lid);
            self.last_manager = manager.or(self.last_manager);
        }
    }

    /// What the port does.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether the port can address the SA.
    pub fn is_usable(&self) -> bool {
        self.usable
    }

    /// Until when the election waits for this port to learn its SM, if it does now.
    pub fn awaited_until(&self, now: Instant) -> Option<Instant> {
        let until = self.since + SM_DISCOVERY_TIME;
        (self.is_candidate() && self.manager.is_none() && now < until).then_some(until)
    }

    /// The master SM that the port has, or had when it was last usable.
    pub(crate) fn last_manager(&self) -> Option<Guid> {
        self.last_manager
    }

    fn is_candidate(&self) -> bool {
        self.usable && self.role == Role::Waiting
    }

    fn is_settled(&self, now: Instant) -> bool {
        now - self.since >= CUT_OFF_TIME
    }

    /// Whether this port's SM is the one that `other` last had.
    fn shares_manager(&self, other: &Self) -> bool {
        self.manager.is_some() && self.manager == other.last_manager
    }
}

/// One step toward the right roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Change {
    /// This port begins to watch, with an empty roster.
    Watch(usize),
    /// A port stands by. If it was watching, it unsubscribes and forgets its roster.
    Follow {
        /// The port.
        port: usize,
        /// The watcher of its subnet.
        watcher: usize,
    },
    /// A standby port watches with the roster of its watcher, which stands by in turn.
    TakeOver {
        /// The standby port.
        port: usize,
        /// The watcher until now.
        from: usize,
    },
    /// This standby port may no longer be on its watcher's subnet.
    Leave(usize),
}

impl Change {
    /// Gives the seats, for which [`next_change`] returned this, their new roles.
    pub fn apply(self, seats: &mut [Seat]) {
        let (follower, watcher) = match self {
            Self::Watch(port) => return seats[port].role = Role::Watching,
            Self::Leave(port) => return seats[port].role = Role::Waiting,
            Self::Follow { port, watcher } => (port, watcher),
            Self::TakeOver { port, from } => (from, port),
        };
        for (port, seat) in seats.iter_mut().enumerate() {
            if port == watcher {
                seat.role = Role::Watching;
            } else if port == follower || seat.role == Role::Standby(follower) {
                seat.role = Role::Standby(watcher);
            }
        }
    }
}

/// The next thing to do, if any. Ask again at least once a second, and when a seat's
/// [`awaited_until`](Seat::awaited_until) has come.
pub fn next_change(now: Instant, seats: &[Seat], policy: Policy) -> Option<Change> {
    let election = Election { now, seats };
    match policy {
        Policy::AllPorts => seats.iter().position(Seat::is_candidate).map(Change::Watch),
        Policy::OnePerSubnet => election
            .leave()
            .or_else(|| election.merge())
            .or_else(|| election.follow())
            .or_else(|| election.take_over())
            .or_else(|| election.watch()),
    }
}

struct Election<'a> {
    now: Instant,
    seats: &'a [Seat],
}

impl Election<'_> {
    fn with_role(&self, role: Role) -> impl Iterator<Item = (usize, &Seat)> {
        self.seats
            .iter()
            .enumerate()
            .filter(move |(_, seat)| seat.role == role)
    }

    /// Each standby port and its watcher.
    fn pairs(&self) -> impl Iterator<Item = ((usize, &Seat), (usize, &Seat))> {
        self.with_role(Role::Watching).flat_map(|watcher| {
            self.with_role(Role::Standby(watcher.0))
                .map(move |standby| (standby, watcher))
        })
    }

    /// A port that went down may come up on another fabric, where its watcher's roster would
    /// make every port seem dead. So its subnet has to be identified again.
    fn leave(&self) -> Option<Change> {
        self.pairs().find_map(|((port, standby), (_, watcher))| {
            let apart = matches!((standby.manager, watcher.manager), (Some(a), Some(b)) if a != b)
                && self.now - standby.since.max(watcher.since) >= MAX_DISAGREEMENT;
            (apart || !standby.usable).then_some(Change::Leave(port))
        })
    }

    /// Of two watchers of one subnet, the one that knows no SM, is a limited member or is the
    /// newer stands by.
    fn merge(&self) -> Option<Change> {
        let rank =
            |port, seat: &Seat| (seat.manager.is_none(), !seat.full_member, seat.since, port);
        self.with_role(Role::Watching)
            .find_map(|(watcher, keeper)| {
                let (port, _) = self.with_role(Role::Watching).find(|&(port, other)| {
                    keeper.shares_manager(other) && rank(watcher, keeper) < rank(port, other)
                })?;
                Some(Change::Follow { port, watcher })
            })
    }

    fn follow(&self) -> Option<Change> {
        self.with_role(Role::Waiting).find_map(|(port, seat)| {
            let (watcher, _) = self
                .with_role(Role::Watching)
                .find(|(_, watcher)| seat.shares_manager(watcher))?;
            Some(Change::Follow { port, watcher })
        })
    }

    fn take_over(&self) -> Option<Change> {
        let better = |standby: &Seat, watcher: &Seat| {
            // A watcher whose leaf has lost its uplinks keeps its own link.
            let cut_off = watcher.manager.is_none() && watcher.is_settled(self.now);
            let sees_more = standby.full_member && !watcher.full_member;
            !watcher.usable
                || (cut_off && standby.manager.is_some())
                || (sees_more && standby.shares_manager(watcher))
        };
        self.pairs()
            .filter(|((_, standby), (_, watcher))| better(standby, watcher))
            .min_by_key(|((_, standby), _)| (standby.manager.is_none(), !standby.full_member))
            .map(|((port, _), (from, _))| Change::TakeOver { port, from })
    }

    fn watch(&self) -> Option<Change> {
        let contenders = self
            .seats
            .iter()
            .filter(|seat| seat.usable || seat.role == Role::Watching);
        let awaited = |seat: &Seat| seat.awaited_until(self.now).is_some();
        if contenders.count() > 1 && self.seats.iter().any(awaited) {
            return None;
        }
        self.with_role(Role::Waiting)
            .filter(|(_, seat)| seat.usable && !self.may_be_watched(seat))
            .min_by_key(|(_, seat)| (seat.manager.is_none(), !seat.full_member))
            .map(|(port, _)| Change::Watch(port))
    }

    /// Whether some watcher may be on this port's subnet, which a silent SA cannot confirm yet.
    fn may_be_watched(&self, seat: &Seat) -> bool {
        let is_recent = !seat.is_settled(self.now);
        self.with_role(Role::Watching).any(|(_, watcher)| {
            watcher.prefix_and_sm_lid == seat.prefix_and_sm_lid
                && match seat.manager {
                    None => watcher.usable || is_recent,
                    Some(_) => watcher.usable && watcher.manager.is_none() && is_recent,
                }
        })
    }
}

#[cfg(test)]
mod tests;
