//! What a gate keeps from its hook because it is muted.
//!
//! A muted port's settled state stays as it is. Once the mute has ended, the comparison with the
//! roster finds the ports whose state differs, as it does after a gap.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::time::UNIX_EPOCH;

use ibwatch_client::event::IncidentState;
use ibwatch_client::{Event, Guid, Kind, Roster};
use ibwatch_insight::Mutes;

use super::MAX_TRACKED;
use crate::journal::Line;

/// The most incidents that wait for the end of a mute. Each can take 150 kB, and usually takes 1 kB.
const MAX_INCIDENTS: usize = 8192;

/// The mutes of a snapshot. They are prepared only when a port is looked up.
#[derive(Debug)]
pub(in crate::hooks) struct Muted<'a> {
    roster: &'a Roster,
    mutes: OnceCell<Mutes>,
}

impl<'a> Muted<'a> {
    pub(in crate::hooks) fn new(roster: &'a Roster) -> Self {
        let mutes = OnceCell::new();
        Self { roster, mutes }
    }

    pub(in crate::hooks) fn has_port(&self, guid: Guid) -> bool {
        self.mutes()
            .is_some_and(|mutes| mutes.covers_death(self.roster, guid))
    }

    fn has_event(&self, kind: &Kind) -> bool {
        self.mutes()
            .is_some_and(|mutes| mutes.covers(self.roster, kind))
    }

    /// A mute holds until its `unmuted`, whatever the clock says, because that event is what makes
    /// the gate look again.
    fn mutes(&self) -> Option<&Mutes> {
        self.roster.mutes().next()?;
        Some(
            self.mutes
                .get_or_init(|| Mutes::of(self.roster, UNIX_EPOCH)),
        )
    }
}

/// What has happened during a mute, and is still so.
#[derive(Debug, Default)]
pub(super) struct Withheld {
    /// The ports that are down. They have not died together, so the breaker never counts them.
    deaths: HashSet<Guid>,
    /// The newest event of each incident, by id.
    incidents: BTreeMap<u64, (Kind, Line)>,
}

impl Withheld {
    pub(super) fn add_death(&mut self, guid: Guid) {
        if self.deaths.len() < MAX_TRACKED {
            self.deaths.insert(guid);
        }
    }

    /// Forgets a port's death. Returns whether it was withheld.
    pub(super) fn take_death(&mut self, guid: Guid) -> bool {
        self.deaths.remove(&guid)
    }

    /// Takes an event that the hook wants, and that changes no port. Returns whether it is to pass.
    pub(super) fn admits(&mut self, event: &Event, line: &Line) -> bool {
        let Kind::Incident(incident) = &event.kind else {
            return !event.muted;
        };
        let had_earlier = self.incidents.remove(&incident.id).is_some();
        let has_come_and_gone = had_earlier && incident.state != IncidentState::Open;
        if event.muted && !has_come_and_gone && self.incidents.len() < MAX_INCIDENTS {
            let entry = (event.kind.clone(), line.clone());
            self.incidents.insert(incident.id, entry);
        }
        !event.muted
    }

    /// Removes and returns the incidents that are no longer muted.
    pub(super) fn take_incidents(&mut self, muted: &Muted) -> Vec<Line> {
        let mut lines = Vec::new();
        self.incidents.retain(|_, (kind, line)| {
            let is_muted = muted.has_event(kind);
            lines.extend((!is_muted).then(|| line.clone()));
            is_muted
        });
        lines
    }
}
