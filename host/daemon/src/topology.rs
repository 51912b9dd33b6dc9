//! The cables as last known, which must outlive a restart: the SA forgets those of a dead node.

use std::collections::BTreeMap;
use std::fmt::Write;

use ibwatch_client::event::Cable;
use ibwatch_client::{Guid, Kind, Node, State};
use ibwatch_insight::Survey;

use crate::roster::{Views, merged};

/// Whether each cable is up, by its ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Topology(BTreeMap<[(Guid, u8); 2], bool>);

impl Topology {
    /// Whether `kind` says something that [`apply`](Self::apply) takes in.
    pub(crate) fn is_changed_by(kind: &Kind) -> bool {
        matches!(
            kind,
            Kind::CableState { .. } | Kind::CableUp(_) | Kind::CableDown(_)
        )
    }

    pub(crate) fn apply(&mut self, kind: &Kind) {
        let is_up = matches!(
            kind,
            Kind::CableUp(_)
                | Kind::CableState {
                    state: State::Up,
                    ..
                }
        );
        self.0
            .extend(kind.cable().map(|cable| (cable.ends(), is_up)));
    }

    /// Drops the cables of ports that have been forgotten.
    pub(crate) fn trim(&mut self, views: &Views) {
        let is_known =
            |(guid, _): &(Guid, u8)| views.values().any(|view| view.ports.contains_key(guid));
        self.0.retain(|ends, _| ends.iter().all(is_known));
    }

    pub(crate) fn cables(&self) -> impl Iterator<Item = (Cable, State)> {
        let state = |is_up| if is_up { State::Up } else { State::Down };
        (self.0.iter()).map(move |(ends, is_up)| (Cable::new(ends[0], ends[1]), state(*is_up)))
    }

    /// The fabric as it can be judged now: what a gap hides is unknown.
    pub(crate) fn survey(&self, views: &Views) -> Survey {
        let ports = merged(views);
        let nodes = ports
            .values()
            .map(|(port, state)| with_state(&port.node, *state));
        let is_seen = |guid| {
            ports
                .get(&guid)
                .is_some_and(|(_, state)| *state != State::Unknown)
        };
        let cables = self
            .cables()
            .map(|(cable, state)| match is_seen(cable.switch_guid) {
                true => (cable, state),
                false => (cable, State::Unknown),
            });
        Survey::new(nodes, cables)
    }

    /// The fabric as it could last be judged.
    pub(crate) fn last_survey(&self, views: &Views) -> Survey {
        let nodes = merged(views)
            .into_values()
            .map(|(port, _)| match port.was_up {
                Some(true) => with_state(&port.node, State::Up),
                Some(false) => with_state(&port.node, State::Down),
                None => with_state(&port.node, State::Unknown),
            });
        Survey::new(nodes, self.cables())
    }

    /// One line for each cable: `GUID PORT GUID PORT up`. As JSON it would take ten times the memory.
    pub(crate) fn to_text(&self) -> String {
        let mut text = String::new();
        for (cable, state) in self.cables() {
            let [(a, a_port), (b, b_port)] = cable.ends();
            let _ = writeln!(text, "{a} {a_port} {b} {b_port} {state}");
        }
        text
    }

    /// A line that cannot be read is left out, and the SA tells of its cable again.
    pub(crate) fn from_text(text: &str) -> Self {
        let cable = |line: &str| {
            let mut words = line.split(' ');
            let mut end = || Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?));
            Some(([end()?, end()?], words.next()? == "up"))
        };
        Self(text.lines().filter_map(cable).collect())
    }
}

fn with_state(node: &Node, state: State) -> Node {
    let mut node = node.clone();
    node.state = state;
    node
}
