//! The queue of events that the caller has not yet polled.
//!
//! Only one-off events are queued here. A state, such as a port's, stays in its own table until it
//! is polled, and so survives when this queue is full.

use crate::event::{Event, EventKind, GapCause};

const CAPACITY: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    queue: heapless::Deque<Event, CAPACITY>,
    /// Set from an overflow until the queue has drained. Nothing is queued meanwhile,
    /// so the loss is reported at the point where it happened.
    overflow: Option<Overflow>,
    pub(crate) total_lost: u64,
}

/// What the caller missed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overflow {
    pub(crate) lost: u64,
    /// A gap that could not be queued.
    pub(crate) gap: Option<GapCause>,
}

impl Outbox {
    /// Whether an event can be queued. Asking when none can begins an overflow.
    pub(crate) fn claim_room(&mut self) -> bool {
        if self.queue.is_full() {
            self.overflow.get_or_insert_default();
        }
        self.overflow.is_none()
    }

    /// Queues an event, or counts it as lost.
    pub(crate) fn push(&mut self, event: impl Into<Event>) {
        let event = event.into();
        if self.claim_room() {
            let _has_room = self.queue.push_back(event);
        } else if let EventKind::Gap(cause) = event.kind {
            self.overflow
                .get_or_insert_default()
                .gap
                .get_or_insert(cause);
        } else {
            self.lose(1);
        }
    }

    pub(crate) fn lose(&mut self, count: u64) {
        self.overflow.get_or_insert_default().lost += count;
        self.total_lost += count;
    }

    pub(crate) fn front(&self) -> Option<&Event> {
        self.queue.front()
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.queue.pop_front()
    }

    /// Moves the fabric events that are queued in `other` into this queue, so that our later events
    /// cannot overtake them. Events about the other client's local port stay there.
    pub(crate) fn inherit(&mut self, other: &mut Self) {
        let is_local =
            |event: &Event| matches!(event.kind, EventKind::LocalPort(_) | EventKind::Stalled(_));
        let overflows = [self.overflow.take(), other.overflow.take()];
        let ours = core::mem::take(&mut self.queue);
        // Theirs go first: the roster has marked them as reported, so all of them must fit.
        for event in core::mem::take(&mut other.queue) {
            match is_local(&event) {
                true => other.push(event),
                false => self.push(event),
            }
        }
        for event in ours {
            match is_local(&event) {
                true => self.push(event),
                // It came from our old roster, which is being replaced.
                false => self.lose(1),
            }
        }
        for Overflow { lost, gap } in overflows.into_iter().flatten() {
            let merged = self.overflow.get_or_insert_default();
            (merged.lost, merged.gap) = (merged.lost + lost, merged.gap.or(gap));
        }
    }

    /// Ends an overflow, once the queue has drained.
    pub(crate) fn take_overflow(&mut self) -> Option<Overflow> {
        self.overflow.take_if(|_| self.queue.is_empty())
    }
}
