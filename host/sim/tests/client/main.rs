//! The real client against the simulated fabric, on a virtual clock and in both dialects.

mod early_warning;
mod faults;
mod gaps;
mod groups;
mod limits;
mod partitions;
mod reports;
mod rig;
mod roster;
mod srp;
mod standby;
mod subscribing;
mod tap;
mod topology;
