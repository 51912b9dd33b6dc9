//! Which events the mutes cover.

use std::time::SystemTime;

use ibwatch_client::event::{Incident, IncidentKind};
use ibwatch_client::{Guid, Kind, Matches, Node, NodeType, Roster, State, Target, TargetSet, View};

/// Whether an event is about something that is muted at `now`. If there are mutes, this reads every
/// port. For many events, prepare [`Mutes`] once.
pub fn is_muted(roster: &Roster, kind: &Kind, now: SystemTime) -> bool {
    Mutes::of(roster, now).covers(roster, kind)
}

/// The targets of the mutes that hold at `now`.
pub(crate) fn targets(roster: &Roster, now: SystemTime) -> Vec<Target> {
    let mutes = roster.mutes().filter(|mute| now < mute.until);
    mutes.filter_map(|mute| mute.target.parse().ok()).collect()
}

/// The mutes at one moment. A muted host mutes its cables, and a muted switch its cables and what
/// it cuts off. Prepare it again when a mute begins or ends, and when cables have been added.
#[derive(Clone, Debug, Default)]
pub struct Mutes {
    targets: TargetSet,
    /// The end ports that are cabled to a muted switch, sorted.
    attached: Vec<Guid>,
    /// The other ports that the subnet manager reaches only through muted switches, sorted.
    behind: Vec<Guid>,
    has_switch: bool,
}

impl Mutes {
    /// The mutes of `roster` that hold at `now`.
    pub fn of(roster: &Roster, now: SystemTime) -> Self {
        let targets = targets(roster, now);
        let matches = Matches::new(&targets, &mut roster.nodes().filter(is_switch));
        let mut switches: Vec<_> = matches.nodes().iter().map(|it| it.peer.guid).collect();
        switches.sort_unstable();
        let (mut attached, mut behind) = (Vec::new(), Vec::new());
        for (_, view) in roster.views().filter(|_| !switches.is_empty()) {
            behind.extend(find_behind(view, &switches));
            let is_end_port = |guid| view.port(guid).is_some_and(|node| !is_switch(&node));
            for (cable, _) in view.cables() {
                if switches.binary_search(&cable.switch_guid).is_ok()
                    && is_end_port(cable.peer_guid)
                {
                    attached.push(cable.peer_guid);
                }
            }
        }
        attached.sort_unstable();
        behind.sort_unstable();
        Self {
            targets: TargetSet::new(&targets),
            attached,
            behind,
            has_switch: !switches.is_empty(),
        }
    }

    /// Whether nothing is muted.
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// Whether an event is about something that is muted.
    pub fn covers(&self, roster: &Roster, kind: &Kind) -> bool {
        if self.is_empty() {
            return false;
        }
        if let Kind::Incident(incident) = kind {
            return self.covers_incident(roster, incident);
        }
        // A switch's own death can be reported after those of all that it cuts off.
        let is_behind = |guid| {
            use Kind::{CableDown, CableUp, PortDown, PortUp};
            matches!(kind, PortDown(_) | PortUp(_) | CableDown(_) | CableUp(_))
                && self.behind.binary_search(&guid).is_ok()
        };
        if let Some(peer) = kind.peer() {
            return self.targets.has_port(peer)
                || is_behind(peer.guid)
                || self.covers_port(roster, peer.guid);
        }
        if let Some(cable) = kind.cable() {
            let mut ends = cable.ends().into_iter();
            return ends.any(|(guid, _)| self.names(roster, guid) || is_behind(guid));
        }
        kind.mgid().is_some_and(|mgid| self.targets.has_group(mgid))
    }

    /// Whether a port's death and its return are muted.
    pub fn covers_death(&self, roster: &Roster, guid: Guid) -> bool {
        self.behind.binary_search(&guid).is_ok() || self.covers_port(roster, guid)
    }

    /// Whether a port is muted, is cabled to a muted switch, or has been cut off by one.
    fn covers_port(&self, roster: &Roster, guid: Guid) -> bool {
        self.names(roster, guid)
            || self.attached.binary_search(&guid).is_ok()
            || self.cuts_off(roster, guid)
    }

    fn covers_incident(&self, roster: &Roster, incident: &Incident) -> bool {
        let mut guids = incident.guids.iter().copied();
        let is_named = |guid| self.names(roster, guid);
        match incident.kind {
            IncidentKind::Switch => guids.next().is_some_and(is_named),
            IncidentKind::Cable => guids.any(is_named),
            _ => guids.len() > 0 && guids.all(|guid| self.covers_port(roster, guid)),
        }
    }

    fn names(&self, roster: &Roster, guid: Guid) -> bool {
        let node = roster.node(guid);
        node.is_some_and(|node| self.targets.has_port(&node.peer))
    }

    /// Whether the open incident of a muted switch has this port.
    fn cuts_off(&self, roster: &Roster, guid: Guid) -> bool {
        let has_port = |incident: &Incident| {
            incident.kind == IncidentKind::Switch
                && incident.guids.contains(&guid)
                && self.covers_incident(roster, incident)
        };
        self.has_switch && roster.incidents().any(has_port)
    }
}

fn is_switch(node: &Node) -> bool {
    node.node_type == Some(NodeType::Switch)
}

/// The ports that every route from the subnet manager reaches through one of the `muted` switches.
/// There are none if the manager itself is on such a switch, because its loss would be a gap.
fn find_behind(view: &View, muted: &[Guid]) -> Vec<Guid> {
    let Some(&Kind::Subscribed { sm_lid, .. }) = view.subscribed().map(|event| &event.kind) else {
        return Vec::new();
    };
    let guids: Vec<_> = view.states().map(|(guid, _)| guid).collect();
    let mut neighbours = vec![Vec::new(); guids.len()];
    for (cable, _) in view.cables() {
        if let [Ok(one), Ok(other)] = cable.ends().map(|(guid, _)| guids.binary_search(&guid)) {
            neighbours[one].push(other);
            neighbours[other].push(one);
        }
    }
    let is_muted = |at: &usize| muted.binary_search(&guids[*at]).is_ok();
    let is_manager = |node: Node| node.peer.lid == Some(sm_lid) && node.state == State::Up;
    let manager = view.ports().position(is_manager);
    let can_see = |at: &usize| !is_muted(at) && !neighbours[*at].iter().all(is_muted);
    let Some(manager) = manager.filter(can_see) else {
        return Vec::new();
    };
    let (mut is_reached, mut pending) = (vec![false; guids.len()], vec![manager]);
    while let Some(at) = pending.pop() {
        if !is_muted(&at) && !std::mem::replace(&mut is_reached[at], true) {
            pending.extend(&neighbours[at]);
        }
    }
    let cut_off = (0..guids.len()).filter(|&at| !is_reached[at] && !neighbours[at].is_empty());
    cut_off.map(|at| guids[at]).collect()
}
