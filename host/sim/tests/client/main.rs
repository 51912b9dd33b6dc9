//! The real client against the simulated fabric, on a virtual clock and in both dialects.

mod early_warning;
mod errors;
mod faults;
mod gaps;
mod groups;
mod host;
mod leaving;
mod limits;
mod lost_links;
mod managers;
mod partitions;
mod rates;
mod reports;
mod rig;
mod roster;
mod srp;
mod standby;
mod subnets;
mod subscribing;
mod suspects;
mod sweeps;
mod tap;
mod topology;
mod trust_model;
