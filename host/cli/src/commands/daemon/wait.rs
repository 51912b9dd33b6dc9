//! Waiting at start-up for what may come later in a boot: a name, a group, or a file on a mount.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ibwatch_lite::failure::{Failure, Result};
use sd_notify::NotifyState;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long the units that are ordered after ours are held up. The host must finish booting,
/// and what we wait for may be one of them.
const READY_AFTER: Duration = Duration::from_secs(10);

/// The outcome of looking for something. Bad input is not one of these, but an error.
pub(super) enum Lookup<T> {
    Found(T),
    /// The error to give if it is not waited for.
    Absent(Failure),
}

/// Waits, and says for what. Once it has waited, it feeds systemd's watchdog until it is dropped.
pub(super) struct Waiter {
    /// `--check` reports what is absent instead.
    may_wait: bool,
    /// Dropping it ends the thread that notifies systemd.
    keep_alive: Option<Sender<()>>,
}

impl Waiter {
    pub(super) fn new(may_wait: bool) -> Self {
        Self {
            may_wait,
            keep_alive: None,
        }
    }

    /// Looks until it is found, with one warning for each reason that it is not.
    pub(super) fn until<T>(&mut self, mut look: impl FnMut() -> Result<Lookup<T>>) -> Result<T> {
        let mut reported = String::new();
        loop {
            match look()? {
                Lookup::Found(found) => return Ok(found),
                Lookup::Absent(failure) if !self.may_wait => return Err(failure),
                Lookup::Absent(failure) if failure.message != reported => {
                    reported.clone_from(&failure.message);
                    self.announce(
                        failure.hint(
                            "the daemon waits for it, and does not watch the fabric until then",
                        ),
                    );
                }
                Lookup::Absent(_) => {}
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Gives the reason for a wait to the log and to `systemctl status`.
    pub(super) fn announce(&mut self, reason: Failure) {
        let status = format!("waiting: {}", reason.message.replace(char::is_control, " "));
        notify(NotifyState::Status(&status));
        reason.warn();
        self.keep_alive.get_or_insert_with(keep_alive);
    }
}

/// It has a thread of its own, because looking up a name or a file may block for minutes.
fn keep_alive() -> Sender<()> {
    let (sender, receiver) = mpsc::channel();
    let start = Instant::now();
    thread::spawn(move || {
        let mut is_ready = false;
        while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if !is_ready && start.elapsed() >= READY_AFTER {
                notify(NotifyState::Ready);
                is_ready = true;
            }
            notify(NotifyState::Watchdog);
        }
    });
    sender
}

fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

/// Whether systemd, and not a person, has started this process.
pub(super) fn is_under_systemd() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
}

/// Looks for a file that is to be read. If it is there but unusable, its reader says why.
pub(super) fn look_for_file(path: &Path) -> Lookup<()> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, PermissionDenied};
    match fs::metadata(path) {
        Ok(_) => Lookup::Found(()),
        Err(_) if path == Path::new("-") => Lookup::Found(()),
        Err(error) => match error.kind() {
            InvalidFilename | InvalidInput | NotADirectory | PermissionDenied => Lookup::Found(()),
            // A network file system whose server is not up has errors of several kinds.
            _ => Lookup::Absent(Failure::bad_input(format!(
                "cannot read {}: {error}",
                path.display()
            ))),
        },
    }
}
