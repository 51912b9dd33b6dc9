//! Lets `?` turn the daemon's errors into a [`Failure`], which is another crate's type.

use ibwatch_lite::failure::Failure;

#[derive(Debug)]
pub(crate) struct Error(Failure);

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

impl From<ibwatch_client::Error> for Error {
    fn from(error: ibwatch_client::Error) -> Self {
        Self(error.into())
    }
}

impl From<ibwatch_daemon::Error> for Error {
    fn from(error: ibwatch_daemon::Error) -> Self {
        Self(Failure::of_library(
            &error,
            error.is_usage(),
            error.remedy(),
        ))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.0
    }
}
