//! Saves a hook's settled states, and carries on while the disk fails or hangs.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ibwatch_client::Guid;

use super::settled::{Restored, Settled};
use super::state_file::{Row, StateFile};
use crate::logger::Logger;
use crate::worker::{Pending, Worker};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Saver {
    path: PathBuf,
    pub(super) file: Worker<StateFile>,
    /// A write that the disk has not answered in time. Nothing waits for the disk until it has.
    late: Option<Pending<io::Result<()>>>,
    /// The changes that the worker has yet to get.
    unsent: BTreeMap<Guid, Option<Settled>>,
    /// Whether a run depends on one of them.
    is_before_run: bool,
    /// When to try again after a failure.
    due_at: Option<Instant>,
    is_failing: bool,
    has_saved: bool,
}

impl Saver {
    /// Also returns what an earlier daemon has saved, if one has.
    pub(super) fn open(path: PathBuf, logger: &Logger) -> io::Result<(Self, Option<Restored>)> {
        let (file, restored) = StateFile::open(path.clone());
        if file.is_lost() {
            logger.warn(
                format_args!("{} is empty or damaged", path.display()),
                "its hook gets the state of each of its ports again",
            );
        }
        let saver = Self {
            path,
            file: Worker::start("hook-state", file)?,
            late: None,
            unsent: BTreeMap::new(),
            is_before_run: false,
            due_at: None,
            is_failing: false,
            has_saved: false,
        };
        Ok((saver, restored))
    }

    /// `before_run` says that the hook is about to get an event about one of these ports.
    pub(super) fn save(&mut self, now: Instant, rows: Vec<Row>, before_run: bool, logger: &Logger) {
        let is_first = !std::mem::replace(&mut self.has_saved, true);
        if !is_first && rows.is_empty() && self.due_at.is_none_or(|due| now < due) {
            return;
        }
        self.unsent.extend(rows);
        self.is_before_run |= before_run;
        self.late.take_if(|late| late.poll().is_some());
        if self.late.is_some() {
            self.due_at = Some(now + RETRY_AFTER);
            return;
        }
        let rows = std::mem::take(&mut self.unsent).into_iter().collect();
        let before_run = std::mem::take(&mut self.is_before_run);
        let pending = self.file.submit(move |file| file.save(rows, before_run));
        let answer = pending.wait().inspect_err(|_| self.late = Some(pending));
        let (result, path) = (answer.and_then(|saved| saved), self.path.display());
        self.due_at = result.is_err().then(|| now + RETRY_AFTER);
        match (std::mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => logger.warn(
                format_args!("cannot write {path}: {error}"),
                "its hook still runs, and after a restart may get every port's state; look at the disk",
            ),
            (true, Ok(())) => logger.note(format_args!("{path} is being written again")),
            _ => {}
        }
    }
}
