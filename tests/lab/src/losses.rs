//! Counts lost links in LinkDownedCounter, as a switch does and ibsim does not.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use crate::Lab;
use crate::lab::lock;

const COUNTER: &str = "PortCounters.LinkDownedCounter";

/// A node's name, and the number of one of its ports.
type End = (String, u8);

#[derive(Debug, Default)]
pub(crate) struct Losses {
    counters: HashMap<End, u8>,
    pulled: HashSet<End>,
    are_stuck: bool,
}

impl Lab {
    /// Pulls the cable in one port of a node, or all its cables. Returns when that began. Unlike
    /// [`unlink`](Self::unlink), it then leaves ibsim undisturbed, so the machines' ports lag behind.
    ///
    /// The counters at both ends are raised first, since the trap comes at once.
    pub fn pull(&self, node: &str, port: Option<u8>) -> Instant {
        let mut losses = lock(&self.losses);
        for end in self.ends(node, port) {
            if losses.pulled.insert(end.clone()) && !losses.are_stuck {
                let count = losses.counters.entry(end.clone()).or_default();
                *count = count.saturating_add(1);
                let (name, port) = end;
                self.enter(&format!(
                    "PerformanceSet \"{name}\"[{port}] {COUNTER}={count}"
                ));
            }
        }
        let port = port.map(|port| format!("[{port}]")).unwrap_or_default();
        let line = format!("Unlink \"{}\"{port}", self.name(node));
        let start = Instant::now();
        self.enter(&line);
        start
    }

    /// Makes later pulls leave LinkDownedCounter as it is, or count again.
    pub fn set_counters_stuck(&self, are_stuck: bool) {
        lock(&self.losses).are_stuck = are_stuck;
    }

    pub(crate) fn note_return(&self, node: &str, port: Option<u8>) {
        let mut losses = lock(&self.losses);
        for end in self.ends(node, port) {
            losses.pulled.remove(&end);
        }
    }

    pub(crate) fn note_counter(&self, node: &str, port: u8, counter: &str, value: u64) {
        if counter == COUNTER {
            let count = value.try_into().unwrap_or(u8::MAX);
            let end = (self.name(node).to_owned(), port);
            lock(&self.losses).counters.insert(end, count);
        }
    }

    /// Both ends of the cable in one port of a node, or of all its cables.
    fn ends(&self, node: &str, port: Option<u8>) -> impl Iterator<Item = End> {
        let node = self.topology().node(node);
        let cables = node.cables.iter();
        cables
            .filter(move |cable| port.is_none_or(|port| port == cable.port))
            .flat_map(|cable| {
                let far = (self.name(&cable.peer).to_owned(), cable.peer_port);
                [(node.name.clone(), cable.port), far]
            })
    }
}
