//! The cables of one view.

use std::collections::{BTreeMap, BTreeSet};

use sa_core::id::Guid;

use crate::State;
use crate::event::{Cable, Rates};

/// A switch has at most 255 ports. The rest is room for cables that are down.
const MAX_PER_SWITCH: usize = 512;

/// Cables by their switch. Each takes 17 bytes, because there may be 100,000.
#[derive(Clone, Debug, Default)]
pub(super) struct Cables {
    by_switch: BTreeMap<Guid, Vec<Row>>,
    /// The end ports that have been down since their cables' rates were read. To find such a port's
    /// row would take a search of all cables, so its rate is left out when the row is read.
    outdated_peers: BTreeSet<Guid>,
}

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

    fn forget_rate(&mut self) {
        self.rates = merged(self.rates, State::Down, Rates::default());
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
        let is_full = self.by_switch.len() >= sa_core::limits::MAX_PORTS;
        if is_full && !self.by_switch.contains_key(&cable.switch_guid) {
            return;
        }
        if rates.active.is_some() {
            self.outdated_peers.remove(&cable.peer_guid);
        }
        let rows = self.by_switch.entry(cable.switch_guid).or_default();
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

    /// Forgets the rates of the cables that are given from this switch, but for the best.
    pub(super) fn forget_rates_of_switch(&mut self, switch: Guid) {
        let rows = self.by_switch.get_mut(&switch).into_iter().flatten();
        rows.for_each(Row::forget_rate);
    }

    /// The same for the cable of an end port.
    pub(super) fn forget_rate_of_end_port(&mut self, port: Guid) {
        self.outdated_peers.insert(port);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_switch.is_empty()
    }

    pub(super) fn get(&self, cable: &Cable) -> Option<(State, Rates)> {
        let rows = self.by_switch.get(&cable.switch_guid)?;
        let row = rows.iter().find(|row| row.is(cable))?;
        Some((row.state, self.rates_of(*row)))
    }

    fn rates_of(&self, mut row: Row) -> Rates {
        if self.outdated_peers.contains(&{ row.peer }) {
            row.forget_rate();
        }
        row.rates
    }

    /// Removes the cables that have an end for which `keep` is false.
    pub(super) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        self.outdated_peers.retain(|peer| keep(*peer));
        self.by_switch.retain(|switch, rows| {
            rows.retain(|row| keep(row.peer));
            keep(*switch) && !rows.is_empty()
        });
    }

    /// Each cable, without names.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Cable, State, Rates)> {
        self.by_switch.iter().flat_map(|rows| self.expand(rows))
    }

    /// The cables that are given from this switch.
    pub(super) fn of_switch(&self, switch: Guid) -> impl Iterator<Item = (Cable, State, Rates)> {
        let rows = self.by_switch.get_key_value(&switch).into_iter();
        rows.flat_map(|rows| self.expand(rows))
    }

    fn expand(
        &self,
        (&switch, rows): (&Guid, &Vec<Row>),
    ) -> impl Iterator<Item = (Cable, State, Rates)> {
        rows.iter().map(move |row| {
            let cable = Cable::new((switch, row.switch_port), (row.peer, row.peer_port));
            (cable, row.state, self.rates_of(*row))
        })
    }
}
