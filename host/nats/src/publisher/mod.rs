//! Copies a daemon's journal and state into its subnet's stream.
//!
//! One message is in flight at a time, so a lone event leaves at once and a storm in few batches.
//! The stream itself records how far we have got, which makes catching up exact.

mod link;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ibwatch_client::{Diagnostic, DiagnosticKind, Event, Node, Origin};

use self::link::Link;
use crate::connection::pause;
use crate::message::{PULSE_EVERY, Pulse};
use crate::subject::watcher_name;
use crate::{Access, Error, Subnet};

/// A joining reader replays what follows the newest state. These two keep that short.
const STATE_EVERY: Duration = Duration::from_secs(600);
const STATE_AFTER_EVENTS: u64 = 50_000;
/// How often to look whether the stream still holds the newest state.
const CHECK_EVERY: Duration = Duration::from_secs(3);

/// What is published, and where the publisher's own news goes.
pub trait Journal {
    /// Differs between any two journals, and so between any two ways of numbering events.
    fn id(&self) -> &str;

    /// The sequence number of the newest event.
    fn head(&self) -> u64;

    /// The events after `after` and up to `through`, for which it waits at most `timeout`.
    fn read(&mut self, after: u64, through: u64, timeout: Duration) -> Step;

    /// How things stand now; `None` if the watcher has hung.
    fn outlook(&self) -> Option<Outlook>;

    /// Waits for `time`, and says whether the daemon is still running.
    fn rest(&self, time: Duration) -> bool;

    /// Hears that readers are being served under this name, or why not. It hears only changes.
    fn report(&self, news: Result<&str, &Diagnostic>);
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

/// A daemon's state as of one event.
#[derive(Debug)]
pub struct Outlook {
    /// That event's sequence number.
    pub seq: u64,
    /// What each watching port sees. Readers are served only while there is exactly one.
    pub views: Vec<View>,
    /// Whether the SA hides no port from it.
    pub full_member: bool,
    /// Whether the fabric is a simulated one.
    pub simulated: bool,
    /// Why it is not synced, if it knows.
    pub trouble: Option<String>,
}

/// What one local port sees.
pub struct View {
    /// That port.
    pub origin: Origin,
    /// Whether its roster agrees with the SA.
    pub synced: bool,
    /// Its last `subscribed`, unless a gap has opened since.
    pub subscribed: Option<Event>,
    /// Lists its roster, with each port as last judged. Most outlooks never need that.
    pub ports: Box<dyn FnOnce() -> Vec<Node>>,
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("View").field("origin", &self.origin)).finish_non_exhaustive()
    }
}

/// Publishes until the journal ends, on the calling thread, however often NATS goes away.
///
/// It goes on from where the stream has got to, or else from the event `after`.
pub fn publish(access: &Access, subnet: &Subnet, after: u64, journal: impl Journal) {
    let system = rustix::system::uname();
    let mut publisher = Publisher {
        name: watcher_name(&system.nodename().to_string_lossy(), journal.id()),
        journal,
        position: after,
        state: None,
        reported: None,
    };
    loop {
        let link = Link::open(access, subnet, &publisher.name);
        let Err(error) = link.and_then(|link| publisher.serve(&link)) else {
            return;
        };
        publisher.report(Err((&error).into()));
        if !publisher.journal.rest(pause()) {
            return;
        }
    }
}

struct Publisher<J> {
    journal: J,
    name: String,
    /// The last event that the stream has.
    position: u64,
    state: Option<StoredState>,
    reported: Option<Result<(), Diagnostic>>,
}

/// The newest state in the stream, which an unbroken chain of batches follows.
struct StoredState {
    at: u64,
    seq: u64,
    origin: Origin,
    written: Instant,
    checked: Instant,
}

