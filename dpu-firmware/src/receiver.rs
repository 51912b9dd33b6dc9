//! The reader's end of a stream.

use core::time::Duration;

use sa_core::Reachability;
use sa_core::event::{Cable, ErrorReading, Event, EventKind, Port, State};
use sa_core::id::Guid;
use sa_core::rate::Rate;
use zerocopy::big_endian::U64;

use crate::frame::{self, Decoder, Encoded, Frame};
use crate::layout::{
    Answer, CableRow, CountersRow, Heartbeat, Hello, Identity, Numbered, PortRow, Position, kind,
};
use crate::status::Status;

/// Turns an agent's bytes into [`News`], and keeps its position from one connection to the next.
///
/// Send the [`request`](Self::request) on each connection and after each error. Then every
/// event comes once and in order, or is counted in [`News::Lost`].
#[derive(Debug)]
pub struct Receiver {
    decoder: Decoder,
    cursor: Cursor,
}

#[derive(Debug)]
struct Cursor {
    position: Position,
    asked: Position,
    /// The sequence number of the next frame; `None` until the request is answered.
    sequence: Option<u16>,
}

/// A message from the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum News {
    /// The agent has answered. The events that the reader lacks follow, and then every row.
    Hello {
        /// Who it is.
        agent: Identity,
        /// Whether it is another run than the reader knew, so that events may be missing.
        restarted: bool,
    },
    /// This many events were overwritten unread. Those that are left follow, and then every row.
    Lost(u64),
    /// An event.
    Event {
        /// When the agent learnt of it, counted from 1970, if it has a wall clock.
        time: Option<Duration>,
        /// The event.
        event: Event,
    },
    /// A row of the roster, as it is at this position in the stream.
    Row(Port, State),
    /// The agent is alive, and the reader has all its events and rows.
    Heartbeat(Status),
    /// A cable and whether it is up, at this position in the stream. These follow the ports' rows.
    Cable(Cable, bool),
    /// The answer to a [`Question`](crate::Question) of this reader. It follows every event that
    /// the agent had when the SA answered, and precedes every later one.
    Answer {
        /// The question's id.
        id: u32,
        /// What the SA said.
        answer: Reachability,
        /// Whether the agent was synced and a full member of the default partition just after
        /// the SA answered. See [`Reachability::verdict`].
        sees_everything: bool,
    },
    /// In place of [`Cable`](Self::Cable), a cable that is up and whose rate is known.
    CableRate {
        /// The cable.
        cable: Cable,
        /// What it runs at.
        active: Rate,
        /// The best that both of its ends enable.
        enabled: Option<Rate>,
    },
    /// The last reading of one end's error counters. These follow the cables' rows.
    Counters(ErrorReading),
}

impl News {
    /// The core's event that a row stands for. `None` if this is no row.
    pub fn row(&self) -> Option<EventKind> {
        Some(match *self {
            Self::Row(port, state) => EventKind::PortRow(port, state),
            Self::Cable(cable, is_up) => EventKind::CableRow(cable, is_up),
            Self::CableRate {
                cable,
                active,
                enabled,
            } => EventKind::CableRate {
                cable,
                active,
                enabled,
            },
            Self::Counters(reading) => EventKind::CableCounters(reading),
            _ => return None,
        })
    }
}

/// Why a stream cannot be followed further without a new request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// Some bytes are no frame.
    #[error(transparent)]
    Frame(#[from] frame::Error),
    /// The sequence numbers skip a frame.
    #[error("a frame is missing")]
    Missing,
    /// The agent has refused the connection.
    #[error("the agent has all the readers that it can serve")]
    Busy,
}

impl Default for Receiver {
    fn default() -> Self {
        Self::at(0, 0)
    }
}

impl Receiver {
    /// A receiver that resumes from the [`position`](Self::position) of an earlier one.
    pub fn at(boot: u64, next: u64) -> Self {
        Self {
            decoder: Decoder::default(),
            cursor: Cursor {
                position: Position {
                    boot: boot.into(),
                    next: next.into(),
                },
                asked: Position::ZERO,
                sequence: None,
            },
        }
    }

