//! The messages that wait for the caller.

use std::collections::VecDeque;

use crate::{Diagnostic, Event, Kind, Message, Node};

/// The entries that an empty queue keeps room for. A storm's memory is given back.
const RESTING_CAPACITY: usize = 256;

/// Numbers events as they leave, so that `seq` has no holes.
#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    last_seq: u64,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are messages")]
enum Entry {
    Message(Message),
    /// Rows that become copies of this event one by one. There is at least one.
    Snapshot(Box<Event>, VecDeque<Node>),
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn push_event(&mut self, event: Event) {
        self.entries
            .push_back(Entry::Message(Message::Event(event)));
    }

    pub(super) fn push_diagnostic(&mut self, diagnostic: Diagnostic) {
        self.entries
            .push_back(Entry::Message(Message::Diagnostic(diagnostic)));
    }

    pub(super) fn push_snapshot(&mut self, pattern: Event, rows: VecDeque<Node>) {
        if !rows.is_empty() {
            self.entries
                .push_back(Entry::Snapshot(pattern.into(), rows));
        }
    }

    pub(super) fn pop(&mut self) -> Option<Message> {
        let mut message = match self.entries.pop_front()? {
            Entry::Message(message) => message,
            Entry::Snapshot(pattern, mut rows) => {
                let event = Event {
                    kind: Kind::PortState(rows.pop_front()?),
                    ..Event::clone(&pattern)
                };
                if !rows.is_empty() {
                    self.entries.push_front(Entry::Snapshot(pattern, rows));
                }
                Message::Event(event)
            }
        };
        if let Message::Event(event) = &mut message {
            self.last_seq += 1;
            event.seq = self.last_seq;
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(RESTING_CAPACITY);
        }
        Some(message)
    }
}