impl<J: Journal> Publisher<J> {
    /// Publishes until the journal ends or the link fails.
    fn serve(&mut self, link: &Link) -> Result<(), Error> {
        // A server that has crashed may have lost what it had acknowledged, so its word counts.
        let stored = link.last_seq()?.filter(|seq| *seq <= self.journal.head());
        self.position = stored.unwrap_or(self.position);
        self.state = None;
        let mut pulse_at = Instant::now();
        loop {
            if Instant::now() >= pulse_at {
                self.pulse(link)?;
                pulse_at = Instant::now() + PULSE_EVERY;
            }
            let patience = pulse_at.saturating_duration_since(Instant::now());
            if !self.forward(link, u64::MAX, patience)? {
                return Ok(());
            }
        }
    }

    /// Publishes one step of the journal, and says whether there may be more.
    fn forward(&mut self, link: &Link, through: u64, patience: Duration) -> Result<bool, Error> {
        match self.journal.read(self.position, through, patience) {
            Step::Events(events) => link.send_events(&mut self.position, &events)?,
            Step::Missed(last) => (self.position, self.state) = (last, None),
            Step::Idle => {}
            Step::End => return Ok(false),
        }
        Ok(true)
    }

    /// Catches up with the journal, renews the state if that is due, and says so.
    fn pulse(&mut self, link: &Link) -> Result<(), Error> {
        let taken = Instant::now();
        // Silence is the only honest word of a watcher that has hung.
        let Some(mut outlook) = self.journal.outlook() else {
            return Ok(());
        };
        while self.position < outlook.seq && self.forward(link, outlook.seq, Duration::ZERO)? {}
        let mut pulse = Pulse {
            full_member: outlook.full_member,
            simulated: outlook.simulated,
            trouble: outlook.trouble.as_deref().map(Into::into),
            ..Pulse::default()
        };
        let mut news = Ok(());
        if outlook.views.len() > 1 {
            let trouble = several_ports(&outlook.views);
            pulse.trouble = Some(trouble.message.as_str().into());
            (news, self.state) = (Err(trouble), None);
        } else if let Some(view) = outlook.views.pop() {
            pulse.synced = view.synced;
            pulse.state_at = Some(self.keep_state(link, view)?);
        }
        // After a long catching up, the outlook is no longer the present.
        if taken.elapsed() < 2 * PULSE_EVERY {
            link.send_pulse(self.position, pulse)?;
            self.report(news);
        }
        Ok(())
    }

    /// Sees to it that the stream has a recent state, and gives its place.
    fn keep_state(&mut self, link: &Link, view: View) -> Result<u64, Error> {
        if let Some(state) = &mut self.state
            && state.origin == view.origin
            && state.written.elapsed() < STATE_EVERY
            && self.position - state.seq < STATE_AFTER_EVENTS
        {
            if state.checked.elapsed() < CHECK_EVERY {
                return Ok(state.at);
            }
            state.checked = Instant::now();
            if link.still_has(state.at)? {
                return Ok(state.at);
            }
        }
        let state = StoredState {
            origin: view.origin.clone(),
            at: link.send_state(self.position, view)?,
            seq: self.position,
            written: Instant::now(),
            checked: Instant::now(),
        };
        Ok(self.state.insert(state).at)
    }

    fn report(&mut self, news: Result<(), Diagnostic>) {
        if self.reported.as_ref() != Some(&news) {
            (self.journal).report(news.as_ref().map(|()| self.name.as_str()));
            self.reported = Some(news);
        }
    }
}

/// Two subnets under one name would make the ports of one seem to vanish when readers switch.
fn several_ports(views: &[View]) -> Diagnostic {
    let ports: Vec<_> = views.iter().map(|view| view.origin.to_string()).collect();
    Diagnostic::new(
        DiagnosticKind::Nats,
        format!(
            "a daemon can publish one subnet, but this one watches from {}",
            ports.join(" and ")
        ),
        "choose the subnet's port with -C and -P, and run a daemon for each subnet",
    )
}
