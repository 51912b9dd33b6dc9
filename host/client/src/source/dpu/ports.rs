//! The reader's copy of the agent's roster, against which it finds what it has missed.

use std::collections::BTreeMap;

use sa_core::event::{Port, State};
use sa_core::id::{Gid, Guid};

#[derive(Debug, Default)]
pub(super) struct Ports {
    rows: BTreeMap<Guid, Row>,
    /// Whether we have known the whole subnet, so that a port we never saw is a new one.
    has_baseline: bool,
}

#[derive(Debug)]
struct Row {
    port: Port,
    state: State,
    /// What the caller takes its state to be; `None` for a port that it has not heard of.
    told: Option<State>,
    /// Whether an event has told its state, as against only a row.
    is_announced: bool,
    /// Whether the agent has named it since it last began to send every row.
    is_confirmed: bool,
}

impl Ports {
    /// Takes a port's change. Returns the one before it, if that has yet to be told.
    pub(super) fn change(
        &mut self,
        port: Port,
        state: State,
        is_told: bool,
    ) -> Option<(Port, State)> {
        let row = Row {
            told: Some(state),
            is_announced: is_told,
            ..Row::new(port, state)
        };
        let before = self.rows.insert(port.gid.guid(), row)?;
        (before.told != Some(before.state)).then_some((before.port, before.state))
    }

    /// Takes a row. If it differs from what was told, it is among the next [differences](Self::differences).
    pub(super) fn set(&mut self, port: Port, state: State) {
        let is_arrival = self.has_baseline && state == State::Up;
        let row = self.rows.entry(port.gid.guid()).or_insert(Row {
            told: (!is_arrival).then_some(state),
            ..Row::new(port, state)
        });
        (row.port, row.state, row.is_confirmed) = (port, state, true);
    }

    /// The agent is about to send every row.
    pub(super) fn doubt_all(&mut self) {
        self.rows
            .values_mut()
            .for_each(|row| row.is_confirmed = false);
    }

    /// Once the agent has sent every row, gives the state `absent` to each other port that was
    /// known or is `listed`.
    pub(super) fn judge(&mut self, listed: impl Iterator<Item = Guid>, absent: State) {
        self.has_baseline = true;
        let any = self.rows.values().next();
        let prefix = any.map_or(Gid::DEFAULT_PREFIX, |row| row.port.gid.prefix());
        for guid in listed {
            let row = self.rows.entry(guid).or_insert(Row {
                is_confirmed: false,
                ..Row::new(Port::new(Gid::new(prefix, guid)), absent)
            });
            // As on a local port, a listed one that is not up to begin with is news.
            if row.state != State::Up && !row.is_announced {
                row.told = None;
            }
        }
        let rows = self.rows.values_mut();
        for row in rows.filter(|row| !row.is_confirmed && row.state != State::Down) {
            row.state = absent;
        }
    }

    /// The `wanted` ports whose state is not what was told. All then count as told.
    pub(super) fn differences(&mut self, wanted: impl Fn(Guid) -> bool) -> Vec<(Port, State)> {
        let mut differences = Vec::new();
        for (guid, row) in &mut self.rows {
            if row.told.replace(row.state) != Some(row.state) && wanted(*guid) {
                row.is_announced = true;
                differences.push((row.port, row.state));
            }
        }
        differences
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (Port, State)> {
        self.rows.values().map(|row| (row.port, row.state))
    }
}

impl Row {
    fn new(port: Port, state: State) -> Self {
        Self {
            port,
            state,
            told: None,
            is_announced: false,
            is_confirmed: true,
        }
    }
}
