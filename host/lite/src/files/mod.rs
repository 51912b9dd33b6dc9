//! The files that users write.

mod ibdiag;
mod input;
mod integer;
mod key;
mod lines;
mod name_map;
mod plan;
mod system;
mod targets;

pub(crate) use ibdiag::Defaults;
pub use ibwatch_client::TargetList;
pub use input::read_text;
pub(crate) use input::{Input, unreadable, without_comment};
pub(crate) use key::read_key;
pub(crate) use lines::Lines;
pub(crate) use name_map::{read_names, read_system_names};
pub use plan::read_plan;
pub use targets::parse_targets;
pub(crate) use targets::read_targets;
