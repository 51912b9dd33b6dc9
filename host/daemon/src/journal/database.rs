//! Opening the journal.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use serde::de::DeserializeOwned;

use super::migration::{APPLICATION_ID, VERSION};
use crate::error::{Error, Result};

const NAME: &str = "journal.db";
/// The size of the smallest index of a write-ahead log.
const INDEX_BYTES: usize = 32 << 10;

/// How a connection uses the database, its write-ahead log (`-wal`) and that log's index (`-shm`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Write,
    Read,
    /// Builds the index in memory if nobody maintains it. Rebuilding its file needs free space.
    ReadWithoutIndex,
    /// Reads the database alone. SQLite would otherwise have to create the other two.
    ReadWithoutLog,
}

impl Mode {
    fn uri_parameters(self) -> &'static str {
        match self {
            Self::Write => "mode=rwc",
            Self::Read => "mode=ro",
            Self::ReadWithoutIndex => "mode=ro&readonly_shm=1",
            Self::ReadWithoutLog => "mode=ro&immutable=1",
        }
    }
}

/// One connection to a journal.
#[derive(Debug)]
pub(crate) struct Journal {
    pub(super) db: Connection,
    /// Replaces a `db` that reads without the log, once a writer has created one.
    with_log: OnceCell<Connection>,
    mode: Mode,
    /// Whether [`prepare`](Self::prepare) has succeeded.
    is_prepared: bool,
    is_new: bool,
    path: PathBuf,
}

impl Journal {
    /// Opens or makes the journal, for the holder of the folder's lock. Nothing is written to a
    /// file before it has proved to be an intact journal of a known version.
    ///
    /// An existing journal opens on a full disk too. It is then not yet [prepared](Self::prepare).
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let mut journal = match Self::connect(dir, Mode::Write) {
            Err(error) if may_pass(&error) => Self::read_only(dir).map_err(|_| error)?,
            journal => journal?,
        };
        let verdict: String = journal.value("PRAGMA quick_check(1)", [])?;
        if verdict != "ok" {
            return Err(journal.damaged(verdict.lines().last().unwrap_or_default()));
        }
        if journal.mode == Mode::Write
            && let Err(error) = journal.prepare()
            && (journal.is_new || !may_pass(&error))
        {
            return Err(error);
        }
        Ok(journal)
    }

    /// Opens the journal to read it, whether or not a daemon is writing.
    pub(crate) fn read_only(dir: &Path) -> Result<Self> {
        let journal = match has_log(&dir.join(NAME)) {
            true => Self::connect(dir, Mode::Read).or_else(|error| match may_pass(&error) {
                true => Self::connect(dir, Mode::ReadWithoutIndex).map_err(|_| error),
                false => Err(error),
            }),
            false => Self::connect(dir, Mode::ReadWithoutLog),
        }?;
        match journal.is_new {
            true => Err(Error::NoJournal(journal.path)),
            false => Ok(journal),
        }
    }

    /// An empty journal that has no file.
    pub(crate) fn in_memory() -> Result<Self> {
        let path = PathBuf::from("a journal in memory");
        let db = Connection::open_in_memory().map_err(io::Error::other);
        let journal = Self::new(db.map_err(Error::on("open", &path))?, Mode::Write, path);
        journal.migrate().map(|()| journal)
    }

    fn new(db: Connection, mode: Mode, path: PathBuf) -> Self {
        Self {
            db,
            with_log: OnceCell::new(),
            mode,
            is_prepared: false,
            is_new: false,
            path,
        }
    }

    fn connect(dir: &Path, mode: Mode) -> Result<Self> {
        let path = dir.join(NAME);
        // SQLite does not say why it cannot open a file. Closing a descriptor of our own would
        // drop the locks of this process's other connections, so we use access(2).
        match rustix::fs::access(&path, rustix::fs::Access::READ_OK) {
            Err(rustix::io::Errno::NOENT) if mode == Mode::Write => {}
            Err(rustix::io::Errno::NOENT) => return Err(Error::NoJournal(path)),
            access => access.map_err(Error::on("read", &path))?,
        }
        // SQLite would delete the log of an empty database.
        if length(&path, "db").unwrap_or(0) == 0 && length(&path, "db-wal") > Some(0) {
            let cause = "it is empty or missing, but its write-ahead log is not".into();
            return Err(Error::DamagedJournal { path, cause });
        }
        let mut journal = Self::new(connection(&path, mode)?, mode, path);
        journal.is_new = journal.version()? == 0;
        Ok(journal)
    }

    /// The schema's version; zero for an empty database.
    pub(super) fn version(&self) -> Result<u32> {
        let (application, found, tables): (i64, i64, u32) = self.row(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        match u32::try_from(found) {
            Ok(0) if tables == 0 && application == 0 => Ok(0),
            _ if application != i64::from(APPLICATION_ID) => {
                Err(self.damaged("it is another program's database"))
            }
            Ok(version @ 1..=VERSION) => Ok(version),
            Ok(found @ 1..) => Err(Error::NewerJournal {
                path: self.path.clone(),
                found,
                known: VERSION,
            }),
            _ => Err(self.damaged("it has no schema version")),
        }
    }

    /// Makes a journal from [`open`](Self::open) ready for writing, if it is not yet.
    pub(crate) fn prepare(&mut self) -> Result<()> {
        if self.is_prepared {
            return Ok(());
        }
        if self.mode != Mode::Write {
            self.reopen_to_write()?;
        }
        // Only someone's `sqlite3` can hold the write lock, and clients must not wait for that.
        let set = self.db.busy_timeout(Duration::from_millis(100));
        set.map_err(|error| self.failed("prepare", error))?;
        self.migrate()?;
        // A commit then outlives the process without waiting for the disk. A power cut can lose
        // the last few commits, but cannot damage the rest.
        let set = self.db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY",
        );
        set.map_err(|error| self.failed("prepare", error))?;
        self.is_prepared = true;
        Ok(())
    }

    /// The connections of one process share the log's index, in the mode of the first that reads.
    /// So after a failure this one is replaced by one that has not read anything.
    fn reopen_to_write(&mut self) -> Result<()> {
        self.with_log.take();
        self.db = connection(&self.path, self.mode)?;
        // Readers can fail during an attempt, so none is made without room for the index.
        let probe = self.path.with_extension("probe");
        let written = fs::write(&probe, vec![0; INDEX_BYTES]);
        let _ = fs::remove_file(&probe);
        written.map_err(Error::on("write", &self.path))?;

        let db = connection(&self.path, Mode::Write)?;
        let locked = db.execute_batch("BEGIN IMMEDIATE; ROLLBACK");
        locked.map_err(|error| self.failed("write", error))?;
        (self.db, self.mode) = (db, Mode::Write);
        Ok(())
    }

    pub(crate) fn is_prepared(&self) -> bool {
        self.is_prepared
    }

    /// Whether [`open`](Self::open) has made it.
    pub(crate) fn is_new(&self) -> bool {
        self.is_new
    }

    /// Moves everything into the main file, so that a copy of that file alone is complete.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        let done = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        done.map_err(|error| self.failed("write", error))
    }

    /// Makes every write fail, or succeed again.
    #[cfg(test)]
    pub(crate) fn refuse_writes(&self, refuses: bool) {
        self.db.pragma_update(None, "query_only", refuses).unwrap();
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn reader(&self) -> Result<&Connection> {
        match self.with_log.get() {
            Some(db) => Ok(db),
            None if self.mode == Mode::ReadWithoutLog && has_log(&self.path) => {
                let db = connection(&self.path, Mode::Read)?;
                Ok(self.with_log.get_or_init(|| db))
            }
            None => Ok(&self.db),
        }
    }

    pub(super) fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        parameters: impl Params,
    ) -> Result<T> {
        self.row(sql, parameters, |row| row.get(0))
    }

    fn row<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let row = self.reader()?.query_row(sql, parameters, read);
        row.map_err(|error| self.failed("read", error))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|error| self.damaged(error))
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.reader()?.prepare_cached(sql);
        let rows = statement.and_then(|mut ready| ready.query_map(parameters, read)?.collect());
        rows.map_err(|error| self.failed("read", error))
    }

    pub(super) fn damaged(&self, cause: impl ToString) -> Error {
        Error::DamagedJournal {
            path: self.path.clone(),
            cause: cause.to_string(),
        }
    }

    pub(super) fn failed(&self, verb: &str, error: rusqlite::Error) -> Error {
        match error.sqlite_error_code() {
            // The others are a missing table, or a value of the wrong type.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => self.damaged(error),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                let cause = format!("no access to it, or to its -wal or -shm file ({error})");
                Error::on(verb, &self.path)(io::Error::new(io::ErrorKind::PermissionDenied, cause))
            }
            Some(_) => Error::on(verb, &self.path)(io::Error::other(error)),
        }
    }
}

