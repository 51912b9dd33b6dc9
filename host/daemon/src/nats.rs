//! The feed and the roster, as the NATS publisher wants them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ibwatch_client::{Diagnostic, Role};
use ibwatch_nats::{Access, Journal, Outlook, Step, Subnet, View};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::feed::{self, Follower};
use crate::lock;
use crate::service::Shared;

/// Where a daemon publishes.
#[derive(Clone, Debug)]
pub struct Publishing {
    /// The servers, and the way in.
    pub access: Access,
    /// The name of the subnet that the daemon watches.
    pub subnet: Subnet,
}

impl Publishing {
    /// Publishes until the feed ends. A stream that has nothing of ours gets what follows `after`.
    pub(crate) fn run(&self, shared: &Shared, after: u64) {
        let journal = Published {
            follower: shared.feed.follow(after),
            to: self,
            shared,
        };
        ibwatch_nats::publish(&self.access, &self.subnet, after, journal);
    }
}

struct Published<'a> {
    to: &'a Publishing,
    shared: &'a Shared,
    follower: Follower<'a>,
}

impl Journal for Published<'_> {
    fn id(&self) -> &str {
        &self.shared.journal_id
    }

    fn head(&self) -> u64 {
        self.shared.feed.head()
    }

    fn read(&mut self, after: u64, through: u64, timeout: Duration) -> Step {
        if self.follower.position() != after {
            self.follower = self.shared.feed.follow(after);
        }
        match self.follower.next_through(through, timeout) {
            feed::Step::Events(lines) => Step::Events(
                lines
                    .into_iter()
                    .map(|line| (line.seq, line.json))
                    .collect(),
            ),
            feed::Step::Missed(_) => Step::Missed(self.follower.position()),
            feed::Step::Idle => Step::Idle,
            feed::Step::End => Step::End,
        }
    }

    fn outlook(&self) -> Option<Outlook> {
        let pipeline = lock(&self.shared.pipeline);
        let live = (pipeline.roster.views.iter()).filter(|(_, view)| !view.dormant);
        let views = live.map(|(origin, view)| {
            let ports = view.ports.clone();
            View {
                origin: origin.clone(),
                synced: view.is_synced(),
                subscribed: view.subscribed.clone(),
                ports: Box::new(move || ports.values().map(|port| port.node.clone()).collect()),
            }
        });
        let status = &pipeline.status;
        let watching = (status.ports.iter()).find(|port| port.role == Role::Watching);
        let state = watching.and_then(|port| port.state.as_ref());
        let stall = (!status.synced).then(|| status.clone().into_stall());
        self.shared.is_alive().then(|| Outlook {
            seq: self.head(),
            views: views.collect(),
            full_member: state.is_some_and(|state| state.partitions.sees_everything()),
            simulated: self.shared.simulated,
            trouble: stall.flatten().map(|stall| stall.to_string()),
        })
    }

    fn rest(&self, time: Duration) -> bool {
        let mut stopped = [PollFd::new(&self.shared.stopped, PollFlags::IN)];
        let time = Timespec::try_from(time).unwrap_or_default();
        poll(&mut stopped, Some(&time)) != Ok(1)
    }

    fn report(&self, news: Result<&str, &Diagnostic>) {
        let (Publishing { access, subnet }, voice) = (self.to, &self.shared.voice);
        if let Some(publishing) = &self.shared.publishing {
            publishing.store(news.is_ok(), Relaxed);
        }
        match news {
            Ok(name) => voice.note(format_args!(
                "publishing the subnet {subnet} to {} as watcher {name}",
                access.servers
            )),
            Err(trouble) => voice.warn(format_args!("not publishing: {trouble}"), &trouble.remedy),
        }
    }
}
