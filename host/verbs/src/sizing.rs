//! How many buffers a link gets.

use std::fmt;
use std::sync::Arc;

use sa_core::wire::Dialect;

use crate::error::{ErrorKind, MEMLOCK_HINT};
use crate::port::Port;
use crate::raw::{Context, Depths, Endpoint};

/// With fewer receives than this, not even the answers to the subscriptions would fit.
const MIN_RECEIVES: u32 = 16;
/// Sends complete within microseconds, and any that find no buffer wait for one.
const MAX_SENDS: u32 = 128;

/// A warning: the link works, but holds fewer datagrams than it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// The receives that it should have.
    pub wanted: u32,
    /// The receives that it has.
    pub receives: u32,
    /// The limit that was reached.
    pub limit: Limit,
}

/// The cause of a [`Shortfall`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The process may not lock enough memory.
    Memlock,
    /// The device does not support longer queues.
    Device,
}

impl Shortfall {
    /// The remedy, as a sentence for an operator.
    pub fn hint(&self) -> &'static str {
        match self.limit {
            Limit::Memlock => MEMLOCK_HINT,
            Limit::Device => "watch from another adapter if bursts often overflow this one",
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = match self.limit {
            Limit::Memlock => "the memlock limit",
            Limit::Device => "the device",
        };
        let Self {
            receives, wanted, ..
        } = self;
        write!(
            f,
            "{limit} allows only {receives} of {wanted} receive buffers, so a burst of Reports may overflow"
        )
    }
}

/// OpenSM sends all the Reports about a dead switch in one burst. opa-fm sends one notice at a
/// time.
pub(crate) fn wanted_receives(dialect: Dialect) -> u32 {
    match dialect {
        Dialect::InfiniBand => 4096,
        Dialect::OmniPath => 256,
    }
}

/// Makes the largest endpoint that the limits allow. What a provider locks for its own queues
/// cannot be known beforehand, so this halves the size until it fits.
pub(crate) fn largest_endpoint(
    context: &Arc<Context>,
    port: &Port,
) -> Result<(Endpoint, Option<Shortfall>), ErrorKind> {
    let attr = context
        .query_device()
        .map_err(ErrorKind::during("query the device"))?;
    let wanted = wanted_receives(port.state.dialect);
    let mut receives = wanted.min(attr.max_qp_wr.min(attr.max_cqe).unsigned_abs());
    let mut limit = (receives < wanted).then_some(Limit::Device);
    loop {
        let depths = Depths {
            receives,
            sends: (receives / 4).clamp(1, MAX_SENDS),
        };
        match Endpoint::new(context, port.number, depths, port.state.dialect.max_len()) {
            Ok(endpoint) => {
                return Ok((
                    endpoint,
                    limit.map(|limit| Shortfall {
                        wanted,
                        receives,
                        limit,
                    }),
                ));
            }
            Err(ErrorKind::Memlock) if receives / 2 >= MIN_RECEIVES => {
                (receives, limit) = (receives / 2, Some(Limit::Memlock));
            }
            Err(kind) => return Err(kind),
        }
    }
}
