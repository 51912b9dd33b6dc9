//! From the core's events to ours, with the names of a node-name-map.

use std::collections::HashMap;
use std::time::SystemTime;

use sa_core::event::{self as core, EventKind};
use sa_core::id::Guid;
use sa_core::wire::NodeType;

use crate::{Event, Kind, NamePattern, Node, Origin, Peer, Text};

/// Converts the events of a local port or a DPU agent.
#[derive(Debug)]
pub struct Converter {
    /// By node GUID.
    names: HashMap<Guid, Text>,
    /// By port GUID, for a port that died before the SA could give us its name.
    pub(crate) saved_names: HashMap<Guid, Text>,
    pattern: Option<NamePattern>,
    simulated: bool,
}

impl Converter {
    /// `names` are by node GUID.
    pub fn new(names: &HashMap<Guid, String>, simulated: bool) -> Self {
        let escape = |(guid, name): (&Guid, &String)| (*guid, name.as_str().into());
        Self {
            names: names.iter().map(escape).collect(),
            saved_names: HashMap::new(),
            pattern: None,
            simulated,
        }
    }

    /// Also renames the adapters that `pattern` matches.
    pub fn with_pattern(self, pattern: Option<NamePattern>) -> Self {
        Self { pattern, ..self }
    }

    /// The events for one of the core's, which happened at `time`.
    pub fn events(
        &self,
        origin: &Origin,
        time: SystemTime,
        event: &core::Event,
    ) -> impl Iterator<Item = Event> + use<> {
        // A `port_up` has no field for its node's type, so a row brings that. The row comes second,
        // or a reader of rows would take it for a change that it had missed.
        let row = match &event.kind {
            EventKind::PortUp(port) => {
                Some(Kind::PortState(Node::from_core(port, core::State::Up)))
            }
            _ => None,
        };
        let name = port_of(&event.kind).and_then(|port| self.name_of(port));
        let wrap = |mut kind: Kind, notice: Option<_>| {
            if let Some(name) = name.clone() {
                kind.rename(name);
            }
            Event {
                time,
                simulated: self.simulated,
                notice: notice.map(Box::new),
                ..Event::new(origin.clone(), kind)
            }
        };
        let first = Kind::from_core(event).map(|kind| wrap(kind, event.notice));
        first.into_iter().chain(row.map(|row| wrap(row, None)))
    }

    /// A port as callers know it.
    pub fn peer(&self, port: &core::Port) -> Peer {
        let mut peer = Peer::from(port);
        if let Some(name) = self.name_of(port) {
            peer.rename(name);
        }
        peer
    }

    fn name_of(&self, port: &core::Port) -> Option<Text> {
        let mapped = self.mapped_name(port);
        let is_switch = port.node_type == Some(NodeType::SWITCH);
        let Some(pattern) = self.pattern.as_ref().filter(|_| !is_switch) else {
            return mapped;
        };
        let name = mapped.clone().or(port.name.map(Text::from))?;
        pattern.rename(&name).or(mapped)
    }

    /// A port that was never seen alive has no known node, but most share their node's GUID.
    fn mapped_name(&self, port: &core::Port) -> Option<Text> {
        let guid = port.gid.guid();
        let by_node = port.node_guid.and_then(|node| self.names.get(&node));
        let saved_name = || self.saved_names.get(&guid).filter(|_| port.name.is_none());
        by_node
            .or_else(|| self.names.get(&guid))
            .or_else(saved_name)
            .cloned()
    }
}

fn port_of(kind: &EventKind) -> Option<&core::Port> {
    match kind {
        EventKind::PortUp(port)
        | EventKind::PortDown(port)
        | EventKind::PortUnknown(port, _)
        | EventKind::PortRow(port, _)
        | EventKind::PortSuspect { port, .. }
        | EventKind::PortCleared { port, .. }
        | EventKind::SrpTarget { port, .. } => Some(port),
        EventKind::LinkChanged { switch, .. } => switch.as_ref(),
        _ => None,
    }
}
