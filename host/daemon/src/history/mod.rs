//! Queries of the journal, from its file or through the daemon's socket.

mod backend;
mod cables;
mod events;
mod local;
pub(crate) mod protocol;
mod remote;
mod review;
mod serve;

pub use cables::CableRecord;
pub use events::{Behind, History, Query};
pub use review::Episode;
pub(crate) use serve::answer;
