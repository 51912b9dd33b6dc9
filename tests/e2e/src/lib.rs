//! The rigs that the end-to-end tests and the benchmarks share, on top of [`ibwatch_lab`].

mod alias;
mod command;
pub mod daemon;
pub mod dpu;
pub mod guest;
mod json;
mod leaves;
pub mod nats;
mod site;
pub mod slurm;
pub mod verbs;
mod wired;

use std::net::Ipv4Addr;
use std::{env, thread};

use ibwatch_lab::Topology;

pub use crate::alias::set_alias;
pub use crate::command::{
    as_root, ibwatch, reader, start_reader, start_watch, watch, without_rdma,
};
pub use crate::json::{column, text};
pub use crate::leaves::Leaves;
pub use crate::site::JobSite;
pub use crate::wired::WiredSim;

/// The `ibnetdiscover` dump that `IBWATCH_TOPOLOGY` names, or else `generated`.
pub fn topology_or(generated: Topology) -> Topology {
    env::var_os("IBWATCH_TOPOLOGY").map_or(generated, Topology::load)
}

/// The name of the running test, as `--exact` takes it.
pub fn test_name() -> String {
    thread::current()
        .name()
        .expect("each test has a thread named after it")
        .into()
}

/// An address of loopback that only this process uses, so that no other test takes its ports.
fn own_loopback() -> Ipv4Addr {
    Ipv4Addr::from(0x7f40_0000 | std::process::id())
}
