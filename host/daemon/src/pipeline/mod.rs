//! From the source to the feed: number each event, update the roster, store, and then publish.

mod causes;
mod forget;
mod leftovers;
mod relayed;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::event::{GapCause, PortChange};
use ibwatch_client::{Event, Guid, Kind, Node, Origin, Peer, State, Status, Subscriber};
use ibwatch_insight::Insight;
use serde_json::json;

use crate::error::{Error, Result};
use crate::feed::{Feed, Line};
use crate::journal::{Entry, Journal, Notes, from_micros, note, to_micros};
use crate::roster::Roster;
use crate::service::Voice;
use crate::settings::Retention;
use crate::state_dir::Lock;
use crate::topology::Topology;
use relayed::Relayed;

/// How far before a crash the next daemon may date the start of its gap.
const ALIVE_EVERY: Duration = Duration::from_secs(10);
const ALIASES_EVERY: Duration = Duration::from_secs(3600);
/// How long a journal that has refused a write is left alone. Each try rewrites all unsaved ports.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How many kinds of event are counted by name, whatever a source invents.
const MAX_KINDS: usize = 128;

/// What the metrics show besides the roster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) events: BTreeMap<String, u64>,
    pub(crate) not_stored: u64,
    pub(crate) journal_failing: bool,
}

/// A time during which the journal takes nothing.
#[derive(Debug)]
struct Outage {
    since: SystemTime,
    last_try: Instant,
    events: u64,
}

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) roster: Roster,
    /// Shared, so that a scrape can read it at leisure.
    pub(crate) topology: Arc<Topology>,
    topology_is_unsaved: bool,
    /// Without one, the incidents are the source's.
    insight: Option<Insight>,
    relayed: Relayed,
    relayed_is_unsaved: bool,
    pub(crate) counts: Counts,
    /// The source's status, at most a second old.
    pub(crate) status: Status,
    pub(crate) feed: Arc<Feed>,
    pub(crate) journal: Journal,
    pub(crate) simulated: bool,
    last_seq: u64,
    /// The ports that were up under the last daemon, and that the source has yet to speak of.
    unconfirmed: BTreeSet<Guid>,
    /// Numbered, and not yet stored or published.
    batch: Vec<Entry>,
    notes: Notes,
    /// The notes as they were last handed to the journal.
    noted: Notes,
    outage: Option<Outage>,
    alive_at: Option<Instant>,
    aliases_at: Instant,
    warned_of_lock: bool,
    voice: Voice,
    /// Last, so that it is held until the journal is closed.
    lock: Lock,
}

impl Pipeline {
    /// Takes the state folder, and reads what the last daemon left.
    pub(crate) fn open(dir: &Path, voice: Voice) -> Result<Self> {
        let lock = Lock::take(dir)?;
        let journal = Journal::open(dir)?;
        let stored = journal.last_seq()?;
        let cursors = journal.note(note::CURSORS)?.unwrap_or_default();
        let last_seq = stored.max(lock.reserved());
        let views = journal.views()?;
        let nodes = views
            .values()
            .flat_map(|view| view.ports.values().map(|port| &port.node));
        // An alias GUID has no type, and no row in the SA's table.
        let live = nodes.filter(|node| node.state == State::Up && node.node_type.is_some());
        Ok(Self {
            unconfirmed: live.map(|node| node.peer.guid).collect(),
            roster: Roster::new(views),
            topology: Topology::from_text(
                &journal.note::<String>(note::CABLES)?.unwrap_or_default(),
            )
            .into(),
            topology_is_unsaved: false,
            insight: None,
            relayed: Relayed::load(&journal)?,
            relayed_is_unsaved: false,
            counts: Counts::default(),
            status: Status::default(),
            feed: Arc::new(Feed::new(dir.into(), stored, cursors)),
            simulated: journal.note(note::SIMULATED)?.unwrap_or(false),
            journal,
            last_seq,
            batch: Vec::new(),
            notes: Notes::new(),
            noted: Notes::new(),
            outage: None,
            alive_at: None,
            aliases_at: Instant::now(),
            warned_of_lock: false,
            voice,
            lock,
        })
    }

    /// Refuses a source whose events would pass for those of another kind of fabric.
    pub(crate) fn bind(&mut self, simulated: bool, socket: &Path) -> Result<()> {
        if self.journal.last_seq()? > 0 && self.simulated != simulated {
            return Err(Error::OtherFabric {
                path: self.journal.path().into(),
                simulated: self.simulated,
            });
        }
        self.simulated = simulated;
        self.note(note::SIMULATED, json!(simulated));
        let socket = std::path::absolute(socket).unwrap_or_else(|_| socket.into());
        self.note(note::SOCKET, json!(socket.to_string_lossy()));
        Ok(())
    }