    /// The agent's boot id, and the number of the next event. Both are zero before its first answer.
    pub fn position(&self) -> (u64, u64) {
        let Position { boot, next } = self.cursor.position;
        (boot.get(), next.get())
    }

    /// The frame that asks the agent to resume. Whatever comes before its hello is skipped,
    /// and questions that are still open are never answered.
    pub fn request(&mut self) -> Encoded {
        self.decoder = Decoder::default();
        (self.cursor.asked, self.cursor.sequence) = (self.cursor.position, None);
        frame::encode(kind::RESUME, 0, &self.cursor.asked)
    }

    /// Takes one byte. Frames and events that only a later release knows are skipped.
    pub fn push(&mut self, byte: u8) -> Option<Result<News, StreamError>> {
        let news = match self.decoder.push(byte)? {
            Ok(frame) => self.cursor.handle(frame),
            // On a serial line a reader joins in the middle of a frame.
            Err(frame::Error::Damaged) if self.cursor.sequence.is_none() => Ok(None),
            Err(error) => Err(error.into()),
        };
        if news.is_err() {
            self.cursor.sequence = None;
        }
        news.transpose()
    }
}

impl Cursor {
    fn handle(&mut self, frame: Frame<'_>) -> Result<Option<News>, StreamError> {
        match (frame.kind, self.sequence) {
            (kind::BUSY, _) => return Err(StreamError::Busy),
            (kind::HELLO, _) => return Ok(self.handle_hello(frame.read(), frame.sequence)),
            (_, None) => return Ok(None),
            (_, Some(expected)) if expected != frame.sequence => return Err(StreamError::Missing),
            (_, Some(expected)) => self.sequence = Some(expected.wrapping_add(1)),
        }
        let next = self.position.next.get();
        Ok(match frame.kind {
            kind::EVENT => {
                let Numbered { number, record } = frame.read();
                if number.get() > next {
                    return Err(StreamError::Missing);
                }
                // A request that was answered twice brings events twice.
                if number.get() < next {
                    return Ok(None);
                }
                self.position.next.set(next.saturating_add(1));
                let time = (record.time != 0).then(|| Duration::from_micros(record.time.get()));
                record.event().map(|event| News::Event { time, event })
            }
            kind::OVERRUN => {
                let oldest = frame.read::<U64>().get();
                self.position.next.set(oldest.max(next));
                (oldest > next).then(|| News::Lost(oldest - next))
            }
            kind::ROW => {
                let row: PortRow = frame.read();
                Some(News::Row(row.port(), row.state()))
            }
            kind::CABLE => {
                let row: CableRow = frame.read();
                let (cable, enabled) = (row.cable.cable(), row.enabled.rate());
                row.is_up().map(|is_up| match row.active.rate() {
                    Some(active) if is_up => News::CableRate {
                        cable,
                        active,
                        enabled,
                    },
                    _ => News::Cable(cable, is_up),
                })
            }
            kind::COUNTERS => Some(News::Counters(frame.read::<CountersRow>().reading())),
            kind::ANSWER => {
                let answer: Answer = frame.read();
                Some(News::Answer {
                    id: answer.id.get(),
                    answer: answer.reachability(),
                    sees_everything: answer.sees_everything(),
                })
            }
            kind::HEARTBEAT => Some(News::Heartbeat(frame.read::<Heartbeat>().status())),
            _ => None,
        })
    }

    fn handle_hello(&mut self, hello: Hello, sequence: u16) -> Option<News> {
        // A serial line may still hold the answer to another reader.
        if hello.asked != self.asked {
            return None;
        }
        self.sequence = Some(sequence.wrapping_add(1));
        let known = self.position.boot;
        if known != hello.start.boot {
            self.position = hello.start;
        }
        Some(News::Hello {
            restarted: known != 0 && known != hello.start.boot,
            agent: Identity {
                boot: hello.start.boot.get(),
                device: hello.device,
                port: hello.port,
                guid: Guid(hello.guid.get()),
            },
        })
    }
}
