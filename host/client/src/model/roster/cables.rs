//! The cables of one view.

use std::collections::BTreeMap;

use sa_core::id::Guid;

use crate::State;
use crate::event::Cable;

/// A switch has at most 255 ports. The rest is room for cables that are down.
const MAX_PER_SWITCH: usize = 512;

/// Cables by their switch. Each takes 16 bytes, because there may be 100,000.
#[derive(Clone, Debug, Default)]
pub(super) struct Cables(BTreeMap<Guid, Vec<Row>>);

#[derive(Clone, Copy, Debug)]
struct Row {
    switch_port: u8,
    peer: Guid,
    peer_port: u8,
    state: State,
}

impl Row {
    fn is(&self, cable: &Cable) -> bool {
        self.switch_port == cable.switch_port && (self.peer, self.peer_port) == cable.ends()[1]
    }
}

impl Cables {
    /// A full switch evicts its oldest cable that is not up, or else ignores the new one.
    pub(super) fn set(&mut self, cable: &Cable, state: State) {
        if self.0.len() >= sa_core::limits::MAX_PORTS && !self.0.contains_key(&cable.switch_guid) {
            return;
        }
        let rows = self.0.entry(cable.switch_guid).or_default();
        if let Some(row) = rows.iter_mut().find(|row| row.is(cable)) {
            row.state = state;
            return;
        }
        if rows.len() == MAX_PER_SWITCH {
            let Some(evicted) = rows.iter().position(|row| row.state != State::Up) else {
                return;
            };
            rows.remove(evicted);
        }
        rows.push(Row {
            switch_port: cable.switch_port,
            peer: cable.peer_guid,
            peer_port: cable.peer_port,
            state,
        });
    }

    pub(super) fn get(&self, cable: &Cable) -> Option<State> {
        let rows = self.0.get(&cable.switch_guid)?;
        rows.iter().find(|row| row.is(cable)).map(|row| row.state)
    }

    /// Removes the cables that have an end for which `keep` is false.
    pub(super) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        self.0.retain(|switch, rows| {
            rows.retain(|row| keep(row.peer));
            keep(*switch) && !rows.is_empty()
        });
    }

    /// Each cable, without names.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Cable, State)> {
        self.0.iter().flat_map(|(&switch, rows)| {
            rows.iter().map(move |row| {
                let cable = Cable::new((switch, row.switch_port), (row.peer, row.peer_port));
                (cable, row.state)
            })
        })
    }
}
