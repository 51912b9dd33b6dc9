//! Packet captures: pcap files of ERF records, which Wireshark knows as InfiniBand.

mod erf;
mod read;
mod write;

pub(crate) use read::{Packet, Reader, is_capture};
pub use write::encode;
pub(crate) use write::{BACKLOG, Recorder};
