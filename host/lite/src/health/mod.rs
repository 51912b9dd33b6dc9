//! Follows a fabric's health from any source, for the commands that show it or act on it.

mod events;
mod progress;
mod reading;
mod stream;
mod watch;

pub(crate) use events::EventStream;
pub(crate) use reading::{Counters, Reading, ReadingArgs};
use stream::JudgedStream;
pub use watch::HealthWatch;
