//! Ends the process cleanly on a signal or a closed pipe, whatever the command is doing.
//!
//! The command's own thread may be blocked on its output for ever, so another one
//! unsubscribes, gives the command a moment to finish, and then exits the process.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use ibwatch_client::Watcher;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::failure::{Exit, Failure, Result};

/// How long after the signal the command may go on printing.
const GRACE: Duration = Duration::from_secs(1);
/// How long a service may take to stop.
const SERVICE_GRACE: Duration = Duration::from_secs(15);
/// The time that is left for it even if unsubscribing from a silent SA took the whole grace period.
const MIN_GRACE: Duration = Duration::from_millis(50);

/// What being stopped means for a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It prints until it is stopped or nobody reads, so that is success.
    Stream,
    /// Its exit status is an answer, and it has none yet.
    Answer,
    /// It runs until it is stopped, and then needs time to drain its clients, hooks and journal.
    Service,
}

/// The watcher that must unsubscribe before the process ends.
#[derive(Clone, Debug, Default)]
pub struct Shutdown(Arc<Mutex<Option<Arc<Watcher>>>>);

impl Shutdown {
    /// Takes over the signals. Call it before anything that can block.
    pub fn install(purpose: Purpose) -> Result<Self> {
        let signals = catch_signals()
            .map_err(|error| Failure::cannot_tell(format!("cannot catch signals: {error}")))?;
        let shutdown = Self::default();
        let shared = shutdown.clone();
        thread::spawn(move || {
            await_stop(&signals, purpose);
            shared.exit(purpose)
        });
        Ok(shutdown)
    }

    /// Call it before `watcher` subscribes. If the process is already ending, it never returns.
    pub fn protect(&self, watcher: Arc<Watcher>) {
        *self.lock() = Some(watcher);
    }

    /// Unsubscribes, for a command that handles signals itself. The process must end next: a
    /// watcher that is opened later waits in [`protect`](Self::protect) for ever.
    pub(crate) fn close_for_exit(&self) {
        let watcher = self.lock();
        if let Some(watcher) = &*watcher {
            close(watcher);
        }
        std::mem::forget(watcher);
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<Watcher>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn exit(&self, purpose: Purpose) -> ! {
        let watcher = self.lock();
        if let Some(watcher) = &*watcher {
            let start = Instant::now();
            unsubscribe(watcher);
            // The command prints these as it ends, unless it is blocked. Standard error may be too.
            let _lost_without_a_thread = thread::Builder::new().spawn(print_warnings);
            let grace = if purpose == Purpose::Service {
                SERVICE_GRACE
            } else {
                GRACE
            };
            thread::sleep(grace.saturating_sub(start.elapsed()).max(MIN_GRACE));
        }
        process::exit(match purpose {
            Purpose::Stream | Purpose::Service => Exit::Success,
            Purpose::Answer => Exit::CannotTell,
        } as i32)
    }
}

/// What went wrong in closing. Its lock makes a second thread wait for the first one's findings.
static WARNINGS: Mutex<Vec<Failure>> = Mutex::new(Vec::new());

/// Unsubscribes, and warns of what may be left or is missing from the capture.
pub fn close(watcher: &Watcher) {
    unsubscribe(watcher);
    print_warnings();
}

fn unsubscribe(watcher: &Watcher) {
    // A closed watcher has no status.
    let Ok(status) = watcher.status() else {
        return watcher.close();
    };
    let mut warnings = WARNINGS.lock().unwrap_or_else(PoisonError::into_inner);
    warnings.extend(watcher.close_checked().as_ref().map(Failure::from));
    if status.tap_dropped > 0 {
        warnings.push(Failure::cannot_tell(format!(
            "the capture lacks {} datagrams: they came faster than it could be written",
            status.tap_dropped
        )));
    }
}

fn print_warnings() {
    let mut warnings = WARNINGS.lock().unwrap_or_else(PoisonError::into_inner);
    warnings.drain(..).for_each(|warning| warning.warn());
}

/// A socket that becomes readable on a signal.
fn catch_signals() -> io::Result<UnixStream> {
    let (receiver, sender) = UnixStream::pair()?;
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup) {
        signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
    }
    Ok(receiver)
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub(crate) fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
}

fn await_stop(signals: &UnixStream, purpose: Purpose) {
    let stdout = io::stdout();
    let mut sources = vec![PollFd::new(signals, PollFlags::IN)];
    if purpose == Purpose::Stream {
        // With no flags, poll still reports that the pipe was closed.
        sources.push(PollFd::new(&stdout, PollFlags::empty()));
    }
    while poll(&mut sources, None) == Err(Errno::INTR) {}
}
