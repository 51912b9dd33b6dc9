//! A sans-IO client of the InfiniBand and Omni-Path Subnet Administrator.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod driver;
pub mod event;
pub mod id;
pub mod port;
pub mod time;
pub mod traps;
pub mod wire;
