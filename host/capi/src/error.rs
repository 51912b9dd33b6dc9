//! Errno-style results, with the cause kept for the calling thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ibwatch_client::{DiagnosticKind, Error};

#[derive(Debug, Default)]
pub(crate) struct Failure {
    errno: c_int,
    message: CString,
    remedy: CString,
}

thread_local! {
    static LAST: RefCell<Failure> = RefCell::default();
}

/// Text that reaches here has been escaped, and so holds no NUL.
pub(crate) fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Failure {
    pub(crate) fn new(errno: c_int, message: impl ToString) -> Self {
        Self {
            errno,
            message: c_string(message.to_string()),
            remedy: CString::default(),
        }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(libc::EINVAL, message)
    }

    pub(crate) fn null(name: &str) -> Self {
        Self::invalid(format_args!("{name} is NULL"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let errno = match &error {
            Error::NoUsablePort(reasons) => {
                match reasons
                    .iter()
                    .any(|why| why.kind == DiagnosticKind::Permission)
                {
                    true => libc::EPERM,
                    false => libc::ENODEV,
                }
            }
            Error::TooMany { .. } => libc::E2BIG,
            Error::UnknownRegistration => libc::ENOENT,
            Error::TimedOut(_) => libc::ETIMEDOUT,
            Error::QueueFull => libc::ENOBUFS,
            Error::Closed => libc::ESHUTDOWN,
            Error::System(cause) => cause.raw_os_error().unwrap_or(libc::EIO),
            Error::NoDaemon { cause, .. } => cause.raw_os_error().unwrap_or(libc::ECONNREFUSED),
            _ if error.is_usage() => libc::EINVAL,
            Error::Refused { .. } => libc::EAGAIN,
            _ => libc::EIO,
        };
        Self {
            remedy: c_string(error.remedy().unwrap_or_default()),
            ..Self::new(errno, error)
        }
    }
}

/// Runs the body of an exported function, and turns an error or a panic into a negative errno value.
pub(crate) fn guard(body: impl FnOnce() -> Result<c_int, Failure>) -> c_int {
    let panicked = |_| {
        Err(Failure::new(
            libc::EIO,
            "libibwatch has a bug; standard error has the details",
        ))
    };
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked);
    result.unwrap_or_else(|failure| {
        let errno = failure.errno;
        // A thread that is ending may have no storage left.
        let _ = LAST.try_with(|last| last.replace(failure));
        -errno
    })
}

fn last(part: impl FnOnce(&Failure) -> &CString) -> *const c_char {
    LAST.try_with(|last| part(&last.borrow()).as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// The cause of this thread's last failure, valid until its next failure. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn ibwatch_error() -> *const c_char {
    last(|failure| &failure.message)
}

/// What to do about this thread's last failure, or "". Valid until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn ibwatch_remedy() -> *const c_char {
    last(|failure| &failure.remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(
            guard(|| std::panic::resume_unwind(Box::new(()))),
            -libc::EIO
        );
        LAST.with_borrow(|last| {
            assert!(last.message.to_bytes().starts_with(b"libibwatch has a bug"))
        });
    }
}
