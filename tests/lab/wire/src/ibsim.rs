//! A client of ibsim's socket protocol, which runs over abstract Unix datagram sockets.
//!
//! ibsim hands a request to the client that named its destination QP when connecting. It writes
//! the sender's slot into the top 16 bits of a request's TID, and routes the response by them.

use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use crate::config::{Port, PortState};
use crate::mad::{self, array, be16, be32, be64, put};

/// The size of a packet on ibsim's sockets.
pub const PACKET_SIZE: usize = MAD_OFFSET + mad::SIZE;
/// Where the MAD starts in a packet.
pub const MAD_OFFSET: usize = 32;

/// The environment variable that switches the MAD layer's retransmission of Reports on.
pub const RETRANSMIT_VARIABLE: &str = "IBWATCH_LAB_RETRANSMIT";
/// A file in OpenSM's working directory that makes the MAD layer halve the next table of nodes.
pub const CUT_TABLE_FILE: &str = "cut-next-node-table";
/// Marks a node description that stands for the bytes of a file in ibsim's working directory.
pub const DESCRIPTION_FILE: &str = "description-file-";

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
enum Control {
    Connect = 1,
    Disconnect = 2,
    PortInfo = 8,
    SetIsSm = 9,
    Pkeys = 10,
}

/// A MAD with its addresses. ibsim carries no keys, service level or GRH.
#[derive(Clone, Debug)]
pub struct Packet {
    /// The receiver's LID.
    pub dlid: u16,
    /// The sender's LID; ibsim fills in a 0.
    pub slid: u16,
    /// The receiver's QP number.
    pub dqp: u32,
    /// The sender's QP number.
    pub sqp: u32,
    /// The MAD.
    pub mad: [u8; mad::SIZE],
}

/// One of ibsim's ten client slots, attached at the first port of a node.
#[derive(Debug)]
pub struct Connection {
    control: UnixDatagram,
    packets: UnixDatagram,
    slot: u32,
}

impl Connection {
    /// Attaches at a node to receive what is sent to `qpn`, waiting for a free slot if need be.
    pub fn attach(base: &str, node: &str, qpn: u32) -> io::Result<Self> {
        let (id, control, packets) = bind(base)?;
        control.connect_addr(&address(base, "ctl")?)?;
        control.set_read_timeout(Some(TIMEOUT))?;

        let mut hello = [0; 44];
        put(&mut hello, 0, id.to_ne_bytes());
        put(&mut hello, 4, qpn.to_ne_bytes());
        put(&mut hello, 12, node);
        let start = Instant::now();
        let reply = loop {
            match exchange(&control, 0, Control::Connect, &hello)? {
                Some(reply) => break reply,
                None if start.elapsed() < TIMEOUT => thread::sleep(Duration::from_millis(20)),
                None => return Err(io::Error::other("all ten client slots of ibsim are taken")),
            }
        };
        let slot = u32::from_ne_bytes(array(&reply, 0));
        packets.connect_addr(&address(base, &format!("out{slot}"))?)?;
        Ok(Self {
            control,
            packets,
            slot,
        })
    }

    /// Sends a packet.
    pub fn send(&self, packet: &Packet) -> io::Result<()> {
        let mut bytes = [0; PACKET_SIZE];
        put(&mut bytes, 0, packet.dlid.to_be_bytes());
        put(&mut bytes, 4, packet.slid.to_be_bytes());
        put(&mut bytes, 8, packet.dqp.to_be_bytes());
        put(&mut bytes, 12, packet.sqp.to_be_bytes());
        put(&mut bytes, 24, (mad::SIZE as u64).to_be_bytes());
        put(&mut bytes, MAD_OFFSET, packet.mad);
        uninterrupted(|| self.packets.send(&bytes)).map(drop)
    }

