//! The parts of a watcher that have no thread and do no I/O, for ibwatch's own crates and tests.
//! None of this is stable.
//!
//! A reader is a [`Stream`], which holds the replica. Give it [`Options::begin`](crate::Options::begin),
//! then `Update::Applied` with the demand that `register` returns, then a source's updates. Send a
//! relay's reader `Update::Poll` every 5 s, and answer each of its `poll_questions`.
//!
//! | Source | Its updates come from | Its profile |
//! |---|---|---|
//! | A local port | [`Converter`], and `Update::Settled` once the core has caught up | none |
//! | A daemon | [`SocketDecoder`] | [`SOCKET`] |
//! | A DPU agent | [`DpuDecoder`] | [`DPU`] |
//! | NATS | `ibwatch_nats::plumbing` | there too |

pub use crate::hub::derive::{Derived, Deriver};
pub use crate::hub::{Audience, Stream};
pub use crate::model::host_list::expand_hosts;
pub use crate::model::target_list::unquoted;
pub use crate::source::convert::Converter;
pub use crate::source::dpu::decoder::{Decoder as DpuDecoder, PROFILE as DPU};
pub use crate::source::relay::{
    Asker, Envelope, LinkError, Outage, Profile, Questions, Replies, Snapshot, Transport, open,
    wait_readable,
};
pub use crate::source::socket::decoder::{Decoder as SocketDecoder, PROFILE as SOCKET, StreamEnd};
