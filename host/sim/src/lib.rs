//! A simulated fabric whose Subnet Administrator (SA) speaks real MADs.
//!
//! On InfiniBand it behaves as OpenSM does, and on Omni-Path as opa-fm's source says that it
//! does, quirks included. It has no clock and no thread: time is passed in, and the same seed and
//! calls give the same bytes.
//!
//! Build a [`Fabric`] from a [`Scenario`] or a [`Config`], [attach](Fabric::attach) to one of its
//! ports, and make things happen with [`Action`]s. To drive it, repeat three steps:
//!
//! 1. [`Fabric::advance`] to the present.
//! 2. Serve each [`SimLink`], or the [`BareSa`], until it has no more input.
//! 3. Sleep until [`Fabric::poll_at`]; on a virtual clock, jump there.
//!
//! ```
//! use ibwatch_sim::{Action, Config, Fabric};
//! use sa_core::time::Instant;
//! use std::time::Duration;
//!
//! let fabric = Fabric::new(&Config::default())?;
//! fabric.advance(Instant::ZERO);
//! let victim = fabric.port_named("gpu003 mlx5_0").unwrap();
//!
//! fabric.apply(Action::Kill(victim.guid))?;
//! assert!(fabric.port(victim.guid).unwrap().up, "the SM has yet to sweep");
//!
//! fabric.advance(Instant::ZERO + Duration::from_secs(1));
//! assert!(!fabric.port(victim.guid).unwrap().up);
//! # Ok::<(), ibwatch_sim::Error>(())
//! ```

mod action;
mod bare;
mod config;
mod fabric;
mod layout;
mod link;
mod scenario;
mod settings;
mod subnet;
mod topology;
mod view;

pub use action::{Action, Faults};
pub use bare::BareSa;
pub use config::{ActCount, Config};
pub use fabric::Fabric;
pub use link::SimLink;
pub use scenario::{Scenario, UnknownScenario};
pub use settings::Settings;
pub use view::{Counters, PortView, SubscriptionView};

use sa_core::id::Guid;

/// Why a call to the simulator failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A [`Config`] is outside the limit that this states.
    #[error("a simulated fabric needs {0}")]
    Config(&'static str),
    /// No port has this GUID.
    #[error("the simulated subnet has no port {0}")]
    UnknownPort(Guid),
    /// The node has no cable in the port with this number.
    #[error("simulated node {0} has no cable in port {1}")]
    UnknownCable(Guid, u8),
    /// A queue pair cannot be opened on a switch.
    #[error("simulated port {0} belongs to a switch; attach to an adapter")]
    NotAnAdapter(Guid),
    /// The link's device was failed by [`Action::FailDevice`].
    #[error("the simulated device failed; attach to it again")]
    DeviceFailed,
}
