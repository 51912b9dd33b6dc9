//! Retransmission of Reports, with the timeout and retries that OpenSM asks the kernel for.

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

/// The unanswered Reports, in the order of their TIDs.
#[derive(Default)]
pub(crate) struct Reports(BTreeMap<u32, Pending>);

/// The half of the TID that umad2sim and ibsim leave alone.
fn key(mad: &[u8]) -> u32 {
    mad::be64(mad, mad::TID) as u32
}

impl Reports {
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

    /// Takes a ReportResp, and says whether it is the first answer to a Report.
    pub(crate) fn answer(&mut self, from: Peer, mad: &[u8]) -> bool {
        let expected = self
            .0
            .get(&key(mad))
            .is_some_and(|report| report.envelope.peer().lid == from.lid);
        expected && self.0.remove(&key(mad)).is_some()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.0.retain(|_, report| {
            if now < report.deadline {
                return true;
            }
            if report.retries <= 0 {
                report.envelope.time_out(&report.mad);
                return false;
            }
            report.retries -= 1;
            report.deadline = now + report.timeout;
            report.envelope.send(&report.mad);
            true
        });
    }
}
