//! The errors of the service commands, which end as a [`Failure`].

use ibwatch_lite::failure::Failure;

#[derive(Debug)]
pub(crate) enum Error {
    Daemon(ibwatch_daemon::Error),
    Other(Failure),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether no daemon answered on a socket.
    pub(crate) fn is_no_daemon(&self) -> bool {
        use ibwatch_client::Error::NoDaemon;
        matches!(
            self,
            Self::Daemon(ibwatch_daemon::Error::Source(NoDaemon { .. }))
        )
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<ibwatch_client::Error> for Error {
    fn from(error: ibwatch_client::Error) -> Self {
        Self::Other(error.into())
    }
}

impl From<ibwatch_daemon::Error> for Error {
    fn from(error: ibwatch_daemon::Error) -> Self {
        Self::Daemon(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Daemon(error) => Self::of_library(&error, error.is_usage(), error.remedy()),
            Error::Other(failure) => failure,
        }
    }
}
