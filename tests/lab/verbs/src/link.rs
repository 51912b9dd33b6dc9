//! A QP's connection to its wire: a slot of ibsim, or a socket to the test.

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io, mem};

use ibwatch_lab_wire::config::{Port, PortState, Wire};
use ibwatch_lab_wire::datagram::{self, Datagram, Grh};
use ibwatch_lab_wire::ibsim::{Connection, Packet, uninterrupted};
use ibwatch_lab_wire::{mad, preload};

use crate::abi::Handle;
use crate::state;

/// The GUID under which a subnet's SA answers packets with a GRH.
const SA_GUID: u128 = 0x0200_0000_0000_0002;
const DEFAULT_PARTITION: u16 = 0x7fff;

pub(crate) enum Link {
    Ibsim {
        connection: Connection,
        tids: Mutex<Tids>,
    },
    Socket {
        socket: UnixDatagram,
        fabric: PathBuf,
    },
}

impl Link {
    /// Sends a packet. A failure is a lost packet.
    pub(crate) fn send(&self, datagram: &Datagram) {
        let _ = match self {
            Self::Ibsim { connection, tids } => {
                let mad = mad::array(&datagram.mad, 0);
                tids.lock().unwrap().remember(&mad);
                let Datagram { dlid, dqp, sqp, .. } = *datagram;
                connection.send(&Packet {
                    dlid: dlid as u16,
                    slid: 0,
                    dqp,
                    sqp,
                    mad,
                })
            }
            Self::Socket { socket, fabric } => {
                uninterrupted(|| socket.send_to(&datagram.encode(), fabric)).map(drop)
            }
        };
    }

    /// Waits for a packet, until the link is detached.
    fn receive(&self) -> Option<Datagram> {
        match self {
            Self::Ibsim { connection, tids } => {
                let mut packet = connection.receive().ok()?;
                tids.lock().unwrap().restore(&mut packet.mad);
                Some(Datagram {
                    slid: packet.slid.into(),
                    dlid: packet.dlid.into(),
                    sqp: packet.sqp,
                    dqp: packet.dqp,
                    qkey: mad::GSI_QKEY,
                    pkey: 0xffff,
                    sl: 0,
                    grh: None,
                    mad: packet.mad.to_vec(),
                })
            }
            Self::Socket { socket, .. } => {
                let mut bytes = [0; datagram::MAX_ENCODED];
                let length = uninterrupted(|| socket.recv(&mut bytes)).ok()?;
                Datagram::decode(&bytes[..length])
            }
        }
    }
}

/// A link, and the thread that delivers from it until this is dropped.
pub(crate) struct Attachment(Arc<Link>);

impl Attachment {
    pub(crate) fn new(wire: &Wire, qp: Handle, qpn: u32) -> io::Result<Option<Self>> {
        let link = Arc::new(match wire {
            Wire::None => return Ok(None),
            Wire::Ibsim { socket, node } => Link::Ibsim {
                connection: Connection::attach(socket, node, qpn)?,
                tids: Mutex::default(),
            },
            Wire::Socket(folder) => Link::Socket {
                socket: UnixDatagram::bind(datagram::qp_socket(folder, qpn))?,
                fabric: datagram::fabric_socket(folder),
            },
        });
        let attachment = Self(link.clone());
        preload::spawn_without_signals("verbs-receive", move || {
            while let Some(datagram) = link.receive() {
                state::with(|state| state.deliver(qp, datagram));
            }
        });
        Ok(Some(attachment))
    }

    pub(crate) fn link(&self) -> Arc<Link> {
        self.0.clone()
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let socket = match &*self.0 {
            Link::Ibsim { connection, .. } => connection.socket(),
            Link::Socket { socket, .. } => socket,
        };
        // Both fail only when the test has already taken the wire away.
        let _ = socket.shutdown(Shutdown::Read);
        if let Some(path) = socket
            .local_addr()
            .ok()
            .as_ref()
            .and_then(|name| name.as_pathname())
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// The TIDs of recent requests. ibsim overwrites their top 16 bits, which a fabric would not.
#[derive(Default)]
pub(crate) struct Tids {
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
}

impl Tids {
    const KEPT: usize = 4096;
    const UNTOUCHED: u64 = (1 << 48) - 1;

    fn remember(&mut self, mad: &[u8]) {
        if !mad::is_response(mad) {
            if self.recent.len() == Self::KEPT {
                self.older = mem::take(&mut self.recent);
            }
            let tid = mad::be64(mad, mad::TID);
            self.recent.insert(tid & Self::UNTOUCHED, tid);
        }
    }

    fn restore(&self, mad: &mut [u8]) {
        let key = mad::be64(mad, mad::TID) & Self::UNTOUCHED;
        if mad::is_response(mad)
            && let Some(tid) = self.recent.get(&key).or_else(|| self.older.get(&key))
        {
            mad::put(mad, mad::TID, tid.to_be_bytes());
        }
    }
}

fn on_ibsim(port: &Port) -> bool {
    matches!(port.wire, Wire::Ibsim { .. })
}

fn sa_gid(port: &Port) -> u128 {
    u128::from(port.prefix) << 64 | SA_GUID
}

/// Whether packets pass. ibsim knows the state of its ports sooner than we do, and applies it.
pub(crate) fn is_up(port: &Port) -> bool {
    !port.held_down && (on_ibsim(port) || port.state == PortState::Active)
}

/// Why a fabric would drop this packet. ibsim carries no keys or GRH, so its receivers' checks
/// are made here.
pub(crate) fn fault(port: &Port, datagram: &Datagram) -> Option<&'static str> {
    let partition = datagram.pkey & 0x7fff;
    if partition == 0 {
        Some("the QP's P_Key index is a hole in the table")
    } else if !on_ibsim(port) {
        None
    } else if datagram.mad.len() != mad::SIZE {
        Some("a MAD is 256 bytes long")
    } else if datagram.dqp != 1 {
        Some("MADs go to QP 1")
    } else if datagram.qkey != mad::GSI_QKEY {
        Some("its Q_Key is not that of QP 1")
    } else if partition != DEFAULT_PARTITION {
        Some("its P_Key is not of the default partition")
    } else if datagram.mad[mad::CLASS] != mad::class::SA {
        None
    } else {
        let expected = port.grh_required.then(|| sa_gid(port));
        (datagram.grh.map(|grh| grh.dgid) != expected)
            .then_some("the SA takes a GRH only with its well-known GID, and only from a port that requires one")
    }
}

/// Gives a packet from ibsim the GRH that it would have on a port that requires one.
pub(crate) fn add_missing_grh(port: &Port, datagram: &mut Datagram) {
    if on_ibsim(port) && port.grh_required {
        datagram.grh = Some(Grh {
            sgid: sa_gid(port),
            dgid: port.gid(),
        });
    }
}
