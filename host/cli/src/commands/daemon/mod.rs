//! `ibwatch daemon`: the service.

mod args;
mod check;
mod crashes;
mod wait;

use ibwatch_client::{Error, Interest};
use ibwatch_daemon::{Daemon, LogMessage};
use ibwatch_insight::Expectations;
use ibwatch_lite::failure::{Exit, Failure, note};
use ibwatch_lite::session::Plan;
use ibwatch_lite::shutdown::{Purpose, Shutdown};

pub(super) use self::args::Args;
use self::crashes::Crashes;
use self::wait::{Lookup, Waiter, is_under_systemd, look_for_file};
use crate::config::Config;
use crate::error::Result;
use crate::nats;

pub(super) fn run(mut args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Service)?;
    let mut waiter = Waiter::new(!args.check);
    let mut config = configure(&mut args, &mut waiter)?;
    let publishing = args.take_publishing()?;
    let interest = Interest::traps(args.traps.load()?);
    let interest = args.health.apply(interest, args.probing.probe);
    complete_expectations(&args, &interest, &mut config)?;
    if args.check {
        args.fabric.pcap = None;
    }
    let mut plan = Plan::new(&args.fabric)?;
    plan.options.reconcile_every = args.reconcile;
    if args.check {
        let publishing = publishing.as_ref().map(nats::describe);
        return Ok(check::show(&args, &config, publishing)?);
    }

    // A daemon that reads from another source has no subscription to strand.
    let crashes = match args.fabric.from {
        None => Crashes::pause_if_frequent(&mut waiter),
        Some(_) => None,
    };
    let daemon = Daemon::open(config.settings, |message| match message {
        LogMessage::Note(message) => note(message),
        LogMessage::Warning { message, remedy } => {
            Failure::cannot_tell(message).hint(remedy).warn()
        }
    })?;
    let daemon = daemon.retry_hooks(config.retries);
    let daemon = nats::publish(daemon.with_expectations(config.expectations), publishing);
    daemon.restore(&mut plan.options)?;
    let session = plan.open(&shutdown)?;
    drop(waiter);
    crashes.iter().for_each(Crashes::record);
    let outcome = daemon.run(session.share(), interest);
    drop(session);
    crashes.into_iter().for_each(Crashes::clear);
    match outcome {
        Ok(()) | Err(ibwatch_daemon::Error::Source(Error::Closed)) => Ok(Exit::Success),
        Err(error) => Err(error.into()),
    }
}

/// Adds the expectations for every host and the plan, and warns if this daemon will use none.
fn complete_expectations(args: &Args, interest: &Interest, config: &mut Config) -> Result<()> {
    let (general, expectations) = (args.health.load()?, &mut config.expectations);
    expectations.rails.splice(..0, general.rails);
    expectations.rate.splice(..0, general.rate);
    expectations.plan = general.plan;
    let (cause, remedy) = if *expectations == Expectations::default() {
        return Ok(());
    } else if config.settings.causes.is_none() {
        ("its source judges the fabric", "give them to the watchers")
    } else if !interest.covers_fabric() {
        (
            "it judges nothing with these traps",
            "subscribe to the default traps",
        )
    } else {
        return Ok(());
    };
    let message = format!("this daemon ignores its expectations and thresholds: {cause}");
    Failure::bad_input(message).hint(remedy).warn();
    Ok(())
}

/// Reads the configuration and merges it with the options, once the host has all that they name.
fn configure(args: &mut Args, waiter: &mut Waiter) -> Result<Config> {
    let path = match (&args.config, &args.fabric.sim) {
        // The hooks of the system's configuration must not run for simulated deaths.
        (None, Some(_)) => None,
        (path, _) => Config::locate(path.as_deref()),
    };
    let mut config = match path {
        None => Config::default(),
        Some(path) => {
            // A person who names a file that is not there has mistyped it.
            if is_under_systemd() {
                waiter.until(|| Ok(look_for_file(path)))?;
            }
            waiter.until(|| {
                let mut config = Config::load(Some(path))?;
                Ok(config
                    .absent
                    .take()
                    .map_or(Lookup::Found(config), Lookup::Absent))
            })?
        }
    };
    args.merge(&mut config)?;
    if let Some(address) = &args.metrics_listen {
        config.settings.metrics.listen = Some(waiter.until(|| {
            let absent = |message| Lookup::Absent(Failure::bad_input(message));
            Ok(address.resolve().map_or_else(absent, Lookup::Found))
        })?);
    }
    for path in args.files() {
        waiter.until(|| Ok(look_for_file(path)))?;
    }
    Ok(config)
}
