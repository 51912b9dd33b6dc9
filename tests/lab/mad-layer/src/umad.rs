//! The header that libibumad puts before a MAD, and the real `umad_send`.

use std::ffi::c_int;

use ibwatch_lab_wire::{mad, next_symbol};

const STATUS: usize = 4;
const QPN: usize = 20;
const LID: usize = 28;
const GRH_PRESENT: usize = 32;

/// The other end of an exchange.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub(crate) lid: u16,
    pub(crate) qpn: u32,
}

pub(crate) fn peer(header: &[u8]) -> Peer {
    Peer {
        lid: mad::be16(header, LID),
        qpn: mad::be32(header, QPN),
    }
}

/// Whether this is the program's own MAD, which ibsim could not deliver.
pub(crate) fn bounced(header: &[u8]) -> bool {
    mad::be32(header, STATUS) != 0
}

/// umad2sim leaves whatever the heap held in the end of a received header, where the P_Key index
/// is. OpenSM counts that index in a subscriber's identity, and would refuse its unsubscribes.
pub(crate) fn clear_unwritten(header: &mut [u8]) {
    header[GRH_PRESENT + 1..].fill(0);
}

pub(crate) fn header_size() -> usize {
    // SAFETY: that is the function's type.
    unsafe { next_symbol!(c"umad_size" as unsafe extern "C" fn() -> usize)() }
}

/// # Safety
///
/// `buffer` must point to a writable header followed by `length` bytes.
pub(crate) unsafe fn send(
    port: c_int,
    agent: c_int,
    buffer: *mut u8,
    length: c_int,
    timeout_ms: c_int,
    retries: c_int,
) -> c_int {
    type Send = unsafe extern "C-unwind" fn(c_int, c_int, *mut u8, c_int, c_int, c_int) -> c_int;
    // SAFETY: that is the function's type, and the caller guarantees the buffer's size.
    unsafe { next_symbol!(c"umad_send" as Send)(port, agent, buffer, length, timeout_ms, retries) }
}

/// All that is needed to send more MADs the way that the program sent one.
pub(crate) struct Envelope {
    port: c_int,
    agent: c_int,
    header: Vec<u8>,
}

impl Envelope {
    pub(crate) fn new(port: c_int, agent: c_int, header: &[u8]) -> Self {
        Self {
            port,
            agent,
            header: header.to_vec(),
        }
    }

    pub(crate) fn peer(&self) -> Peer {
        peer(&self.header)
    }

    /// Sends a MAD, padded to full size. A failure is a lost packet.
    pub(crate) fn send(&self, mad: &[u8]) {
        let mut buffer = [&self.header, mad].concat();
        buffer.resize(self.header.len() + mad::SIZE, 0);
        // SAFETY: the buffer has just been given that size.
        unsafe {
            send(
                self.port,
                self.agent,
                buffer.as_mut_ptr(),
                mad::SIZE as c_int,
                0,
                0,
            )
        };
    }

    /// Hands a request back to the program as timed out, which is what ibsim does with one that
    /// is addressed to LID 0.
    pub(crate) fn time_out(&mut self, mad: &[u8]) {
        mad::put(&mut self.header, LID, [0, 0]);
        self.send(mad);
    }
}
