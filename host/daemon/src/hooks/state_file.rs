//! The file in which a hook's settled states outlive the daemon.
//!
//! They are not in the journal, because they matter most when that cannot be written. The file has
//! spare rows and is changed in place, which needs no free space. If that fails too, as it can on a
//! copy-on-write file system, the file is emptied, and the next daemon takes every port as unsure.
//!
//! After [`MAGIC`], each row is a big-endian GUID and a letter for its state, or zero for none.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ibwatch_client::Guid;

use super::settled::{Restored, Settled};

const MAGIC: &[u8] = b"IBWHOOK1";
/// In its place if the file was once found empty or damaged.
const MAGIC_AFTER_LOSS: &[u8] = b"IBWHOOK?";
const ROW_BYTES: usize = 9;
/// How many unused rows a new file has. It is written anew when half of them are used.
const SPARE_ROWS: usize = 8192;
const EXTENSION: &str = "hook";
const LETTERS: [(u8, Settled); 4] = [
    (b'u', Settled::Up),
    (b'd', Settled::Down),
    (b's', Settled::Skipped),
    (b'?', Settled::Unsure),
];

/// A port, and its state if it has one.
pub(super) type Row = (Guid, Option<Settled>);

#[derive(Debug)]
pub(super) struct StateFile {
    path: PathBuf,
    /// The file and how many rows it has room for, unless it has to be written anew.
    file: Option<(File, usize)>,
    has_lost_some: bool,
    /// What the file should hold.
    rows: Vec<Row>,
    places: HashMap<Guid, usize>,
    unwritten: BTreeSet<usize>,
}

/// Where the states of the hook `name` are kept.
pub(super) fn path_of(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{}.{EXTENSION}", stem_of(name)))
}

/// A hook's name as a part of a file's name.
pub(super) fn stem_of(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(is_plain) {
        return name.into();
    }
    // Any other name may have a slash or be too long. FNV-1a is the same in every version.
    let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    format!("+{hash:016x}")
}

/// Deletes the files of every hook but those in `keep`.
pub(super) fn remove_others(dir: &Path, keep: &[PathBuf]) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_ours = path.extension().is_some_and(|ours| ours == EXTENSION)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && fs::read(&path).is_ok_and(|bytes| bytes.is_empty() || decode(&bytes).is_some());
        if is_ours && !keep.contains(&path) {
            let _ = fs::remove_file(path);
        }
    }
}

