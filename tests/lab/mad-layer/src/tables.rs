//! The sending side of RMPP, with the window, timeout and checks of Linux's.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use ibwatch_lab_wire::ibsim::CUT_TABLE_FILE;
use ibwatch_lab_wire::mad::{self, attribute, put, rmpp};

use crate::umad::{Envelope, Peer};

const SEGMENT_DATA: usize = mad::SIZE - mad::DATA;
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const RETRIES: u32 = 3;
const NO_RESPONSE_TIME: u8 = 0x1f << 3;

const WINDOW_TOO_SMALL: u8 = 122;
const SEGMENT_TOO_BIG: u8 = 123;

struct Transfer {
    envelope: Envelope,
    /// The SA header, then all the records.
    table: Vec<u8>,
    sent: u32,
    acknowledged: u32,
    window: u32,
    retries: u32,
    deadline: Instant,
}

impl Transfer {
    fn records(&self) -> &[u8] {
        &self.table[mad::DATA..]
    }

    fn segments(&self) -> u32 {
        self.records().len().div_ceil(SEGMENT_DATA).max(1) as u32
    }

    fn header(&self, kind: u8, flags: u8, status: u8, segment: u32, length: usize) -> Vec<u8> {
        let mut header = self.table[..mad::DATA].to_vec();
        put(
            &mut header,
            rmpp::VERSION,
            [1, kind, NO_RESPONSE_TIME | rmpp::ACTIVE | flags, status],
        );
        put(&mut header, rmpp::SEGMENT, segment.to_be_bytes());
        put(
            &mut header,
            rmpp::LENGTH_OR_WINDOW,
            (length as u32).to_be_bytes(),
        );
        header
    }

    fn segment(&self, number: u32) -> Vec<u8> {
        let data = self
            .records()
            .chunks(SEGMENT_DATA)
            .nth(number as usize - 1)
            .unwrap_or_default();
        let (mut flags, mut length) = (0, 0);
        if number == 1 {
            flags |= rmpp::FIRST;
            length = self.records().len() + rmpp::SA_HEADER * self.segments() as usize;
        }
        if number == self.segments() {
            flags |= rmpp::LAST;
            length = data.len() + rmpp::SA_HEADER;
        }
        [&self.header(rmpp::DATA, flags, 0, number, length), data].concat()
    }

    fn fill_window(&mut self) {
        while self.sent < self.window.min(self.segments()) {
            self.sent += 1;
            self.envelope.send(&self.segment(self.sent));
            self.deadline = Instant::now() + ACK_TIMEOUT;
        }
    }

    /// Takes an ACK, and returns whether the transfer continues.
    fn handle_ack(&mut self, segment: u32, window: u32) -> bool {
        let fault = if window < segment {
            Some(WINDOW_TOO_SMALL)
        } else {
            (segment > self.window.min(self.segments())).then_some(SEGMENT_TOO_BIG)
        };
        if let Some(status) = fault {
            self.envelope
                .send(&self.header(rmpp::ABORT, 0, status, 0, 0));
            return false;
        }
        let is_old = window < self.window || segment < self.acknowledged;
        if !is_old {
            if segment > self.acknowledged {
                self.retries = RETRIES;
            }
            (self.acknowledged, self.window) = (segment, window);
            self.fill_window();
        }
        self.acknowledged < self.segments()
    }
}

/// All of `table`, unless a test has asked for it to be cut short.
fn cut_if_asked(table: &[u8]) -> &[u8] {
    let is_of_nodes = mad::be16(table, mad::ATTRIBUTE) == attribute::NODE_RECORD;
    if !is_of_nodes || std::fs::remove_file(CUT_TABLE_FILE).is_err() {
        return table;
    }
    let stride = usize::from(mad::be16(table, mad::STRIDE)) * 8;
    let records = (table.len() - mad::DATA).checked_div(stride).unwrap_or(0);
    &table[..mad::DATA + records / 2 * stride]
}

/// The transfers in progress, by receiver and TID.
#[derive(Default)]
pub(crate) struct Tables(HashMap<(Peer, u64), Transfer>);

impl Tables {
    /// Starts a transfer, unless this answers a repeat of a request that is being served.
    pub(crate) fn send(&mut self, envelope: Envelope, table: &[u8]) {
        if let Entry::Vacant(entry) = self.0.entry((envelope.peer(), mad::be64(table, mad::TID))) {
            let transfer = Transfer {
                envelope,
                table: cut_if_asked(table).to_vec(),
                sent: 0,
                acknowledged: 0,
                window: 1,
                retries: RETRIES,
                deadline: Instant::now(),
            };
            entry.insert(transfer).fill_window();
        }
    }

    /// Takes an ACK, a STOP or an ABORT.
    pub(crate) fn handle_control(&mut self, from: Peer, mad: &[u8]) {
        let Entry::Occupied(mut transfer) = self.0.entry((from, mad::be64(mad, mad::TID))) else {
            return;
        };
        let (segment, window) = (
            mad::be32(mad, rmpp::SEGMENT),
            mad::be32(mad, rmpp::LENGTH_OR_WINDOW),
        );
        let is_ack = !mad::is_response(mad)
            && (mad[rmpp::VERSION], mad[rmpp::TYPE], mad[rmpp::STATUS]) == (1, rmpp::ACK, 0);
        if !(is_ack && transfer.get_mut().handle_ack(segment, window)) {
            transfer.remove();
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.0.retain(|_, transfer| {
            if now < transfer.deadline {
                return true;
            }
            if transfer.retries == 0 {
                return false;
            }
            transfer.retries -= 1;
            transfer.sent = transfer.acknowledged;
            transfer.fill_window();
            true
        });
    }
}
