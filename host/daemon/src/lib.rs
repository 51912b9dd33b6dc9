//! The service behind `ibwatch daemon`: one subscription for a whole host, with its history.
//!
//! ```text
//! Watcher ──> pipeline ──> journal ──> feed ─┬─> socket clients
//!             (roster)                       ├─> hooks
//!                │                           └─> NATS
//!                └─> metrics
//! ```
//!
//! One thread takes events from the watcher in batches, numbers them, stores them, and only then
//! puts them in the feed. Each consumer follows the feed on its own thread, and reads from the
//! journal when it falls behind, so that none can hold up another.
//!
//! This crate is a part of the `ibwatch` executable. The journal, the socket protocol and the
//! configuration file are stable; its Rust interface is not.

mod error;
mod feed;
mod history;
mod hooks;
mod journal;
mod metrics;
#[cfg(feature = "nats")]
mod nats;
mod pipeline;
mod review;
mod roster;
mod server;
mod service;
mod settings;
mod state_dir;
mod topology;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::Error;
pub use feed::{Feed, Follower, Line, Step};
pub use history::{History, Query};
#[cfg(feature = "nats")]
pub use nats::Publishing;
pub use review::Episode;
pub use service::{Daemon, Remark, forget};
pub use settings::{Breaker, Hook, Metrics, Retention, Settings, Socket};

/// A panic on one client's thread must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
