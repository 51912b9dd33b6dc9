//! A strict stand-in for libibverbs. Preload it into an unmodified program.
//!
//! It implements unreliable datagram QPs on the hardware that a test describes
//! ([`ibwatch_lab_wire::config`]), and is as strict as an adapter. Each refusal leaves its
//! reason in the machine's folder. A thread per QP emulates the adapter's receive side; nothing
//! polls, so an idle program stays idle.
//!
//! Pointers from the program are trusted as far as libibverbs trusts them: they are taken as
//! references in the signatures of the exported functions.

#![allow(unsafe_code)]

mod abi;
mod completion;
mod control;
mod device;
mod events;
mod link;
mod memory;
mod qp;
mod receive;
mod send;
mod state;
