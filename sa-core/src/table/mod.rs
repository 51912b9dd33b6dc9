//! Receives a table that the SA sends in segments (RMPP), one record at a time.
//!
//! The table is never reassembled, so its size costs no memory. The acknowledgements follow what
//! Linux's sender (`mad_rmpp.c`), which OpenSM uses, expects.

use core::time::Duration;

use crate::wire::{Dialect, Header, Mad, Method, Rmpp, RmppFlags, RmppType, Status};

/// The most data that one table may hold: twice what 65,535 ports need.
pub const MAX_BYTES: u32 = 16 << 20;
/// The longest that a client lets one transfer take, as in Linux's `mad_rmpp.c`.
pub const MAX_TIME: Duration = Duration::from_secs(40);
/// The most segments that the sender may have unacknowledged.
pub const MAX_WINDOW: u32 = 64;
/// The most of one record that is passed on. Every record that we read is shorter.
pub const MAX_RECORD: usize = 128;

/// The state of one transfer.
#[derive(Clone, Debug)]
pub struct Receiver {
    window: u32,
    /// The highest segment received in order.
    received: u32,
    /// The highest segment that the sender may send.
    window_last: u32,
    /// The payload length that segment 1 declared, or zero.
    declared_len: u32,
    bytes: u32,
    stride: usize,
    /// How far into a record the last segment ended, and the start of that record.
    partial_len: usize,
    partial: [u8; MAX_RECORD],
}

/// What to do after one datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// A header to send to the SA, with no data.
    pub reply: Option<Header>,
    /// `Some` when the transfer is over.
    pub end: Option<Result<(), Failure>>,
}

/// Why a table did not arrive complete. The records already passed on are still valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Failure {
    /// The SA answered with this error.
    Refused(Status),
    /// The sender ended the transfer with STOP or ABORT.
    Aborted,
    /// The sender broke the protocol, or the table is shorter than it declared.
    Malformed,
    /// It is larger than [`MAX_BYTES`].
    TooLarge,
    /// Its segments stopped arriving, or it took longer than [`MAX_TIME`].
    TimedOut,
}

/// The RMPP status codes that we send.
#[derive(Clone, Copy)]
enum RmppStatus {
    NoResources = 1,
    BadLength = 119,
    BadFirst = 120,
    BadType = 121,
    BadVersion = 125,
}

impl Receiver {
    /// Awaits segment 1. `window` is kept between 1 and [`MAX_WINDOW`].
    pub fn new(window: u32) -> Self {
        Self {
            window: window.clamp(1, MAX_WINDOW),
            received: 0,
            window_last: 1,
            declared_len: 0,
            bytes: 0,
            stride: 0,
            partial_len: 0,
            partial: [0; MAX_RECORD],
        }
    }

    /// How many segments have arrived in order.
    pub fn segments(&self) -> u32 {
        self.received
    }

    /// Handles one response of this transfer, and calls `each` with every record that it completes.
    pub fn accept(&mut self, mad: &Mad<'_>, mut each: impl FnMut(&[u8])) -> Step {
        let (header, rmpp) = (mad.header, &mad.header.rmpp);
        let refusal = (header.status() != Status::OK).then(|| Failure::Refused(header.status()));
        if !rmpp.flags().contains(RmppFlags::ACTIVE) {
            return Step {
                reply: None,
                end: Some(self.accept_unsegmented(mad, refusal, each)),
            };
        }
        match rmpp.kind() {
            _ if rmpp.version != 1 => return fail(header, RmppStatus::BadVersion),
            Some(RmppType::Data) => {}
            Some(RmppType::Stop | RmppType::Abort) => {
                return Step {
                    reply: None,
                    end: Some(Err(Failure::Aborted)),
                };
            }
            Some(RmppType::Ack) | None => return fail(header, RmppStatus::BadType),
        }

        let segment = rmpp.segment.get();
        if rmpp.flags().contains(RmppFlags::FIRST) != (segment == 1) {
            return fail(header, RmppStatus::BadFirst);
        }
        if segment != self.received + 1 {
            // A duplicate means that our acknowledgement was lost. A segment that is
            // early is dropped: the sender goes back to the last acknowledgement.
            let duplicate = (1..=self.received).contains(&segment);
            return Step {
                reply: duplicate.then(|| self.ack(header)),
                end: None,
            };
        }

        let last = rmpp.flags().contains(RmppFlags::LAST);
        let Some(data) = segment_data(mad, last) else {
            return fail(header, RmppStatus::BadLength);
        };
        if segment == 1 {
            (self.stride, self.declared_len) = (header.stride(), rmpp.length.get());
        }
        self.received = segment;
        self.bytes += data.len() as u32;
        if self.bytes > MAX_BYTES {
            return fail(header, RmppStatus::NoResources);
        }
        // A last segment is checked before its records are passed on. opa-fm sends a repeated one
        // with the wrong bytes and length (`sa_send_multi` in `sa_utility.c`).
        let end = refusal
            .map(Err)
            .or_else(|| last.then(|| self.check_complete(mad, data.len())));
        if !matches!(end, Some(Err(_))) {
            self.split_records(data, &mut each);
        }

        if let Some(end) = end {
            let reply = if last { self.ack(header) } else { stop(header) };
            return Step {
                reply: Some(reply),
                end: Some(end),
            };
        }
        let window_is_used = segment == self.window_last;
        if window_is_used {
            self.window_last += self.window;
        }
        Step {
            reply: window_is_used.then(|| self.ack(header)),
            end: None,
        }
    }

