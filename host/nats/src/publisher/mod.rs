//! Copies a daemon's journal and state into its subnet's stream.
//!
//! One message is in flight at a time, so a lone event leaves at once and a storm in few batches.
//! The stream itself records how far we have got, which makes catching up exact.

mod answerer;
mod link;
mod snapshot;
mod stream;
mod uplink;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_client::{Diagnostic, DiagnosticKind, Origin, Watcher};

use self::link::Link;
pub use self::snapshot::{DaemonSnapshot, Outlook, View};
pub use self::uplink::{Subject, Uplink};
use crate::connection::pause;
use crate::message::{PULSE_EVERY, Pulse};
use crate::subject::watcher_name;
use crate::{Access, Error, Subnet};

/// A joining reader replays what follows the newest state. These two keep that short.
const STATE_EVERY: Duration = Duration::from_secs(600);
const STATE_AFTER_EVENTS: u64 = 50_000;
/// How often to look whether the stream still holds the newest state.
const CHECK_EVERY: Duration = Duration::from_secs(3);

/// What is published, and where the publisher reports its own state.
pub trait Journal {
    /// Differs between any two journals, and so between any two ways of numbering events.
    fn id(&self) -> &str;

    /// The sequence number of the newest event.
    fn head(&self) -> u64;

    /// The events after `after` and up to `through`, for which it waits at most `timeout`.
    fn read(&mut self, after: u64, through: u64, timeout: Duration) -> Step;

    /// How things stand now; `None` if the watcher has hung.
    fn outlook(&self) -> Option<Outlook> {
        None
    }

    /// The same, with cables and open incidents. Implement one of the two.
    #[doc(hidden)]
    fn snapshot(&self) -> Option<DaemonSnapshot> {
        self.outlook().map(Into::into)
    }

    /// The watcher through which readers' questions go to the SA, if they are to be answered.
    #[doc(hidden)]
    fn watcher(&self) -> Option<Arc<Watcher>> {
        None
    }

    /// Waits for `time`, and says whether the daemon is still running.
    fn rest(&self, time: Duration) -> bool;

    /// Takes the name under which readers are served, or why they are not. Called only on a change.
    fn report(&self, outcome: Result<&str, &Diagnostic>);

    /// Takes a warning about the stream's configuration. Each is given once while it holds.
    #[doc(hidden)]
    fn warn(&self, _warning: &Diagnostic) {}
}

/// What [`Journal::read`] finds.
#[derive(Debug)]
pub enum Step {
    /// At least one event, in order: its sequence number and its JSON.
    Events(Vec<(u64, Arc<str>)>),
    /// The events up to this number are gone.
    Missed(u64),
    /// Nothing came in time.
    Idle,
    /// The daemon is stopping, and every event has been given.
    End,
}

/// Publishes until the journal ends, on the calling thread, however often NATS goes away.
///
/// It goes on from where the stream has got to, or else from the event `after`.
pub fn publish(access: &Access, subnet: &Subnet, after: u64, journal: impl Journal) {
    let system = rustix::system::uname();
    let name = watcher_name(&system.nodename().to_string_lossy(), journal.id());
    let (questions, is_answering) = (subnet.questions(&name), Arc::<AtomicBool>::default());
    thread::scope(|scope| {
        let (_stop_when_dropped, stop) = tokio::sync::watch::channel(());
        if let Some(watcher) = journal.watcher() {
            let (questions, is_answering) = (&questions, &is_answering);
            let answer = move || answerer::run(access, questions, &watcher, is_answering, stop);
            // Without this thread, the pulses say that we take no questions.
            let _ = thread::Builder::new()
                .name("nats-answers".into())
                .spawn_scoped(scope, answer);
        }
        Publisher::new(name, journal, after, is_answering.clone()).run(access, subnet);
    });
}

/// Decides what to publish. It does I/O only through its journal and an [`Uplink`].
#[derive(Debug)]
pub struct Publisher<J> {
    journal: J,
    name: String,
    is_answering: Arc<AtomicBool>,
    /// The last event that the stream has.
    position: u64,
    state: Option<StoredState>,
    reported: Option<Result<(), Diagnostic>>,
}

/// The newest state in the stream, which an unbroken chain of batches follows.
#[derive(Debug)]
struct StoredState {
    at: u64,
    seq: u64,
    origin: Origin,
    written: Instant,
    checked: Instant,
}

impl<J: Journal> Publisher<J> {
    /// A stream that has nothing of this watcher gets the events after `after`.
    pub fn new(name: String, journal: J, after: u64, is_answering: Arc<AtomicBool>) -> Self {
        Self {
            journal,
            name,
            is_answering,
            position: after,
            state: None,
            reported: None,
        }
    }

    fn run(&mut self, access: &Access, subnet: &Subnet) {
        let mut warned = Vec::new();
        loop {
            let retry_at = Instant::now() + pause();
            let outcome = Link::open(access, subnet, &self.name).and_then(|link| {
                let warnings = link.warnings(access.servers.count());
                let new = warnings.iter().filter(|warning| !warned.contains(*warning));
                new.for_each(|warning| self.journal.warn(warning));
                warned = warnings;
                self.serve(&link)
            });
            let Err(error) = outcome else { return };
            self.report(Err((&error).into()));
            if !self
                .journal
                .rest(retry_at.saturating_duration_since(Instant::now()))
            {
                return;
            }
        }
    }

