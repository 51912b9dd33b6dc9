//! Where the history is read from: the journal's file, or a running daemon.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::SystemTime;

use ibwatch_client::Event;
use ibwatch_client::event::Incident;
use ibwatch_insight::Survey;

use super::local;
use super::protocol::{Filter, Summary};
use super::remote::Remote;
use crate::error::{Error, Result};
use crate::journal::{Alias, Journal, from_micros, note};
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
            Self::File { journal, .. } => local::summary(journal),
            Self::Socket(remote) => remote.borrow_mut().summary(),
        }
    }

    /// Gives `take` the events of `filter`, in order.
    pub(super) fn scan<E: From<Error>>(
        &self,
        mut filter: Filter,
        mut take: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        match self {
            Self::File { journal, .. } => {
                if let (0, Some(since)) = (filter.after, filter.since_us) {
                    let first = journal.first_since(since)?;
                    filter.after = first.map_or(filter.through, |seq| seq - 1);
                }
                local::scan(journal, &filter, |line| {
                    take(journal.parse(&line.json)?).map(|()| true)
                })
            }
            Self::Socket(remote) => {
                while filter.after < filter.through {
                    let events = remote.borrow_mut().events(&mut filter)?;
                    events.into_iter().try_for_each(&mut take)?;
                }
                Ok(())
            }
        }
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

    /// If no daemon is running, when the last one was last known to run.
    pub(super) fn unwatched_since(&self) -> Result<Option<SystemTime>> {
        match self {
            Self::File { journal, dir } => {
                let alive = journal.note(note::ALIVE)?.map(from_micros);
                Ok(alive.filter(|_| !Lock::is_held(dir)))
            }
            Self::Socket(_) => Ok(None),
        }
    }
}
