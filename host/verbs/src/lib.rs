//! Finds InfiniBand and Omni-Path ports, and carries sa-core's datagrams over libibverbs.
//!
//! [`scan`] lists the ports, and [`Port::open`] gives a [`VerbsLink`]: one unreliable-datagram
//! queue pair that implements [`sa_core::driver::Link`]. Nothing here blocks or starts a thread.
//!
//! ```no_run
//! use ibwatch_verbs::{Selection, scan};
//! use sa_core::driver::Link;
//!
//! let ports = scan(&Selection::default())?.into_ports()?;
//! let mut link = ports[0].open()?;
//! println!("the SM is at LID {}", link.port_state()?.sm_lid);
//! # Ok::<(), ibwatch_verbs::Error>(())
//! ```

mod async_events;
mod error;
mod link;
mod port;
#[allow(unsafe_code)]
mod raw;
mod recovery;
mod scan;
mod sizing;

pub use async_events::{AsyncEvent, AsyncEvents, Element};
pub use error::{Error, ErrorKind};
pub use link::VerbsLink;
pub use port::{LinkLayer, Port};
pub use scan::{Scan, Selection, device_names, scan};
pub use sizing::{Limit, Shortfall};
