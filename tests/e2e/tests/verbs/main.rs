//! The verbs link on the lab's strict libibverbs stand-in, with the test at the far end of the wire.

mod datagrams;
mod errors;
mod failures;
mod omni_path;
mod port_changes;
mod rig;
mod scanning;