    /// Owns up to the time in which no daemon ran, if the last one could not.
    pub(crate) fn begin(&mut self) -> Result<()> {
        let alive = self.journal.note(note::ALIVE)?.map(from_micros);
        let crashed = self.last_seq > self.journal.last_seq()?;
        for (origin, view) in self.roster.views.clone() {
            if crashed || view.blind_since.is_none() {
                let mut gap = self.event(origin, Kind::gap(GapCause::DaemonCrashed));
                gap.time = alive.unwrap_or(gap.time);
                self.emit(gap);
            } else if let Some(since) = view.blind_since {
                // That gap is in the journal already, but a new client must hear of it.
                let mut gap = self.event(origin, Kind::gap(GapCause::DaemonStopped));
                gap.time = since;
                self.roster.apply(&gap);
            }
        }
        self.flush();
        Ok(())
    }

    /// Takes in one event of the source. A stage that derives events from it belongs at the end,
    /// where the roster is current, and [emits](Self::emit) them.
    pub(crate) fn admit(&mut self, mut event: Event) {
        // What another daemon said of its journal is not true of ours.
        (event.journal_seq, event.simulated) = (None, self.simulated);
        event.extra.remove("stored");
        if let Some(bookmark) = event.bookmark {
            self.note(note::BOOKMARK, json!(bookmark));
        }
        if let Some(peer) = event.kind.peer() {
            self.unconfirmed.remove(&peer.guid);
        }
        if let Kind::Incident(incident) = &mut event.kind
            && !self.relay(incident)
        {
            return;
        }
        let view = self.roster.views.get(&event.origin);
        match &mut event.kind {
            Kind::NotStored { .. } => return,
            Kind::CableState { .. } => return self.observe(&event),
            // A source that starts afresh may tell what an earlier daemon has told.
            Kind::PortUp(change) if self.is_known_as(&event.origin, &change.peer, State::Up) => {
                return;
            }
            Kind::PortDown(change)
                if self.is_known_as(&event.origin, &change.peer, State::Down) =>
            {
                return;
            }
            Kind::PortState(node) => match self.news_in(&event.origin, node) {
                Some(kind) => event.kind = kind,
                None => return,
            },
            Kind::Synced { blind, .. } => {
                // The source does not know of the time before its own start.
                let since = view.and_then(|view| view.blind_since);
                let ours = since.and_then(|since| event.time.duration_since(since).ok());
                *blind = ours.unwrap_or_default().max(*blind);
                self.absorb_dormant(&event.origin);
                self.doubt_unconfirmed(&event.origin);
            }
            _ => {}
        }
        self.emit(event);
    }

    fn is_known_as(&self, origin: &Origin, peer: &Peer, state: State) -> bool {
        (self.roster.port(origin, peer.guid)).is_some_and(|port| port.node.state == state)
    }

    /// What a row says that the roster does not: a change, a new port or name, or nothing.
    fn news_in(&self, origin: &Origin, row: &Node) -> Option<Kind> {
        let known = self.roster.port(origin, row.peer.guid);
        let change = || PortChange::new(row.peer.clone(), None);
        match (known.and_then(|port| port.was_up), row.state) {
            (Some(true), State::Down) => Some(Kind::PortDown(change())),
            (Some(false), State::Up) => Some(Kind::PortUp(change())),
            _ if known.is_some_and(|port| port.node == *row) => None,
            _ => Some(Kind::PortState(row.clone())),
        }
    }

    /// Gives `event` its place in the stream. Nobody sees it before [`flush`](Self::flush).
    fn emit(&mut self, mut event: Event) {
        self.last_seq += 1;
        event.seq = self.last_seq;
        let (counts, name) = (&mut self.counts.events, event.kind.name());
        if let Some(count) = counts.get_mut(name) {
            *count += 1;
        } else if counts.len() < MAX_KINDS {
            counts.insert(name.into(), 1);
        }
        self.roster.apply(&event);
        self.observe(&event);
        self.batch.push(Entry::new(event, &self.roster));
    }

