//! The agent's end of one reader's stream.

mod questions;

use embedded_io::{Write, WriteReady};
use zerocopy::big_endian::U64;

use self::questions::OpenQuestions;
use crate::frame::{self, Decoder, Encoded};
use crate::journal::{CableTable, Journal, JournalInner};
use crate::layout::{
    Answer, CableRow, CountersRow, Heartbeat, Hello, Numbered, PortRow, Position, kind,
};

/// Sends one reader what it has not yet received of a [`Journal`], at that reader's pace.
///
/// After the hello, events always go first, then rows, and a heartbeat only when neither is
/// left. So each row is true at its position in the stream, although the roster is never locked
/// or copied whole, and at a heartbeat the reader knows all that the agent does.
/// The answer to a question is sent between the events that came before and after it.
#[derive(Debug, Default)]
pub struct Session {
    decoder: Decoder,
    /// `None` until the reader has sent its request.
    cursor: Option<Cursor>,
    questions: OpenQuestions,
    questions_received: u64,
    frame: Encoded,
    /// How much of that frame has been written.
    written: usize,
}

#[derive(Debug)]
struct Cursor {
    asked: Position,
    /// The boot id in the last hello.
    boot: u64,
    sequence: u16,
    next_event: u64,
    /// The revision of the roster that the reader has in full.
    revision: u64,
    /// The pass over the rows that is under way.
    scan: Option<RowScan>,
    /// The last heartbeat, and the agent's count of beats then.
    last_heartbeat: Option<(Heartbeat, u64)>,
}

#[derive(Clone, Copy, Debug)]
struct RowScan {
    /// The journal's revision when it began.
    revision: u64,
    /// The index of the next port to look at; `None` once it has reached the cables.
    port: Option<usize>,
    /// The same for the cables, and then for the counters.
    cable: Option<usize>,
    counters: usize,
}

/// A frame's body, copied out of the journal to be encoded outside its critical section.
enum Body {
    Hello(Hello),
    Overrun(u64),
    Event(Numbered),
    Port(PortRow),
    Cable(CableRow),
    Counters(CountersRow),
    Answer(Answer),
    Heartbeat(Heartbeat),
}

impl Session {
    /// The frame with which to refuse a reader that there is no room for.
    pub fn refusal() -> Encoded {
        frame::encode(kind::BUSY, 0, &())
    }

    /// Takes bytes from the reader. Each request in them starts the stream anew, and cancels the
    /// open questions. The next [`transmit`](Self::transmit) hands new questions to the agent.
    ///
    /// An error says that some of them were dropped. The session stays usable.
    pub fn handle_input(&mut self, bytes: &[u8]) -> Result<(), frame::Error> {
        let mut result = Ok(());
        for &byte in bytes {
            match self.decoder.push(byte) {
                Some(Ok(frame)) if frame.kind == kind::RESUME => {
                    self.cursor = Some(Cursor::new(frame.read()));
                    self.questions.cancel_all();
                }
                Some(Ok(frame)) if frame.kind == kind::QUESTION && self.cursor.is_some() => {
                    self.questions_received += 1;
                    result = result.and(self.questions.add(frame.read()));
                }
                Some(Err(error)) => result = Err(error),
                _ => {}
            }
        }
        result
    }

    /// Whether the reader has said where to resume. Until then it is sent nothing.
    pub fn has_begun(&self) -> bool {
        self.cursor.is_some()
    }

    /// How many questions the reader has sent.
    pub fn questions_received(&self) -> u64 {
        self.questions_received
    }

    /// Withdraws the open questions of a reader that has gone, so that the SA is not asked them.
    pub fn cancel_questions<const EVENTS: usize, const PORTS: usize>(
        &mut self,
        journal: &Journal<EVENTS, PORTS, impl CableTable>,
    ) {
        self.questions.cancel_all();
        journal.with(|inner| self.questions.exchange(&mut inner.questions));
    }

    /// Writes until `out` is not ready or the reader has everything, and says whether it has.
    pub fn transmit<W: Write + WriteReady, const EVENTS: usize, const PORTS: usize>(
        &mut self,
        journal: &Journal<EVENTS, PORTS, impl CableTable>,
        out: &mut W,
    ) -> Result<bool, W::Error> {
        let Some(cursor) = &mut self.cursor else {
            return Ok(true);
        };
        let questions = &mut self.questions;
        // Even if nothing can be written: a slow reader must not hold entries in the queue.
        journal.with(|inner| questions.exchange(&mut inner.questions));
        while out.write_ready()? {
            if self.written == self.frame.len() {
                let Some(next) = journal.with(|inner| cursor.next(inner, questions)) else {
                    return Ok(true);
                };
                (self.frame, self.written) = (next.encode(cursor.sequence), 0);
                cursor.sequence = cursor.sequence.wrapping_add(1);
            }
            self.written += out.write(&self.frame[self.written..])?;
        }
        Ok(false)
    }
}

