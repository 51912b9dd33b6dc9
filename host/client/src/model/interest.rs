//! Which events a caller wants.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sa_core::filter::Filter;
use sa_core::id::{Gid, Guid};
use sa_core::traps::{Topic, Traps};

use crate::event::Cable;
use crate::source::Demand;
use crate::{Error, Kind, Peer, Target, TargetSet};

const PORT_UP: u16 = 64;
const PORT_DOWN: u16 = 65;
const GROUP_CREATED: u16 = 66;
const GROUP_DELETED: u16 = 67;
const LINK_CHANGED: u16 = 128;
const CAPABILITIES_CHANGED: u16 = 144;
/// What it takes to keep the cables current.
const LINK_TRAPS: [Topic; 3] = [
    Topic::Trap(PORT_UP),
    Topic::Trap(PORT_DOWN),
    Topic::Trap(LINK_CHANGED),
];

/// The events that one registration asks for.
///
/// Events about the watcher itself, such as `gap` and `synced`, come whatever is registered.
///
/// ```
/// use ibwatch_client::Interest;
///
/// let peers = Interest::ports(&["fe80::c42:a103:79:989c".parse()?])?;
/// let hosts = Interest::everything().narrow(&["gpu017".parse()?, "lid:9".parse()?])?;
/// let bad_keys = Interest::trap(257).with_context(42);
///
/// let error = Interest::ports(&["ff12::1".parse()?]).unwrap_err();
/// assert_eq!(error.to_string(), "ff12::1: it is a multicast GID, not a port's");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Interest {
    traps: Traps,
    /// `None` for all ports and groups.
    listed: Option<Arc<Listed>>,
    srp_targets: bool,
    cables: bool,
    rates: bool,
    counters: Option<Duration>,
    readings: bool,
    /// Whether the traps that keep the cables current are left out.
    reads_once: bool,
    early_warning: bool,
    heartbeat: Option<Duration>,
    probe_floor: Option<Duration>,
    /// Whether every port is wanted even though no trap needs the roster.
    roster: bool,
    context: Option<u64>,
}

/// Targets, kept so that a long list costs little for each event.
#[derive(Debug, Default, PartialEq, Eq)]
struct Listed {
    guids: BTreeSet<Guid>,
    /// The LIDs and names, which need the SA's whole table of ports.
    others: TargetSet,
    groups: BTreeSet<Gid>,
}

impl Interest {
    /// The most ports that a watcher's registrations can list.
    pub const MAX_PORTS: usize = Filter::MAX_PORTS;
    /// The most groups that a watcher's registrations can list.
    pub const MAX_GROUPS: usize = Filter::MAX_GROUPS;

    /// Ports, groups, links and capabilities: traps 64 to 67, 128, 144 and 145.
    pub fn everything() -> Self {
        Self::traps(Traps::standard())
    }

    /// Every port's deaths and returns.
    pub fn all_ports() -> Self {
        Self::named(&[PORT_UP, PORT_DOWN])
    }

    /// The creation and deletion of every multicast group.
    pub fn all_groups() -> Self {
        Self::named(&[GROUP_CREATED, GROUP_DELETED])
    }

    /// The ports that offer SRP storage, now or later.
    pub fn srp_targets() -> Self {
        Self::named(&[]).with_srp_targets()
    }

    /// The events of one trap; 65535 stands for all generic traps.
    pub fn trap(number: u16) -> Self {
        Self::named(&[number])
    }

    /// The events of these traps.
    pub fn traps(traps: Traps) -> Self {
        Self {
            traps,
            listed: None,
            srp_targets: false,
            cables: false,
            rates: false,
            counters: None,
            readings: false,
            reads_once: false,
            early_warning: false,
            heartbeat: None,
            probe_floor: None,
            roster: false,
            context: None,
        }
    }

    /// The deaths and returns of these ports. One that is absent already is reported as `port_down`.
    pub fn ports(gids: &[Gid]) -> Result<Self, Error> {
        Self::targets(&gids.iter().copied().map(Target::Gid).collect::<Vec<_>>())
    }

