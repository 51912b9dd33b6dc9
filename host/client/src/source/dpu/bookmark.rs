//! A reader's place in an agent's stream, in a form that outlives the reader.

use dpu_firmware::Receiver;
use serde::{Deserialize, Serialize};

/// The place after one of a DPU agent's events. Save it as JSON, for
/// [`Options::bookmark`](crate::Options::bookmark).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    boot: u64,
    next: u64,
}

impl Bookmark {
    pub(super) fn of(receiver: &Receiver) -> Self {
        let (boot, next) = receiver.position();
        Self { boot, next }
    }

    pub(super) fn open(self) -> Receiver {
        Receiver::at(self.boot, self.next)
    }
}
