//! ibwatch's agent for a DPU. It holds the subscription while the host reboots or hangs.
//!
//! ```text
//!  Link ─▶ Agent ─▶ Journal ─▶ Session ═ frames ═▶ Receiver ─▶ News
//!          fills    ring and   one for             on the host
//!                   roster     each reader
//! ```
//!
//! The [`Agent`] and the [`Session`]s share only the [`Journal`], through critical sections that
//! each move one event or row, so they can run on different threads, or in a main loop and an
//! interrupt. The agent never waits for a reader. One that falls behind gets a count of its loss.
//! A reader's [`Question`] takes the opposite way, and its answer comes back in the stream.
//!
//! Nothing here needs an operating system or a heap. `ibwatch-dpu` is the shell for Linux.

#![no_std]
#![forbid(unsafe_code)]

pub mod frame;

mod agent;
mod answerer;
mod cable_rows;
mod journal;
mod layout;
mod question;
mod receiver;
mod record;
mod session;
mod status;

pub use agent::Agent;
pub use journal::{CableTable, Cables, Journal};
pub use layout::Identity;
pub use question::{MAX_OPEN_QUESTIONS, MAX_QUESTION_TIMEOUT, Question};
pub use receiver::{News, Receiver, StreamError};
pub use session::Session;
pub use status::Status;

/// The TCP port on which the agent listens by default.
pub const DEFAULT_PORT: u16 = 7465;
