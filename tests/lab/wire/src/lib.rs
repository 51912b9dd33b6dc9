//! The protocols between the lab, its preloaded libraries and ibsim.
//!
//! Nothing here comes from `sa-core`: the lab is an independent check of it.

pub mod config;
pub mod counters;
pub mod datagram;
pub mod ibsim;
pub mod mad;
pub mod preload;
pub mod quirks;
