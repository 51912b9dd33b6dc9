//! What a gate keeps from its hook because it is muted.
//!
//! A muted port's settled state stays as it is. Once the mute has ended, the comparison with the
//! roster finds the ports whose state differs, as it does after a gap.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::time::UNIX_EPOCH;

use ibwatch_client::event::{IncidentState, Problem, ProblemKind};
use ibwatch_client::{Event, Guid, Kind, Roster};
use ibwatch_insight::Mutes;

use super::MAX_TRACKED;
use crate::journal::Line;

/// The most events that wait for the end of a mute. Each usually takes 1 kB, and an incident's can
/// take 150 kB.
const MAX_EVENTS: usize = 8192;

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

type Ends = [(Guid, u8); 2];

/// An incident, or one kind of problem of one cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Incident(u64),
    Degraded(Ends),
    Errors(Ends),
    Flapping(Ends),
}

impl Subject {
    /// What an event is about, and whether that is open after it.
    fn of(kind: &Kind) -> Option<(Self, bool)> {
        Some(match kind {
            Kind::Incident(it) => (Self::Incident(it.id), it.state == IncidentState::Open),
            Kind::CableDegraded(it) => (Self::Degraded(it.cable.ends()), true),
            Kind::CableRestored(it) => (Self::Degraded(it.cable.ends()), false),
            Kind::CableErrors(it) => (Self::Errors(it.cable.ends()), true),
            Kind::Flapping { cable, .. } => (Self::Flapping(cable.ends()), true),
            _ => return None,
        })
    }

    fn of_problem(problem: &Problem) -> Option<Self> {
        let ends = problem.cable.as_ref()?.ends();
        match problem.kind {
            ProblemKind::Degraded => Some(Self::Degraded(ends)),
            ProblemKind::Errors => Some(Self::Errors(ends)),
            ProblemKind::Flapping => Some(Self::Flapping(ends)),
            _ => None,
        }
    }

    fn has_closing_event(self) -> bool {
        matches!(self, Self::Incident(_) | Self::Degraded(_))
    }
}

/// What has happened during a mute, and is still so.
#[derive(Debug, Default)]
pub(super) struct Withheld {
    /// The ports that are down. They have not died together, so the breaker never counts them.
    deaths: HashSet<Guid>,
    /// The newest event of each subject, with its line if the hook wants it.
    newest: HashMap<Subject, (Kind, Option<Line>)>,
    /// What the hook may have got as open, and so must get as closed. An event that opens cannot
    /// show this, because it comes again when an incident grows or a rate changes.
    given: HashSet<Subject>,
    /// Whether `given` has what was open before the first event.
    has_read_roster: bool,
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

    /// Takes an event that changes no port. Returns whether it is to pass now.
    ///
    /// An event that the hook does not want counts too: it may end what a withheld one began.
    pub(super) fn admits(&mut self, event: &Event, line: &Line, is_wanted: bool) -> bool {
        if let Some((subject, is_open)) = Subject::of(&event.kind) {
            self.newest.remove(&subject);
            if event.muted {
                self.withhold(subject, is_open, &event.kind, is_wanted.then_some(line));
            } else {
                self.set_given(subject, is_open);
            }
        }
        is_wanted && !event.muted
    }

    fn withhold(&mut self, subject: Subject, is_open: bool, kind: &Kind, line: Option<&Line>) {
        if !self.has_read_roster {
            self.set_given(subject, true);
        }
        let may_be_given = self.given.contains(&subject) || self.given.len() >= MAX_TRACKED;
        if (is_open || may_be_given) && self.newest.len() < MAX_EVENTS {
            self.newest.insert(subject, (kind.clone(), line.cloned()));
        }
    }

    fn set_given(&mut self, subject: Subject, is_open: bool) {
        if !is_open {
            self.given.remove(&subject);
        } else if subject.has_closing_event() && self.given.len() < MAX_TRACKED {
            self.given.insert(subject);
        }
    }

    /// Events were missed, so the hook may have got more than is known here.
    pub(super) fn reset(&mut self) {
        self.has_read_roster = false;
    }

    /// Removes and returns the events that are no longer muted, oldest first.
    pub(super) fn take_unmuted(&mut self, muted: &Muted) -> Vec<Line> {
        let roster = muted.roster;
        let incidents = roster.incidents().map(|it| Subject::Incident(it.id));
        let problems = roster.problems().filter_map(Subject::of_problem);
        let open: HashSet<_> = incidents.chain(problems).collect();
        if !std::mem::replace(&mut self.has_read_roster, true) {
            open.iter()
                .for_each(|&subject| self.set_given(subject, true));
        }
        let unmuted = self
            .newest
            .extract_if(|_, (kind, _)| !muted.has_event(kind));
        let mut lines = Vec::new();
        for (subject, (kind, line)) in Vec::from_iter(unmuted) {
            let is_open = Subject::of(&kind).is_some_and(|(_, is_open)| is_open);
            // A cable's problem can close without an event.
            if !is_open || open.contains(&subject) {
                self.set_given(subject, is_open);
                lines.extend(line);
            }
        }
        lines.sort_by_key(|line| line.seq);
        lines
    }
}
