//! Where the history is read from: the journal's file, or a running daemon.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::SystemTime;

use ibwatch_client::event::Incident;
use ibwatch_client::{Event, Roster};
use ibwatch_insight::Survey;

use super::cables::{RateRow, rate_rows};
use super::local;
use super::protocol::{Filter, Summary};
use super::remote::Remote;
use crate::error::{Error, Result};
use crate::journal::{Alias, Journal, Span, SpanBuilder, SpanFilter, SpanKind, from_micros, note};
use crate::state_dir::Lock;
use crate::survey;

#[derive(Debug)]
pub(super) enum Backend {
    File { journal: Journal, dir: PathBuf },
    Socket(RefCell<Remote>),
}

impl Backend {
    pub(super) fn summary(&self) -> Result<Summary> {
        match self {
            Self::File { journal, dir } => local::summary(journal, |last| Lock::hole(dir, last)),
            Self::Socket(remote) => remote.borrow_mut().summary(),
        }
    }

    /// Gives `take` the events of `filter` in order, until it returns `false`.
    pub(super) fn scan<E: From<Error>>(
        &self,
        mut filter: Filter,
        mut take: impl FnMut(Event) -> Result<bool, E>,
    ) -> Result<(), E> {
        match self {
            Self::File { journal, .. } => {
                local::scan(journal, &filter, |line| take(journal.parse(&line.json)?))
            }
            Self::Socket(remote) => {
                while filter.after < filter.through {
                    let events = remote.borrow_mut().events(&mut filter)?;
                    for event in events {
                        if !take(event)? {
                            return Ok(());
                        }
                    }
                }
                Ok(())
            }
        }
    }

    /// The spans that were open at some time of a period, in the order of their opening.
    pub(super) fn spans(
        &self,
        kind: SpanKind,
        since_us: Option<i64>,
        until_us: Option<i64>,
    ) -> Result<Vec<Span>> {
        let summary = self.summary()?;
        let derived = (!summary.has_spans).then(|| self.derive_spans(kind, summary.last_seq));
        let derived = derived.transpose()?;
        let mut all: Vec<Span> = Vec::new();
        loop {
            let filter = SpanFilter {
                kind,
                since_us,
                until_us,
                after: all.last().map_or(0, |span| span.id),
            };
            let page = match (&derived, self) {
                (Some(journal), _) | (None, Self::File { journal, .. }) => journal.spans(filter)?,
                (None, Self::Socket(remote)) => remote.borrow_mut().spans(filter)?,
            };
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// Does in memory what upgrading a journal of version 1 would do.
    fn derive_spans(&self, kind: SpanKind, through: u64) -> Result<Journal> {
        let roster = match self {
            Self::File { journal, .. } => journal.roster()?,
            Self::Socket(_) => {
                let mut roster = Roster::default();
                roster.restore_incidents(self.open_incidents()?, 0);
                roster
            }
        };
        let journal = Journal::in_memory()?;
        let mut builder = SpanBuilder::new(&journal);
        let filter = Filter::of_kinds(SpanBuilder::events(&[kind]), through);
        self.scan(filter, |event| builder.add(&event).map(|()| true))?;
        // The socket does not say which gaps are open.
        if matches!(self, Self::File { .. }) || matches!(kind, SpanKind::Incident) {
            builder.finish(&roster)?;
        }
        Ok(journal)
    }

    pub(super) fn aliases(&self) -> Result<Vec<Alias>> {
        match self {
            Self::File { journal, .. } => journal.aliases(None, u32::MAX),
            Self::Socket(remote) => remote.borrow_mut().aliases(),
        }
    }

    pub(super) fn open_incidents(&self) -> Result<Vec<Incident>> {
        match self {
            Self::File { journal, .. } => Ok(journal.note(note::INCIDENTS)?.unwrap_or_default().1),
            Self::Socket(remote) => remote.borrow_mut().open_incidents(),
        }
    }

    /// The fabric as it was last known.
    pub(super) fn survey(&self) -> Result<Survey> {
        match self {
            Self::File { journal, .. } => Ok(survey::last_known(&journal.roster()?)),
            Self::Socket(remote) => remote.borrow_mut().survey(),
        }
    }

    /// The cables whose rates are known.
    pub(super) fn rates(&self) -> Result<Vec<RateRow>> {
        match self {
            Self::File { journal, .. } => Ok(rate_rows(&journal.roster()?).collect()),
            Self::Socket(remote) => remote.borrow_mut().rates(),
        }
    }

    /// When a daemon last wrote the journal, and whether one is running. `None` on a socket, where
    /// only a working daemon answers.
    pub(super) fn last_write(&self) -> Result<Option<(SystemTime, bool)>> {
        match self {
            Self::File { journal, dir } => {
                let alive = journal.note(note::ALIVE)?.map(from_micros);
                Ok(alive.map(|time| (time, Lock::is_held(dir))))
            }
            Self::Socket(_) => Ok(None),
        }
    }
}
