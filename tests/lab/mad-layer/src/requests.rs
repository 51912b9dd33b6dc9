//! Requests that await an answer: they are sent again, and in the end handed back as timed out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ibwatch_lab_wire::mad;

use crate::umad::{Envelope, Peer};

struct Pending {
    envelope: Envelope,
    mad: Vec<u8>,
    timeout: Duration,
    retries: i32,
    deadline: Instant,
}

/// The unanswered requests of one kind, in the order of their TIDs.
#[derive(Default)]
pub(crate) struct Requests(BTreeMap<u32, Pending>);

/// The half of the TID that umad2sim and ibsim leave alone.
fn key(mad: &[u8]) -> u32 {
    mad::be64(mad, mad::TID) as u32
}

impl Requests {
    pub(crate) fn send(&mut self, envelope: Envelope, mad: &[u8], timeout: Duration, retries: i32) {
        envelope.send(mad);
        let deadline = Instant::now() + timeout;
        self.0.insert(
            key(mad),
            Pending {
                envelope,
                mad: mad.to_vec(),
                timeout,
                retries,
                deadline,
            },
        );
    }

    pub(crate) fn is_pending(&self, mad: &[u8]) -> bool {
        self.0.contains_key(&key(mad))
    }

    pub(crate) fn forget(&mut self, mad: &[u8]) {
        self.0.remove(&key(mad));
    }

    /// Takes a response, and returns whether it is the first answer to a request.
    pub(crate) fn answer(&mut self, from: Peer, mad: &[u8]) -> bool {
        let expected = self
            .0
            .get(&key(mad))
            .is_some_and(|request| request.envelope.peer().lid == from.lid);
        expected && self.0.remove(&key(mad)).is_some()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.0.retain(|_, request| {
            if now < request.deadline {
                return true;
            }
            if request.retries <= 0 {
                request.envelope.time_out(&request.mad);
                return false;
            }
            request.retries -= 1;
            request.deadline = now + request.timeout;
            request.envelope.send(&request.mad);
            true
        });
    }
}
