//! Learn at once when a port of an InfiniBand or Omni-Path fabric dies or returns.

pub mod event;
mod json;
mod node;
mod target;
mod text;

pub use sa_core;
pub use sa_core::id::{Gid, Guid, Lid, Pkey, SmKey};
pub use sa_core::port::SaAddress;
pub use sa_core::traps::{Topic, Traps};
pub use sa_core::wire::{Dialect, Notice};

pub use event::{Event, Kind, Origin};
pub use node::{Node, NodeType, Peer, State};
pub use target::{Target, TargetError};
pub use text::Text;
