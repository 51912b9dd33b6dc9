//! What happened: queries of the journal, for `ibwatch log`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ibwatch_client::{Event, Guid, Kind, Target};

use crate::error::{Error, Result};
use crate::feed::Line;
use crate::journal::{Journal, Page, from_micros, note, subject_of, to_micros};
use crate::state_dir::Lock;

/// The kinds that say when the history is incomplete.
const BLIND: [&str; 4] = ["gap", "synced", "lost", "not_stored"];

/// Which events are wanted. The default is all of them but the rows of the roster.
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
            kind if self.kinds.is_empty() => kind != "port_state",
            kind => self.kinds.iter().any(|wanted| wanted == kind),
        }
    }

    /// The index knows only GUIDs, and a LID or a name may have been a port's for just a while.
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

/// A journal, opened to be read while its daemon runs or after it has died.
#[derive(Debug)]
pub struct History {
    pub(crate) journal: Journal,
    dir: PathBuf,
}

impl History {
    /// Opens the journal in a state folder. It needs no permission to write.
    pub fn open(state_dir: &Path) -> Result<Self> {
        Ok(Self {
            journal: Journal::read_only(state_dir)?,
            dir: state_dir.into(),
        })
    }

    /// Gives `take` the events of `query` that come after the sequence number `after`, in order,
    /// and returns the number up to which it has looked.
    pub fn read<E: From<Error>>(
        &self,
        query: &Query,
        after: u64,
        mut take: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        let through = self.journal.last_seq()?;
        let mut page = Page::between(after, through);
        page.times.1 = query.until.map_or(i64::MAX, to_micros);
        if let Some(since) = query.since.map(to_micros) {
            page.times.0 = since;
            if after == 0 {
                page.after = self
                    .journal
                    .first_since(since)?
                    .map_or(through, |seq| seq - 1);
            }
        }
        let mut offer = |line: Line| match self.journal.parse(&line.json)? {
            event if query.admits(&event) => take(event),
            _ => Ok(()),
        };
        if page.after >= through {
            return Ok(through);
        }
        if let Some(candidates) = self.candidates(query, page)? {
            for seq in candidates {
                self.journal.event(seq, page)?.map(&mut offer).transpose()?;
            }
            return Ok(through);
        }
        loop {
            let lines = self.journal.events(page)?;
            let Some(last) = lines.last() else {
                return Ok(through);
            };
            page.after = last.seq;
            lines.into_iter().try_for_each(&mut offer)?;
        }
    }

    /// The events that an index picks out, or `None` if all must be looked at.
    fn candidates(&self, query: &Query, page: Page) -> Result<Option<Vec<u64>>> {
        let mut kinds = BTreeSet::from(BLIND);
        let mut found = Vec::new();
        if !query.targets.is_empty() {
            for guid in self.guids(&query.targets)? {
                found.extend(self.journal.about(guid, page)?);
            }
        } else if !query.kinds.is_empty() {
            kinds.extend(query.kinds.iter().map(String::as_str));
        } else {
            return Ok(None);
        }
        for kind in kinds {
            found.extend(self.journal.of_kind(kind, page)?);
        }
        found.sort_unstable();
        found.dedup();
        Ok(Some(found))
    }

    /// Every port that has gone by one of `targets`.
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
            let aliases = self.journal.aliases()?.into_iter();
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
        Ok(self.journal.note(note::SIMULATED)?.unwrap_or(false))
    }

    /// If no daemon is running, when the last one is known to have been.
    pub fn unwatched_since(&self) -> Result<Option<SystemTime>> {
        let alive = self.journal.note(note::ALIVE)?.map(from_micros);
        Ok(alive.filter(|_| !Lock::is_held(&self.dir)))
    }

    /// The time of the oldest event, if older ones have been deleted.
    pub fn trimmed_before(&self) -> Result<Option<SystemTime>> {
        let expired @ 1.. = self.journal.expired()? else {
            return Ok(None);
        };
        let oldest = self.journal.events(Page::between(expired, u64::MAX))?;
        let event = oldest
            .first()
            .map(|line| self.journal.parse::<Event>(&line.json));
        Ok(event.transpose()?.map(|event| event.time))
    }
}
