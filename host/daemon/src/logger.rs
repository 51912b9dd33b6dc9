//! Messages for the operator. A thread of their own writes them, so logging never blocks.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::sync::lock;

/// How much may wait for the writer. Beyond it, messages are dropped and counted.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How much of that hooks may fill, so that there is room for the daemon's own messages.
const MAX_BULK_BYTES: usize = MAX_QUEUED_BYTES / 4 * 3;
/// How long the last messages have to be written when the daemon stops.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// A message for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogMessage {
    /// Information about normal operation.
    Note(String),
    /// Something is wrong, and the daemon keeps running.
    Warning {
        /// What is wrong.
        message: String,
        /// What to do about it.
        remedy: String,
    },
}

impl LogMessage {
    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Note(message) => message.len(),
                Self::Warning { message, remedy } => message.len() + remedy.len(),
            }
    }
}

/// Queues messages for the caller's function, which may block.
#[derive(Clone)]
pub(crate) struct Logger(Arc<Handle>);

/// Ends the writer's thread when the last [`Logger`] is dropped.
struct Handle(Arc<Channel>);

#[derive(Default)]
struct Channel {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<LogMessage>,
    bytes: usize,
    dropped: u64,
    /// How many of the dropped messages the log has been told of.
    reported: u64,
    /// When the writer began the message that it is writing.
    writing_since: Option<Instant>,
    is_closed: bool,
}

impl Logger {
    pub(crate) fn new(log: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        let channel = Arc::new(Channel::default());
        let theirs = channel.clone();
        // It is never joined, because `log` may never return.
        thread::spawn(move || {
            while let Some(message) = theirs.next() {
                log(message);
            }
        });
        Self(Arc::new(Handle(channel)))
    }

    pub(crate) fn note(&self, message: impl Display) {
        self.push(LogMessage::Note(message.to_string()), MAX_QUEUED_BYTES);
    }

    /// A note of which there may be any number, such as a line of a hook's output.
    pub(crate) fn bulk_note(&self, message: impl Display) {
        self.push(LogMessage::Note(message.to_string()), MAX_BULK_BYTES);
    }

    pub(crate) fn warn(&self, message: impl Display, remedy: impl Display) {
        let (message, remedy) = (message.to_string(), remedy.to_string());
        self.push(LogMessage::Warning { message, remedy }, MAX_QUEUED_BYTES);
    }

    /// How many messages have been dropped.
    pub(crate) fn dropped(&self) -> u64 {
        lock(&self.channel().queue).dropped
    }

    /// How long the writer has been busy with one message.
    pub(crate) fn blocked_for(&self) -> Duration {
        let since = lock(&self.channel().queue).writing_since;
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Waits until all is written, for at most [`FLUSH_TIMEOUT`].
    pub(crate) fn flush(&self) {
        self.channel().flush();
    }

    fn channel(&self) -> &Channel {
        &self.0.0
    }

    fn push(&self, message: LogMessage, limit: usize) {
        let mut queue = lock(&self.channel().queue);
        if queue.bytes + message.size() > limit {
            queue.dropped += 1;
        } else {
            queue.bytes += message.size();
            queue.messages.push_back(message);
        }
        drop(queue);
        self.channel().changed.notify_all();
    }
}

impl Channel {
    /// Waits for the next message to write. `None` if no more can come.
    fn next(&self) -> Option<LogMessage> {
        let mut queue = lock(&self.queue);
        queue.writing_since = None;
        if queue.is_empty() {
            self.changed.notify_all();
        }
        let is_idle = |queue: &mut Queue| queue.is_empty() && !queue.is_closed;
        let woken = self.changed.wait_while(queue, is_idle);
        let mut queue = woken.unwrap_or_else(PoisonError::into_inner);
        let message = queue.pop()?;
        queue.writing_since = Some(Instant::now());
        Some(message)
    }

    fn flush(&self) {
        let queue = lock(&self.queue);
        // The time counts from when the writer blocked, so a second flush does not wait again.
        let blocked = queue.writing_since.map(|since| since.elapsed());
        let timeout = FLUSH_TIMEOUT.saturating_sub(blocked.unwrap_or_default());
        let is_busy = |queue: &mut Queue| !queue.is_empty() || queue.writing_since.is_some();
        drop(self.changed.wait_timeout_while(queue, timeout, is_busy));
    }
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.dropped == self.reported
    }

    /// The oldest message. After the last comes a warning of those that were dropped.
    fn pop(&mut self) -> Option<LogMessage> {
        if let Some(message) = self.messages.pop_front() {
            self.bytes -= message.size();
            return Some(message);
        }
        let count = self.dropped - std::mem::replace(&mut self.reported, self.dropped);
        (count > 0).then(|| LogMessage::Warning {
            message: format!("the log was not read fast enough; lines dropped: {count}"),
            remedy: "look at what reads the daemon's standard error, and at what its hooks print"
                .into(),
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.flush();
        lock(&self.0.queue).is_closed = true;
        self.0.changed.notify_all();
    }
}

impl fmt::Debug for Logger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Logger")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_blocked_writer_costs_only_messages_and_each_is_written_or_counted() {
        const LINES: u64 = 2000;
        let (sender, written) = mpsc::sync_channel(0);
        let logger = Logger::new(move |message| _ = sender.send(message));
        (0..LINES).for_each(|n| logger.bulk_note(format_args!("{n:01000}")));
        logger.note(format_args!("{:2000}", "the daemon's own"));
        let dropped = logger.dropped();
        assert!(dropped > LINES / 2);

        let (mut notes, mut counted) = (Vec::new(), 0);
        while notes.len() as u64 + counted <= LINES {
            match written.recv().unwrap() {
                LogMessage::Note(note) => notes.push(note),
                LogMessage::Warning { message, .. } => {
                    counted += message.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
                }
            }
        }
        assert_eq!(counted, dropped);
        assert!(notes.is_sorted() && notes.last().unwrap().starts_with("the daemon's own"));
        drop(logger);
        assert!(written.recv().is_err());
    }
}