    /// A response without RMPP is complete in itself. Its padding may look like records.
    fn accept_unsegmented(
        &self,
        mad: &Mad<'_>,
        refusal: Option<Failure>,
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), Failure> {
        if let Some(failure) = refusal.or((self.received > 0).then_some(Failure::Malformed)) {
            return Err(failure);
        }
        if mad.header.stride() > 0 {
            let records = mad.data.chunks_exact(mad.header.stride());
            let non_empty = records.filter(|record| record.iter().any(|&byte| byte != 0));
            non_empty.for_each(|record| each(&record[..record.len().min(MAX_RECORD)]));
        }
        Ok(())
    }

    fn split_records(&mut self, mut data: &[u8], each: &mut impl FnMut(&[u8])) {
        while self.stride > 0 && !data.is_empty() {
            let (piece, rest) = data.split_at(data.len().min(self.stride - self.partial_len));
            for (to, from) in self.partial.iter_mut().skip(self.partial_len).zip(piece) {
                *to = *from;
            }
            self.partial_len += piece.len();
            if self.partial_len == self.stride {
                each(&self.partial[..self.stride.min(MAX_RECORD)]);
                self.partial_len = 0;
            }
            data = rest;
        }
    }

    /// Checks the table that ends with `last_len` bytes of `mad`. Those are not split yet.
    fn check_complete(&self, mad: &Mad<'_>, last_len: usize) -> Result<(), Failure> {
        let payload = u64::from(self.bytes) + u64::from(Rmpp::OVERHEAD) * u64::from(self.received);
        let declared = u64::from(self.declared_len);
        let is_wrong_len = match mad.dialect {
            // Some senders round the declared length up to whole segments, so it is only a hint.
            Dialect::InfiniBand => declared > payload + crate::wire::MadBuf::CAPACITY as u64,
            Dialect::OmniPath => declared != 0 && declared != payload,
        };
        let ends_in_a_record = match self.stride {
            0 => self.bytes > 0,
            stride => !(self.partial_len + last_len).is_multiple_of(stride),
        };
        if is_wrong_len || ends_in_a_record {
            Err(Failure::Malformed)
        } else {
            Ok(())
        }
    }

    fn ack(&self, segment: &Header) -> Header {
        reply(
            segment,
            Rmpp::new(
                RmppType::Ack,
                RmppFlags::empty(),
                self.received,
                self.window_last,
            ),
        )
    }
}

/// The data of a segment: a full MAD's, or as much as the last segment's PayloadLength gives.
fn segment_data<'a>(mad: &Mad<'a>, last: bool) -> Option<&'a [u8]> {
    let len = match last {
        true => mad.header.rmpp.length.get().checked_sub(Rmpp::OVERHEAD)? as usize,
        false => mad.dialect.max_len() - size_of::<Header>(),
    };
    mad.data.get(..len)
}

fn reply(segment: &Header, rmpp: Rmpp) -> Header {
    Header {
        method: Method::GET_TABLE.0,
        status: 0.into(),
        sm_key: 0.into(),
        rmpp,
        ..*segment
    }
}

/// The STOP that ends the transfer to which `segment` belongs.
pub(crate) fn stop(segment: &Header) -> Header {
    termination(segment, RmppType::Stop, RmppStatus::NoResources)
}

fn termination(segment: &Header, kind: RmppType, reason: RmppStatus) -> Header {
    reply(
        segment,
        Rmpp {
            status: reason as u8,
            ..Rmpp::new(kind, RmppFlags::empty(), 0, 0)
        },
    )
}

fn fail(segment: &Header, reason: RmppStatus) -> Step {
    let (kind, failure) = match reason {
        RmppStatus::NoResources => (RmppType::Stop, Failure::TooLarge),
        _ => (RmppType::Abort, Failure::Malformed),
    };
    Step {
        reply: Some(termination(segment, kind, reason)),
        end: Some(Err(failure)),
    }
}

#[cfg(test)]
mod tests;