    /// Publishes until the journal ends or the link fails.
    fn serve(&mut self, link: &Link) -> Result<(), Error> {
        self.resume(link)?;
        let mut pulse_at = Instant::now();
        loop {
            if Instant::now() >= pulse_at {
                self.pulse(link)?;
                pulse_at = Instant::now() + PULSE_EVERY;
            }
            let timeout = pulse_at.saturating_duration_since(Instant::now());
            if !self.forward(link, u64::MAX, timeout)? {
                return Ok(());
            }
        }
    }

    /// Finds out how far the stream has got. Call it first on each connection.
    pub fn resume<U: Uplink>(&mut self, link: &U) -> Result<(), U::Error> {
        // A server that has crashed may have lost what it had acknowledged, so go by what it has.
        let stored = link.last_seq()?.filter(|seq| *seq <= self.journal.head());
        self.position = stored.unwrap_or(self.position);
        self.state = None;
        Ok(())
    }

    /// Whether the journal has events that the stream lacks.
    pub fn is_behind(&self) -> bool {
        self.position < self.journal.head()
    }

    /// Publishes one step of the journal, and says whether there may be more.
    pub fn forward<U: Uplink>(
        &mut self,
        link: &U,
        through: u64,
        timeout: Duration,
    ) -> Result<bool, U::Error> {
        match self.journal.read(self.position, through, timeout) {
            Step::Events(events) => link.send_events(&mut self.position, &events)?,
            Step::Missed(last) => (self.position, self.state) = (last, None),
            Step::Idle => {}
            Step::End => return Ok(false),
        }
        Ok(true)
    }

    /// Catches up with the journal, renews the state if that is due, and says so.
    pub fn pulse<U: Uplink>(&mut self, link: &U) -> Result<(), U::Error> {
        let taken = link.now();
        // Send no pulse while the watcher is hung, so that readers time out and take another.
        let Some(mut snapshot) = self.journal.snapshot() else {
            return Ok(());
        };
        while self.position < snapshot.seq && self.forward(link, snapshot.seq, Duration::ZERO)? {}
        let mut pulse = Pulse {
            full_member: snapshot.full_member,
            answers: self.is_answering.load(Relaxed),
            health: snapshot.judges_health,
            simulated: snapshot.simulated,
            trouble: snapshot.trouble.as_deref().map(Into::into),
            stuck: std::mem::take(&mut snapshot.stuck),
            ..Pulse::default()
        };
        // The daemon publishes a snapshot just after its events, so this one may be behind.
        if snapshot.seq < self.position {
            return Ok(());
        }
        snapshot.seq = self.position;
        let mut outcome = Ok(());
        match snapshot.roster.active_views().collect::<Vec<_>>()[..] {
            [] => {}
            [(origin, view)] => {
                pulse.synced = view.is_synced();
                pulse.state_at = Some(self.keep_state(link, &snapshot, origin)?);
            }
            _ => {
                let trouble = several_ports(snapshot.roster.origins());
                pulse.trouble = Some(trouble.message.as_str().into());
                (outcome, self.state) = (Err(trouble), None);
            }
        }
        // After a long catching up, the snapshot is no longer the present.
        if link.now() - taken < 2 * PULSE_EVERY {
            link.send_pulse(self.position, pulse)?;
            self.report(outcome);
        }
        Ok(())
    }

    /// Makes sure that the stream has a recent state, and gives its place.
    fn keep_state<U: Uplink>(
        &mut self,
        link: &U,
        snapshot: &DaemonSnapshot,
        origin: &Origin,
    ) -> Result<u64, U::Error> {
        if let Some(state) = &mut self.state
            && state.origin == *origin
            && link.now() - state.written < STATE_EVERY
            && self.position - state.seq < STATE_AFTER_EVENTS
        {
            if link.now() - state.checked < CHECK_EVERY {
                return Ok(state.at);
            }
            state.checked = link.now();
            if link.still_has(state.at)? {
                return Ok(state.at);
            }
        }
        let state = StoredState {
            origin: origin.clone(),
            at: link.send_state(snapshot, origin)?,
            seq: self.position,
            written: link.now(),
            checked: link.now(),
        };
        Ok(self.state.insert(state).at)
    }

    fn report(&mut self, outcome: Result<(), Diagnostic>) {
        if self.reported.as_ref() != Some(&outcome) {
            self.journal
                .report(outcome.as_ref().map(|()| self.name.as_str()));
            self.reported = Some(outcome);
        }
    }
}

/// Two subnets under one name would make the ports of one seem to vanish when readers switch.
fn several_ports<'a>(origins: impl Iterator<Item = &'a Origin>) -> Diagnostic {
    let ports: Vec<_> = origins.map(Origin::to_string).collect();
    Diagnostic::new(
        DiagnosticKind::Nats,
        format!(
            "a daemon can publish one subnet, but this one watches from {}",
            ports.join(" and ")
        ),
        "choose the subnet's port with -C and -P, and run a daemon for each subnet",
    )
}
