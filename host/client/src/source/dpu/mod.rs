//! The source that reads a DPU agent's stream over TCP.

mod address;
mod asker;
mod bookmark;
pub(crate) mod decoder;
mod transport;

use std::sync::Arc;

pub use address::{DpuAddress, DpuAddressError};
use asker::DpuAsker;
pub use bookmark::Bookmark;
use transport::DpuTransport;

use super::relay;
use crate::{Error, Options, Watcher};

impl Watcher {
    /// Takes events from `ibwatch-dpu`, and needs no RDMA device. Of `options`, only `names`,
    /// `bookmark` and what is remembered count.
    ///
    /// The first registration is given the events that the agent still holds, or only those after
    /// the bookmark, and then `synced`.
    /// Until then every port is unknown, so states are never judged by the past. A broken
    /// connection is resumed with no loss and no repeat. While the agent cannot be reached, as
    /// it need not be yet, there is a gap and a [`Diagnostic`](crate::Diagnostic).
    ///
    /// An agent of release 0.1.0 takes no questions: [`reachable`](Self::reachable) is then
    /// unknown, and so is a port that the agent lacks.
    pub fn open_dpu(address: DpuAddress, options: Options) -> Result<Self, Error> {
        let asker = Arc::new(DpuAsker::default());
        let transport = DpuTransport::new(address, &options, asker.clone());
        relay::open(&decoder::PROFILE, &options, asker, || transport)
    }
}
