//! What the lab and its preloaded libraries say to each other and to ibsim.
//!
//! Nothing here comes from `sa-core`: the lab is an independent check of it.

pub mod config;
pub mod counters;
pub mod datagram;
pub mod ibsim;
pub mod mad;
pub mod preload;
