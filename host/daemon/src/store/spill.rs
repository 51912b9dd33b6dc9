//! The spill file: space that is set aside for the events which a full disk keeps out of the journal.
//!
//! The next daemon applies them to the saved roster, and so starts from what clients last saw.
//! The file holds lines of JSON, and a zero byte after the last.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use ibwatch_client::Event;
use rustix::fs::{FallocateFlags, OFlags, fallocate, fstatvfs};
use rustix::process::{Resource, geteuid, getrlimit};

use crate::journal::Entry;

const NAME: &str = "spill";
/// Room for some thousands of events.
const SIZE: u64 = 1 << 20;
/// It takes at most this fraction of the free space.
const SHARE: u64 = 16;

#[derive(Debug)]
pub(super) struct Spill {
    path: PathBuf,
    file: Option<File>,
    size: u64,
    /// Where the next line goes. `None` once one was left out, as those after it would mislead.
    end: Option<u64>,
}

impl Spill {
    /// It does not fail: without its space, it only keeps nothing.
    pub(super) fn open(dir: &Path) -> Self {
        let mut spill = Self {
            path: dir.join(NAME),
            file: None,
            size: 0,
            end: None,
        };
        spill.reset();
        spill
    }

    /// Starts again from the beginning, and sets aside the space that it still lacks.
    pub(super) fn reset(&mut self) {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o640);
        options.custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
        (self.file, self.end) = (options.open(&self.path).ok(), Some(0));
        let Some(file) = &self.file else { return };
        // Root's `ibwatch forget` may have made it, and the daemon must be able to open it.
        if geteuid().is_root()
            && let Some(Ok(folder)) = self.path.parent().map(Path::metadata)
        {
            let _ = fchown(file, Some(folder.uid()), Some(folder.gid()));
        }
        let length = || file.metadata().map_or(0, |about| about.len());
        let free = fstatvfs(file).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let wanted = (free / SHARE).min(SIZE).min(allowed);
        if length() < wanted {
            let _ = fallocate(file, FallocateFlags::empty(), 0, wanted);
        }
        self.size = length().min(SIZE);
    }

    /// The events that an earlier daemon has left after the number `after`. New ones follow them.
    pub(super) fn recover(&mut self, mut after: u64) -> Vec<Event> {
        let (mut bytes, mut events, mut end) = (Vec::new(), Vec::new(), 0);
        if let Some(file) = &self.file {
            let _ = file.take(self.size).read_to_end(&mut bytes);
        }
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            match serde_json::from_slice::<Event>(line) {
                Ok(event) if event.seq > after && line.ends_with(b"\n") => {
                    (after, end) = (event.seq, end + line.len() as u64);
                    events.push(event);
                }
                _ => break,
            }
        }
        self.end = Some(end);
        events
    }

    /// Adds as many of `entries` as there is room for.
    pub(super) fn append(&mut self, entries: &[Entry]) {
        let (Some(file), Some(start)) = (&self.file, self.end) else {
            return;
        };
        let (mut text, mut is_whole) = (String::new(), true);
        for entry in entries {
            is_whole = start + (text.len() + entry.json.len() + 2) as u64 <= self.size;
            if !is_whole {
                break;
            }
            text.extend([&entry.json, "\n"]);
        }
        let end = start + text.len() as u64;
        is_whole &= file.write_all_at((text + "\0").as_bytes(), start).is_ok();
        self.end = is_whole.then_some(end);
    }
}