/// Whether `error` may go away by itself, as a full disk or another program's lock does.
fn may_pass(error: &Error) -> bool {
    matches!(error, Error::System { cause, .. } if cause.kind() == io::ErrorKind::Other)
}

fn length(database: &Path, extension: &str) -> Option<u64> {
    let about = fs::metadata(database.with_extension(extension));
    about.ok().map(|about| about.len())
}

/// Whether a writer may have put something in a log. The `sqlite3` shell removes the log and its
/// index when it is the last to close the database.
fn has_log(database: &Path) -> bool {
    match length(database, "db-wal") {
        Some(0) => length(database, "db-shm").is_some(),
        Some(_) => true,
        None => length(database, "db-journal").is_some(),
    }
}

fn connection(path: &Path, mode: Mode) -> Result<Connection> {
    let absolute = std::path::absolute(path).map_err(Error::on("find", path))?;
    let escape = |byte: &u8| match byte {
        b'/' => "/".into(),
        _ => format!("%{byte:02x}"),
    };
    let escaped: String = absolute.as_os_str().as_bytes().iter().map(escape).collect();
    // The URI's `mode` narrows these.
    let uri = format!("file://{escaped}?{}", mode.uri_parameters());
    let opened = Connection::open_with_flags(uri, OpenFlags::default());
    let configured = opened.and_then(|db| {
        // This leaves a refused file untouched. It also leaves the -wal and -shm files, so that
        // nothing has to be created on a full disk.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.busy_timeout(Duration::from_secs(2))?;
        Ok(db)
    });
    configured.map_err(|error| Error::on("open", path)(io::Error::other(error)))
}
