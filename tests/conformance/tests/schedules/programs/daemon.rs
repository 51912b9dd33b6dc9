//! A daemon: the real [`Sequencer`] over a [`Watcher`], with its journal in memory.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use ibwatch_client::plumbing::Audience;
use ibwatch_client::socket::MuteAction;
use ibwatch_client::source::Answers;
use ibwatch_client::{Event, Guid, Interest, Kind, Options};
use ibwatch_daemon::{Now, SavedState, Sequencer};

use super::watcher::{Source, Watcher};
use super::{calendar, instant, since_start};
use crate::layout::Process;
use crate::schedule::Exit;

/// How far the sequence numbers jump after a crash.
const RESERVED_NUMBERS: u64 = 1000;

pub(super) struct Daemon {
    process: Process,
    /// `None` while it is not running.
    watcher: Option<Watcher>,
    pub(super) sequencer: Sequencer,
    pub(super) journal: Journal,
    /// Changes at each start and exit, which end its connections.
    pub(super) epoch: u32,
    pub(super) is_running: bool,
}

pub(super) struct Journal {
    pub(super) id: String,
    /// Each event's number and JSON.
    lines: Vec<(u64, Arc<str>)>,
    /// The events up to this number have been deleted.
    pub(super) expired: u64,
}

impl Journal {
    fn new(process: Process, epoch: u32) -> Self {
        Self {
            id: format!("{process:?}-{epoch}"),
            lines: Vec::new(),
            expired: 0,
        }
    }

    pub(super) fn head(&self) -> u64 {
        self.lines.last().map_or(self.expired, |(seq, _)| *seq)
    }

    pub(super) fn after(&self, position: u64) -> &[(u64, Arc<str>)] {
        &self.lines[self.lines.partition_point(|(seq, _)| *seq <= position)..]
    }

    pub(super) fn expire(&mut self) {
        self.expired = self.head();
        self.lines.clear();
    }
}

fn both_clocks(now: Duration) -> Now {
    Now {
        instant: instant(now),
        time: calendar(now),
    }
}

fn new_state() -> SavedState {
    let mut state = SavedState::default();
    state.simulated = Some(true);
    state
}

impl Daemon {
    pub(super) fn new(process: Process) -> Self {
        Self {
            process,
            watcher: None,
            sequencer: Sequencer::new(new_state()),
            journal: Journal::new(process, 0),
            epoch: 0,
            is_running: false,
        }
    }

    pub(super) fn start(
        &mut self,
        now: Duration,
        mut options: Options,
        mut interest: Interest,
        open: impl FnOnce(&Options) -> Box<dyn Source>,
    ) {
        self.sequencer.fill_options(&mut options);
        let source = open(&options);
        // A daemon that reads another takes that one's incidents.
        if source.profile().is_none() && interest.covers_fabric() {
            self.sequencer
                .enable_insight(Default::default(), Default::default());
            self.sequencer.expect(Default::default());
            interest = interest.with_rates();
        }
        self.watcher = Some(Watcher::open(
            now,
            source,
            &options,
            interest,
            Audience::Relay,
        ));
        (self.is_running, self.epoch) = (true, self.epoch + 1);
        self.sequencer.start(both_clocks(now));
        self.store();
    }

    /// Begins a clean exit. Its readers can take the last events until it [exits](Self::exit).
    pub(super) fn stop(&mut self, now: Duration) {
        if self.watcher.take().is_some() {
            self.sequencer.stop(both_clocks(now));
            self.store();
        }
    }

    pub(super) fn exit(&mut self, now: Duration, exit: Exit) {
        let mut saved = self.sequencer.save(both_clocks(now));
        if self.watcher.take().is_some() {
            saved.crashed = true;
            saved.last_seq += RESERVED_NUMBERS;
        }
        (self.is_running, self.epoch) = (false, self.epoch + 1);
        if exit == Exit::Wipe {
            (saved, self.journal) = (new_state(), Journal::new(self.process, self.epoch));
        }
        self.sequencer = Sequencer::new(saved);
    }

    pub(super) fn poll_at(&self, now: Duration) -> Duration {
        let Some(watcher) = &self.watcher else {
            return Duration::MAX;
        };
        let conclude_at = self.sequencer.due_at().map_or(Duration::MAX, since_start);
        conclude_at.min(watcher.poll_at(now))
    }

    /// Returns what its source has emitted, if that talks to the SA.
    pub(super) fn run(&mut self, now: Duration) -> Vec<Event> {
        let Some(watcher) = &mut self.watcher else {
            return Vec::new();
        };
        let (progress, clocks) = (watcher.run(now), both_clocks(now));
        let changes_status = progress.delivered.iter().any(|event| {
            matches!(
                event.kind,
                Kind::Subscribed { .. } | Kind::Synced { .. } | Kind::Gap { .. }
            )
        });
        for event in progress.delivered {
            self.sequencer.admit(event, clocks);
        }
        self.sequencer.conclude(clocks);
        if changes_status {
            self.sequencer.observe_status(&watcher.source.status(now));
        }
        self.store();
        progress.emitted
    }

    pub(super) fn mute(&mut self, now: Duration, host: &str, is_muted: bool) {
        let targets = vec![host.parse().unwrap()];
        let action = match is_muted {
            true => MuteAction::Mute {
                targets,
                duration: Duration::from_secs(3600),
                reason: None,
            },
            false => MuteAction::Unmute(targets),
        };
        if self.watcher.is_some() {
            // It is refused if the host is not known yet, or is not muted.
            let _ = self.sequencer.change_mutes(&action, both_clocks(now));
            self.store();
        }
    }

    pub(super) fn ask(&mut self, now: Duration, ports: &[Guid], reply: Sender<Answers>) {
        if let Some(watcher) = &mut self.watcher {
            watcher.source.ask_ports(now, ports, reply);
        }
    }

    fn store(&mut self) {
        for event in self.sequencer.take_events() {
            let json = serde_json::to_string(&event).unwrap();
            self.journal.lines.push((event.seq, json.into()));
        }
    }
}
