//! A reader's questions and their answers, and the frames of both.

use core::time::Duration;

use sa_core::event::Cable;
use sa_core::id::{Guid, Lid, Pkey};
use sa_core::{Destination, Reachability};
use zerocopy::IntoBytes;
use zerocopy::big_endian::{U32, U64};

use crate::frame::{self, Encoded, read_padded};
use crate::layout::{self, Answer, kind};
use crate::record::{code, value};

/// How many questions one reader may have open. One more is answered as unknown at once.
///
/// A question is open until its answer has been sent. This is half of what the core can have
/// in flight, so one reader always leaves room for the others.
pub const MAX_OPEN_QUESTIONS: usize = 8;
/// The longest that the agent waits for the SA, whatever the question's timeout.
pub const MAX_QUESTION_TIMEOUT: Duration = Duration::from_secs(60);

const _: () = assert!(2 * MAX_OPEN_QUESTIONS <= sa_core::limits::MAX_QUESTIONS);

const PATH_TO_GID: u8 = 1;
const PATH_TO_GUID: u8 = 2;
const PATH_TO_LID: u8 = 3;
const CABLE: u8 = 4;

const ANSWERS: [Reachability; 2] = [Reachability::Reachable, Reachability::Unreachable];
/// In the flags of an answer.
const SEES_EVERYTHING: u8 = 1;

/// What a reader can have the agent ask the SA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Question {
    /// Whether there is a path from the agent's port. See [`sa_core::Client::ask_path`].
    Path {
        /// The far end.
        to: Destination,
        /// The partition that the path must be in, if any.
        pkey: Option<Pkey>,
    },
    /// Whether the SA has a cable. See [`sa_core::Client::ask_cable`].
    Cable(Cable),
}

impl Question {
    /// The frame that asks this. A reader may send it at any time after its request.
    ///
    /// One [`News::Answer`](crate::News::Answer) with the same `id` follows, unless the reader
    /// sends another request first. It is unknown if the SA has not answered within `timeout`.
    pub fn encode(&self, id: u32, timeout: Duration) -> Encoded {
        let mut body = layout::Question::ZERO;
        body.id.set(id);
        let millis = timeout.as_micros().div_ceil(1000);
        body.timeout_millis
            .set(millis.try_into().unwrap_or(u32::MAX));
        (body.kind, body.subject) = match *self {
            Self::Path { to, pkey } => {
                body.has_pkey = pkey.is_some().into();
                body.pkey.set(pkey.unwrap_or_default().0);
                match to {
                    Destination::Gid(gid) => (PATH_TO_GID, read_padded(gid.as_bytes())),
                    Destination::Guid(guid) => (PATH_TO_GUID, read_padded(&guid.0.to_be_bytes())),
                    Destination::Lid(lid) => (PATH_TO_LID, read_padded(&lid.0.to_be_bytes())),
                    _ => Default::default(),
                }
            }
            Self::Cable(cable) => (CABLE, read_padded(layout::Cable::new(cable).as_bytes())),
        };
        frame::encode(kind::QUESTION, 0, &body)
    }
}

impl layout::Question {
    /// `None` if only a later release can understand it.
    pub(crate) fn question(&self) -> Option<Question> {
        let subject = &self.subject;
        let to = match self.kind {
            PATH_TO_GID => Destination::Gid(read_padded(subject)),
            PATH_TO_GUID => Destination::Guid(Guid(read_padded::<U64>(subject).get())),
            PATH_TO_LID => Destination::Lid(Lid(read_padded::<U32>(subject).get())),
            CABLE => {
                return Some(Question::Cable(
                    read_padded::<layout::Cable>(subject).cable(),
                ));
            }
            _ => return None,
        };
        let pkey = (self.has_pkey != 0).then(|| Pkey(self.pkey.get()));
        Some(Question::Path { to, pkey })
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_millis.get().into()).min(MAX_QUESTION_TIMEOUT)
    }
}

impl Answer {
    pub(crate) fn new(id: U32, answer: Reachability, sees_everything: bool) -> Self {
        Self {
            id,
            answer: code(&ANSWERS, answer),
            flags: if sees_everything { SEES_EVERYTHING } else { 0 },
        }
    }

    pub(crate) fn unknown(id: U32) -> Self {
        Self::new(id, Reachability::Unknown, false)
    }

    pub(crate) fn reachability(&self) -> Reachability {
        value(&ANSWERS, self.answer).unwrap_or(Reachability::Unknown)
    }

    pub(crate) fn sees_everything(&self) -> bool {
        self.flags & SEES_EVERYTHING != 0
    }
}