impl StateFile {
    /// Reads the file. `None` if there is none.
    pub(super) fn open(path: PathBuf) -> (Self, Option<Restored>) {
        let read = fs::read(&path);
        let mut this = Self {
            path,
            file: None,
            has_lost_some: false,
            rows: Vec::new(),
            places: HashMap::new(),
            unwritten: BTreeSet::new(),
        };
        match read.as_deref().map(decode) {
            Ok(Some((mut rows, has_lost_some))) => {
                let file = File::options().write(true).open(&this.path);
                this.file = file.ok().map(|file| (file, rows.len()));
                this.has_lost_some = has_lost_some;
                let last_used = rows.iter().rposition(|(_, state)| state.is_some());
                rows.truncate(last_used.map_or(0, |at| at + 1));
                this.set_rows(rows);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return (this, None),
            _ => this.has_lost_some = true,
        }
        let rows = this.rows.iter();
        let restored = Restored::Saved {
            states: rows
                .filter_map(|(guid, state)| Some((*guid, (*state)?)))
                .collect(),
            has_lost_some: this.has_lost_some,
        };
        (this, Some(restored))
    }

    /// Whether it was empty or damaged when it was opened, and has not been written since.
    pub(super) fn is_lost(&self) -> bool {
        self.has_lost_some && self.file.is_none()
    }

    /// Saves `changes`, with any that it could not save before. With `before_run`, the file either
    /// has them even after a power cut, or is emptied.
    pub(super) fn save(&mut self, changes: Vec<Row>, before_run: bool) -> io::Result<()> {
        for (guid, state) in changes {
            let at = match self.places.get(&guid) {
                Some(&at) if self.rows[at].1 == state => continue,
                Some(&at) => at,
                None if state.is_none() => continue,
                None => {
                    self.places.insert(guid, self.rows.len());
                    self.rows.push((guid, state));
                    self.rows.len() - 1
                }
            };
            self.rows[at].1 = state;
            self.unwritten.insert(at);
        }
        let is_written = self.write_in_place(before_run).is_ok();
        let room = self.file.as_ref().map_or(0, |(_, room)| *room);
        if is_written && self.rows.len() + SPARE_ROWS / 2 <= room {
            return Ok(());
        }
        match self.write_anew() {
            Err(error) if !is_written => {
                if before_run {
                    self.file = None;
                    create(&self.path)?.sync_all()?;
                }
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn write_in_place(&mut self, sync: bool) -> io::Result<()> {
        let fits = |(_, room): &&(File, usize)| self.rows.len() <= *room;
        let (file, _) = self
            .file
            .as_ref()
            .filter(fits)
            .ok_or(ErrorKind::StorageFull)?;
        for &at in &self.unwritten {
            file.write_all_at(
                &encode(self.rows[at]),
                (MAGIC.len() + at * ROW_BYTES) as u64,
            )?;
        }
        if sync {
            file.sync_data()?;
        }
        self.unwritten.clear();
        Ok(())
    }

    fn write_anew(&mut self) -> io::Result<()> {
        let used = self.rows.iter().filter(|(_, state)| state.is_some());
        let rows: Vec<_> = used.copied().collect();
        let room = rows.len() + SPARE_ROWS;
        let mut bytes = match self.has_lost_some {
            true => MAGIC_AFTER_LOSS.to_vec(),
            false => MAGIC.to_vec(),
        };
        bytes.extend(rows.iter().copied().flat_map(encode));
        // The zeros are written, because a hole would have no blocks on the disk.
        bytes.resize(MAGIC.len() + room * ROW_BYTES, 0);

        let draft = self.path.with_extension("hook-new");
        let attempt = || {
            let mut file = create(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(&draft, &self.path).map(|()| file)
        };
        let file = attempt().inspect_err(|_| _ = fs::remove_file(&draft))?;
        self.file = Some((file, room));
        self.set_rows(rows);
        File::open(self.path.with_file_name("."))?.sync_all()
    }

    fn set_rows(&mut self, rows: Vec<Row>) {
        let used = (0..).zip(&rows).filter(|(_, (_, state))| state.is_some());
        self.places = used.map(|(at, (guid, _))| (*guid, at)).collect();
        self.rows = rows;
        self.unwritten.clear();
    }

    /// Makes writes in place fail, as a full copy-on-write file system does.
    #[cfg(test)]
    pub(super) fn refuse_writes_in_place(&mut self) {
        if let Some((file, _)) = &mut self.file {
            *file = File::open(&self.path).unwrap();
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o640);
    options.open(path)
}

fn encode((guid, state): Row) -> [u8; ROW_BYTES] {
    let letter = LETTERS.iter().find(|(_, known)| Some(*known) == state);
    let mut row = [letter.map_or(0, |(letter, _)| *letter); ROW_BYTES];
    row[..8].copy_from_slice(&guid.0.to_be_bytes());
    row
}

/// The rows, and whether some were once lost. `None` if the file is empty or damaged.
fn decode(bytes: &[u8]) -> Option<(Vec<Row>, bool)> {
    let row = |row: &[u8]| {
        let [guid @ .., letter] = <[u8; ROW_BYTES]>::try_from(row).ok()?;
        let state = match letter {
            0 => None,
            _ => Some(LETTERS.iter().find(|(known, _)| *known == letter)?.1),
        };
        Some((Guid(u64::from_be_bytes(guid)), state))
    };
    let after_loss = bytes.strip_prefix(MAGIC_AFTER_LOSS);
    let rows = bytes.strip_prefix(MAGIC).or(after_loss)?.chunks(ROW_BYTES);
    Some((rows.map(row).collect::<Option<_>>()?, after_loss.is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(path: &Path) -> Option<usize> {
        match StateFile::open(path.into()).1.expect("there is a file") {
            Restored::Saved {
                states,
                has_lost_some: false,
            } => Some(states.len()),
            _ => None,
        }
    }

    fn deaths(ports: std::ops::Range<usize>) -> Vec<Row> {
        let death = |n| (Guid(n as u64), Some(Settled::Down));
        ports.map(death).collect()
    }

    #[test]
    fn without_free_space_it_fills_its_spare_rows_and_is_then_emptied_until_there_is_some() {
        let dir = tempfile::tempdir().unwrap();
        let path = path_of(dir.path(), "test");
        let (mut file, restored) = StateFile::open(path.clone());
        assert!(restored.is_none());
        file.save(Vec::new(), false).unwrap();
        // A folder in the draft's place refuses a new file, as a full disk does.
        let draft = path.with_extension("hook-new");
        fs::create_dir(&draft).unwrap();
        file.save(deaths(0..SPARE_ROWS), true).unwrap();
        assert_eq!(count(&path), Some(SPARE_ROWS));

        assert!(file.save(deaths(0..SPARE_ROWS + 1), false).is_err());
        assert_eq!(count(&path), Some(SPARE_ROWS));
        assert!(file.save(Vec::new(), true).is_err());
        assert_eq!(count(&path), None);
        fs::remove_dir(&draft).unwrap();
        file.save(vec![(Guid(0), None), (Guid(1), None)], false)
            .unwrap();
        assert_eq!(count(&path), Some(SPARE_ROWS - 1));
    }

    #[test]
    fn every_name_gets_a_file_of_its_own_in_the_folder() {
        let dir = tempfile::tempdir().unwrap();
        let names = ["a", "../a", "a.hook", &"\u{1f50c}".repeat(64)];
        let paths = names.map(|name| path_of(dir.path(), name));
        for path in paths.clone() {
            StateFile::open(path).0.save(Vec::new(), true).unwrap();
        }
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
        fs::write(dir.path().join("notes.hook"), "someone else's").unwrap();
        remove_others(dir.path(), &paths[1..]);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
        assert!(!paths[0].exists());
    }

    #[test]
    fn a_damaged_file_counts_as_lost_even_once_it_is_written_anew() {
        let dir = tempfile::tempdir().unwrap();
        let path = path_of(dir.path(), "test");
        for bytes in ["IBWHOOK9", "IBWHOOK1short", "IBWHOOK112345678x"] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(count(&path), None, "{bytes}");
            StateFile::open(path.clone())
                .0
                .save(deaths(0..1), true)
                .unwrap();
            assert!(count(&path).is_none() && !StateFile::open(path.clone()).0.is_lost());
        }
    }
}