    /// The creation and deletion of these multicast groups.
    pub fn groups(mgids: &[Gid]) -> Result<Self, Error> {
        Self::targets(&mgids.iter().copied().map(Target::Group).collect::<Vec<_>>())
    }

    /// The changes of these ports and groups. A LID or a name needs the SA's whole
    /// table of ports, which a few GUIDs do not. A live port that takes a listed name or LID
    /// gives a `port_state`.
    pub fn targets(targets: &[Target]) -> Result<Self, Error> {
        let is_group = |target: &Target| matches!(target, Target::Group(_));
        let ports = targets.iter().any(|target| !is_group(target));
        let traps: &[u16] = match (ports, targets.iter().any(is_group)) {
            (true, true) => &[PORT_UP, PORT_DOWN, GROUP_CREATED, GROUP_DELETED],
            (true, false) => &[PORT_UP, PORT_DOWN],
            (false, true) => &[GROUP_CREATED, GROUP_DELETED],
            (false, false) => return Err(Error::EmptyList),
        };
        Self::named(traps).narrow(targets)
    }

    /// Keeps, of the events about ports and groups, only those about `targets`. Other events
    /// stay. It replaces an earlier list, and an empty list narrows nothing.
    pub fn narrow(mut self, targets: &[Target]) -> Result<Self, Error> {
        let mut listed = Listed::default();
        for target in targets {
            target.check()?;
            match target {
                Target::Guid(guid) => _ = listed.guids.insert(*guid),
                Target::Gid(gid) => _ = listed.guids.insert(gid.guid()),
                Target::Group(mgid) => _ = listed.groups.insert(*mgid),
                Target::Lid(_) | Target::Name(_) => listed.others.insert(target),
            }
        }
        let ports = listed.guids.len() + listed.others.len();
        Error::check_lists(ports, listed.groups.len())?;
        self.listed = (!targets.is_empty()).then(|| listed.into());
        Ok(self)
    }

    /// Adds the events of [`srp_targets`](Self::srp_targets).
    pub fn with_srp_targets(mut self) -> Self {
        self.srp_targets = true;
        self
    }

    /// Has the watcher learn which cable joins which ports, and adds the changes of this
    /// interest's cables. It needs the SA's whole tables of ports and of links.
    pub fn with_cables(mut self) -> Self {
        self.cables = true;
        self
    }

    /// Like [`with_cables`](Self::with_cables), and has the watcher learn each cable's width and
    /// speed too, from the SA's PortInfoRecords. `synced` then waits for those.
    pub fn with_rates(mut self) -> Self {
        (self.cables, self.rates) = (true, true);
        self
    }

    /// Has the error counters at both ends of every cable read this often. Of several intervals
    /// the shortest holds. It belongs on a subnet's few watchers, not on every host.
    pub fn with_counters(mut self, interval: Duration) -> Self {
        (self.cables, self.counters) = (true, Some(interval));
        self
    }

    /// Adds the `cable_state` and `cable_counters` rows of every cable, from the first `synced` on.
    /// They tell an `Insight` when to judge the roster again.
    #[doc(hidden)]
    pub fn with_readings(mut self) -> Self {
        self.readings = true;
        self
    }

    /// Every port and cable, with no subscription. Later changes may go unnoticed.
    #[doc(hidden)]
    pub fn fabric_once() -> Self {
        Self {
            reads_once: true,
            ..Self::named(&[]).with_cables()
        }
    }

    /// Has this interest's ports asked directly when their switch reports a change, and adds
    /// `port_suspect` and `port_cleared`. The switches' counters of failed links are read too.
    ///
    /// It sends to every port concerned, so it belongs on a subnet's few watchers, not on
    /// every host. Like [`with_cables`](Self::with_cables), it needs the SA's whole tables.
    pub fn with_early_warning(mut self) -> Self {
        self.early_warning = true;
        self
    }

