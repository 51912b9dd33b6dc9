//! What a transport must provide.

use crate::event::LocalChange;
use crate::port::{Address, PortState};
use crate::wire::MadBuf;

/// One unreliable-datagram queue pair on one port. No method blocks.
///
/// A link recovers from the errors that it can, and reports them as an [`Input::Signal`]. After an
/// `Err` it is unusable.
pub trait Link {
    /// Why the link failed.
    type Error;

    /// Reads the port's current state. Called about once a second, and after every signal.
    fn port_state(&mut self) -> Result<PortState, Self::Error>;

    /// Takes the next input, or `None` when the caller may sleep.
    /// A datagram is left in `buf`, without its GRH.
    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, Self::Error>;

    /// Sends a datagram. If it cannot be sent now it may be dropped, as it could be on the fabric.
    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), Self::Error>;
}

/// What [`Link::receive`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Input {
    /// A datagram from this sender.
    Datagram(Address),
    /// An event of the local port or queue pair.
    Signal(Signal),
}

/// An event of the local port or queue pair, which [`PortState`] may not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Signal {
    /// An asynchronous event of the port or its device.
    Port(LocalChange),
    /// The queue pair failed, and has been reset.
    QpError,
    /// Every posted receive was in use, so datagrams may have been dropped.
    Overrun,
}
