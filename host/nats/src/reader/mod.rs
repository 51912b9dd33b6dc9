//! A [`Watcher`] whose events come from NATS.

mod asker;
mod consumer;
mod session;
mod stream;
mod transport;

use std::sync::{Arc, mpsc};

use ibwatch_client::{Options, Watcher, plumbing};

use self::asker::NatsAsker;
use self::transport::NatsTransport;
use crate::connection::Executor;
use crate::follow::{PROFILE, Selector};
use crate::{Access, Error, Subnet};

/// Watches `subnet`, or the only one that NATS carries, with no RDMA device.
///
/// It fails if the server refuses us, and waits for a server or a subnet that is not there yet.
/// Of `options`, only `names` and what is remembered apply. `reachable` gives the answer for the
/// followed watcher's port, and only for a GUID or GID with no P_Key.
pub fn open(access: Access, subnet: Option<Subnet>, options: Options) -> Result<Watcher, Error> {
    access.check()?;
    let (opened, outcome) = mpsc::channel();
    let asker = Arc::new(NatsAsker::new(access.clone()));
    let (executor, selector) = (Executor::new()?, Selector::new(&options));
    let watcher = plumbing::open(&PROFILE, &options, asker.clone(), move || {
        NatsTransport::new(executor, access, subnet, selector, asker, opened)
    });
    let watcher = watcher.map_err(Error::system)?;
    outcome.recv().map_err(Error::system)?.map(|()| watcher)
}