    /// Has the listed ports asked directly this often, at most every 100 ms, which catches an
    /// adapter that is mute with its link up. Of several intervals the shortest holds, for
    /// every port that any registration lists.
    pub fn with_heartbeat(mut self, interval: Duration) -> Self {
        self.heartbeat = Some(interval);
        self
    }

    /// Gives a port at least this long, from 2 ms to 2 s, to answer each probe. The default is 2 ms,
    /// and 50 ms on Omni-Path. Of several floors the highest holds.
    pub fn with_probe_floor(mut self, floor: Duration) -> Self {
        self.probe_floor = Some(floor);
        self
    }

    /// Whether this asks for every change of every port and link, as `incident` and
    /// `flapping` are drawn from. A source that has those events then passes them on.
    pub fn covers_fabric(&self) -> bool {
        self.listed.is_none() && self.has_link_traps()
    }

    /// Whether its traps are enough to keep the cables current.
    #[doc(hidden)]
    pub fn has_link_traps(&self) -> bool {
        LINK_TRAPS.iter().all(|&trap| self.traps.covers(trap))
    }

    fn probes(&self) -> bool {
        self.early_warning || self.heartbeat.is_some()
    }

    /// Makes `context` come back in the [`contexts`](crate::Event::contexts) of each match.
    pub fn with_context(mut self, context: u64) -> Self {
        self.context = Some(context);
        self
    }

    /// Whether this asks for such an event. It never asks for one about the watcher itself,
    /// except the refusal of its own trap.
    pub fn matches(&self, kind: &Kind) -> bool {
        let wants = |trap| self.traps.covers(Topic::Trap(trap));
        let port = || kind.peer().is_some_and(|peer| self.has_port(peer));
        let group = |mgid| (self.listed.as_ref()).is_none_or(|list| list.groups.contains(mgid));
        match kind {
            Kind::PortUp(_) => wants(PORT_UP) && port(),
            Kind::PortDown(_) => wants(PORT_DOWN) && port(),
            Kind::PortUnknown { .. } | Kind::PortForgotten(_) => {
                (wants(PORT_UP) || wants(PORT_DOWN)) && port()
            }
            Kind::GroupCreated(change) => wants(GROUP_CREATED) && group(&change.mgid),
            Kind::GroupDeleted(change) => wants(GROUP_DELETED) && group(&change.mgid),
            Kind::SrpTarget { .. } => self.srp_targets && port(),
            Kind::Notice { generic: false, .. }
            | Kind::SubscriptionRefused { vendor: true, .. } => self.traps.covers(Topic::Vendor),
            Kind::SubscriptionRefused { trap, .. } => *trap == u16::MAX || wants(*trap),
            Kind::PortSuspect(_) | Kind::PortCleared { .. } => {
                (self.probes() || self.has_link_traps()) && port()
            }
            Kind::CableUp(cable) | Kind::CableDown(cable) | Kind::CableBounced { cable, .. } => {
                self.covers_fabric() || (self.cables && self.has_cable(cable))
            }
            Kind::CableSuspect { cable, .. } | Kind::CableCleared { cable, .. } => {
                self.covers_fabric() || (self.early_warning && self.has_cable(cable))
            }
            Kind::CableDegraded(_) | Kind::CableRestored(_) | Kind::CableErrors(_) => {
                let is_wanted = self.cables || self.has_link_traps();
                is_wanted && kind.cable().is_some_and(|cable| self.has_cable(cable))
            }
            Kind::Muted(_) | Kind::Unmuted(_) | Kind::Incident(_) | Kind::Flapping { .. } => {
                self.covers_fabric()
            }
            Kind::CableCounters(_) => self.wants_reading(kind),
            Kind::HostDown(_) | Kind::HostDegraded(_) | Kind::HostUp(_) => self.covers_fabric(),
            Kind::Other { .. } => self.listed.is_none(),
            _ => kind.trap().is_some_and(wants),
        }
    }

