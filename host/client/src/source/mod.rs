//! Where a [`Watcher`](crate::Watcher) gets its events. Only the author of a new source needs this.
//!
//! A source runs on a thread of its own. It is told what is wanted through [`Source`], and
//! sends what happens to a [`Feed`]. The watcher keeps the roster, filters, numbers and
//! queues the events, so a source may send more than was asked for.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use std::time::Duration;
//! use ibwatch_client::source::{Demand, Feed, Source, Update};
//! use ibwatch_client::{Event, Interest, Pkey, Reachability, State, Status, Target, Watcher};
//!
//! /// Replays recorded events to the first registration.
//! struct Replay(Mutex<(Feed, Vec<Event>)>);
//!
//! impl Source for Replay {
//!     fn demand(&self, demand: Arc<Demand>) {
//!         let (feed, events) = &mut *self.0.lock().unwrap();
//!         feed.send(Update::Applied(demand));
//!         events.drain(..).for_each(|event| feed.send(Update::Event(event)));
//!         feed.send(Update::Settled);
//!     }
//!     fn reachable(&self, ports: &[Target], _: Option<Pkey>, _: Duration) -> Option<Vec<Reachability>> {
//!         Some(vec![Reachability::Unknown; ports.len()])
//!     }
//!     fn status(&self) -> Option<Status> { Some(Status::default()) }
//!     fn resume(&self) {}
//!     fn close(&self) {}
//! }
//!
//! let death = serde_json::from_str(r#"{"v":1,"seq":1,"time":"2026-01-01T00:00:00Z",
//!     "device":"mlx5_0","port":1,"event":"port_down","source":"reconcile",
//!     "gid":"fe80::9","guid":"0x9"}"#)?;
//! let watcher = Watcher::with_source(|feed| Ok(Replay(Mutex::new((feed, vec![death])))))?;
//! watcher.register(Interest::all_ports())?;
//! assert_eq!(watcher.state(&"0x9".parse()?), State::Down);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod convert;
pub(crate) mod dpu;
pub(crate) mod local;
mod oneshot;
pub(crate) mod relay;
pub mod socket;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sa_core::id::{Gid, Guid, Pkey, SmKey};
use sa_core::traps::Traps;

#[doc(hidden)]
pub use self::local::LocalPorts;
use self::relay::{Profile, Replies, Snapshot};
use crate::event::{Cable, GapCause};
pub use crate::hub::Feed;
use crate::{Diagnostic, Event, Interest, Origin, Reachability, Roster, Status, Target};

