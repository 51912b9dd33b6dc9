//! Replaces `nats.rs` in a build without the feature `nats`, and refuses every use of NATS.

use ibwatch_daemon::Daemon;
use ibwatch_lite::args::{NatsArgs, NatsUrl};
use ibwatch_lite::failure::{Failure, Result};
use ibwatch_lite::program::Opener;

pub(crate) type Publishing = std::convert::Infallible;

pub(crate) fn opener(_: &NatsArgs, _: &NatsUrl) -> Result<Opener> {
    Err(not_built())
}

pub(crate) fn publishing(_: &NatsArgs, _: &NatsUrl) -> Result<Publishing> {
    Err(not_built())
}

pub(crate) fn publish(daemon: Daemon, _: Option<Publishing>) -> Daemon {
    daemon
}

pub(crate) fn describe(never: &Publishing) -> String {
    match *never {}
}

fn not_built() -> Failure {
    Failure::bad_input("this ibwatch was built without NATS")
        .hint("build it with its default features")
}
