//! The state folder's lock file, which also records what the journal may lack.
//!
//! A full disk refuses events that clients have seen, and a power cut loses the last commits. So
//! the lock file has the sequence numbers and incident ids that are used, and a count of the
//! refused events. The next daemon continues from there.

mod file_system;
mod record;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::error::{Error, Result};
pub(crate) use file_system::check_file_system;
pub(crate) use record::{Hole, Record};

const NAME: &str = "lock";
/// How many numbers are reserved at a time, at the cost of one `fsync`.
const BLOCK: u64 = 100_000;
/// `ibwatch log` holds the lock for a moment, to see whether a daemon does.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// The exclusive lock on a state folder, held until it is dropped.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    record: Record,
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
        let record = Record::read(&file);
        Ok(Self { file, record })
    }

    /// Whether a daemon is running on `dir`.
    pub(crate) fn is_held(dir: &Path) -> bool {
        File::open(dir.join(NAME)).is_ok_and(|file| {
            flock(&file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
        })
    }

    /// The hole in the journal of `dir`, whose last event is `last_stored`, if it has one.
    pub(crate) fn hole(dir: &Path, last_stored: u64) -> Option<Hole> {
        let hole = Record::read(&File::open(dir.join(NAME)).ok()?).hole;
        hole.filter(|hole| hole.after >= last_stored)
    }

    pub(crate) fn record(&self) -> Record {
        self.record
    }

    /// Call it before these numbers are published. It reserves sequence numbers early, so that a
    /// passing failure does no harm.
    pub(crate) fn reserve(&mut self, seq: u64, incident_id: u64) -> io::Result<()> {
        let reserved_seq = (seq + BLOCK / 2).next_multiple_of(BLOCK);
        self.write(Record {
            reserved_seq: reserved_seq.max(self.record.reserved_seq),
            last_incident_id: incident_id.max(self.record.last_incident_id),
            is_closed: false,
            ..self.record
        })
    }

    pub(crate) fn set_hole(&mut self, hole: Option<Hole>) -> io::Result<()> {
        self.write(Record {
            hole,
            ..self.record
        })
    }

    /// Gives back the sequence numbers above `last`.
    pub(crate) fn release(&mut self, last: u64) -> io::Result<()> {
        self.write(Record {
            reserved_seq: last,
            is_closed: true,
            ..self.record
        })
    }

    fn write(&mut self, record: Record) -> io::Result<()> {
        if record == self.record {
            return Ok(());
        }
        self.file.write_all_at(&record.to_bytes(), 0)?;
        // A hole grows with every event, and a power cut can only make its count too low.
        let essence = |it: Record| (Record { hole: None, ..it }, it.hole.is_some());
        if essence(record) != essence(self.record) {
            self.file.sync_data()?;
        }
        self.record = record;
        Ok(())
    }
}
