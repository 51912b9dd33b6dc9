//! A client's link to the simulated fabric.

use sa_core::driver::{Input, Link};
use sa_core::id::Guid;
use sa_core::port::{Address, PortState};
use sa_core::wire::MadBuf;

use crate::subnet::QpId;
use crate::{Error, Fabric};

/// A queue pair on a simulated adapter, from [`Fabric::attach`].
///
/// Input appears only during [`Fabric::advance`] and [`Fabric::apply`]. Dropping the link
/// destroys the queue pair but, as on a real fabric, not its subscriptions.
#[derive(Debug)]
pub struct SimLink {
    fabric: Fabric,
    qp: QpId,
}

impl SimLink {
    pub(crate) fn open(fabric: Fabric, port: Guid, qpn: Option<u32>) -> Result<Self, Error> {
        let qp = fabric.with(|subnet| subnet.open_qp(port, qpn))?;
        Ok(Self { fabric, qp })
    }

    /// Whether [`receive`](Link::receive) would give input or an error.
    pub fn has_input(&self) -> bool {
        self.fabric.with(|subnet| subnet.qp_has_input(self.qp))
    }

    /// A handle on the subnet that this link is on.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }
}

impl Link for SimLink {
    type Error = Error;

    fn port_state(&mut self) -> Result<PortState, Error> {
        self.fabric.with(|subnet| subnet.port_state(self.qp))
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, Error> {
        self.fabric.with(|subnet| subnet.qp_receive(self.qp, buf))
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), Error> {
        self.fabric.with(|subnet| subnet.qp_send(self.qp, to, mad))
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        self.fabric.with(|subnet| subnet.close_qp(self.qp));
    }
}
