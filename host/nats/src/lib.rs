//! Serves a whole cluster from a few watchers, through NATS with JetStream.
//!
//! ```text
//! daemon ── publish ─┐                        ┌─ open ──> Watcher
//!                    ├─> one stream a subnet ─┤
//! daemon ── publish ─┘                        └─ open ──> Watcher
//! ```
//!
//! Watchers know nothing of each other: each [publishes](publish) its journal and its state. Each
//! [reader](open) keeps a copy of every watcher's state and chooses for itself which to follow.
//!
//! This crate is a part of the `ibwatch` executable. The subjects and messages are stable; its
//! Rust interface is not.

mod access;
mod attempts;
mod connection;
mod error;
mod follow;
mod message;
mod publisher;
mod reader;
mod subject;

pub use access::{Access, Servers};
pub use error::Error;
#[doc(hidden)]
pub use publisher::DaemonSnapshot;
pub use publisher::{Journal, Outlook, Step, View, publish};
pub use reader::open;
pub use subject::Subnet;

/// The parts of a reader and a publisher that have no thread and do no I/O, for ibwatch's tests.
#[doc(hidden)]
pub mod plumbing {
    pub use crate::follow::{Loader, PROFILE, Selector, WatcherState};
    pub use crate::message::{Batch, CableRow, PULSE_EVERY, Part, Pulse};
    pub use crate::publisher::{Publisher, Subject, Uplink};
}
