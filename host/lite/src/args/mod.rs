//! The options that several commands share.

mod duration;
mod fabric;
mod health;
mod kinds;
mod nats;
mod probing;
mod remote;
mod selection;
mod values;

pub use duration::duration;
pub use fabric::{FabricArgs, FabricKind};
pub use health::HealthArgs;
pub use kinds::KindArgs;
pub use nats::{NatsArgs, NatsUrl};
pub use probing::ProbeArgs;
pub use remote::Remote;
pub use selection::{TargetArgs, TrapArgs};
pub use values::{event_name, interval, listen_address, period, probe_floor, topic};