    /// Waits for a packet, as long as the [socket](Self::socket) is set to.
    pub fn receive(&self) -> io::Result<Packet> {
        let mut bytes = [0; PACKET_SIZE];
        loop {
            if uninterrupted(|| self.packets.recv(&mut bytes))? != PACKET_SIZE {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // ibsim returns what it cannot deliver, with a status. A fabric just loses it.
            if be32(&bytes, 16) == 0 {
                break;
            }
        }
        // Short replies end in garbage, where the kernel would have sent zeros.
        let mut mad = array(&bytes, MAD_OFFSET);
        mad[(be64(&bytes, 24) as usize).min(mad::SIZE)..].fill(0);
        Ok(Packet {
            dlid: be16(&bytes, 0),
            slid: be16(&bytes, 4),
            dqp: be32(&bytes, 8),
            sqp: be32(&bytes, 12),
            mad,
        })
    }

    /// The socket that carries packets, for setting timeouts and shutting it down.
    pub fn socket(&self) -> &UnixDatagram {
        &self.packets
    }

    /// Copies the settings that the subnet manager has given the port into `port`.
    pub fn read_port(&self, port: &mut Port) -> io::Result<()> {
        let info = self.ask(Control::PortInfo, &[])?;
        let pkeys = self.ask(Control::Pkeys, &[])?;
        port.prefix = be64(&info, 8);
        port.lid = be16(&info, 16).into();
        port.sm_lid = be16(&info, 18).into();
        port.state = match info[32] & 0xf {
            2 => PortState::Init,
            3 => PortState::Armed,
            4 => PortState::Active,
            _ => PortState::Down,
        };
        port.sm_sl = info[36] & 0xf;
        port.pkeys = pkeys.chunks(2).map(|pkey| be16(pkey, 0)).collect();
        Ok(())
    }

    /// Sets the port's IsSM capability. While it is set, requests to QP 0 and 1 come here.
    pub fn set_is_sm(&self, is_sm: bool) -> io::Result<()> {
        self.ask(Control::SetIsSm, &u32::from(is_sm).to_ne_bytes())
            .map(drop)
    }

    fn ask(&self, control: Control, data: &[u8]) -> io::Result<[u8; 64]> {
        exchange(&self.control, self.slot, control, data)?
            .ok_or_else(|| io::Error::other(format!("ibsim refused {control:?}")))
    }

    #[allow(unsafe_code)]
    fn has_unread_packets(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one int, and is given one.
        unsafe { libc::ioctl(self.packets.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes > 0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // ibsim serves control messages first, and would never read what was sent last.
        let start = Instant::now();
        while self.has_unread_packets() && start.elapsed() < TIMEOUT {
            thread::sleep(Duration::from_micros(200));
        }
        // This fails only when the simulator has gone, and the slot with it.
        let _ = self.ask(Control::Disconnect, &[]);
    }
}

/// Whether the client that ibsim lists under this number still has its socket open.
pub fn is_alive(base: &str, id: u32) -> bool {
    let probe = || UnixDatagram::unbound()?.connect_addr(&address(base, &format!("in{id}"))?);
    !probe().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Binds a client's two sockets under a number that no other client has.
fn bind(base: &str) -> io::Result<(u32, UnixDatagram, UnixDatagram)> {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    loop {
        // umad2sim uses the bare process ID, which has at most 22 bits.
        let id = (SERIAL.fetch_add(1, Ordering::Relaxed) % 511 + 1) << 22 | process::id();
        let socket = |name| UnixDatagram::bind_addr(&address(base, &format!("{name}{id}"))?);
        match socket("ctl").and_then(|control| Ok((id, control, socket("in")?))) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
}

fn address(base: &str, name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{base}:{name}\0"))
}

/// Sends a control message and returns the reply's data, or `None` if ibsim refuses.
fn exchange(
    socket: &UnixDatagram,
    slot: u32,
    control: Control,
    data: &[u8],
) -> io::Result<Option<[u8; 64]>> {
    let mut message = [0; 80];
    let header = [0xdead_beef, slot, control as u32, data.len() as u32];
    put(&mut message, 0, header.map(u32::to_ne_bytes).as_flattened());
    put(&mut message, 16, data);
    uninterrupted(|| socket.send(&message))?;
    uninterrupted(|| socket.recv(&mut message))?;
    Ok((be32(&message, 8) != 0).then(|| array(&message, 16)))
}

/// Repeats a call that a signal has interrupted.
pub fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
