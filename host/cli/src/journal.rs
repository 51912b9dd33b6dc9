//! How a command reaches the journal: in the state folder, or through the daemon's socket.

use std::io;
use std::path::{Path, PathBuf};

use ibwatch_client::{Options, socket};
use ibwatch_daemon::{Error, History, Settings};
use ibwatch_lite::args::Remote;
use ibwatch_lite::failure::Failure;
use ibwatch_lite::session::note_fallback;

use crate::config::Config;
use crate::error::Result;

#[derive(Debug, clap::Args)]
pub(crate) struct JournalArgs {
    /// The daemon's state folder [default: as configured, or /var/lib/ibwatch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Ask the daemon on this socket, with no access to its state folder; unix: alone is this host's
    #[arg(long, value_name = "unix:[PATH]", conflicts_with = "state_dir")]
    from: Option<Remote>,
}

#[derive(Debug)]
pub(crate) enum Journal {
    Socket(PathBuf),
    Folder {
        dir: PathBuf,
        /// The socket to use if the folder has no journal that we may read.
        fallback: Option<PathBuf>,
    },
}

impl JournalArgs {
    pub(crate) fn load(&self) -> Result<Journal, Failure> {
        match (&self.from, &self.state_dir) {
            (Some(Remote::Unix(path)), _) => Ok(Journal::Socket(path.clone())),
            (Some(_), _) => Err(Failure::bad_input(
                "this command needs a daemon's journal, which a DPU agent or NATS does not have",
            )
            .hint("run `ibwatch daemon` with that --from, and use --from unix:PATH here")),
            (None, Some(dir)) => Ok(Journal::Folder {
                dir: dir.clone(),
                fallback: None,
            }),
            (None, None) => Ok(Journal::Folder {
                dir: default_state_dir(),
                fallback: socket::default_for(&Options::default()),
            }),
        }
    }
}

/// The daemon's configuration may be unreadable for this user, which is not an error.
fn default_state_dir() -> PathBuf {
    Config::load(None).map_or(Settings::DEFAULT_STATE_DIR.into(), |config| {
        config.settings.state_dir
    })
}

impl Journal {
    pub(crate) fn history(&self) -> Result<History> {
        self.access(History::open, History::connect)
    }

    /// Connects to the daemon again, if there is a socket and it answers.
    pub(crate) fn reconnect(&self) -> Option<History> {
        let path = match self {
            Self::Socket(path) => path,
            Self::Folder { fallback, .. } => fallback.as_ref()?,
        };
        History::connect(path).ok()
    }

    /// Calls `in_folder` with the state folder, or `on_socket` with the daemon's socket.
    pub(crate) fn access<T>(
        &self,
        in_folder: impl FnOnce(&Path) -> Result<T, Error>,
        on_socket: impl FnOnce(&Path) -> Result<T, Error>,
    ) -> Result<T> {
        let outcome = match self {
            Self::Socket(path) => on_socket(path),
            Self::Folder { dir, fallback } => match (in_folder(dir), fallback) {
                (Err(error), Some(path)) if is_unreadable(&error) => {
                    note_fallback(&error, path);
                    on_socket(path)
                }
                (outcome, _) => outcome,
            },
        };
        Ok(outcome?)
    }
}

fn is_unreadable(error: &Error) -> bool {
    match error {
        Error::NoJournal(_) => true,
        Error::System { cause, .. } => cause.kind() == io::ErrorKind::PermissionDenied,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemon_is_asked_only_if_the_folder_has_no_readable_journal() {
        let system = |kind: io::ErrorKind| Error::System {
            action: "read".into(),
            cause: kind.into(),
        };
        let no_journal = || Error::NoJournal("state".into());
        for (in_folder, has_fallback, expected) in [
            (Ok("folder"), true, Some("folder")),
            (Err(no_journal()), true, Some("daemon")),
            (
                Err(system(io::ErrorKind::PermissionDenied)),
                true,
                Some("daemon"),
            ),
            (Err(system(io::ErrorKind::StorageFull)), true, None),
            (Err(no_journal()), false, None),
        ] {
            let journal = Journal::Folder {
                dir: "state".into(),
                fallback: has_fallback.then(|| "socket".into()),
            };
            assert_eq!(
                journal.access(|_| in_folder, |_| Ok("daemon")).ok(),
                expected
            );
        }
    }
}
