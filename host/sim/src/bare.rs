//! The SA alone, for a caller that has a transport of its own.

use std::collections::VecDeque;

use sa_core::driver::{Input, Link};
use sa_core::id::Guid;
use sa_core::port::{Address, PortState};
use sa_core::wire::MadBuf;

use crate::{Error, Fabric, SimLink};

/// Exchanges plain datagrams with the caller, so that the simulated SA can be served on a socket.
///
/// Each sender is treated as a queue pair of the same number on one port of the fabric, and
/// whatever it sends goes to that port's SM. The caller still [advances](Fabric::advance) the
/// fabric.
#[derive(Debug)]
pub struct BareSa {
    port: Guid,
    /// Used only to read the port's state.
    observer: SimLink,
    senders: VecDeque<(Address, SimLink)>,
}

impl BareSa {
    /// How many senders are remembered. Beyond that the oldest receives nothing until it sends again.
    pub const MAX_SENDERS: usize = 1024;

    /// Serves senders as though they were on the adapter `port`.
    pub fn new(fabric: &Fabric, port: Guid) -> Result<Self, Error> {
        Ok(Self {
            port,
            observer: fabric.attach(port)?,
            senders: VecDeque::new(),
        })
    }

    /// The port state that senders should use, apart from the queue pair's number.
    pub fn port_state(&mut self) -> Result<PortState, Error> {
        self.observer.port_state()
    }

    /// Takes a datagram for the SA. Senders are identified by `from.qpn`.
    pub fn handle_datagram(&mut self, from: Address, mad: &[u8]) -> Result<(), Error> {
        let Ok(sa) = self.port_state()?.sa_address(None) else {
            return Ok(());
        };
        let mut senders = self.senders.iter_mut();
        if let Some((address, link)) = senders.find(|(known, _)| known.qpn == from.qpn) {
            *address = from;
            return link.send(&sa, mad);
        }
        if self.senders.len() == Self::MAX_SENDERS {
            self.senders.pop_front();
        }
        let fabric = self.observer.fabric().clone();
        let mut link = SimLink::open(fabric, self.port, Some(from.qpn))?;
        link.send(&sa, mad)?;
        self.senders.push_back((from, link));
        Ok(())
    }

    /// Leaves the SA's next datagram in `buf`, and returns the sender that it is for.
    pub fn poll_transmit(&mut self, buf: &mut MadBuf) -> Option<Address> {
        self.senders.iter_mut().find_map(|(address, link)| {
            loop {
                if let Input::Datagram(_) = link.receive(buf).ok()?? {
                    return Some(*address);
                }
            }
        })
    }
}
