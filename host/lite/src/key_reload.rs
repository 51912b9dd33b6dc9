//! Reads `--smkey-file` again, since a subnet manager may have a new key after each start.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use ibwatch_client::{DiagnosticKind, LocalPort, Watcher};
use sa_core::event::Stall;
use sa_core::id::SmKey;

use crate::failure::note;
use crate::files::read_key;

const INTERVAL: Duration = Duration::from_secs(2);

/// Starts a thread that runs until the watcher is closed. `key` is what the file held at first.
///
/// A key that works is kept, so the file may be changed before the subnet manager is restarted.
pub(crate) fn start(path: PathBuf, mut key: SmKey, watcher: Arc<Watcher>) -> io::Result<()> {
    let reload = move || {
        while let Ok(status) = watcher.status() {
            // A file that cannot be read may be half written.
            if status.ports.iter().any(needs_another_key)
                && let Ok(new) = read_key(&path)
                && std::mem::replace(&mut key, new) != new
            {
                note(format_args!("the SA key in {} has changed", path.display()));
                watcher.set_key(new);
            }
            thread::sleep(INTERVAL);
        }
    };
    thread::Builder::new()
        .name("ibwatch-key".into())
        .spawn(reload)?;
    Ok(())
}

fn needs_another_key(port: &LocalPort) -> bool {
    let stall = port.stall.as_ref().map(|stall| stall.kind);
    port.restricted || stall == Some(DiagnosticKind::Stalled(Stall::WrongKey))
}
