//! Follows a fabric's health from any source, for the commands that show it or act on it.

mod events;
mod stream;
mod watch;

pub(crate) use events::EventStream;
use stream::JudgedStream;
pub use watch::HealthWatch;
