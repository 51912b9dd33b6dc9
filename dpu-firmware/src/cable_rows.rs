//! Converts a cable's state, rate and error counters to rows, and back.

use core::time::Duration;

use sa_core::event::{Cable, ErrorCounter, ErrorReading, State};
use sa_core::rate::{Rate, Speed, Width};

use crate::layout::{self, CableRow, Counter, CountersRow};
use crate::record::{STATES, code, micros, value};

/// A speed's code is its position, counted from 1.
const SPEEDS: [Speed; 8] = [
    Speed::Sdr,
    Speed::Ddr,
    Speed::Qdr,
    Speed::Fdr,
    Speed::Edr,
    Speed::Hdr,
    Speed::Ndr,
    Speed::Xdr,
];

impl CableRow {
    /// A row without rates.
    pub(crate) fn new(cable: Cable, is_up: bool) -> Self {
        Self {
            state: code(&STATES, if is_up { State::Up } else { State::Down }),
            cable: layout::Cable::new(cable),
            ..Self::ZERO
        }
    }

    /// The row of a cable that is up.
    pub(crate) fn with_rates(cable: Cable, active: Rate, enabled: Option<Rate>) -> Self {
        Self {
            active: layout::Rate::new(active),
            enabled: enabled.map_or(layout::Rate::ZERO, layout::Rate::new),
            ..Self::new(cable, true)
        }
    }

    /// `None` for a state that only a later release knows, which must not be read as down.
    pub(crate) fn is_up(&self) -> Option<bool> {
        value(&STATES, self.state).map(|state| state == State::Up)
    }
}

impl layout::Rate {
    fn new(rate: Rate) -> Self {
        Self {
            lanes: rate.width.lanes(),
            speed: code(&SPEEDS, rate.speed),
        }
    }

    pub(crate) fn rate(self) -> Option<Rate> {
        let speed = value(&SPEEDS, self.speed).unwrap_or(Speed::Newer);
        Some(Rate::new(Width::of(self.lanes)?, speed))
    }
}

impl CountersRow {
    pub(crate) fn new(reading: &ErrorReading) -> Self {
        let mut row = Self {
            cable: layout::Cable::new(reading.cable),
            is_peer: reading.is_peer.into(),
            window_micros: micros(reading.window),
            ..Self::ZERO
        };
        for (slot, &counter) in row.counters.iter_mut().zip(ErrorCounter::ALL) {
            *slot = Counter {
                total: reading.totals[counter].into(),
                rise: reading.rise[counter].into(),
                stuck: reading.stuck[counter].into(),
            };
        }
        row
    }

    pub(crate) fn reading(&self) -> ErrorReading {
        let mut reading = ErrorReading::new(self.cable.cable(), self.is_peer != 0);
        reading.window = Duration::from_micros(self.window_micros.get());
        for (slot, &counter) in self.counters.iter().zip(ErrorCounter::ALL) {
            reading.totals[counter] = slot.total.get();
            reading.rise[counter] = slot.rise.get();
            reading.stuck[counter] = slot.stuck.get();
        }
        reading
    }
}
