//! Counters in a mapped file: they cost no system call, and outlive the process that counts.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use crate::mad::array;

/// The environment variable that names the file of a program on libibumad.
pub const FILE_VARIABLE: &str = "IBWATCH_LAB_COUNTERS";

/// What is counted.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    /// MADs put on the wire.
    Sent,
    /// The ReportResps among them.
    Answered,
    /// MADs handed to the program.
    Received,
    /// MADs dropped because no receive was posted.
    Overrun,
    /// MADs dropped at the test's request.
    Lost,
    /// QPs created.
    Qps,
    /// Calls of `ibv_fork_init`.
    ForkInits,
}

const COUNTERS: usize = Counter::ForkInits as usize + 1;
const FILE_SIZE: usize = COUNTERS * size_of::<u64>();

/// The counting side of a counter file.
#[derive(Debug)]
pub struct Counters(&'static [AtomicU64; COUNTERS]);

impl Counters {
    /// Maps the file for the rest of the process's life, creating it if need be.
    pub fn map(path: &Path) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        file.set_len(FILE_SIZE as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no memory.
        let address = unsafe {
            libc::mmap(
                ptr::null_mut(),
                FILE_SIZE,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is aligned, large enough, never unmapped, and written only atomically.
        Ok(Self(unsafe { &*address.cast() }))
    }

    /// Adds one, and returns the count from before.
    pub fn add(&self, counter: Counter) -> u64 {
        self.0[counter as usize].fetch_add(1, Ordering::Relaxed)
    }
}

/// The counters at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// MADs put on the wire.
    pub sent: u64,
    /// The ReportResps among them.
    pub answered: u64,
    /// MADs handed to the program.
    pub received: u64,
    /// MADs dropped because no receive was posted.
    pub overrun: u64,
    /// MADs dropped at the test's request.
    pub lost: u64,
    /// QPs created.
    pub qps: u64,
    /// Calls of `ibv_fork_init`.
    pub fork_inits: u64,
}

impl Counts {
    /// Reads a counter file. One that no program has made yet counts nothing.
    pub fn read(path: &Path) -> Self {
        let mut bytes = fs::read(path).unwrap_or_default();
        bytes.resize(FILE_SIZE, 0);
        let get = |counter| u64::from_ne_bytes(array(&bytes, counter as usize * size_of::<u64>()));
        Self {
            sent: get(Counter::Sent),
            answered: get(Counter::Answered),
            received: get(Counter::Received),
            overrun: get(Counter::Overrun),
            lost: get(Counter::Lost),
            qps: get(Counter::Qps),
            fork_inits: get(Counter::ForkInits),
        }
    }

    /// MADs sent and received.
    pub fn exchanged(&self) -> u64 {
        self.sent + self.received
    }
}
