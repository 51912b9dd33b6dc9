//! The SQLite database of events and the roster.

mod cables;
mod columns;
mod database;
mod entry;
mod findings;
mod migration;
mod notes;
mod read;
mod retention;
mod roster;
mod spans;
mod write;

pub(crate) use columns::{from_micros, subject_of, to_micros};
pub(crate) use database::Journal;
pub(crate) use entry::{Entry, LidIndex};
pub(crate) use notes::{Notes, note};
pub use read::Line;
pub(crate) use read::{Alias, Page};
pub(crate) use roster::PortRows;
pub(crate) use spans::{Span, SpanBuilder, SpanFilter, SpanKind, affects_spans};
pub(crate) use write::Commit;
