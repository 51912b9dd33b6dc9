//! Why the daemon cannot start or continue.

use std::io;
use std::path::{Path, PathBuf};

use ibwatch_client::Target;

/// Why the daemon cannot start or continue. [`remedy`](Self::remedy) says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another daemon holds this state folder or socket.
    #[error("another daemon is using {}", .0.display())]
    InUse(PathBuf),
    /// No daemon has kept a journal here.
    #[error("there is no journal at {}", .0.display())]
    NoJournal(PathBuf),
    /// The journal's schema is of a later version.
    #[error("{} has schema version {found}, and this ibwatch knows only up to {known}", path.display())]
    NewerJournal {
        /// The journal.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// Ours.
        known: u32,
    },
    /// The file is damaged, or is not a journal.
    #[error("{} is damaged, or is no ibwatch journal: {cause}", path.display())]
    DamagedJournal {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The journal is of a simulated fabric and the source is real, or the other way round.
    #[error("{} is the journal of a {} fabric", path.display(), if *simulated { "simulated" } else { "real" })]
    OtherFabric {
        /// The journal.
        path: PathBuf,
        /// Whether it is the journal that is simulated.
        simulated: bool,
    },
    /// The system refused something.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried, with its object.
        action: String,
        /// The refusal.
        cause: io::Error,
    },
    /// A target to forget names no port that is down or unknown.
    #[error("cannot forget '{target}': {}", if *up { "it is up" } else { "no such port is remembered" })]
    CannotForget {
        /// The target.
        target: Target,
        /// Whether it names ports, all of them up.
        up: bool,
    },
    /// A mute is beyond a limit, or none of its targets is known.
    #[error("cannot mute: {0}")]
    CannotMute(String),
    /// No target that is to be unmuted has a mute. The text names them.
    #[error("no mute has the target {0}")]
    NotMuted(String),
    /// The source of events, or a running daemon, has failed or refused.
    #[error(transparent)]
    Source(#[from] ibwatch_client::Error),
    /// The daemon on this socket is of a release that does not serve its history.
    #[error("the daemon at {} is too old to serve its history", .0.display())]
    NoHistory(PathBuf),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What to do about it, as a sentence for an operator.
    pub fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::InUse(_) => "stop it, or give this one its own --state-dir and --socket",
            Self::NoJournal(_) => "`ibwatch daemon` keeps one; name its folder with --state-dir",
            Self::NewerJournal { .. } => {
                "it was left as it is; use the newer ibwatch, or another --state-dir"
            }
            Self::DamagedJournal { .. } => {
                "it was left as it is; move it aside with its -wal and -shm files to start a new one"
            }
            Self::OtherFabric { .. } => "use another --state-dir, so that the two do not mix",
            Self::System { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
                "run as root or in the daemon's group, or choose another --state-dir or --socket"
            }
            Self::CannotForget { .. } => "`ibwatch nodes --from unix:` lists the daemon's ports",
            Self::NotMuted(_) => "`ibwatch mute` lists the mutes",
            Self::NoHistory(_) => {
                "restart it with this version of ibwatch, or read its journal with --state-dir"
            }
            Self::Source(error) => return error.remedy(),
            Self::System { .. } | Self::CannotMute(_) => return None,
        };
        Some(remedy.into())
    }

    /// Whether an argument or a file is at fault, rather than the host or the fabric.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::InUse(_) | Self::System { .. } | Self::NoHistory(_) => false,
            Self::Source(error) => error.is_usage(),
            _ => true,
        }
    }

    /// For `map_err`: "cannot `verb` `path`: the cause".
    pub(crate) fn on<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> Self {
        Self::trying(format!("{verb} {}", path.display()))
    }

    /// For `map_err`: "cannot `action`: the cause".
    pub(crate) fn trying<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |cause| Self::System {
            action: action.into(),
            cause: cause.into(),
        }
    }
}
