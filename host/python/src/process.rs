//! Living in a Python process: `fork` and Ctrl-C.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, process, thread};

use ibwatch_client::Error;
use pyo3::prelude::*;

use crate::error::{ForkError, raise};

/// How often a slow call lets Python run its signal handlers.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A value that only the process which made it may use or drop.
///
/// A child of `fork` has its memory and descriptors, but not its threads. A lock may be held for
/// ever there, and whatever the child reads from a descriptor is lost to the parent.
pub(crate) struct ProcessLocal<T> {
    value: Option<T>,
    pid: u32,
}

impl<T> ProcessLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: Some(value),
            pid: process::id(),
        }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.pid == process::id());
        value.ok_or_else(|| {
            ForkError::new_err((
                format!("it belongs to process {}, which has forked", self.pid),
                "use it only in that process, or open another in this one",
            ))
        })
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.pid != process::id() {
            mem::forget(self.value.take());
        }
    }
}

/// Runs `call` on another thread, and waits for it without the GIL. If a signal's handler raises
/// an exception, the call goes on to its own timeout, and its result is dropped.
pub(crate) fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    let thread = thread::Builder::new().name("ibwatch-call".into());
    let started = thread.spawn(move || _ = sender.send(call()));
    started.map_err(|error| raise(error.into()))?;
    loop {
        let received;
        (received, receiver) = py.detach(|| (receiver.recv_timeout(SIGNAL_INTERVAL), receiver));
        match received {
            Ok(result) => return result.map_err(raise),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(raise(Error::Failed("its thread panicked".into())));
            }
        }
    }
}
