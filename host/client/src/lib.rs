//! Learn at once when a port of an InfiniBand or Omni-Path fabric dies or returns.
//!
//! Open a [`Watcher`], [register](Watcher::register) an [`Interest`], and
//! [wait](Watcher::wait) for [`Event`]s. On real adapters, open it with `Watcher::open`, which
//! the default feature `verbs` provides. This example drives a [simulated](sim) fabric instead,
//! as a program's own tests can:
//!
//! ```
//! use std::time::Duration;
//! use ibwatch_client::sim::{Action, Config, Fabric};
//! use ibwatch_client::{Interest, Kind, Message, Options, State, Target, Watcher};
//!
//! let fabric = Fabric::new(&Config::default())?;
//! let peer = fabric.port_named("gpu003").unwrap();
//!
//! let watcher = Watcher::open_simulated(&fabric, Options::default())?;
//! watcher.register(Interest::ports(&[peer.gid])?)?;
//! watcher.wait_synced(Duration::from_secs(30))?;
//! assert_eq!(watcher.state(&Target::Gid(peer.gid)), State::Up);
//!
//! fabric.apply(Action::Kill(peer.guid))?;
//! while let Some(message) = watcher.wait(None)? {
//!     match message {
//!         Message::Event(event) => if let Kind::PortDown(change) = event.kind {
//!             assert_eq!(change.peer.name.unwrap(), "gpu003 mlx5_0");
//!             break;
//!         },
//!         Message::Diagnostic(trouble) => eprintln!("{trouble}\nhint: {}", trouble.remedy),
//!         _ => {}
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What is promised
//!
//! - `port_down` means that the subnet manager has lost the port. Our own link failing, or a
//!   silent Subnet Administrator (SA), makes peers [unknown](State::Unknown) and never down.
//! - Events can be missed, but every known [gap](Kind::Gap) is reported. It ends with the changes
//!   that happened meanwhile, and then [`Synced`](Kind::Synced).
//! - A slow caller delays no acknowledgement, and closing cancels every subscription.

mod error;
mod hub;
mod model;
mod options;
#[doc(hidden)]
pub mod plumbing;
mod replica;
pub mod source;
mod watcher;

pub use ibwatch_sim as sim;
pub use sa_core;
pub use sa_core::id::{Gid, Guid, Lid, Pkey, SmKey};
pub use sa_core::port::SaAddress;
pub use sa_core::traps::{Topic, Traps};
pub use sa_core::wire::{Dialect, Notice};

pub use error::Error;
#[doc(hidden)]
pub use model::compact;
pub use model::diagnostic::{Diagnostic, DiagnosticKind};
#[doc(inline)]
pub use model::event;
pub use model::event::{Event, Kind, Origin};
pub use model::interest::Interest;
pub use model::name::{Name, NameForm, NamePattern, NamePatternError};
pub use model::node::{Node, NodeType, Peer, Reachability, State};
pub use model::roster::Roster;
#[doc(hidden)]
pub use model::roster::{SyncState, Unsaved, View};
pub use model::status::{LocalPort, Role, Status};
pub use model::target::{Target, TargetError};
#[doc(hidden)]
pub use model::target_index::{Matches, TargetSet};
#[doc(hidden)]
pub use model::target_list::TargetList;
pub use model::text::Text;
pub use options::{Options, Packet, Subscriber};
pub use source::dpu::{Bookmark, DpuAddress, DpuAddressError};
#[doc(inline)]
pub use source::socket;
pub use watcher::{Message, Registration, Watcher};

use model::json;
