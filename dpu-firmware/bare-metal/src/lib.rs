//! MADs over a serial line, for an agent that has no adapter.
//!
//! The far end acts as the adapter: it describes the port, and carries InfiniBand datagrams to
//! and from an SA. Both travel in the [frames](dpu_firmware::frame) that the agent's stream uses.

#![no_std]
#![forbid(unsafe_code)]

use dpu_firmware::frame::{self, Decoder};
use embedded_io::{Read, ReadReady, Write};
use sa_core::driver::{Input, Link};
use sa_core::id::{Gid, Lid, Pkey};
use sa_core::port::{Address, LinkState, Partitions, PortState};
use sa_core::wire::MadBuf;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

const MAD_LEN: usize = 256;

/// A port that has come up, as the far end describes it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct PortFrame {
    /// Its GID.
    pub gid: Gid,
    /// Its LID.
    pub lid: U32,
    /// The SM's LID.
    pub sm_lid: U32,
    /// The agent's queue pair.
    pub qpn: U32,
    /// Its key of the default partition.
    pub pkey: U16,
    /// Random bytes, of which the board has no source.
    pub entropy: [u8; 8],
}

/// A datagram in either direction.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct MadFrame {
    /// The LID of the end that is not the agent.
    pub lid: U32,
    /// That end's queue pair.
    pub qpn: U32,
    /// The MAD.
    pub mad: [u8; MAD_LEN],
}

impl PortFrame {
    /// The kind of frame that carries it.
    pub const KIND: u8 = 0x80;

    fn state(&self) -> PortState {
        let mut state = PortState::default();
        state.link = LinkState::Active;
        state.gid = self.gid;
        state.lid = Lid(self.lid.get());
        state.sm_lid = Lid(self.sm_lid.get());
        state.qpn = self.qpn.get();
        state.partitions = Partitions::from_table([Pkey(self.pkey.get())]);
        // This bounds a table's RMPP window, so that Reports do not wait long behind it.
        state.receives = 32;
        state
    }
}

impl MadFrame {
    /// The kind of frame that carries it.
    pub const KIND: u8 = 0x81;
}

/// A [`Link`] over any byte stream. A damaged frame is a lost datagram.
#[derive(Debug)]
pub struct SerialLink<T> {
    line: T,
    decoder: Decoder,
    port: Option<PortFrame>,
}

impl<T> SerialLink<T> {
    /// A link whose port is down until the far end describes it.
    pub fn new(line: T) -> Self {
        Self {
            line,
            decoder: Decoder::default(),
            port: None,
        }
    }

    /// The latest description of the port that has been received.
    pub fn port(&self) -> Option<PortFrame> {
        self.port
    }
}

impl<T: Read + ReadReady + Write> Link for SerialLink<T> {
    type Error = T::Error;

    fn port_state(&mut self) -> Result<PortState, T::Error> {
        Ok(self.port.as_ref().map(PortFrame::state).unwrap_or_default())
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, T::Error> {
        let mut byte = [0];
        while self.line.read_ready()? && self.line.read(&mut byte)? > 0 {
            match self.decoder.push(byte[0]) {
                Some(Ok(frame)) if frame.kind == PortFrame::KIND => self.port = Some(frame.read()),
                Some(Ok(frame)) if frame.kind == MadFrame::KIND => {
                    let MadFrame { lid, qpn, mad } = frame.read();
                    buf.set(&mad);
                    return Ok(Some(Input::Datagram(Address {
                        lid: Lid(lid.get()),
                        qpn: qpn.get(),
                        sl: 0,
                        gid: None,
                    })));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), T::Error> {
        // The port is an InfiniBand one, whose MADs all have this length.
        let Ok(mad) = mad.try_into() else {
            return Ok(());
        };
        let (lid, qpn) = (to.lid.0.into(), to.qpn.into());
        self.line.write_all(&frame::encode(
            MadFrame::KIND,
            0,
            &MadFrame { lid, qpn, mad },
        ))
    }
}
