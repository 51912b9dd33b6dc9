//! The daemon's socket: the protocol, and a source that reads it.
//!
//! [`Watcher::open_socket`] is all that most programs need. The constants here are those of the
//! protocol, which `docs/socket.md` describes.

mod asker;
mod connection;
pub(crate) mod decoder;
mod mutes;
mod protocol;
mod status;
mod transport;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use asker::SocketAsker;
use connection::Connection;
pub use protocol::{
    ALIVE_EVERY, DEFAULT_PATH, MAX_REQUEST_BYTES, MAX_TARGETS, MAX_TIMEOUT, QUERIES_PER_SECOND,
    QUERY_BURST, Refusal, VERSION,
};
use transport::SocketTransport;
// For the daemon alone: they gain a field whenever the protocol does.
#[doc(hidden)]
pub use protocol::{Reply, Request, Trouble};
// For the `ibwatch` executables.
#[doc(hidden)]
pub use {
    mutes::{MuteAction, MuteOutcome, change_mutes},
    status::{StatusAnswer, status},
};

use super::relay;
use crate::{Error, Options, Peer, Target, Watcher};

/// How long a daemon may say nothing before it is taken for dead.
const SILENCE: Duration = ALIVE_EVERY.saturating_mul(3);

impl Watcher {
    /// Shares the subscription of the daemon that listens on `path`. It needs no RDMA device or
    /// privilege. Of the options, only `after` and what is remembered apply.
    ///
    /// It fails if no daemon answers now. If the daemon goes away later, that is a gap: the
    /// watcher connects again, and reports what it has missed from the daemon's journal.
    pub fn open_socket(path: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let transport = SocketTransport::open(path.as_ref().into(), &options)?;
        let asker = Arc::new(SocketAsker::new(path.as_ref().into()));
        relay::open(&decoder::PROFILE, &options, asker, || transport)
    }
}

/// Has the daemon on `path` retire the ports that `targets` name, but for those that are up.
/// Only root and the daemon's own user may.
pub fn forget(path: &Path, targets: &[Target]) -> Result<Vec<Peer>, Error> {
    let mut connection = Connection::open(path)?;
    let mut forgotten = Vec::new();
    for targets in batches(targets) {
        match connection.ask(&Request::Forget { targets }, SILENCE)? {
            Reply::Forgotten { ports } => forgotten.extend(ports),
            _ => return Err(connection.garbled()),
        }
    }
    Ok(forgotten)
}

/// The texts of `targets`, in lists that each fit one request.
fn batches(targets: &[Target]) -> Vec<Vec<String>> {
    /// What is left for the other fields.
    const SPARE_BYTES: usize = 4096;
    let (mut batches, mut room) = (Vec::<Vec<String>>::new(), 0);
    for text in targets.iter().map(Target::to_string) {
        // JSON may escape every byte, and adds two quotes and a comma.
        let bytes = 2 * text.len() + 3;
        match batches.last_mut() {
            Some(batch) if bytes <= room && batch.len() < MAX_TARGETS => batch.push(text),
            _ => {
                batches.push(vec![text]);
                room = MAX_REQUEST_BYTES - SPARE_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    batches
}

/// The socket of this host's daemon, for which `unix:` with no path stands.
#[doc(hidden)]
pub fn host_path() -> std::path::PathBuf {
    let named = std::env::var_os("IBWATCH_SOCKET").filter(|path| !path.is_empty());
    named.unwrap_or_else(|| DEFAULT_PATH.into()).into()
}

/// The socket that the default open tries first, if there is one and `options` allow it.
#[doc(hidden)]
pub fn default_for(options: &Options) -> Option<std::path::PathBuf> {
    let chooses_ports = options.device.is_some()
        || options.port.is_some()
        || options.all_ports
        || options.dialect.is_some()
        || options.sa_address.is_some()
        || options.sm_key != Default::default()
        || options.reconcile_every.is_some()
        || !options.names.is_empty()
        || options.name_pattern.is_some()
        || options.tap.is_some();
    let path = std::env::var_os("IBWATCH_SOCKET").unwrap_or_else(|| DEFAULT_PATH.into());
    Some(path.into()).filter(|path: &std::path::PathBuf| !chooses_ports && path.exists())
}
