//! Gives the NATS publisher the feed and the snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ibwatch_client::{Diagnostic, Role, Watcher};
use ibwatch_nats::{Access, DaemonSnapshot, Journal, Step, Subnet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::feed::{self, FeedReader};
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::watchdog;

/// Where a daemon publishes.
#[derive(Clone, Debug)]
pub struct Publishing {
    /// The servers and the credentials.
    pub access: Access,
    /// The name of the subnet that the daemon watches.
    pub subnet: Subnet,
}

impl Publishing {
    /// Publishes until the feed ends. A stream that has nothing of ours gets what follows `after`.
    pub(crate) fn run(&self, shared: &Shared, after: u64) {
        let journal = NatsJournal {
            reader: shared.feed.follow(after),
            to: self,
            shared,
        };
        ibwatch_nats::publish(&self.access, &self.subnet, after, journal);
    }
}

struct NatsJournal<'a> {
    to: &'a Publishing,
    shared: &'a Shared,
    reader: FeedReader<'a>,
}

impl Journal for NatsJournal<'_> {
    fn id(&self) -> &str {
        &self.shared.journal_id
    }

    fn head(&self) -> u64 {
        self.shared.feed.head()
    }

    fn read(&mut self, after: u64, through: u64, timeout: Duration) -> Step {
        if self.reader.position() != after {
            self.reader = self.shared.feed.follow(after);
        }
        match self.reader.next_through(through, timeout) {
            feed::Step::Events(lines) => Step::Events(
                lines
                    .into_iter()
                    .map(|line| (line.seq, line.json))
                    .collect(),
            ),
            feed::Step::Missed(_) => Step::Missed(self.reader.position()),
            feed::Step::Idle => Step::Idle,
            feed::Step::End => Step::End,
        }
    }

    fn snapshot(&self) -> Option<DaemonSnapshot> {
        let now = Some(self.shared.published.get()).filter(Snapshot::is_alive)?;
        let mut ports = now.status.ports.iter();
        let watching = ports.find(|port| port.role == Role::Watching);
        let state = watching.and_then(|port| port.state.as_ref());
        let mut snapshot = DaemonSnapshot::default();
        snapshot.full_member = state.is_some_and(|state| state.partitions.sees_everything());
        snapshot.simulated = now.simulated == Some(true);
        snapshot.trouble = now.stall().map(|stall| stall.to_string());
        snapshot.judges_health = self.shared.judges_health();
        snapshot.stuck = watchdog::stuck_labels(self.shared);
        (snapshot.seq, snapshot.roster, snapshot.has_incidents) = (now.seq, now.roster, true);
        Some(snapshot)
    }

    fn watcher(&self) -> Option<Arc<Watcher>> {
        Some(self.shared.watcher.clone())
    }

    fn rest(&self, time: Duration) -> bool {
        let mut stopped = [PollFd::new(&self.shared.stopped, PollFlags::IN)];
        let time = Timespec::try_from(time).unwrap_or_default();
        poll(&mut stopped, Some(&time)) != Ok(1)
    }

    fn report(&self, outcome: Result<&str, &Diagnostic>) {
        let (Publishing { access, subnet }, logger) = (self.to, &self.shared.logger);
        if let Some(publishing) = &self.shared.publishing {
            publishing.store(outcome.is_ok(), Relaxed);
        }
        match outcome {
            Ok(name) => logger.note(format_args!(
                "publishing the subnet {subnet} to {} as watcher {name}",
                access.servers
            )),
            Err(trouble) => logger.warn(format_args!("not publishing: {trouble}"), &trouble.remedy),
        }
    }

    fn warn(&self, warning: &Diagnostic) {
        self.shared
            .logger
            .warn(format_args!("{warning}"), &warning.remedy);
    }
}
