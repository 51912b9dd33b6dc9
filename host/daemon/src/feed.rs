//! The fan-out: recent events in memory, older ones from the journal, and a cursor for each reader.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::journal::{Journal, Line, Page};
use crate::sync::lock;

/// How many events stay in memory. For those that the disk refused, it is the only copy.
const MAX_RECENT: usize = 16_384;
/// The most events that one step gives.
const MAX_STEP: usize = 1024;

/// The daemon's events, once the journal has them or has refused them.
#[derive(Debug)]
pub struct Feed {
    state_dir: PathBuf,
    recent: Mutex<Recent>,
    changed: Condvar,
    cursors: Mutex<BTreeMap<String, u64>>,
}

#[derive(Debug, Default)]
struct Recent {
    /// Every event after `after`.
    lines: VecDeque<Line>,
    after: u64,
    head: u64,
    ended: bool,
}

impl Feed {
    pub(crate) fn new(state_dir: PathBuf, head: u64, cursors: BTreeMap<String, u64>) -> Self {
        Self {
            state_dir,
            recent: Mutex::new(Recent {
                head,
                after: head,
                ..Recent::default()
            }),
            changed: Condvar::new(),
            cursors: Mutex::new(cursors),
        }
    }

    /// The sequence number of the newest event.
    pub fn head(&self) -> u64 {
        lock(&self.recent).head
    }

    /// Reads every event after `after`, those of earlier daemons included.
    pub fn follow(&self, after: u64) -> FeedReader<'_> {
        FeedReader {
            feed: self,
            after,
            journal: None,
        }
    }

    /// How far the consumer `name` has read, in this daemon or an earlier one.
    pub fn cursor(&self, name: &str) -> Option<u64> {
        lock(&self.cursors).get(name).copied()
    }

    /// Notes that the consumer `name` is done with every event up to `seq`. The journal has it
    /// within a second.
    pub fn set_cursor(&self, name: &str, seq: u64) {
        lock(&self.cursors).insert(name.into(), seq);
    }

    pub(crate) fn retain_cursors(&self, keep: impl Fn(&str) -> bool) {
        lock(&self.cursors).retain(|name, _| keep(name));
    }

    pub(crate) fn cursors(&self) -> BTreeMap<String, u64> {
        lock(&self.cursors).clone()
    }

    pub(crate) fn publish(&self, lines: impl IntoIterator<Item = Line>) {
        let mut recent = lock(&self.recent);
        for line in lines {
            if recent.lines.len() == MAX_RECENT
                && let Some(oldest) = recent.lines.pop_front()
            {
                recent.after = oldest.seq;
            }
            recent.head = line.seq;
            recent.lines.push_back(line);
        }
        drop(recent);
        self.changed.notify_all();
    }

    /// No more events will come.
    pub(crate) fn end(&self) {
        lock(&self.recent).ended = true;
        self.changed.notify_all();
    }
}

/// One reader of the [`Feed`]. However slow it is, it costs the daemon no memory.
#[derive(Debug)]
pub struct FeedReader<'a> {
    feed: &'a Feed,
    after: u64,
    /// Open only while it is catching up.
    journal: Option<Journal>,
}

/// What a [`FeedReader`] finds next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// At least one event, in order.
    Events(Vec<Line>),
    /// Up to this many events are gone: too old, or never stored. The state of ports may differ.
    Missed(u64),
    /// Nothing came in time.
    Idle,
    /// The daemon is stopping, and every event has been read.
    End,
}

impl FeedReader<'_> {
    /// The sequence number up to which it has read.
    pub fn position(&self) -> u64 {
        self.after
    }

    /// The next events, for which it waits at most `timeout`.
    pub fn next(&mut self, timeout: Duration) -> Step {
        self.next_through(u64::MAX, timeout)
    }

    /// Like [`next`](Self::next), but goes no further than `last`, which is above the position.
    pub(crate) fn next_through(&mut self, last: u64, timeout: Duration) -> Step {
        let is_idle = |recent: &mut Recent| recent.head <= self.after && !recent.ended;
        let recent = lock(&self.feed.recent);
        let woken = self
            .feed
            .changed
            .wait_timeout_while(recent, timeout, is_idle);
        let recent = woken.unwrap_or_else(PoisonError::into_inner).0;
        if self.after < recent.after {
            let through = recent.after.min(last);
            drop(recent);
            return self.catch_up(through);
        }
        let start = recent.lines.partition_point(|line| line.seq <= self.after);
        let due = recent.lines.range(start..).take(MAX_STEP);
        let lines: Vec<_> = due.take_while(|line| line.seq <= last).cloned().collect();
        let ended = recent.ended;
        drop(recent);
        self.journal = None;
        match lines.last() {
            Some(newest) => self.after = newest.seq,
            None if ended => return Step::End,
            None => return Step::Idle,
        }
        Step::Events(lines)
    }

    fn catch_up(&mut self, through: u64) -> Step {
        if self.journal.is_none() {
            self.journal = Journal::read_only(&self.feed.state_dir).ok();
        }
        // What cannot be read is missed, and reported as such.
        let page = Page::between(self.after, through);
        let lines = self
            .journal
            .as_ref()
            .and_then(|journal| journal.events(page).ok());
        let mut lines = lines.unwrap_or_default();
        let expired = self
            .journal
            .as_ref()
            .and_then(|journal| journal.expired().ok());

        let mut previous = self.after;
        let follows = |line: &&Line| {
            let is_next = line.seq == previous + 1
                || (expired.is_some_and(|expired| previous >= expired) && follows_a_crash(line));
            previous = line.seq;
            is_next
        };
        match lines.iter().take_while(follows).count() {
            0 => {
                let resume = lines.first().map_or(through, |line| line.seq - 1);
                Step::Missed(resume - std::mem::replace(&mut self.after, resume))
            }
            whole => {
                lines.truncate(whole);
                self.after = lines[whole - 1].seq;
                Step::Events(lines)
            }
        }
    }
}

/// Whether `line` is the gap after a crash. Numbers jump there, but no stored event is missing.
fn follows_a_crash(line: &Line) -> bool {
    use ibwatch_client::event::GapCause::DaemonCrashed;
    use ibwatch_client::{Event, Kind};
    serde_json::from_str(&line.json).is_ok_and(|event: Event| {
        matches!(
            event.kind,
            Kind::Gap {
                cause: DaemonCrashed,
                ..
            }
        )
    })
}
