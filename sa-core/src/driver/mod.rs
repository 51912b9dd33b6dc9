//! Joins a client to a transport.

mod link;

pub use link::{Input, Link, Signal};
