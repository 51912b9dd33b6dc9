//! The data that every other part works with: events, ports, cables, targets and the roster.
//! Nothing here has a thread or does I/O.

pub mod compact;
pub(crate) mod diagnostic;
pub mod event;
pub(crate) mod host_list;
pub(crate) mod interest;
pub(crate) mod json;
pub(crate) mod name;
pub(crate) mod node;
pub(crate) mod roster;
pub(crate) mod status;
pub(crate) mod target;
pub(crate) mod target_index;
pub(crate) mod target_list;
pub(crate) mod text;
