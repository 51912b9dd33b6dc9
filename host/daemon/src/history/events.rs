//! Queries of the journal's events, for `ibwatch log`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use ibwatch_client::{Event, Guid, Kind, Target};

use super::backend::Backend;
use super::protocol::{Filter, GuidText};
use super::remote::Remote;
use crate::error::{Error, Result};
use crate::journal::{Alias, Journal, from_micros, subject_of, to_micros};

/// The kinds that say when the history is incomplete.
const BLIND: [&str; 4] = ["gap", "synced", "lost", "not_stored"];

/// Which events are wanted. The default is all except `port_state` and `cable_state`.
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
            kind if self.kinds.is_empty() => !matches!(kind, "port_state" | "cable_state"),
            kind => self.kinds.iter().any(|wanted| wanted == kind),
        }
    }

    /// The index knows only GUIDs, and a port may have had a LID or a name only for a while.
    fn admits(&self, event: &Event) -> bool {
        let is_named = |target: &Target| match (event.kind.peer(), event.kind.mgid()) {
            (Some(peer), _) => {
                target.matches(peer) || target.guid().is_some() && !event.extra.is_empty()
            }
            (_, Some(mgid)) => *target == Target::Group(mgid),
            _ => true,
        };
        BLIND.contains(&event.kind.name())
            || self.wants(event) && (self.targets.is_empty() || self.targets.iter().any(is_named))
    }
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
        let guids = self.guids(&query.targets)?;
        let filter = Filter {
            after,
            through,
            since_us: query.since.map(to_micros),
            until_us: query.until.map(to_micros),
            guids: guids.into_iter().map(GuidText).collect(),
            kinds,
        };
        self.backend
            .scan(filter, |event| match query.admits(&event) {
                true => take(event),
                false => Ok(()),
            })?;
        Ok(through)
    }

    /// Every port that one of `targets` names, or has named.
    pub fn guids(&self, targets: &[Target]) -> Result<BTreeSet<Guid>> {
        let (mut guids, mut others) = (BTreeSet::new(), Vec::new());
        for target in targets {
            match (target, target.guid()) {
                (Target::Group(mgid), _) => _ = guids.insert(subject_of(*mgid)),
                (_, Some(guid)) => _ = guids.insert(guid),
                (_, None) => others.push(target),
            }
        }
        if !others.is_empty() {
            let aliases = self.backend.aliases()?;
            let aliases = aliases.iter().map(Alias::to_peer);
            let named = aliases.filter(|peer| others.iter().any(|target| target.matches(peer)));
            guids.extend(named.map(|peer| peer.guid));
        }
        Ok(guids)
    }

    /// The gaps that opened before `time` and were still open then.
    pub fn gaps_open_at(&self, time: SystemTime) -> Result<Vec<Event>> {
        let mut open = std::collections::BTreeMap::new();
        let query = Query {
            until: time.checked_sub(std::time::Duration::from_micros(1)),
            kinds: vec!["handover".into(), "retired".into()],
            ..Query::default()
        };
        self.read(&query, 0, |event| {
            match &event.kind {
                Kind::Gap { .. } => _ = open.entry(event.origin.clone()).or_insert(event),
                Kind::Synced { .. } | Kind::Retired { .. } => _ = open.remove(&event.origin),
                Kind::Handover { from, .. } => {
                    let gap = open.remove(from);
                    open.extend(gap.map(|gap| (event.origin.clone(), gap)));
                }
                _ => {}
            }
            Ok::<_, Error>(())
        })?;
        let mut gaps: Vec<_> = open.into_values().collect();
        gaps.sort_by_key(|gap| gap.seq);
        Ok(gaps)
    }

    /// Whether events of the query's period may be missing: nobody was watching, or they were lost.
    pub fn has_holes(&self, query: &Query) -> Result<bool> {
        let is_before_end = |time| query.until.is_none_or(|until| time < until);
        let mut found = self.unwatched_since()?.is_some_and(is_before_end);
        if let Some(since) = query.since {
            found |= !self.gaps_open_at(since)?.is_empty();
        }
        // A hole is marked at its end, which may be after the period's.
        let marks = Query {
            since: query.since,
            kinds: vec!["gap".into()],
            ..Query::default()
        };
        self.read(&marks, 0, |event| {
            found |= match event.kind {
                Kind::Gap { .. } | Kind::Lost { .. } => is_before_end(event.time),
                Kind::NotStored { since, .. } => is_before_end(since),
                _ => false,
            };
            Ok::<_, Error>(())
        })?;
        Ok(found)
    }

    /// Whether the journal is of a simulated fabric.
    pub fn is_simulated(&self) -> Result<bool> {
        Ok(self.backend.summary()?.simulated)
    }

    /// If no daemon is running, when the last one was last known to run.
    pub fn unwatched_since(&self) -> Result<Option<SystemTime>> {
        self.backend.unwatched_since()
    }

    /// The time of the oldest event, if older ones have been deleted.
    pub fn trimmed_before(&self) -> Result<Option<SystemTime>> {
        Ok(self.backend.summary()?.trimmed_before_us.map(from_micros))
    }
}
