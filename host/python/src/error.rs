//! The library's errors as the exceptions of `ibwatch._errors`.

use ibwatch_client::Error;
use pyo3::PyErr;

mod exceptions {
    use pyo3::import_exception;

    import_exception!(ibwatch._errors, ClosedError);
    import_exception!(ibwatch._errors, ForkError);
    import_exception!(ibwatch._errors, SourceError);
    import_exception!(ibwatch._errors, TimedOutError);
    import_exception!(ibwatch._errors, UsageError);
}

pub(crate) use exceptions::ForkError;
use exceptions::{ClosedError, SourceError, TimedOutError, UsageError};

pub(crate) fn raise(error: Error) -> PyErr {
    let arguments = (error.to_string(), error.remedy());
    match error {
        Error::Closed => ClosedError::new_err(arguments),
        Error::TimedOut(_) | Error::QueueFull => TimedOutError::new_err(arguments),
        _ if error.is_usage() => UsageError::new_err(arguments),
        _ => SourceError::new_err(arguments),
    }
}

pub(crate) fn usage(message: impl ToString, remedy: &'static str) -> PyErr {
    UsageError::new_err((message.to_string(), remedy))
}
