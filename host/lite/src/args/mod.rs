//! The options that several commands share.

mod fabric;
mod nats;
mod probing;
mod remote;
mod selection;
mod values;

pub use fabric::{FabricArgs, FabricKind};
pub use nats::{NatsArgs, NatsUrl};
pub use probing::ProbeArgs;
pub use remote::Remote;
pub use selection::{TargetArgs, TrapArgs};
pub use values::{duration, event_name, interval, listen_address, period, topic};
