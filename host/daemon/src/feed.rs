//! The fan-out: recent events in memory, older ones from the journal, and a cursor for each reader.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::journal::{Journal, Page};
use crate::lock;

/// How many events stay in memory. For those that the disk refused, it is the only copy.
const RECENT: usize = 16_384;
/// The most events that one step gives.
const STEP: usize = 1024;

/// An event, as it is stored and served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Its sequence number.
    pub seq: u64,
    /// Its JSON, without a line ending.
    pub json: Arc<str>,
}

/// The daemon's events, once the journal has them or has refused them.
#[derive(Debug)]
pub struct Feed {
    state_dir: PathBuf,
    shared: Mutex<Shared>,
    changed: Condvar,
    cursors: Mutex<BTreeMap<String, u64>>,
}

#[derive(Debug, Default)]
struct Shared {
    /// Every event after `recent_after`.
    recent: VecDeque<Line>,
    recent_after: u64,
    head: u64,
    ended: bool,
}

impl Feed {
    pub(crate) fn new(state_dir: PathBuf, head: u64, cursors: BTreeMap<String, u64>) -> Self {
        Self {
            state_dir,
            shared: Mutex::new(Shared {
                head,
                recent_after: head,
                ..Shared::default()
            }),
            changed: Condvar::new(),
            cursors: Mutex::new(cursors),
        }
    }

    /// The sequence number of the newest event.
    pub fn head(&self) -> u64 {
        lock(&self.shared).head
    }

    /// Reads every event after `after`, those of earlier daemons included.
    pub fn follow(&self, after: u64) -> Follower<'_> {
        Follower {
            feed: self,
            after,
            journal: None,
        }
    }

    /// Where the consumer `name` had got to, in this daemon or an earlier one.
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
        let mut shared = lock(&self.shared);
        for line in lines {
            if shared.recent.len() == RECENT
                && let Some(oldest) = shared.recent.pop_front()
            {
                shared.recent_after = oldest.seq;
            }
            shared.head = line.seq;
            shared.recent.push_back(line);
        }
        drop(shared);
        self.changed.notify_all();
    }

    /// No more events will come.
    pub(crate) fn end(&self) {
        lock(&self.shared).ended = true;
        self.changed.notify_all();
    }
}

/// One reader of the [`Feed`]. However slow it is, it costs the daemon no memory.
#[derive(Debug)]
pub struct Follower<'a> {
    feed: &'a Feed,
    after: u64,
    /// Open only while it is catching up.
    journal: Option<Journal>,
}

/// What a [`Follower`] finds next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// At least one event, in order.
    Events(Vec<Line>),
    /// Up to this many events are gone: too old, or never stored. The state of ports may differ.
    Missed(u64),
    /// Nothing came in time.
    Idle,
    /// The daemon is stopping, and every event has been given.
    End,
}

impl Follower<'_> {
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
        let is_idle = |shared: &mut Shared| shared.head <= self.after && !shared.ended;
        let woken =
            (self.feed.changed).wait_timeout_while(lock(&self.feed.shared), timeout, is_idle);
        let shared = woken.unwrap_or_else(PoisonError::into_inner).0;
        if self.after < shared.recent_after {
            let through = shared.recent_after.min(last);
            drop(shared);
            return self.catch_up(through);
        }
        let start = shared.recent.partition_point(|line| line.seq <= self.after);
        let due = shared.recent.range(start..).take(STEP);
        let lines: Vec<_> = due.take_while(|line| line.seq <= last).cloned().collect();
        let ended = shared.ended;
        drop(shared);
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
        // What cannot be read is missed, and the reader is told so.
        let page = Page::between(self.after, through);
        let lines = (self.journal.as_ref()).and_then(|journal| journal.events(page).ok());
        let mut lines = lines.unwrap_or_default();
        let expired = (self.journal.as_ref()).and_then(|journal| journal.expired().ok());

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

/// Numbers jump after a crash. No event is missing there but those that this gap announces.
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
