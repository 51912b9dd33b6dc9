//! Bindings to the part of libibumad that an SA needs.

use std::ffi::{CString, c_char, c_int, c_long};

use ibwatch_lab::mad::{self, array, put};

#[link(name = "ibumad")]
unsafe extern "C" {
    fn umad_open_port(device: *const c_char, port: c_int) -> c_int;
    fn umad_register(
        port: c_int,
        class: c_int,
        version: c_int,
        rmpp: u8,
        methods: *mut c_long,
    ) -> c_int;
    fn umad_send(
        port: c_int,
        agent: c_int,
        packet: *mut u8,
        len: c_int,
        timeout_ms: c_int,
        retries: c_int,
    ) -> c_int;
    fn umad_recv(port: c_int, packet: *mut u8, len: *mut c_int, timeout_ms: c_int) -> c_int;
    safe fn umad_close_port(port: c_int) -> c_int;
    safe fn umad_size() -> usize;
}

/// The size of `ib_user_mad_t`, which precedes each MAD, and the offsets of its fields.
const HEADER: usize = 64;
const STATUS: usize = 4;
const QPN: usize = 20;
const QKEY: usize = 24;
const GID: usize = 36;

/// The header that came with a request: it addresses packets back to the sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer([u8; HEADER]);

impl Peer {
    pub(crate) fn qpn(&self) -> u32 {
        mad::be32(&self.0, QPN)
    }

    pub(crate) fn gid(&self) -> [u8; 16] {
        array(&self.0, GID)
    }
}

/// Takes the SA class's requests on QP 1. The kernel segments its tables and repeats its Reports.
#[derive(Debug)]
pub(crate) struct Agent {
    port: c_int,
    id: c_int,
}

impl Agent {
    pub(crate) fn open(device: &str) -> Self {
        let device = CString::new(device).unwrap();
        // SAFETY: the name ends in a NUL, and lives through the call.
        let port = unsafe { umad_open_port(device.as_ptr(), 1) };
        assert!(port >= 0, "umad_open_port: {port}");
        assert_eq!(umad_size(), HEADER);
        let mut methods = [
            1 << mad::method::GET | 1 << mad::method::SET | 1 << mad::method::GET_TABLE,
            0,
        ];
        // SAFETY: the mask has the 128 bits that the call reads.
        let id = unsafe { umad_register(port, mad::class::SA.into(), 2, 1, methods.as_mut_ptr()) };
        assert!(id >= 0, "umad_register: {id}");
        Self { port, id }
    }

    /// Sends a MAD of any length. It is lost if the port is down.
    pub(crate) fn send(&self, to: &Peer, mad: &[u8]) {
        let mut packet = [&to.0, mad].concat();
        put(&mut packet, QKEY, mad::GSI_QKEY.to_be_bytes());
        let timeout_ms = if mad::is_response(mad) { 0 } else { 2000 };
        // SAFETY: the packet holds a header and as many bytes as we say. Linux's allocator aligns it.
        unsafe {
            umad_send(
                self.port,
                self.id,
                packet.as_mut_ptr(),
                mad.len() as c_int,
                timeout_ms,
                10,
            )
        };
    }

    /// The next MAD from a peer, if one comes soon.
    pub(crate) fn receive(&self) -> Option<(Peer, [u8; mad::SIZE])> {
        let mut packet = vec![0; HEADER + mad::SIZE];
        let mut len = mad::SIZE as c_int;
        // SAFETY: the packet has room for a header and as many bytes as we say, and is aligned.
        let agent = unsafe { umad_recv(self.port, packet.as_mut_ptr(), &mut len, 200) };
        // With a status, it is one of our own that the kernel has given up on.
        (agent >= 0 && mad::be32(&packet, STATUS) == 0)
            .then(|| (Peer(array(&packet, 0)), array(&packet, HEADER)))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        umad_close_port(self.port);
    }
}
