//! Incidents, flaps and health, from events that are written out here, on a virtual clock.

mod flaps;
mod health;
mod host_events;
mod incidents;
mod names;
mod slow_sweeps;

use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::event::{Cable, PortChange};
use ibwatch_client::{Event, Gid, Guid, Kind, Node, NodeType, Origin, Peer, Roster, State};
use ibwatch_insight::{Flaps, Insight, Survey, Threshold};
use serde_json::{Value, json};

const AGGREGATION_NODE: &str = "Mellanox Technologies Aggregation Node";

/// A fabric's events, and an insight that is driven as a watcher drives it.
struct Rig {
    peers: Vec<Peer>,
    cables: Vec<Cable>,
    roster: Roster,
    insight: Insight,
    flaps: Flaps,
    start: Instant,
    elapsed: Duration,
    added: Vec<Kind>,
}

impl Rig {
    /// Hosts `gpu0`… have `mlx5_R` on `leafR`. Each leaf is cabled to `spine0` and `spine1`.
    fn new(hosts: usize, rails: usize) -> Self {
        let mut rig = Self {
            peers: Vec::new(),
            cables: Vec::new(),
            roster: Roster::default(),
            insight: Insight::new(Threshold::default()),
            flaps: Flaps::default(),
            start: Instant::now(),
            elapsed: Duration::ZERO,
            added: Vec::new(),
        };
        let spines = ["spine0", "spine1"].map(|name| rig.add(name, NodeType::Switch));
        for rail in 0..rails {
            let leaf = rig.add(&format!("leaf{rail}"), NodeType::Switch);
            for (port, spine) in (33..).zip(spines) {
                rig.connect((leaf, port), (spine, rail as u8 + 1));
            }
            for host in 0..hosts {
                rig.attach(&format!("gpu{host} mlx5_{rail}"), leaf, host as u8 + 1);
            }
        }
        rig
    }

    fn add(&mut self, name: &str, node_type: NodeType) -> Guid {
        let guid = Guid(self.peers.len() as u64 + 1);
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, guid));
        peer.name = Some(name.into());
        self.peers.push(peer.clone());
        let mut node = Node::new(peer, State::Up);
        node.node_type = Some(node_type);
        self.apply(Kind::PortState(node));
        guid
    }

    fn attach(&mut self, name: &str, switch: Guid, port: u8) -> Guid {
        let guid = self.add(name, NodeType::Ca);
        self.connect((switch, port), (guid, 1));
        guid
    }

    fn connect(&mut self, switch: (Guid, u8), peer: (Guid, u8)) {
        let (cable, state) = (Cable::new(switch, peer), State::Up);
        self.cables.push(cable.clone());
        self.apply(Kind::cable_state(cable, state));
    }

    fn guid(&self, name: &str) -> Guid {
        let is_named = |peer: &&Peer| peer.name.as_deref() == Some(name);
        self.peers.iter().find(is_named).unwrap().guid
    }

    fn cable(&self, switch: &str, peer: &str) -> Cable {
        let ends = (self.guid(switch), self.guid(peer));
        let joins = |cable: &&Cable| (cable.switch_guid, cable.peer_guid) == ends;
        self.cables.iter().find(joins).unwrap().clone()
    }

    /// The events of these nodes' deaths, and of the cables that live switches then lack.
    fn deaths(&self, dead: &[Guid]) -> Vec<Kind> {
        let dead: std::collections::BTreeSet<_> = dead.iter().collect();
        let port = |guid: &&Guid| {
            Kind::PortDown(PortChange::new(
                self.peers[guid.0 as usize - 1].clone(),
                Some(65),
            ))
        };
        let is_cut =
            |cable: &&Cable| dead.contains(&cable.switch_guid) != dead.contains(&cable.peer_guid);
        let cables = self.cables.iter().filter(is_cut).cloned();
        dead.iter()
            .map(port)
            .chain(cables.map(Kind::CableDown))
            .collect()
    }

    /// A switch and the end ports that are cabled to it.
    fn with_ports(&self, switch: &str) -> Vec<Guid> {
        let switch = self.guid(switch);
        let own = self
            .cables
            .iter()
            .filter(|cable| cable.switch_guid == switch && cable.switch_port < 33);
        own.map(|cable| cable.peer_guid).chain([switch]).collect()
    }

    fn kill(&mut self, dead: &[Guid]) {
        self.deaths(dead)
            .into_iter()
            .for_each(|kind| self.apply(kind));
    }

    fn revive(&mut self, dead: &[Guid]) {
        for kind in self.deaths(dead) {
            self.apply(match kind {
                Kind::PortDown(change) => Kind::PortUp(change),
                other => Kind::CableUp(other.cable().unwrap().clone()),
            });
        }
    }

    fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.elapsed
    }

    fn apply(&mut self, kind: Kind) {
        let mut event = Event::new(
            Origin {
                device: "mlx5_0".into(),
                port: 1,
            },
            kind,
        );
        event.time = self.time();
        self.roster.apply(&event);
        self.flaps.observe(&event);
        self.insight.observe(self.start + self.elapsed, &event);
    }

    fn apply_json(&mut self, kind: Value) {
        self.apply(serde_json::from_value(kind).unwrap());
    }

    fn gap(&mut self) {
        self.apply_json(json!({"event": "gap", "cause": "sa_silent"}));
    }

    fn synced(&mut self) {
        self.apply_json(json!({"event": "synced", "ports": 1, "changes": 0, "blind_seconds": 1}));
    }

    fn advance(&mut self, millis: u64) {
        let end = self.elapsed + Duration::from_millis(millis);
        while let Some(due) = self.insight.due_at().filter(|due| *due <= self.start + end) {
            self.elapsed = self.elapsed.max(due - self.start);
            let added = self
                .insight
                .conclude(self.start + self.elapsed, &Survey::of(&self.roster));
            self.added.extend(added.into_iter().map(|(_, kind)| kind));
        }
        self.elapsed = end;
    }

    fn ranking(&self) -> Vec<String> {
        let flaps = self.flaps.rank(
            &Survey::of(&self.roster),
            SystemTime::UNIX_EPOCH,
            self.time(),
        );
        let line = |flap: ibwatch_insight::Flap| {
            let (switch, peer) = (
                flap.cable.switch_name.unwrap(),
                flap.cable.peer_name.unwrap(),
            );
            format!("{} {switch} {peer} {:?}", flap.count, flap.doubts)
        };
        flaps.into_iter().map(line).collect()
    }

    /// Advances until every deferred decision is due, and takes the events that were added.
    fn reported(&mut self) -> Vec<String> {
        self.advance(60_000);
        assert_eq!(self.insight.due_at(), None);
        let line = |kind| match kind {
            Kind::Incident(it) => format!("{} {} {}: {}", it.id, it.kind, it.state, it.summary),
            other => other.name().into(),
        };
        self.added.drain(..).map(line).collect()
    }
}