impl Cursor {
    fn new(asked: Position) -> Self {
        Self {
            asked,
            boot: 0,
            sequence: 0,
            next_event: 0,
            revision: 0,
            scan: None,
            last_heartbeat: None,
        }
    }

    fn next<const E: usize, const P: usize>(
        &mut self,
        inner: &mut JournalInner<E, P, impl CableTable>,
        questions: &mut OpenQuestions,
    ) -> Option<Body> {
        // In the same critical section, so that no later event can overtake an answer.
        questions.exchange(&mut inner.questions);
        if inner.boot() == 0 {
            return None;
        }
        if inner.boot() != self.boot {
            if self.boot != 0 {
                questions.invalidate_before(u64::MAX);
            }
            return Some(Body::Hello(self.start(inner)));
        }
        if self.next_event < inner.oldest() {
            // The lost events may have changed any row, so all are sent again.
            (self.revision, self.scan, self.last_heartbeat) = (0, None, None);
            self.next_event = inner.oldest();
            questions.invalidate_before(self.next_event);
            return Some(Body::Overrun(self.next_event));
        }
        if let Some(answer) = questions.take_answer(self.next_event) {
            return Some(Body::Answer(answer));
        }
        if let Some(record) = inner.event(self.next_event) {
            let number = self.next_event.into();
            self.next_event += 1;
            return Some(Body::Event(Numbered { number, record }));
        }
        while self.revision < inner.revision {
            let scan = self.scan.get_or_insert(RowScan {
                revision: inner.revision,
                port: Some(0),
                cable: Some(0),
                counters: 0,
            });
            if let Some(row) = scan.next(inner, self.revision) {
                return Some(row);
            }
            self.revision = scan.revision;
            self.scan = None;
        }
        let now = (inner.heartbeat(), inner.beats);
        (self.last_heartbeat.replace(now) != Some(now)).then_some(Body::Heartbeat(now.0))
    }

    fn start<const E: usize, const P: usize>(
        &mut self,
        inner: &JournalInner<E, P, impl CableTable>,
    ) -> Hello {
        let next_event = match (self.boot, self.asked.boot.get()) {
            // A new reader has missed nothing.
            (0, 0) => inner.oldest(),
            (0, boot) if boot == inner.boot() => self.asked.next.get().clamp(1, inner.next()),
            _ => 1,
        };
        *self = Self {
            boot: inner.boot(),
            next_event,
            ..Self::new(self.asked)
        };
        let mut hello = inner.hello;
        (hello.asked, hello.start.next) = (self.asked, next_event.into());
        hello
    }
}

impl RowScan {
    /// The next row that is newer than `revision`: the ports, the cables, and then the counters.
    fn next<const E: usize, const P: usize>(
        &mut self,
        inner: &JournalInner<E, P, impl CableTable>,
        revision: u64,
    ) -> Option<Body> {
        let port = self
            .port
            .and_then(|at| inner.ports.next_changed(at, revision));
        self.port = port.map(|(at, _)| at + 1);
        if let Some((_, row)) = port {
            return Some(Body::Port(row));
        }
        let cable = self
            .cable
            .and_then(|at| inner.cables.next_cable(at, revision));
        self.cable = cable.map(|(at, _)| at + 1);
        if let Some((_, row)) = cable {
            return Some(Body::Cable(row));
        }
        let (at, row) = inner.cables.next_counters(self.counters, revision)?;
        self.counters = at + 1;
        Some(Body::Counters(row))
    }
}

impl Body {
    fn encode(&self, sequence: u16) -> Encoded {
        match self {
            Self::Hello(hello) => frame::encode(kind::HELLO, sequence, hello),
            Self::Overrun(oldest) => frame::encode(kind::OVERRUN, sequence, &U64::new(*oldest)),
            Self::Event(event) => frame::encode(kind::EVENT, sequence, event),
            Self::Port(row) => frame::encode(kind::ROW, sequence, row),
            Self::Cable(row) => frame::encode(kind::CABLE, sequence, row),
            Self::Counters(row) => frame::encode(kind::COUNTERS, sequence, row),
            Self::Answer(answer) => frame::encode(kind::ANSWER, sequence, answer),
            Self::Heartbeat(heartbeat) => frame::encode(kind::HEARTBEAT, sequence, heartbeat),
        }
    }
}
