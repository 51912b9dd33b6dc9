//! `ibwatch daemon`: the service.

mod args;
mod check;

use ibwatch_client::{Error, Interest};
use ibwatch_daemon::{Daemon, LogMessage};
use ibwatch_lite::failure::{Exit, Failure, note};
use ibwatch_lite::session::Plan;
use ibwatch_lite::shutdown::{Purpose, Shutdown};

pub(super) use self::args::Args;
use crate::config::Config;
use crate::error::Result;
use crate::nats;

pub(super) fn run(mut args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Service)?;
    // The hooks of the system's configuration must not run for simulated deaths.
    let mut config = match (&args.config, &args.fabric.sim) {
        (None, Some(_)) => Config::default(),
        (path, _) => Config::load(path.as_deref())?,
    };
    args.merge(&mut config)?;
    let publishing = args.take_publishing()?;
    let interest = Interest::traps(args.traps.load()?);
    if args.check {
        args.fabric.pcap = None;
    }
    let mut plan = Plan::new(&args.fabric)?;
    plan.options.reconcile_every = args.reconcile;
    if args.check {
        let publishing = publishing.as_ref().map(nats::describe);
        return Ok(check::show(&args, &config, publishing)?);
    }

    let daemon = Daemon::open(config.settings, |message| match message {
        LogMessage::Note(message) => note(message),
        LogMessage::Warning { message, remedy } => {
            Failure::cannot_tell(message).hint(remedy).warn()
        }
    })?;
    let daemon = nats::publish(daemon, publishing);
    daemon.restore(&mut plan.options)?;
    let session = plan.open(&shutdown)?;
    match daemon.run(session.share(), interest) {
        Ok(()) | Err(ibwatch_daemon::Error::Source(Error::Closed)) => Ok(Exit::Success),
        Err(error) => Err(error.into()),
    }
}
