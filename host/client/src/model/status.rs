//! How the watcher itself is doing.

use sa_core::port::PortState;
use sa_core::wire::SmRecord;
use sa_core::{Census, Stats};

use crate::{Diagnostic, Text};

/// A watcher's ports and counters at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Every selected port of this host, whether it is used or not.
    pub ports: Vec<LocalPort>,
    /// Whether the roles of the ports are settled, which at start-up takes one round trip.
    pub elected: bool,
    /// Whether some port watches, and the SA has accepted subscriptions from each that does.
    pub subscribed: bool,
    /// Whether some port watches, and the roster of each that does agrees with its SA.
    pub synced: bool,
    /// Whether the fabric is a simulated one.
    pub simulated: bool,
    /// How many packets the [tap](crate::Options::tap) had no room for.
    pub tap_dropped: u64,
    /// How many messages from NATS were skipped as malformed.
    pub malformed: u64,
    /// From a daemon, the journal that [`journal_seq`](crate::Event::journal_seq) is a number of.
    #[doc(hidden)]
    pub journal: Option<String>,
}

/// One port of this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LocalPort {
    /// Its device.
    pub device: Text,
    /// Its number; `None` for a device whose ports cannot be read.
    pub port: Option<u8>,
    /// What it does.
    pub role: Role,
    /// Its link, addresses, partitions and SM LID, if it is open.
    pub state: Option<PortState>,
    /// Its master SM, if the SA has named it.
    pub manager: Option<SmRecord>,
    /// The subscriptions that the SA holds for it, ours and others', as last audited.
    pub census: Option<Census>,
    /// Whether the SA has accepted its subscriptions.
    pub subscribed: bool,
    /// Whether its roster agrees with the SA.
    pub synced: bool,
    /// Whether the SA withholds its tables from it, as under NVIDIA's enhanced trust model.
    pub restricted: bool,
    /// What it is waiting for.
    pub stall: Option<Diagnostic>,
    /// Its counters, which go on through the failure of its device.
    pub stats: Stats,
}

/// What a [`LocalPort`] does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It holds the subscriptions for its subnet.
    Watching,
    /// It takes over if the watcher of its subnet fails.
    Standby,
    /// It is down, or its subnet is not known yet.
    Waiting,
    /// It cannot be used, for this reason.
    Skipped(Diagnostic),
}

impl LocalPort {
    /// A port of which nothing else is known.
    pub fn new(device: Text, port: Option<u8>, role: Role) -> Self {
        Self {
            device,
            port,
            role,
            state: None,
            manager: None,
            census: None,
            subscribed: false,
            synced: false,
            restricted: false,
            stall: None,
            stats: Stats::default(),
        }
    }
}

impl Status {
    /// How many rounds of error counters every watching port has completed. The events of those
    /// rounds are already queued. It stays zero where counters cannot be read: on Omni-Path, from
    /// a limited member of the default partition, and under the enhanced trust model.
    pub fn counter_rounds(&self) -> u64 {
        let watchers = self.ports.iter().filter(|port| port.role == Role::Watching);
        watchers
            .map(|port| port.stats.counter_rounds)
            .min()
            .unwrap_or(0)
    }

    /// Whether several ports watch, and the roster of some agrees with its SA.
    pub(crate) fn is_partly_synced(&self) -> bool {
        let watchers = self.ports.iter().filter(|port| port.role == Role::Watching);
        watchers.clone().count() > 1 && watchers.clone().any(|port| port.synced)
    }

    /// What best explains why the watcher is not synced.
    pub fn into_stall(self) -> Option<Diagnostic> {
        let watchers = self.ports.iter().filter(|port| port.role == Role::Watching);
        let stalled = watchers
            .chain(&self.ports)
            .find_map(|port| port.stall.clone());
        stalled.or_else(|| {
            let all_skipped = self.ports.into_iter().map(|port| match port.role {
                Role::Skipped(reason) => Some(reason),
                _ => None,
            });
            all_skipped.collect::<Option<Vec<_>>>()?.pop()
        })
    }
}
