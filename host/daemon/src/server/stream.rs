//! The answer to `watch`: past events, then the state, then every change.

use std::io;
use std::time::{Duration, Instant};

use ibwatch_client::Kind;
use ibwatch_client::socket::{ALIVE_EVERY, Refusal, Reply, Trouble};

use super::output::{Output, Refused, hung};
use crate::feed::{FeedReader, Step};
use crate::journal::Line;
use crate::shared::Shared;
use crate::snapshot::{HUNG_AFTER, Published, Snapshot, state_section};
use crate::watchdog;

/// The oldest snapshot that is sent as the state. A working pump confirms it every second.
const MAX_STATE_AGE: Duration = Duration::from_secs(2);

pub(super) struct Stream<'a, 'b> {
    pub(super) out: &'a mut Output<'b>,
    pub(super) shared: &'a Shared,
    /// What `hello` said.
    pub(super) simulated: bool,
    /// Whether the client wants more than ports in the state, and the rows of health.
    pub(super) full: bool,
}

impl Stream<'_, '_> {
    /// Runs until the daemon stops or hangs. A refusal ends the stream, so every client takes it
    /// for a gap and connects again.
    pub(super) fn run(mut self, mut after: Option<u64>) -> io::Result<()> {
        let feed = &self.shared.feed;
        if after.take_if(|after| *after > feed.head()).is_some() {
            self.out.send(&Reply::Missed { count: None })?;
        }
        loop {
            let snapshot = match self.fresh_snapshot() {
                Ok(snapshot) => snapshot,
                Err(refused) => return self.out.refuse(refused),
            };
            let seq = snapshot.seq;
            if let Some(after) = after.take() {
                let mut reader = feed.follow(after);
                while reader.position() < seq {
                    self.send_step(&reader.next_through(seq, Duration::ZERO))?;
                }
            }
            self.send_state(snapshot)?;
            if !self.send_changes(feed.follow(seq))? {
                return self.out.flush();
            }
        }
    }

    fn fresh_snapshot(&self) -> Result<Snapshot, Refused> {
        let snapshot = fresh_snapshot(&self.shared.published).ok_or_else(hung)?;
        self.check(&snapshot).map(|()| snapshot)
    }

    /// Whether the stream may continue.
    fn check(&self, snapshot: &Snapshot) -> Result<(), Refused> {
        if snapshot.simulated == Some(true) && !self.simulated {
            let message = "its source has turned out to be simulated";
            return Err((Refusal::Unavailable, message.into()));
        }
        snapshot.is_alive().then_some(()).ok_or_else(hung)
    }

    fn send_state(&mut self, snapshot: Snapshot) -> io::Result<()> {
        let (seq, full) = (snapshot.seq, self.full);
        let health = full && self.shared.judges_health();
        self.out.send(&Reply::State { seq, full, health })?;
        for event in state_section(&snapshot.roster, seq, self.simulated, full) {
            self.out.send(&event)?;
        }
        let trouble = trouble(&snapshot);
        self.out.send(&Reply::Live { seq, trouble })
    }

    /// Returns `true` if events were missed, so that the client needs the state again.
    fn send_changes(&mut self, mut reader: FeedReader<'_>) -> io::Result<bool> {
        let published = &self.shared.published;
        let mut timeout = published.read(time_until_hung);
        let (mut stuck, mut check_at) = (Vec::new(), Instant::now());
        let mut sent_at = Instant::now();
        loop {
            if Instant::now() >= check_at {
                check_at = Instant::now() + watchdog::PERIOD;
                let parts = watchdog::stuck_labels(self.shared);
                if parts != stuck {
                    self.out.send(&Reply::stuck(parts.clone()))?;
                    stuck = parts;
                }
            }
            self.out.flush()?;
            let step = reader.next(timeout.min(ALIVE_EVERY.saturating_sub(sent_at.elapsed())));
            let checked = published.read(|now| self.check(now).map(|()| time_until_hung(now)));
            match checked {
                Ok(left) => timeout = left,
                Err(refused) => return self.out.refuse(refused).map(|()| false),
            }
            self.send_step(&step)?;
            match step {
                Step::Missed(_) => return Ok(true),
                Step::End => return Ok(false),
                Step::Events(lines) if lines.iter().any(|line| self.wants(line)) => {}
                // Rows that the client is not sent must not put off its keep-alive.
                Step::Events(_) if sent_at.elapsed() < ALIVE_EVERY => continue,
                Step::Events(_) | Step::Idle => self.out.send(&Reply::Alive {
                    seq: reader.position(),
                    trouble: published.read(trouble),
                })?,
            }
            sent_at = Instant::now();
        }
    }

    fn wants(&self, line: &Line) -> bool {
        self.full || !Kind::is_health_row(&line.json)
    }

    fn send_step(&mut self, step: &Step) -> io::Result<()> {
        match step {
            Step::Events(lines) if self.full => self.out.send_lines(lines),
            Step::Events(lines) => {
                let wanted = lines.iter().filter(|line| self.wants(line));
                self.out.send_lines(&wanted.cloned().collect::<Vec<_>>())
            }
            Step::Missed(count) => self.out.send(&Reply::Missed {
                count: Some(*count),
            }),
            Step::Idle | Step::End => Ok(()),
        }
    }
}

/// Waits for a pump that is late. `None` once it counts as hung.
pub(super) fn fresh_snapshot(published: &Published) -> Option<Snapshot> {
    let is_fresh = |snapshot: &Snapshot| snapshot.confirmed_at.elapsed() < MAX_STATE_AGE;
    published.wait_until(published.read(time_until_hung), is_fresh)
}

fn time_until_hung(snapshot: &Snapshot) -> Duration {
    HUNG_AFTER.saturating_sub(snapshot.confirmed_at.elapsed())
}

/// Why the daemon is not synced, if it knows.
pub(super) fn trouble(snapshot: &Snapshot) -> Option<Trouble> {
    snapshot.stall().map(|stall| Trouble {
        message: stall.to_string(),
        remedy: stall.remedy,
    })
}
