//! Queries of the journal's events, for `ibwatch log`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ibwatch_client::{Event, Guid, Kind, Matches, Node, State, Target, TargetSet};

use super::backend::Backend;
use super::protocol::{Filter, GuidText};
use super::remote::Remote;
use crate::error::{Error, Result};
use crate::journal::{Alias, Journal, SpanKind, from_micros, subject_of, to_micros};

/// The kinds that say when the history is incomplete.
const BLIND: [&str; 4] = ["gap", "synced", "lost", "not_stored"];

/// A working daemon writes its journal every ten seconds.
const STALLED_AFTER: Duration = Duration::from_secs(60);

/// Says that the journal lacks the newest events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Behind {
    /// From when.
    pub since: SystemTime,
    /// How many events it has refused; `None` if its daemon has stopped writing without saying why.
    pub events: Option<u64>,
}

/// Which events are wanted. The default is all except rows, such as `port_state`.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The earliest time.
    pub since: Option<SystemTime>,
    /// The latest time.
    pub until: Option<SystemTime>,
    /// If there are any, only events about these ports and groups.
    pub targets: Vec<Target>,
    /// If there are any, only events of these kinds.
    pub kinds: Vec<String>,
}

impl Query {
    /// Whether `event` is of a wanted kind. [`History::read`] gives those that mark the blind
    /// periods in any case.
    pub fn wants(&self, event: &Event) -> bool {
        match event.kind.name() {
            _ if self.kinds.is_empty() => !event.kind.is_row(),
            kind => self.kinds.iter().any(|wanted| wanted == kind),
        }
    }

    /// The index knows only GUIDs, and a port may have had a LID or a name only for a while.
    fn admits(&self) -> impl Fn(&Event) -> bool {
        let listed = TargetSet::new(&self.targets);
        let has_guids = self.targets.iter().any(|target| target.guid().is_some());
        let is_named = move |event: &Event| match (event.kind.peer(), event.kind.mgid()) {
            _ if listed.is_empty() => true,
            (Some(peer), _) => listed.has_port(peer) || has_guids && !event.extra.is_empty(),
            (_, Some(mgid)) => listed.has_group(mgid),
            _ => true,
        };
        move |event| BLIND.contains(&event.kind.name()) || self.wants(event) && is_named(event)
    }
}

fn needs_aliases(target: &Target) -> bool {
    matches!(target, Target::Name(_) | Target::Lid(_))
}

/// A read-only journal, whether or not its daemon is running.
#[derive(Debug)]
pub struct History {
    pub(super) backend: Backend,
}

