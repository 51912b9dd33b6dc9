//! Connects a client to a transport.

mod link;
mod pump;

pub use link::{Input, Link, Signal};
pub use pump::{Pump, Sink};
