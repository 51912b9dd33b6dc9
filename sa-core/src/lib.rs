//! A sans-IO client of the InfiniBand and Omni-Path Subnet Administrator (SA).
//!
//! A [`Client`] subscribes to the SA's notices, keeps a roster of the subnet's ports,
//! and reports when one dies or returns. It makes every protocol decision of ibwatch, and
//! has no clock, random source, heap, log or I/O: time and datagrams go in, datagrams
//! and [events](event) come out.
//!
//! It promises three things:
//!
//! - **No false deaths.** Our own link failing, a silent SA or a truncated table make peers
//!   unknown, never down.
//! - **No silent gaps.** Reports are lossy and subscriptions can be lost without notice, so events
//!   can be missed. Every known gap is reported, and the roster converges on the SA's view.
//! - **No harm.** Reports are acknowledged first, requests keep to a [budget](limits),
//!   and subscriptions are cancelled at shutdown.
//!
//! To put it on a transport, implement [`driver::Link`] and run a [`driver::Pump`].
//!
//! ```
//! use sa_core::filter::Filter;
//! use sa_core::id::{Lid, Pkey};
//! use sa_core::memory::{Lent, Seen, Slot, Tables};
//! use sa_core::port::{LinkState, Partitions, PortState};
//! use sa_core::time::Instant;
//! use sa_core::traps::Traps;
//! use sa_core::wire::MadBuf;
//! use sa_core::{Client, Config};
//!
//! let (mut ports, mut reports) = ([Slot::EMPTY; 256], [Seen::EMPTY; 256]);
//! let tables = Tables::<Lent>::new(&mut ports, &mut reports);
//! let mut client = Client::new(Config::default(), tables);
//! let now = Instant::ZERO;
//! client.set_traps(now, &Traps::standard());
//! client.set_filter(now, &Filter::EVERYTHING)?;
//!
//! let mut port = PortState::default();
//! port.link = LinkState::Active;
//! port.sm_lid = Lid(1);
//! port.partitions = Partitions::from_table([Pkey::DEFAULT]);
//! client.handle_port_state(now, &port);
//!
//! // All seven subscriptions go out at once.
//! let mut mad = MadBuf::new();
//! assert_eq!(core::iter::from_fn(|| client.poll_transmit(now, &mut mad)).count(), 7);
//! # Ok::<(), sa_core::filter::FilterError>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod driver;
pub mod election;
pub mod event;
pub mod filter;
pub mod id;
pub mod limits;
pub mod memory;
pub mod port;
pub mod rate;
pub mod subnet;
// Public only for `ibwatch decode` and the fuzzers.
#[doc(hidden)]
pub mod table;
pub mod time;
pub mod traps;
pub mod wire;

mod access;
mod audit;
mod client;
mod group;
mod outbox;
mod probe;
mod question;
mod reconcile;
mod report;
mod roster;
mod schedule;
mod srp;
mod stranded;
mod subscription;
mod sweep;
mod topology;
mod transaction;

pub use audit::Census;
pub use client::{Client, Config, Ignored, Stats};
pub use probe::Probing;
pub use question::{Busy, Destination, Reachability, Ticket};
