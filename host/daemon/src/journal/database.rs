//! Opening the journal, and its schema.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The SQL that takes the schema from each version to the next. A released step never changes, and
/// each version has a fixture in the workspace's `tests/e2e/fixtures`.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql"), include_str!("v2.sql")];
const VERSION: u32 = MIGRATIONS.len() as u32;
/// "IBWJ".
const APPLICATION_ID: u32 = 0x4942_574a;

/// One connection to a journal.
#[derive(Debug)]
pub(crate) struct Journal {
    pub(super) db: Connection,
    path: PathBuf,
}

impl Journal {
    /// Opens or makes the journal, for the holder of the folder's lock. Nothing is written to a
    /// file before it has proved to be an intact journal of a known version.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let mode = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let journal = Self::connect(dir, mode)?;
        let version = journal.version()?;
        let verdict: String = journal.value("PRAGMA quick_check(1)", [])?;
        if verdict != "ok" {
            return Err(journal.damaged(verdict.lines().last().unwrap_or_default()));
        }
        (journal.upgrade(version)).map_err(|error| journal.failed("prepare", error))?;
        Ok(journal)
    }

    /// Opens the journal to read it, whether or not a daemon is writing.
    pub(crate) fn read_only(dir: &Path) -> Result<Self> {
        let journal = Self::connect(dir, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        match journal.version()? {
            0 => Err(Error::NoJournal(journal.path)),
            _ => Ok(journal),
        }
    }

    fn connect(dir: &Path, mode: OpenFlags) -> Result<Self> {
        let path = dir.join("journal.db");
        // SQLite does not say why it cannot open a file. Closing a descriptor of our own would
        // drop the locks of this process's other connections, so we use access(2).
        match rustix::fs::access(&path, rustix::fs::Access::READ_OK) {
            Err(rustix::io::Errno::NOENT) if mode.contains(OpenFlags::SQLITE_OPEN_CREATE) => {}
            Err(rustix::io::Errno::NOENT) => return Err(Error::NoJournal(path)),
            access => access.map_err(Error::on("read", &path))?,
        }
        // SQLite would delete the log of an empty database.
        let length = |path: &Path| fs::metadata(path).map_or(0, |about| about.len());
        if length(&path) == 0 && length(&path.with_extension("db-wal")) > 0 {
            let cause = "it is empty or missing, but its write-ahead log is not".into();
            return Err(Error::DamagedJournal { path, cause });
        }
        // An absolute path cannot be taken for a `file:` URI.
        let absolute = std::path::absolute(&path).map_err(Error::on("find", &path))?;
        let opened = Connection::open_with_flags(absolute, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX);
        let configured = opened.and_then(|db| {
            // This leaves a refused file untouched. It also leaves the -wal and -shm files, which
            // a reader without write permission needs, and a start on a full disk too.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            db.busy_timeout(Duration::from_secs(2))?;
            Ok(db)
        });
        let db = configured.map_err(|error| Error::on("open", &path)(io::Error::other(error)))?;
        Ok(Self { db, path })
    }

    /// The schema's version; zero for an empty database.
    fn version(&self) -> Result<u32> {
        let application: i64 = self.value("PRAGMA application_id", [])?;
        let found: i64 = self.value("PRAGMA user_version", [])?;
        let tables: u32 = self.value("SELECT count(*) FROM sqlite_master", [])?;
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

    fn upgrade(&self, from: u32) -> rusqlite::Result<()> {
        if from == 0 {
            self.db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        for (version, step) in (1..).zip(MIGRATIONS).skip(from as usize) {
            self.db.execute_batch(&format!(
                "BEGIN; {step}
                 PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}; COMMIT"
            ))?;
        }
        // A commit then outlives the process without waiting for the disk. A power cut can lose
        // the last few commits, but cannot damage the rest.
        self.db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY",
        )?;
        // Only someone's `sqlite3` can hold the write lock, and clients must not wait for that.
        self.db.busy_timeout(Duration::from_millis(100))
    }

    /// Moves everything into the main file, so that a copy of that file alone is complete.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        let done = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        done.map_err(|error| self.failed("write", error))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        parameters: impl Params,
    ) -> Result<T> {
        let value = self.db.query_row(sql, parameters, |row| row.get(0));
        value.map_err(|error| self.failed("read", error))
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
        let statement = self.db.prepare_cached(sql);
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
            Some(_) => Error::on(verb, &self.path)(io::Error::other(error)),
        }
    }
}
