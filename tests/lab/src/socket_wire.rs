//! A wire that ends in the test, so that a test can act as the SA for the real verbs code.

use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use ibwatch_lab_wire::datagram;
use ibwatch_lab_wire::ibsim::uninterrupted;
use tempfile::TempDir;

use crate::lab::lock;
use crate::{Datagram, Port, TIMEOUT, Wire, scratch_folder};

/// The far end of any number of ports. It carries MADs of up to 2,048 bytes, with their addresses.
///
/// The stand-in checks the keys of what it receives. The test must check those of what it sends.
#[derive(Debug)]
pub struct SocketWire {
    socket: UnixDatagram,
    arrivals: Mutex<Receiver<Datagram>>,
    folder: TempDir,
}

impl Default for SocketWire {
    fn default() -> Self {
        Self::new()
    }
}

impl SocketWire {
    /// A wire with no port on it yet.
    pub fn new() -> Self {
        let folder = scratch_folder();
        let socket =
            UnixDatagram::bind(datagram::fabric_socket(folder.path())).expect("cannot bind a wire");
        socket
            .set_write_timeout(Some(TIMEOUT))
            .expect("the timeout is valid");
        // A Unix socket holds few datagrams and then blocks the sender, which no adapter does.
        let reader = socket.try_clone().expect("cannot share a wire");
        let (sender, arrivals) = mpsc::channel();
        thread::spawn(move || -> Option<()> {
            let mut bytes = [0; datagram::MAX_ENCODED];
            loop {
                let length = uninterrupted(|| reader.recv(&mut bytes)).ok()?;
                sender.send(Datagram::decode(&bytes[..length])?).ok()?;
            }
        });
        Self {
            socket,
            arrivals: Mutex::new(arrivals),
            folder,
        }
    }

    /// An active port on this wire, for a [`Machine`](crate::Machine).
    pub fn port(&self, guid: u64) -> Port {
        Port::new(Wire::Socket(self.folder.path().into()), guid)
    }

    /// The next packet from any port, if one comes in time.
    pub fn receive(&self, timeout: Duration) -> Option<Datagram> {
        lock(&self.arrivals).recv_timeout(timeout).ok()
    }

    /// Sends a packet to the QP that it names, and returns whether there is such a QP.
    pub fn send(&self, packet: &Datagram) -> bool {
        assert!(packet.mad.len() <= datagram::MAX_MAD, "no MAD is that long");
        let qp = datagram::qp_socket(self.folder.path(), packet.dqp);
        uninterrupted(|| self.socket.send_to(&packet.encode(), &qp)).is_ok()
    }
}

impl Drop for SocketWire {
    fn drop(&mut self) {
        self.socket
            .shutdown(Shutdown::Both)
            .expect("cannot stop a wire's reader");
    }
}
