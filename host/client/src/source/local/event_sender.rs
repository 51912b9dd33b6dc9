//! Converts the core's events and sends them to the feed, after the acknowledgements have gone.

use std::time::{Duration, SystemTime};

use sa_core::event as core;
use sa_core::time::Instant;

use crate::source::convert::Converter;
use crate::source::{Feed, Update};
use crate::{Origin, Peer};

/// How many events are buffered unconverted, so that converting does not delay acknowledgements.
const BATCH: usize = 64;
/// A lone event wakes the callers at once, and a stream of them only this often: each waking
/// competes for a processor with the next acknowledgement.
const FLUSH_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct EventSender {
    feed: Feed,
    pub(super) converter: Converter,
    simulated: bool,
    batch: Vec<core::Event>,
    /// Whether the feed holds updates that callers have not been woken for.
    unflushed: bool,
    next_flush: Instant,
    /// Whether a suspect has been pushed since the callers were last due to be woken.
    has_suspect: bool,
}

impl EventSender {
    pub(super) fn new(feed: Feed, converter: Converter, simulated: bool) -> Self {
        Self {
            feed,
            converter,
            simulated,
            batch: Vec::with_capacity(BATCH),
            unflushed: false,
            next_flush: Instant::ZERO,
            has_suspect: false,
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
        // A suspect follows its trap within the pause, and is only worth its speed.
        let is_first_suspect = event.evidence.is_some() && !self.has_suspect;
        self.has_suspect |= is_first_suspect;
        self.batch.push(event);
        if is_first_suspect || self.batch.len() == BATCH {
            self.send_batch(origin);
            // A table's rows must not pile up in the channel.
            self.flush();
        }
    }

    pub(super) fn send_batch(&mut self, origin: &Origin) {
        let mut batch = std::mem::take(&mut self.batch);
        for event in batch.drain(..) {
            for event in self.converter.events(origin, SystemTime::now(), &event) {
                self.send(Update::Event(event));
            }
        }
        self.batch = batch;
    }

    pub(super) fn send(&mut self, update: Update) {
        self.feed.send(update);
        self.unflushed = true;
    }

    /// Wakes the callers unless that was just done, and says when to try again, if need be.
    pub(super) fn flush_if_due(&mut self, now: Instant) -> Option<Instant> {
        let is_due = std::mem::take(&mut self.has_suspect) || self.next_flush <= now;
        if self.unflushed && is_due {
            self.flush();
            self.next_flush = now + FLUSH_PAUSE;
        }
        self.unflushed.then_some(self.next_flush)
    }

    /// Wakes the callers, unless one of them holds the lock.
    fn flush(&mut self) {
        self.unflushed = self.unflushed && !self.feed.flush();
    }

    /// A port as callers know it.
    pub(super) fn peer(&self, port: &core::Port) -> Peer {
        self.converter.peer(port)
    }
}
