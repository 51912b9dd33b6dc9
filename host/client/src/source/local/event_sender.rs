//! Converts the core's events and sends them to the feed, after the acknowledgements have gone.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use sa_core::event::{self as core, EventKind};
use sa_core::id::Guid;
use sa_core::time::Instant;

use crate::source::{Feed, Update};
use crate::{Event, Kind, Origin, Peer, Text};

/// How many events are buffered unconverted, so that converting does not delay acknowledgements.
const BATCH: usize = 64;
/// A lone event wakes the callers at once, and a stream of them only this often: each waking
/// competes for a processor with the next acknowledgement.
const FLUSH_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct EventSender {
    feed: Feed,
    names: HashMap<Guid, Text>,
    /// By port GUID, for a port that died before the SA could give its name.
    pub(super) saved_names: HashMap<Guid, Text>,
    simulated: bool,
    batch: Vec<core::Event>,
    /// Whether the feed holds updates that callers have not been woken for.
    unflushed: bool,
    next_flush: Instant,
}

impl EventSender {
    pub(super) fn new(feed: Feed, names: HashMap<Guid, String>, simulated: bool) -> Self {
        let escape = |(guid, name): (Guid, String)| (guid, name.as_str().into());
        Self {
            feed,
            names: names.into_iter().map(escape).collect(),
            saved_names: HashMap::new(),
            simulated,
            batch: Vec::with_capacity(BATCH),
            unflushed: false,
            next_flush: Instant::ZERO,
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.feed.has_room()
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.simulated
    }

    pub(super) fn was_full(&self) -> bool {
        self.feed.was_full()
    }

    /// Buffers an event. The batch must be [sent](Self::send_batch) before another port's.
    pub(super) fn push(&mut self, origin: &Origin, event: core::Event) {
        self.batch.push(event);
        if self.batch.len() == BATCH {
            self.send_batch(origin);
            // A table's rows must not pile up in the channel.
            self.flush();
        }
    }

    pub(super) fn send_batch(&mut self, origin: &Origin) {
        let mut batch = std::mem::take(&mut self.batch);
        for event in batch.drain(..) {
            self.send_event(origin, SystemTime::now(), &event);
        }
        self.batch = batch;
    }

    pub(super) fn send(&mut self, update: Update) {
        self.feed.send(update);
        self.unflushed = true;
    }

    /// Wakes the callers unless that was just done, and says when to try again, if need be.
    pub(super) fn flush_if_due(&mut self, now: Instant) -> Option<Instant> {
        if self.unflushed && self.next_flush <= now {
            self.flush();
            self.next_flush = now + FLUSH_PAUSE;
        }
        self.unflushed.then_some(self.next_flush)
    }

    /// Wakes the callers, unless one of them holds the lock.
    fn flush(&mut self) {
        self.unflushed = self.unflushed && !self.feed.flush();
    }

    /// Converts and sends one event, which happened at `time`.
    fn send_event(&mut self, origin: &Origin, time: SystemTime, event: &core::Event) {
        let Some(mut kind) = Kind::from_core(event) else {
            return;
        };
        if let Some(name) = self.name_for(&event.kind) {
            kind.rename(name);
        }
        self.send(Update::Event(Event {
            time,
            simulated: self.simulated,
            notice: event.notice.map(Box::new),
            ..Event::new(origin.clone(), kind)
        }));
        // A new port's `port_up` has no field for its node's type, so a row brings that. It comes
        // second, or a reader of rows would take it for a change that it had missed.
        if let EventKind::PortUp(port) = event.kind {
            self.send_event(
                origin,
                time,
                &EventKind::PortRow(port, core::State::Up).into(),
            );
        }
    }

    fn name_for(&self, kind: &EventKind) -> Option<Text> {
        let port = match kind {
            EventKind::PortUp(port)
            | EventKind::PortDown(port)
            | EventKind::PortUnknown(port, _)
            | EventKind::PortRow(port, _)
            | EventKind::PortSuspect { port, .. }
            | EventKind::PortCleared { port, .. }
            | EventKind::SrpTarget { port, .. } => port,
            EventKind::LinkChanged { switch, .. } => switch.as_ref()?,
            _ => return None,
        };
        self.name_of(port)
    }

    /// A port as callers know it.
    pub(super) fn peer(&self, port: &core::Port) -> Peer {
        let mut peer = Peer::from(port);
        if let Some(name) = self.name_of(port) {
            peer.rename(name);
        }
        peer
    }

    /// A port that was never seen alive has no known node, but most share their node's GUID.
    fn name_of(&self, port: &core::Port) -> Option<Text> {
        let by_node = port.node_guid.and_then(|node| self.names.get(&node));
        by_node
            .or_else(|| self.names.get(&port.gid.guid()))
            .or_else(|| {
                self.saved_names
                    .get(&port.gid.guid())
                    .filter(|_| port.name.is_none())
            })
            .cloned()
    }
}