    /// Whether this is a row that [`with_readings`](Self::with_readings) adds.
    pub(crate) fn wants_reading(&self, kind: &Kind) -> bool {
        self.readings && matches!(kind, Kind::CableState { .. } | Kind::CableCounters(_))
    }

    /// The whole roster, with no subscription.
    pub(crate) fn roster() -> Self {
        Self::named(&[]).with_roster()
    }

    /// Keeps the states of this interest's ports, whichever traps it has.
    pub(crate) fn with_roster(mut self) -> Self {
        self.roster = true;
        self
    }

    pub(crate) fn context(&self) -> Option<u64> {
        self.context
    }

    /// Whether it lists its ports and groups.
    pub(crate) fn is_narrowed(&self) -> bool {
        self.listed.is_some()
    }

    pub(crate) fn has_port(&self, peer: &Peer) -> bool {
        let Some(listed) = &self.listed else {
            return true;
        };
        listed.guids.contains(&peer.guid) || listed.others.has_port(peer)
    }

    /// Whether a live port has just become one of this interest's, by a new name or LID.
    pub(crate) fn gains(&self, before: &Peer, now: &Peer) -> bool {
        self.traps.covers(Topic::Trap(PORT_UP)) && self.has_port(now) && !self.has_port(before)
    }

    fn has_cable(&self, cable: &Cable) -> bool {
        let ends = [
            (cable.switch_guid, &cable.switch_name),
            (cable.peer_guid, &cable.peer_name),
        ];
        ends.into_iter().any(|(guid, name)| {
            self.has_port(&Peer {
                name: name.clone(),
                ..Peer::new(Gid::new(Gid::DEFAULT_PREFIX, guid))
            })
        })
    }

    /// Adds what the source must do for this interest.
    pub(crate) fn add_to(&self, demand: &mut Demand) {
        let wants_any = |traps: &[u16]| traps.iter().any(|&n| self.traps.covers(Topic::Trap(n)));
        let srp_traps = [PORT_UP, PORT_DOWN, CAPABILITIES_CHANGED].map(Topic::Trap);
        let srp_traps = srp_traps.into_iter().filter(|_| self.srp_targets);
        let cables = self.cables || self.probes();
        let link_traps = LINK_TRAPS
            .into_iter()
            .filter(|_| cables && !self.reads_once);
        // A host that boots comes up under its adapter's factory name, and is renamed later.
        let has_names = self
            .listed
            .as_ref()
            .is_some_and(|listed| listed.others.has_names());
        // A port also says by this trap that it enables other rates.
        let local_changes = (self.rates && !self.reads_once || has_names && wants_any(&[PORT_UP]))
            .then_some(Topic::Trap(CAPABILITIES_CHANGED));
        for topic in self
            .traps
            .topics()
            .chain(srp_traps)
            .chain(link_traps)
            .chain(local_changes)
        {
            if demand.traps.insert(topic).is_err() {
                // The wildcard always fits, and `matches` sorts out what it brings.
                let _ = demand.traps.insert(Topic::AllTraps);
            }
        }
        demand.srp_targets |= self.srp_targets;
        demand.cables |= cables;
        demand.rates |= self.rates;
        demand.counters = demand.counters.into_iter().chain(self.counters).min();
        demand.all_ports |= cables;
        demand.probe_floor = demand.probe_floor.max(self.probe_floor);
        demand.early_warning |= self.early_warning;
        demand.heartbeat = demand.heartbeat.into_iter().chain(self.heartbeat).min();
        // Only the roster can put a name to the LID in a `link_changed`.
        let ports = cables
            || self.roster
            || self.srp_targets
            || wants_any(&[PORT_UP, PORT_DOWN, LINK_CHANGED]);
        let groups = wants_any(&[GROUP_CREATED, GROUP_DELETED]);
        let Some(listed) = &self.listed else {
            demand.all_ports |= ports;
            demand.all_groups |= groups;
            demand.probes_all |= self.early_warning;
            return;
        };
        if ports {
            let has_names = !listed.others.is_empty();
            demand.all_ports |= has_names;
            demand
                .probed_by_name
                .extend((has_names && self.probes()).then(|| self.clone()));
            demand.ports.extend(&listed.guids);
        }
        if groups {
            demand.groups.extend(&listed.groups);
        }
    }

