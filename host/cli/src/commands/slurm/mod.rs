//! `ibwatch slurm`: keeps the states of Slurm's nodes in line with the fabric.
//!
//! Each round compares states, so a missed change, a failed command or a person's `resume` is put
//! right by the next.

mod apply;
mod args;
mod control;
mod decide;
mod hosts;
mod jobs;
mod matching;
mod nodes;
mod reason;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::Error;
use ibwatch_lite::failure::{Exit, Failure, note};
use ibwatch_lite::health::HealthWatch;
use ibwatch_lite::session::Plan;
use ibwatch_lite::shutdown::{Purpose, Shutdown};

use self::apply::Actor;
pub(super) use self::args::Args;
use self::control::Controller;
use self::hosts::{Condition, Finding, Holds, Host};
use crate::error::Result;

/// Changes that follow each other within this time are one batch.
const BATCH_PAUSE: Duration = Duration::from_millis(500);
const MAX_BATCH: Duration = Duration::from_secs(3);
/// The wait after a round that has left something to do. It doubles with each such round.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Service)?;
    let mut plan = Plan::new(&args.fabric)?.prefer_daemon();
    plan.options.wait_for_source = true;
    let session = plan.open(&shutdown)?;
    let watcher = session.share();
    let controller = Controller {
        timeout: args.slurm_timeout,
        watcher: &watcher,
    };
    let mut service = Service {
        args: &args,
        watch: HealthWatch::start(session, &args.health)?,
        controller: &controller,
        actor: Actor::new(&controller, args.apply, args.jobs),
        holds: Holds::new(args.hold),
        handled: HashMap::new(),
        round_at: Instant::now(),
        retry: FIRST_RETRY,
        was_abandoned: false,
    };
    if !args.apply {
        note("this is a dry run: add --apply to change anything in Slurm");
    }
    match service.run() {
        Err(Error::Closed) => Ok(Exit::Success),
        Err(error) => Err(error.into()),
    }
}

struct Service<'a> {
    args: &'a Args,
    watch: HealthWatch,
    controller: &'a Controller<'a>,
    actor: Actor<'a>,
    holds: Holds,
    /// The hosts, by their names, as of the last round.
    handled: HashMap<Vec<String>, Condition>,
    /// When the next round is due if nothing changes.
    round_at: Instant,
    retry: Duration,
    /// Whether the last round gave way to a change.
    was_abandoned: bool,
}

impl Service<'_> {
    fn run(&mut self) -> Result<Infallible, Error> {
        self.wait_until_synced()?;
        if self.args.apply && self.watch.session().is_simulated() {
            Failure::cannot_tell("the fabric is simulated, but the changes to Slurm are real")
                .hint("leave out --apply, unless this Slurm is for tests")
                .warn();
        }
        loop {
            self.wait_until_synced()?;
            let now = Instant::now();
            let hosts = self.hosts();
            let matters = |it: &Host| it.condition.matters_after(self.handled.get(&it.names));
            if now >= self.round_at || hosts.iter().any(matters) {
                self.round(hosts)?;
            }
            let hold_end = self.holds.next_deadline(now);
            self.wait_for_batch(hold_end.map_or(self.round_at, |end| end.min(self.round_at)))?;
        }
    }

    /// Warns if that takes longer than `--timeout`.
    fn wait_until_synced(&mut self) -> Result<(), Error> {
        let mut warn_at = Instant::now().checked_add(self.watch.session().timeout);
        while !self.watch.is_synced() {
            let left = warn_at.map(|at| at.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                let cause = self.watch.why_unsynced().message;
                Failure::cannot_tell(format!("Slurm's nodes are left as they are: {cause}")).warn();
                warn_at = None;
            } else {
                self.watch.next(left)?;
            }
        }
        if warn_at.is_none() {
            note("the fabric is known again");
        }
        Ok(())
    }

    /// Waits for a change and those that follow it closely, or else until `deadline`.
    fn wait_for_batch(&mut self, deadline: Instant) -> Result<(), Error> {
        let left = deadline.saturating_duration_since(Instant::now());
        if self.watch.next(Some(left))? {
            self.finish_batch()?;
        }
        Ok(())
    }

    fn finish_batch(&mut self) -> Result<(), Error> {
        let start = Instant::now();
        while start.elapsed() < MAX_BATCH && self.watch.next(Some(BATCH_PAUSE))? {}
        Ok(())
    }

    fn hosts(&mut self) -> Vec<Host> {
        let (health, time) = (self.watch.health(), SystemTime::now());
        let findings = health.hosts().map(|host| {
            let names = host.names.iter().map(ToString::to_string).collect();
            (names, Finding::of(&host, self.args.rails, time))
        });
        self.holds.update(findings, Instant::now())
    }

    fn round(&mut self, mut hosts: Vec<Host>) -> Result<(), Error> {
        let nodes = self.controller.nodes();
        if self.watch.next(Some(Duration::ZERO))? {
            // The breaker must see the whole of a batch that has begun meanwhile. But a fabric that
            // never stops changing must not hold up every round.
            if !self.was_abandoned || !self.watch.is_synced() {
                (self.was_abandoned, self.round_at) = (true, Instant::now());
                return self.finish_batch();
            }
            hosts = self.hosts();
        }
        self.was_abandoned = false;
        let outcome = nodes.and_then(|nodes| {
            let decision = decide::decide(&nodes, &hosts, self.args.breaker);
            self.actor.carry_out(&decision)
        });
        // A command that a signal has cut short is no failure to report.
        self.watch.session().status()?;
        let pause = if self.actor.finish(outcome) {
            self.retry = FIRST_RETRY;
            self.args.every
        } else {
            let pause = self.retry.min(self.args.every);
            self.retry = MAX_RETRY.min(pause * 2);
            pause
        };
        self.round_at = Instant::now() + pause;
        self.handled = hosts
            .into_iter()
            .map(|it| (it.names, it.condition))
            .collect();
        Ok(())
    }
}