/// The controls of a source. Any thread may call them.
pub trait Source: Send + Sync + 'static {
    /// Says what is wanted from now on, and does not wait. The source answers with
    /// [`Update::Applied`], and later with [`Update::Settled`]. At first nothing is wanted.
    fn demand(&self, demand: Arc<Demand>);

    /// Asks for a path to each port, named by GUID, GID or LID, and waits for at most `timeout`.
    /// `None` if the source has stopped.
    fn reachable(
        &self,
        ports: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Option<Vec<Reachability>>;

    /// Like [`reachable`](Self::reachable), and says whether an unreachable port is down.
    #[doc(hidden)]
    fn ask(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Option<Answers> {
        Some(Answers::new(self.reachable(ports, pkey, timeout)?, false))
    }

    /// Asks whether the SA has each cable.
    #[doc(hidden)]
    fn ask_cables(&self, cables: &[Cable], _timeout: Duration) -> Option<Answers> {
        Some(Answers::unknown(cables.len()))
    }

    /// How the source is doing; `None` if it has stopped.
    fn status(&self) -> Option<Status>;

    /// Says that a feed that had no room has plenty again, and does not wait.
    fn resume(&self);

    /// Stops the source, and waits until it has let go of everything. It may be called again.
    fn close(&self);

    /// Like [`close`](Self::close). The first call warns if subscriptions may be left.
    #[doc(hidden)]
    fn close_checked(&self) -> Option<Diagnostic> {
        self.close();
        None
    }

    /// Replaces the SA key, if the source has one.
    #[doc(hidden)]
    fn set_key(&self, _key: SmKey) {}
}

/// The SA's answers to one call of [`Source::ask`].
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answers {
    /// One for each question, in order.
    pub states: Vec<Reachability>,
    /// Whether no port was hidden from those who asked, so that unreachable means down.
    pub sees_everything: bool,
}

impl Answers {
    /// Answers with these fields.
    pub fn new(states: Vec<Reachability>, sees_everything: bool) -> Self {
        Self {
            states,
            sees_everything,
        }
    }

    /// For `count` questions that could not be asked.
    pub fn unknown(count: usize) -> Self {
        Self::new(vec![Reachability::Unknown; count], false)
    }

    /// Adds the answers to further questions.
    pub fn append(&mut self, more: Self) {
        self.states.extend(more.states);
        self.sees_everything &= more.sees_everything;
    }
}

/// What all registrations want together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demand {
    /// What to subscribe to. It may be empty although ports are wanted.
    pub traps: Traps,
    /// Whether the state of every port is wanted.
    pub all_ports: bool,
    /// Whether the events of every group are wanted.
    pub all_groups: bool,
    /// Whether SRP targets are wanted.
    pub srp_targets: bool,
    /// The ports that are listed. One that is absent is down.
    pub ports: BTreeSet<Guid>,
    /// The groups that are listed.
    pub groups: BTreeSet<Gid>,
    /// Whether the cables are wanted. If they are, so is every port.
    pub cables: bool,
    /// Whether the width and speed of the cables are wanted.
    pub rates: bool,
    /// How often the error counters of the cables are to be read.
    pub counters: Option<Duration>,
    /// Whether a switch's end ports are to be asked when it reports a change.
    pub early_warning: bool,
    /// How often the listed ports are to be asked.
    pub heartbeat: Option<Duration>,
    /// The shortest time that a port is given to answer, if not the default.
    pub(crate) probe_floor: Option<Duration>,
    /// Whether early warning may ask ports that are not listed.
    pub(crate) probes_all: bool,
    /// The interests that have ports asked, and list some of them by name or LID.
    pub(crate) probed_by_name: Vec<Interest>,
    /// Counts the demands of a watcher, from 1.
    pub(crate) generation: u64,
}

impl Demand {
    /// Whether any ports are to be asked directly.
    pub fn probes(&self) -> bool {
        self.early_warning || self.heartbeat.is_some()
    }

    /// Whether nothing at all is wanted.
    pub fn is_empty(&self) -> bool {
        self.traps.is_empty() && !self.all_ports && self.ports.is_empty()
    }
}

/// What a source sends, in the order in which it happens.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update {
    /// An event. A `port_state` only updates the roster: send one for each new or changed row.
    Event(Event),
    /// A warning for an operator.
    Diagnostic(Diagnostic),
    /// What follows is sent under this demand. Of several, only the last need be applied.
    Applied(Arc<Demand>),
    /// Every port of the applied demand has been reported.
    Settled,
    /// One watching port takes over the roster of another.
    HandOver {
        /// The port that has watched until now.
        from: Origin,
        /// The port that watches from now on.
        to: Origin,
    },
    /// A port no longer watches, and its rows are void.
    Retired(Origin),
    /// Every row is void, and the events that follow may be past ones. So this port's peers are
    /// unknown until its next `synced`, although no `gap` is reported.
    StartOver(Origin),
    /// The source is about to stop for this reason, and not because it was closed.
    Failed(String),
    /// The first update, if there is a saved roster or the source reads a relay.
    #[doc(hidden)]
    Begin {
        /// What an earlier watcher knew, as dormant views.
        saved: Box<Roster>,
        /// The kind of relay.
        relay: Option<&'static Profile>,
    },
    /// A local port begins to watch, and will report only what differs from this saved roster.
    #[doc(hidden)]
    Restored {
        /// The local port.
        origin: Origin,
        /// The roster's ports.
        ports: Vec<crate::Node>,
        /// Its cables.
        cables: Vec<(crate::event::Cable, crate::State)>,
    },
    /// A relay's whole state, as of the events before it.
    #[doc(hidden)]
    Snapshot(Box<Snapshot>),
    /// A relay's events may be missing from here on, until its next snapshot.
    #[doc(hidden)]
    LinkLost {
        /// The cause of the gap.
        cause: GapCause,
        /// For how long the relay had been silent.
        silent_for: Duration,
    },
    /// The SA's answers to the replica's questions.
    #[doc(hidden)]
    Replies(Replies),
    /// The reader has retired these ports.
    #[doc(hidden)]
    Forgotten(Vec<crate::Peer>),
    /// It is time to ask again about the ports that a relay lacks.
    #[doc(hidden)]
    Poll,
}
