//! The state folder's lock file, which also keeps sequence numbers from being used twice.
//!
//! The journal may lack the last number used: a full disk refuses events that clients
//! have seen, and a power cut loses the last commits. So the daemon writes down a number
//! that it has not reached, in place, which needs no free space. After a crash the next daemon
//! continues from there.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::error::{Error, Result};

const NAME: &str = "lock";
/// How many numbers are reserved at a time, at the cost of one `fsync`.
const BLOCK: u64 = 100_000;
const DIGITS: usize = 20;
/// `ibwatch log` holds the lock for a moment, to see whether a daemon does.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// The exclusive lock on a state folder, held until it is dropped.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    reserved: u64,
}

impl Lock {
    /// Makes the folder if need be, and locks it.
    pub(crate) fn take(dir: &Path) -> Result<Self> {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(true).mode(0o750);
        builder.create(dir).map_err(Error::on("create", dir))?;
        let path = dir.join(NAME);
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o640);
        let file = options.open(&path).map_err(Error::on("open", &path))?;
        let start = Instant::now();
        loop {
            match flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => break,
                Err(Errno::WOULDBLOCK) if start.elapsed() < LOCK_TIMEOUT => {
                    thread::sleep(LOCK_TIMEOUT / 25);
                }
                Err(Errno::WOULDBLOCK) => return Err(Error::InUse(dir.into())),
                Err(errno) => return Err(Error::on("lock", &path)(errno)),
            }
        }
        let text = io::read_to_string(&file).unwrap_or_default();
        let reserved = text.trim().parse::<i64>().unwrap_or(0).max(0) as u64;
        Ok(Self { file, reserved })
    }

    /// Whether a daemon is running on `dir`.
    pub(crate) fn is_held(dir: &Path) -> bool {
        File::open(dir.join(NAME)).is_ok_and(|file| {
            flock(&file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
        })
    }

    /// No number above this has been used.
    pub(crate) fn reserved(&self) -> u64 {
        self.reserved
    }

    /// Call it before `seq` is used. It reserves early, so that a passing failure does no harm.
    pub(crate) fn reserve(&mut self, seq: u64) -> io::Result<()> {
        if seq + BLOCK / 2 <= self.reserved {
            return Ok(());
        }
        self.write((seq + BLOCK / 2).next_multiple_of(BLOCK))
    }

    /// Gives back the numbers above `last`.
    pub(crate) fn release(&mut self, last: u64) -> io::Result<()> {
        self.write(last)
    }

    fn write(&mut self, reserved: u64) -> io::Result<()> {
        self.file
            .write_all_at(format!("{reserved:0DIGITS$}\n").as_bytes(), 0)?;
        self.file.sync_data()?;
        self.reserved = reserved;
        Ok(())
    }
}
