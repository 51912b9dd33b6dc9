//! Gives the NATS publisher the feed and the snapshot.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ibwatch_client::{Diagnostic, Role};
use ibwatch_nats::{Access, Journal, Outlook, Step, Subnet, View};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::feed::{self, FeedReader};
use crate::shared::Shared;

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

    fn outlook(&self) -> Option<Outlook> {
        let snapshot = self.shared.published.get();
        let views = snapshot.roster.active_views().map(|(origin, view)| {
            let rows = view.clone();
            View {
                origin: origin.clone(),
                synced: view.is_synced(),
                subscribed: view.subscribed().cloned(),
                ports: Box::new(move || rows.ports().collect()),
            }
        });
        let mut ports = snapshot.status.ports.iter();
        let watching = ports.find(|port| port.role == Role::Watching);
        let state = watching.and_then(|port| port.state.as_ref());
        snapshot.is_alive().then(|| Outlook {
            seq: snapshot.seq,
            views: views.collect(),
            full_member: state.is_some_and(|state| state.partitions.sees_everything()),
            simulated: snapshot.simulated == Some(true),
            trouble: snapshot.stall().map(|stall| stall.to_string()),
        })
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
}
