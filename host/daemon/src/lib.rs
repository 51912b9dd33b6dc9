//! The service behind `ibwatch daemon`: one subscription for a whole host, with its history.
//!
//! ```text
//! Watcher ──> sequencer ──> store ─┬─> feed ─────┬─> socket clients, hooks, NATS
//!             (roster)    (journal)└─> snapshot ─┴─> metrics
//! ```
//!
//! The daemon decides nothing about ports: its source does. One thread, the pump, takes events from
//! the watcher in batches, numbers them, stores them, and only then publishes them. Each consumer
//! reads the feed and the snapshot on its own thread, and reads from the journal when it falls
//! behind. So none waits for a commit, and none can hold up another.
//!
//! This crate is a part of the `ibwatch` executable. The journal, the socket protocol and the
//! configuration file are stable; its Rust interface is not.

mod error;
mod feed;
mod guid_text;
mod health;
mod history;
mod hooks;
mod journal;
mod logger;
mod metrics;
#[cfg(feature = "nats")]
mod nats;
mod pipeline;
mod pump;
mod saved;
mod sequencer;
mod server;
mod service;
mod settings;
mod shared;
mod snapshot;
mod state_dir;
mod store;
mod survey;
mod sync;
mod watchdog;
mod worker;
mod writer;

pub use error::Error;
pub use feed::{Feed, FeedReader, Step};
#[doc(hidden)]
pub use history::CableRecord;
pub use history::{Behind, Episode, History, Query};
pub use journal::Line;
pub use logger::LogMessage;
#[cfg(feature = "nats")]
pub use nats::Publishing;
pub use service::{Daemon, forget};
pub use settings::{Breaker, Hook, Metrics, Retention, Retry, Settings, Socket};
#[doc(hidden)]
pub use {
    saved::{SavedState, SourceState},
    sequencer::{Now, Sequencer},
    server::request::targets_of_request,
    service::change_mutes,
    snapshot::state_section,
};

/// The former name of [`FeedReader`].
#[deprecated(note = "renamed to `FeedReader`")]
pub type Follower<'a> = FeedReader<'a>;

/// The former name of [`LogMessage`].
#[deprecated(note = "renamed to `LogMessage`")]
pub type Remark = LogMessage;
