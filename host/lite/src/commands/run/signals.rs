//! The signals that `run` passes on, and the one place where its main thread sleeps.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{
    SIGABRT, SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGTSTP, SIGURG,
    SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU,
};
use nix::sys::signal::{SigSet, Signal};

use crate::shutdown::is_ignored;

/// A terminal, a shell or `timeout` sends these to a whole process group.
pub(super) const FOR_GROUP: [Signal; 7] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH];
/// These are sent to one process, and would end the command's children if those got them too.
const FOR_COMMAND: [Signal; 7] = [SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG, SIGABRT, SIGPWR];

pub(super) struct Signals {
    pending: Vec<(Signal, Arc<AtomicBool>)>,
    receiver: UnixStream,
    sender: UnixStream,
}

/// Ends a [`Signals::wait`] from another thread.
pub(super) struct Waker(UnixStream);

impl Signals {
    /// A signal that is ignored, as under `nohup`, stays ignored, for the command too.
    pub(super) fn catch() -> io::Result<Self> {
        let (receiver, sender) = UnixStream::pair()?;
        let mut pending = Vec::new();
        for signal in FOR_GROUP.into_iter().chain(FOR_COMMAND) {
            if !is_ignored(signal as i32) {
                let flag = Arc::default();
                signal_hook::flag::register(signal as i32, Arc::clone(&flag))?;
                signal_hook::low_level::pipe::register(signal as i32, sender.try_clone()?)?;
                pending.push((signal, flag));
            }
        }
        signal_hook::low_level::pipe::register(SIGCHLD as i32, sender.try_clone()?)?;
        Ok(Self {
            pending,
            receiver,
            sender,
        })
    }

    pub(super) fn waker(&self) -> io::Result<Waker> {
        self.sender.try_clone().map(Waker)
    }

    /// Sleeps until a signal comes, a child changes state, a [`Waker`] is used, or `deadline`.
    pub(super) fn wait(&self, deadline: Option<Instant>) {
        let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
        // Zero would mean no limit.
        let left = left.map(|left| left.max(Duration::from_micros(1)));
        // Each caller checks its conditions again, whatever ended the wait.
        let _ = self.receiver.set_read_timeout(left);
        let _ = (&self.receiver).read(&mut [0; 256]);
    }

    /// The signals that have come since the last call.
    pub(super) fn take(&self) -> impl Iterator<Item = Signal> {
        let came = self
            .pending
            .iter()
            .filter(|(_, flag)| flag.swap(false, Ordering::SeqCst));
        came.map(|(signal, _)| *signal)
    }
}

impl Waker {
    pub(super) fn wake(&self) {
        // If the socket is full, the reader is about to wake anyway.
        let _ = (&self.0).write(&[0]);
    }
}

/// Our parent may have left SIGCHLD blocked. The command must inherit that, so call this only after
/// it has started.
pub(super) fn unblock_child_signal() {
    // It fails only for a signal that does not exist.
    let _ = SigSet::from(SIGCHLD).thread_unblock();
}

/// Whether a process that does not handle `signal` is ended by it.
pub(super) fn is_fatal(signal: Signal) -> bool {
    !matches!(signal, SIGTSTP | SIGCONT | SIGWINCH | SIGURG)
}

/// Reads `TERM`, `SIGTERM`, `term` or `15`.
pub(super) fn parse(text: &str) -> Result<Signal, &'static str> {
    let upper = text.trim().to_ascii_uppercase();
    let signal = match upper.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{}", upper.trim_start_matches("SIG")).parse(),
    };
    signal.map_err(|_| "a signal is a name such as TERM, INT or USR1, or its number")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_as_kill_reads_it() {
        for text in ["USR1", "SIGUSR1", "usr1", "10"] {
            assert_eq!(parse(text), Ok(SIGUSR1));
        }
        for text in ["", "0", "999", "-9", "STOPP"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