    /// Stores the batch, and then publishes it: marked, if the journal has refused it.
    pub(crate) fn flush(&mut self) {
        if let Err(error) = self.lock.reserve(self.last_seq)
            && !std::mem::replace(&mut self.warned_of_lock, true)
        {
            self.voice.warn(
                format!("cannot reserve sequence numbers: {error}"),
                "if this lasts, a crash could make the next daemon repeat some; look at the disk",
            );
        }
        let is_resting = |outage: &Outage| outage.last_try.elapsed() < RETRY_AFTER;
        let stored = !self.outage.as_ref().is_some_and(is_resting) && self.store();
        if let Some(outage) = self.outage.as_mut().filter(|_| !stored) {
            outage.events += self.batch.len() as u64;
            self.counts.not_stored += self.batch.len() as u64;
        }
        if !self.batch.is_empty() {
            self.feed.publish(self.batch.drain(..).map(|mut entry| {
                if !stored {
                    entry.json.pop();
                    entry.json.push_str(r#","stored":false}"#);
                }
                Line {
                    seq: entry.event.seq,
                    json: entry.json.into(),
                }
            }));
        }
    }

    fn store(&mut self) -> bool {
        self.note_relayed();
        if let Some(newest) = self.batch.last() {
            // So that the gap after a crash is never dated before an event that was seen.
            let time = newest.event.time.max(SystemTime::now());
            self.notes.insert(note::ALIVE, json!(to_micros(time)));
        }
        // The hole is recorded with the first events after it, and has no number unless they are.
        let hole = self.outage.as_ref().filter(|outage| outage.events > 0);
        let hole = hole
            .zip(self.roster.views.keys().next())
            .map(|(outage, origin)| {
                let mut event = self.event(
                    origin.clone(),
                    Kind::not_stored(outage.events, outage.since),
                );
                event.seq = self.last_seq + 1;
                Entry::new(event, &self.roster)
            });
        let added = usize::from(hole.is_some());
        self.batch.extend(hole);
        let result = (self.journal).commit(&self.batch, &mut self.roster, &mut self.notes);
        self.counts.journal_failing = result.is_err();
        match (result, &mut self.outage) {
            (Ok(()), outage) => {
                self.last_seq += added as u64;
                if outage.take().is_some() {
                    self.voice.note("the journal is being written again");
                }
                return true;
            }
            (Err(_), Some(outage)) => outage.last_try = Instant::now(),
            (Err(error), None) => {
                self.voice.warn(
                    error,
                    "events are still served, marked \"stored\":false; look at the disk",
                );
                self.outage = Some(Outage {
                    since: (self.batch.first())
                        .map_or_else(SystemTime::now, |entry| entry.event.time),
                    last_try: Instant::now(),
                    events: 0,
                });
            }
        }
        self.batch.truncate(self.batch.len() - added);
        false
    }

    /// What is due about once a second.
    pub(crate) fn tick(&mut self, status: Status) {
        let subscribers = Subscriber::all_in(&status);
        // Until we have subscribed, it is still our predecessor that may need cancelling.
        if !subscribers.is_empty() {
            self.note(note::SUBSCRIBERS, json!(subscribers));
        }
        self.status = status;
        if self.insight.is_none() {
            self.close_bygones();
        }
        self.note(note::CURSORS, json!(self.feed.cursors()));
        if self.alive_at.is_none_or(|at| at.elapsed() >= ALIVE_EVERY) {
            self.alive_at = Some(Instant::now());
            self.note(note::ALIVE, json!(to_micros(SystemTime::now())));
        }
        if !self.batch.is_empty() || !self.notes.is_empty() || self.outage.is_some() {
            self.flush();
        }
    }

    /// How the watch stands, in a few words that change seldom.
    pub(crate) fn summary(&self) -> String {
        let live = self.roster.views.iter().filter(|(_, view)| !view.dormant);
        let parts = live.map(
            |(origin, view)| match view.sight.as_ref().map(|event| &event.kind) {
                Some(Kind::Synced { .. }) => format!("{origin} is synced"),
                Some(Kind::Gap { cause, .. }) => format!("{origin} is in a gap ({cause})"),
                _ => format!("{origin} is subscribed"),
            },
        );
        let all = parts.reduce(|all, part| format!("{all}; {part}"));
        all.unwrap_or_else(|| "waiting for the SA".into())
    }

    /// One step of retention. Says whether another is due.
    pub(crate) fn expire(&mut self, limits: Retention) -> bool {
        // A journal that cannot be trimmed cannot be written either, which is reported.
        if self.aliases_at.elapsed() >= ALIASES_EVERY {
            self.aliases_at = Instant::now();
            let _ = self.journal.expire_aliases();
        }
        (self.journal.expire(limits, SystemTime::now())).unwrap_or(false)
    }

    /// Announces the gap that begins now, and ends the feed.
    pub(crate) fn end(&mut self) {
        for (origin, view) in self.roster.views.clone() {
            if !view.dormant {
                self.emit(self.event(origin, Kind::gap(GapCause::DaemonStopped)));
            }
        }
        // If we were blind, the SA may not have heard us leave.
        if self.status.synced {
            self.note(note::SUBSCRIBERS, json!([]));
        }
        self.flush();
        self.feed.end();
    }

    /// Saves what is left. Says whether the journal has everything.
    pub(crate) fn close(&mut self) -> bool {
        self.save_topology();
        self.note(note::CURSORS, json!(self.feed.cursors()));
        if let Some(outage) = &mut self.outage {
            outage.last_try = Instant::now()
                .checked_sub(RETRY_AFTER)
                .unwrap_or(outage.last_try);
        }
        self.flush();
        // If either fails, the next daemon takes it for a crash, which is safe.
        let _ = self.lock.release(self.last_seq);
        let _ = self.journal.checkpoint();
        self.outage.is_none()
    }

    fn event(&self, origin: Origin, kind: Kind) -> Event {
        let mut event = Event::new(origin, kind);
        event.simulated = self.simulated;
        event
    }

    fn note(&mut self, name: &'static str, value: serde_json::Value) {
        if self.noted.get(name) != Some(&value) {
            self.noted.insert(name, value.clone());
            self.notes.insert(name, value);
        }
    }
}
