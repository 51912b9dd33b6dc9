//! What the sources that read a relay have in common. A relay is a daemon, a DPU agent or NATS.
//!
//! Such a source is a [`Transport`], which moves and decodes bytes, and an [`Asker`]. One thread
//! and reconnect loop runs them all, and the watcher's replica decides what their updates mean.

mod reader;

use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use sa_core::id::{Guid, Pkey};
use serde_json::{Map, Value};

pub use self::reader::{open, wait_readable};
use super::{Answers, Demand, Update};
use crate::event::Cable;
use crate::{Bookmark, Diagnostic, DiagnosticKind, Event, Kind, Origin, Roster, Status, Target};

/// The fixed facts about one kind of relay.
#[derive(Debug)]
pub struct Profile {
    /// What messages call it, such as "the daemon".
    pub name: &'static str,
    /// The kind of its diagnostics.
    pub kind: DiagnosticKind,
    /// How to make it subscribe to another trap.
    pub trap_remedy: &'static str,
    /// How to make it probe ports.
    pub probe_remedy: &'static str,
    /// Whether it finds incidents, and passes them on with its problems and mutes.
    pub finds_incidents: bool,
    /// The least pause before connecting again. Pauses double, up to a second.
    pub first_pause: Duration,
    /// How long it may send nothing before it counts as dead, unless the transport judges that.
    pub max_silence: Option<Duration>,
    /// How often to call [`Transport::tick`].
    pub tick: Option<Duration>,
}

/// One connection to a relay at a time, and the decoder of what it sends.
pub trait Transport {
    /// Takes note of what is wanted. An error ends the present connection.
    fn set_demand(&mut self, demand: &Demand, out: &mut Vec<Update>) -> Result<(), LinkError>;

    /// A caller has asked a question, which may need the connection.
    fn expect_questions(&mut self) {}

    /// Whether there is any reason to be connected yet.
    fn is_needed(&self) -> bool;

    /// Connects, and asks for the stream from where the last connection ended.
    fn connect(&mut self) -> Result<(), LinkError>;

    /// Decodes what arrives. It returns by `timeout`, or once `wake` is readable, and says
    /// whether the stream has got further.
    fn receive(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Duration,
        out: &mut Vec<Update>,
    ) -> Result<bool, LinkError>;

    /// Drops the connection after [`LinkError::Restart`], which opens no gap.
    fn restart(&mut self);

    /// Drops a broken connection. `outage` is `None` if the next one may well work at once.
    fn disconnect(&mut self, outage: Option<&Outage>, out: &mut Vec<Update>);

    /// The diagnostic for a relay that has been silent for [`Profile::max_silence`].
    fn silence(&self) -> Diagnostic;

    /// Lets [`Profile::tick`] pass, whether or not it is connected.
    fn tick(&mut self, _out: &mut Vec<Update>) {}

    /// Its part of the watcher's status. The first port, if any, stands in for the relay's own
    /// until those are known, and its `stall` is why the relay is not synced.
    fn status(&self) -> Status;

    /// Callers can now read what [`status`](Self::status) gave.
    fn status_published(&mut self) {}
}

/// Why a connection has ended, or could not be made.
#[derive(Debug)]
pub enum LinkError {
    /// Something is wrong with it.
    Broken(Diagnostic),
    /// Nothing is wrong, but the stream must be requested again.
    Restart,
    /// The watcher cannot go on.
    Fatal(String),
}

/// A relay cannot be reached: it was silent, or a connection failed before it gave anything.
#[derive(Debug)]
pub struct Outage {
    /// Why not.
    pub cause: Diagnostic,
    /// The time since its stream last got further.
    pub silent_for: Duration,
}

/// Puts questions to the SA through a relay. Any thread may call it.
pub trait Asker: Send + Sync + 'static {
    /// Asks for a path to each port. What is not answered within `timeout` is unknown.
    fn ask_ports(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Answers;

    /// Asks whether the SA has each cable.
    fn ask_cables(&self, cables: &[Cable], _timeout: Duration) -> Answers {
        Answers::unknown(cables.len())
    }

    /// Ends the calls that are waiting, and makes later ones return at once.
    fn close(&self);
}

/// A relay's whole state. One that was cut short is never passed on.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its views, open incidents, problems and mutes.
    pub roster: Roster,
    /// Whether the relay lists its open incidents, so that one which is not here is not open.
    pub has_incidents: bool,
    /// Whether the relay judges the fabric's health, so that a problem which is not here is none.
    pub judges_health: bool,
    /// Whether the relay is known to keep cables, even if it has none at present.
    pub keeps_cables: bool,
    /// Whether its incidents are numbered by another daemon than the last snapshot's.
    pub is_other_journal: bool,
    /// Whether the relay is known to probe ports for early warning.
    pub warns_early: bool,
    /// Whether the relay is known not to read error counters.
    pub lacks_counters: bool,
    /// For the events that are derived from it.
    pub envelope: Envelope,
}

impl Snapshot {
    /// A snapshot of this roster, which should be [`for_relay`](Roster::for_relay).
    pub fn new(roster: Roster) -> Self {
        Self {
            roster,
            ..Self::default()
        }
    }
}

/// The fields that a derived event takes from the source's own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Envelope {
    /// Whether the fabric is simulated.
    pub simulated: bool,
    /// How far a daemon's journal has been read.
    pub journal_seq: Option<u64>,
    /// How far a DPU agent's stream has been read.
    pub bookmark: Option<Bookmark>,
    /// Further JSON fields, such as the NATS `watcher`.
    pub extra: Map<String, Value>,
}

impl Envelope {
    pub(crate) fn follow(&mut self, event: &Event) {
        self.simulated = event.simulated;
        self.journal_seq = event.journal_seq.or(self.journal_seq);
        self.bookmark = event.bookmark.or(self.bookmark);
    }

    /// An event that is in no journal.
    pub fn wrap(&self, time: SystemTime, origin: &Origin, kind: Kind) -> Event {
        Event {
            time,
            simulated: self.simulated,
            bookmark: self.bookmark,
            extra: self.extra.clone(),
            ..Event::new(origin.clone(), kind)
        }
    }
}

/// What the replica wants the SA to be asked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Questions {
    /// To be repeated in the replies.
    pub id: u64,
    /// Is there a path to each of these?
    pub ports: Vec<Guid>,
    /// Does the SA have each of these?
    pub cables: Vec<Cable>,
}

impl Questions {
    pub(crate) fn new(id: u64, ports: Vec<Guid>, cables: Vec<Cable>) -> Self {
        Self { id, ports, cables }
    }
}

/// The answers to [`Questions`], in their order. Those that are left out count as unanswered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replies {
    /// That of the questions.
    pub id: u64,
    /// About the ports.
    pub ports: Answers,
    /// About the cables.
    pub cables: Answers,
}

impl Replies {
    /// Replies with these fields.
    pub fn new(id: u64, ports: Answers, cables: Answers) -> Self {
        Self { id, ports, cables }
    }
}
