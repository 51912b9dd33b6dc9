//! The fabric commands that the executables `ibwatch-lite` and `ibwatch` share.
//!
//! This library has no stable interface: programs use `ibwatch-client`.

mod allocator;
#[doc(hidden)]
pub mod args;
#[doc(hidden)]
pub mod capture;
mod cause_text;
#[doc(hidden)]
pub mod cli;
mod commands;
#[doc(hidden)]
pub mod describe;
#[doc(hidden)]
pub mod failure;
#[doc(hidden)]
pub mod files;
mod fold;
#[doc(hidden)]
pub mod health;
mod key_reload;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod session;
#[doc(hidden)]
pub mod shutdown;