impl History {
    /// Opens the journal in a state folder. It needs no permission to write.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let backend = Backend::File {
            journal: Journal::read_only(state_dir)?,
            dir: state_dir.into(),
        };
        Ok(Self { backend })
    }

    /// Reads the journal of the daemon that listens on `socket`. It needs no access to the state
    /// folder. Every method fails once that daemon has stopped.
    pub fn connect(socket: &Path) -> Result<Self> {
        let backend = Backend::Socket(Remote::connect(socket)?.into());
        // An older daemon refuses this.
        backend.summary()?;
        Ok(Self { backend })
    }

    /// Gives `take` the events of `query` that come after the sequence number `after`, in order,
    /// and returns the number up to which it has looked.
    pub fn read<E: From<Error>>(
        &self,
        query: &Query,
        after: u64,
        mut take: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        let through = self.backend.summary()?.last_seq;
        if after >= through {
            return Ok(through);
        }
        let mut kinds = match query.targets.is_empty() {
            true => query.kinds.clone(),
            false => Vec::new(),
        };
        if !query.targets.is_empty() || !query.kinds.is_empty() {
            kinds.extend(BLIND.map(String::from));
        }
        let (guids, admits) = (self.guids(&query.targets)?, query.admits());
        let filter = Filter {
            after,
            through,
            since_us: query.since.map(to_micros),
            until_us: query.until.map(to_micros),
            guids: guids.into_iter().map(GuidText).collect(),
            kinds,
        };
        self.backend.scan(filter, |event| match admits(&event) {
            true => take(event).map(|()| true),
            false => Ok(true),
        })?;
        Ok(through)
    }

    /// Every port that one of `targets` names, or has named.
    pub fn guids(&self, targets: &[Target]) -> Result<BTreeSet<Guid>> {
        let mut guids = BTreeSet::new();
        for target in targets {
            match target {
                Target::Group(mgid) => _ = guids.insert(subject_of(*mgid)),
                _ => guids.extend(target.guid()),
            }
        }
        let named = self.aliases_of(targets)?;
        guids.extend(named.nodes().iter().map(|node| node.peer.guid));
        Ok(guids)
    }

    /// The names and LIDs among `targets` that no port in the journal has had.
    pub fn unmatched<'a>(&self, targets: &'a [Target]) -> Result<Vec<&'a Target>> {
        let named = self.aliases_of(targets)?;
        let is_unmatched =
            |target: &&Target| needs_aliases(target) && named.positions(target).is_empty();
        Ok(targets.iter().filter(is_unmatched).collect())
    }

    fn aliases_of(&self, targets: &[Target]) -> Result<Matches> {
        let aliases = match targets.iter().any(needs_aliases) {
            true => self.backend.aliases()?,
            false => Vec::new(),
        };
        let as_node = |alias: &Alias| Node::new(alias.to_peer(), State::Unknown);
        Ok(Matches::new(targets, &mut aliases.iter().map(as_node)))
    }

    /// The gaps that opened before `time` and were still open then.
    pub fn gaps_open_at(&self, time: SystemTime) -> Result<Vec<Event>> {
        self.open_at(SpanKind::Gap, time)
    }

    /// The gaps that are open now.
    pub fn open_gaps(&self) -> Result<Vec<Event>> {
        let spans = self.backend.spans(SpanKind::Gap, Some(i64::MAX), None)?;
        Ok(spans.into_iter().map(|span| span.event).collect())
    }

    /// Whether any daemon has ever synced with its fabric.
    pub fn has_synced(&self) -> Result<bool> {
        let summary = self.backend.summary()?;
        let mut found = summary.trimmed_before_us.is_some();
        if !found {
            let filter = Filter::of_kinds(vec!["synced".into()], summary.last_seq);
            self.backend.scan(filter, |_| {
                found = true;
                Ok::<_, Error>(false)
            })?;
        }
        Ok(found)
    }

    /// The events that opened the spans which began before `time` and were still open then.
    pub(super) fn open_at(&self, kind: SpanKind, time: SystemTime) -> Result<Vec<Event>> {
        let time = to_micros(time);
        let spans = self.backend.spans(kind, Some(time), Some(time - 1))?;
        Ok(spans.into_iter().map(|span| span.event).collect())
    }

    /// Whether events of the query's period may be missing: nobody was watching, or they were lost.
    pub fn has_holes(&self, query: &Query) -> Result<bool> {
        if let Some(since) = query.since
            && !self.gaps_open_at(since)?.is_empty()
        {
            return Ok(true);
        }
        self.has_holes_marked(query, &["gap", "lost", "not_stored"])
    }

    /// Whether events of the query's period were lost, or the journal ends before the period does.
    pub(super) fn has_holes_besides_gaps(&self, query: &Query) -> Result<bool> {
        self.has_holes_marked(query, &["lost", "not_stored"])
    }

    fn has_holes_marked(&self, query: &Query, kinds: &[&str]) -> Result<bool> {
        let is_before_end = |time| query.until.is_none_or(|until| time < until);
        let behind_since = self.behind()?.map(|behind| behind.since);
        let ends = [self.unwatched_since()?, behind_since];
        if ends.into_iter().flatten().any(is_before_end) {
            return Ok(true);
        }
        // A hole is marked at its end, which may be after the period's.
        let kinds = kinds.iter().map(|&kind| kind.into()).collect();
        let mut marks = Filter::of_kinds(kinds, self.backend.summary()?.last_seq);
        marks.since_us = query.since.map(to_micros);
        let mut found = false;
        self.backend.scan(marks, |event| {
            found = is_before_end(match event.kind {
                Kind::NotStored { since, .. } => since,
                _ => event.time,
            });
            Ok::<_, Error>(!found)
        })?;
        Ok(found)
    }

    /// Whether the journal lacks the newest events, as while its disk is full.
    pub fn behind(&self) -> Result<Option<Behind>> {
        let refused = self.backend.summary()?.not_stored.map(|hole| Behind {
            since: from_micros(hole.since_us),
            events: Some(hole.count),
        });
        let stalled = self.backend.last_write()?.and_then(|(since, is_running)| {
            let is_stalled = is_running && since.elapsed().is_ok_and(|age| age > STALLED_AFTER);
            let events = None;
            is_stalled.then_some(Behind { since, events })
        });
        Ok(refused.or(stalled))
    }

    /// Whether the journal is of a simulated fabric.
    pub fn is_simulated(&self) -> Result<bool> {
        Ok(self.backend.summary()?.simulated)
    }

    /// If no daemon is running, when the last one was last known to run.
    pub fn unwatched_since(&self) -> Result<Option<SystemTime>> {
        let last_write = self.backend.last_write()?;
        Ok(last_write.and_then(|(time, is_running)| (!is_running).then_some(time)))
    }

    /// The time of the oldest event, if older ones have been deleted.
    pub fn trimmed_before(&self) -> Result<Option<SystemTime>> {
        Ok(self.backend.summary()?.trimmed_before_us.map(from_micros))
    }
}
