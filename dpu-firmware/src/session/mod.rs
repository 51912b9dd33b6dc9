//! The agent's end of one reader's stream.

use embedded_io::{Write, WriteReady};
use zerocopy::big_endian::U64;

use crate::frame::{self, Decoder, Encoded};
use crate::journal::{Books, Journal};
use crate::layout::{Heartbeat, Hello, Numbered, Port, Position, kind};

/// Sends one reader what it lacks of a [`Journal`], at that reader's pace.
///
/// After the greeting, events always go first, then rows, and a heartbeat only when neither is
/// left. So each row is true at its place in the stream, although the roster is never locked
/// or copied whole, and at a heartbeat the reader knows all that the agent does.
#[derive(Debug, Default)]
pub struct Session {
    decoder: Decoder,
    /// `None` until the reader has asked.
    progress: Option<Progress>,
    frame: Encoded,
    /// How much of that frame has been written.
    written: usize,
}

#[derive(Debug)]
struct Progress {
    asked: Position,
    /// The run that the reader was last greeted in.
    boot: u64,
    sequence: u16,
    next_event: u64,
    /// The revision of the roster that the reader has in full.
    revision: u64,
    /// The place of the next row to look at, and the revision at which this walk began.
    walk: Option<(usize, u64)>,
    /// The last heartbeat, and the agent's count of beats then.
    told: Option<(Heartbeat, u64)>,
}

/// A frame's body, copied out of the journal to be encoded outside its critical section.
enum Next {
    Hello(Hello),
    Overrun(u64),
    Event(Numbered),
    Row(Port),
    Heartbeat(Heartbeat),
}

impl Session {
    /// The frame with which to turn away a reader that there is no room for.
    pub fn refusal() -> Encoded {
        frame::encode(kind::BUSY, 0, &())
    }

    /// Takes bytes from the reader. Each request in them starts the stream anew.
    ///
    /// An error says that there was damage among them. The session stays usable.
    pub fn handle_input(&mut self, bytes: &[u8]) -> Result<(), frame::Error> {
        let mut result = Ok(());
        for &byte in bytes {
            match self.decoder.push(byte) {
                Some(Ok(frame)) if frame.kind == kind::RESUME => {
                    self.progress = Some(Progress::new(frame.read()));
                }
                Some(Err(error)) => result = Err(error),
                _ => {}
            }
        }
        result
    }

    /// Whether the reader has said where to resume. Until then it is sent nothing.
    pub fn has_begun(&self) -> bool {
        self.progress.is_some()
    }

    /// Writes until `out` is not ready or the reader has everything, and says whether it has.
    pub fn transmit<W: Write + WriteReady, const EVENTS: usize, const PORTS: usize>(
        &mut self,
        journal: &Journal<EVENTS, PORTS>,
        out: &mut W,
    ) -> Result<bool, W::Error> {
        let Some(progress) = &mut self.progress else {
            return Ok(true);
        };
        while out.write_ready()? {
            if self.written == self.frame.len() {
                let Some(next) = journal.with(|books| progress.next(books)) else {
                    return Ok(true);
                };
                (self.frame, self.written) = (next.encode(progress.sequence), 0);
                progress.sequence = progress.sequence.wrapping_add(1);
            }
            self.written += out.write(&self.frame[self.written..])?;
        }
        Ok(false)
    }
}

impl Progress {
    fn new(asked: Position) -> Self {
        Self {
            asked,
            boot: 0,
            sequence: 0,
            next_event: 0,
            revision: 0,
            walk: None,
            told: None,
        }
    }

    fn next<const E: usize, const P: usize>(&mut self, books: &Books<E, P>) -> Option<Next> {
        if books.boot() == 0 {
            return None;
        }
        if books.boot() != self.boot {
            return Some(Next::Hello(self.greet(books)));
        }
        if self.next_event < books.oldest() {
            // The lost events changed rows, and nobody knows which.
            (self.revision, self.walk, self.told) = (0, None, None);
            self.next_event = books.oldest();
            return Some(Next::Overrun(self.next_event));
        }
        if let Some(record) = books.event(self.next_event) {
            let number = self.next_event.into();
            self.next_event += 1;
            return Some(Next::Event(Numbered { number, record }));
        }
        while self.revision < books.revision {
            let (place, began_at) = self.walk.unwrap_or((0, books.revision));
            if let Some((place, row)) = books.row(place, self.revision) {
                self.walk = Some((place + 1, began_at));
                return Some(Next::Row(row));
            }
            (self.revision, self.walk) = (began_at, None);
        }
        let now = (books.heartbeat(), books.beats);
        (self.told.replace(now) != Some(now)).then_some(Next::Heartbeat(now.0))
    }

    fn greet<const E: usize, const P: usize>(&mut self, books: &Books<E, P>) -> Hello {
        let next_event = match (self.boot, self.asked.boot.get()) {
            // A new reader has missed nothing.
            (0, 0) => books.oldest(),
            (0, boot) if boot == books.boot() => self.asked.next.get().clamp(1, books.next()),
            _ => 1,
        };
        *self = Self {
            boot: books.boot(),
            next_event,
            ..Self::new(self.asked)
        };
        let mut hello = books.hello;
        (hello.asked, hello.start.next) = (self.asked, next_event.into());
        hello
    }
}

impl Next {
    fn encode(&self, sequence: u16) -> Encoded {
        match self {
            Self::Hello(hello) => frame::encode(kind::HELLO, sequence, hello),
            Self::Overrun(oldest) => frame::encode(kind::OVERRUN, sequence, &U64::new(*oldest)),
            Self::Event(event) => frame::encode(kind::EVENT, sequence, event),
            Self::Row(row) => frame::encode(kind::ROW, sequence, row),
            Self::Heartbeat(heartbeat) => frame::encode(kind::HEARTBEAT, sequence, heartbeat),
        }
    }
}
