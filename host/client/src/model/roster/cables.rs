//! The cables of one view.

use std::collections::BTreeMap;

use sa_core::id::Guid;

use crate::State;
use crate::event::{Cable, Rates};

/// A switch has at most 255 ports. The rest is room for cables that are down.
const MAX_PER_SWITCH: usize = 512;

/// Cables by their switch. Each takes 17 bytes, because there may be 100,000.
#[derive(Clone, Debug, Default)]
pub(super) struct Cables(BTreeMap<Guid, Vec<Row>>);

#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed)]
struct Row {
    switch_port: u8,
    peer: Guid,
    peer_port: u8,
    state: State,
    rates: Rates,
}

impl Row {
    fn is(&self, cable: &Cable) -> bool {
        self.switch_port == cable.switch_port && (self.peer, self.peer_port) == cable.ends()[1]
    }

    fn update(&mut self, state: State, rates: Rates) {
        (self.state, self.rates) = (state, merged(self.rates, state, rates));
    }
}

/// The rates of a cable that had `known`, after a row with `state` and `newer`.
pub(super) fn merged(mut known: Rates, state: State, newer: Rates) -> Rates {
    known.update(newer);
    if state == State::Down {
        (known.active, known.enabled) = (None, None);
    }
    known
}

impl Cables {
    /// A full switch evicts its oldest cable that is not up, or else ignores the new one.
    pub(super) fn set(&mut self, cable: &Cable, state: State, rates: Rates) {
        if self.0.len() >= sa_core::limits::MAX_PORTS && !self.0.contains_key(&cable.switch_guid) {
            return;
        }
        let rows = self.0.entry(cable.switch_guid).or_default();
        if let Some(row) = rows.iter_mut().find(|row| row.is(cable)) {
            return row.update(state, rates);
        }
        if rows.len() == MAX_PER_SWITCH {
            let Some(evicted) = rows.iter().position(|row| row.state != State::Up) else {
                return;
            };
            rows.remove(evicted);
        }
        let mut row = Row {
            switch_port: cable.switch_port,
            peer: cable.peer_guid,
            peer_port: cable.peer_port,
            state,
            rates: Rates::default(),
        };
        row.update(state, rates);
        // Doubling would leave room for 64 on a switch with 33.
        if rows.len() == rows.capacity() {
            rows.reserve_exact(8);
        }
        rows.push(row);
    }

    pub(super) fn get(&self, cable: &Cable) -> Option<(State, Rates)> {
        let rows = self.0.get(&cable.switch_guid)?;
        rows.iter()
            .find(|row| row.is(cable))
            .map(|row| (row.state, row.rates))
    }

    /// Removes the cables that have an end for which `keep` is false.
    pub(super) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        self.0.retain(|switch, rows| {
            rows.retain(|row| keep(row.peer));
            keep(*switch) && !rows.is_empty()
        });
    }

    /// Each cable, without names.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Cable, State, Rates)> {
        self.0.iter().flat_map(expand)
    }

    /// The cables that are given from this switch.
    pub(super) fn of_switch(&self, switch: Guid) -> impl Iterator<Item = (Cable, State, Rates)> {
        self.0.get_key_value(&switch).into_iter().flat_map(expand)
    }
}

fn expand((&switch, rows): (&Guid, &Vec<Row>)) -> impl Iterator<Item = (Cable, State, Rates)> {
    rows.iter().map(move |row| {
        let cable = Cable::new((switch, row.switch_port), (row.peer, row.peer_port));
        (cable, row.state, row.rates)
    })
}