    fn named(numbers: &[u16]) -> Self {
        let topics = numbers.iter().copied().map(Topic::Trap);
        Self::traps(Traps::from_topics(topics).expect("at most four traps are named here"))
    }
}

#[cfg(test)]
mod tests {
    use sa_core::id::{GidError, Lid};

    use super::*;
    use crate::event::{GroupChange, PortChange};

    fn gid(n: u64) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, Guid(n))
    }

    fn mgid(n: u64) -> Gid {
        Gid::new(0xff12 << 48, Guid(n))
    }

    fn death(n: u64, name: &str) -> Kind {
        let mut peer = Peer::new(gid(n));
        (peer.lid, peer.name) = (Some(Lid(n as u32)), Some(name.into()));
        Kind::PortDown(PortChange::new(peer, None))
    }

    fn demand(interests: &[Interest]) -> Demand {
        let mut demand = Demand::default();
        interests.iter().for_each(|one| one.add_to(&mut demand));
        demand
    }

    #[test]
    fn every_gid_of_a_list_is_checked_and_the_cause_is_kept() {
        let cause = |result| match result {
            Err(Error::BadGid { cause, .. }) => cause,
            other => panic!("{other:?}"),
        };
        let bad_scope = Gid::new(0xff13 << 48, Guid(1));
        assert_eq!(
            cause(Interest::ports(&[gid(1), mgid(1)])),
            GidError::Multicast
        );
        assert_eq!(
            cause(Interest::ports(&[gid(1), gid(0)])),
            GidError::ZeroGuid
        );
        assert_eq!(
            cause(Interest::groups(&[mgid(1), gid(1)])),
            GidError::NotMulticast
        );
        assert_eq!(
            cause(Interest::groups(&[mgid(1), bad_scope])),
            GidError::Scope(3)
        );
        assert!(matches!(Interest::ports(&[]), Err(Error::EmptyList)));
    }

    #[test]
    fn a_list_may_reach_its_limit_but_not_pass_it() {
        let gids: Vec<_> = (1..=Interest::MAX_PORTS as u64 + 1).map(gid).collect();
        assert!(Interest::ports(&gids[1..]).is_ok());
        let message = Interest::ports(&gids).unwrap_err().to_string();
        assert_eq!(message, "at most 16384 ports can be listed, not 16385");
    }

    #[test]
    fn targets_narrow_port_and_group_events_only() {
        let targets = ["0x1", "lid:2", "GPU003"].map(|text| text.parse().unwrap());
        let interest = Interest::everything().narrow(&targets).unwrap();
        let matches = |n| interest.matches(&death(n, &format!("gpu00{n} mlx5_0")));
        assert_eq!([1, 2, 3, 4].map(matches), [true, true, true, false]);
        assert!(!interest.matches(&Kind::GroupCreated(GroupChange::new(mgid(1), Some(66)))));
        assert!(interest.matches(&Kind::LinkChanged {
            trap: 128,
            lid: Lid(9),
            guid: None,
            name: None
        }));
    }

    #[test]
    fn only_a_lid_or_a_name_makes_a_list_need_the_whole_table() {
        let by = |text: &str| demand(&[Interest::targets(&[text.parse().unwrap()]).unwrap()]);
        assert_eq!(
            ["0x1", "lid:2", "gpu"].map(|text| by(text).all_ports),
            [false, true, true]
        );
        assert!(!demand(&[Interest::trap(257)]).all_ports);
    }

    #[test]
    fn more_traps_than_can_be_named_become_the_wildcard() {
        let interests: Vec<_> = (1..=40).map(Interest::trap).collect();
        assert!(demand(&interests).traps.topics().eq([Topic::AllTraps]));
    }
}
