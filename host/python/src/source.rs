//! The arguments that every call shares: targets, a source and a timeout.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ibwatch_client::{DpuAddress, Error, Options, Target, TargetList, Watcher, socket};
use pyo3::prelude::*;

use crate::error::usage;
use crate::sim::{Fabric, Relay};

/// Where the events come from.
pub(crate) enum Source {
    Daemon(PathBuf),
    Dpu(DpuAddress),
    Simulated(Arc<Relay>),
}

impl Source {
    /// From `None`, text or a simulated fabric.
    pub(crate) fn of(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        if source.is_none() {
            Ok(Self::Daemon(socket::host_path()))
        } else if let Ok(fabric) = source.cast::<Fabric>() {
            Ok(Self::Simulated(fabric.get().relay()?))
        } else {
            Self::parse(&source.extract::<String>()?)
        }
    }

    fn parse(text: &str) -> PyResult<Self> {
        const FORMS: &str =
            "a source is written unix:PATH or dpu:HOST:PORT; unix: alone is this host's daemon";

        // The text is not repeated in a message, because a URL may hold a password.
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "unix" if rest.is_empty() => Ok(Self::Daemon(socket::host_path())),
            "unix" => Ok(Self::Daemon(rest.into())),
            "dpu" => rest.parse().map(Self::Dpu).map_err(|it| usage(it, FORMS)),
            "nats" | "tls" => Err(usage(
                "this package cannot read NATS",
                "run `ibwatch daemon --from nats://HOST:PORT` on this host, and read its socket",
            )),
            _ => Err(usage("the source is of no known kind", FORMS)),
        }
    }

    pub(crate) fn open(&self) -> Result<Watcher, Error> {
        match self {
            Self::Daemon(path) => Watcher::open_socket(path, Options::default()),
            Self::Dpu(address) => Watcher::open_dpu(address.clone(), Options::default()),
            Self::Simulated(relay) => relay.open(),
        }
    }
}

/// The targets of these lists, each of which must hold some.
pub(crate) fn parse_targets(lists: &[String]) -> PyResult<Vec<Target>> {
    let mut targets = TargetList::default();
    let added = lists.iter().try_for_each(|list| targets.add_argument(list));
    added.and_then(|()| targets.expand()).map_err(|error| {
        usage(
            error,
            "a target is a host name, a host list such as gpu[001-004], a GUID, a GID or lid:N",
        )
    })
}

/// Python has checked that `seconds` is not negative.
pub(crate) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
