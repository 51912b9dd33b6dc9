//! One reading of the whole fabric, for a command that answers and ends.

use std::time::{Duration, Instant};

use ibwatch_client::{Diagnostic, DiagnosticKind, Dialect, Interest, LocalPort, Role};
use ibwatch_insight::Expectations;
use sa_core::port::PortState;

use super::HealthWatch;
use super::progress::Progress;
use crate::args::{FabricArgs, HealthArgs};
use crate::failure::{Failure, Result, note};
use crate::session::Plan;
use crate::shutdown::Shutdown;

/// How often the progress is looked at.
const TICK: Duration = Duration::from_millis(100);
/// Without `--timeout`, the longest that a reading may take while it keeps getting further.
const MAX_READING_TIME: Duration = Duration::from_secs(60);
/// The interval of `--counters` that `--probe` implies where somebody waits for the answer.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct ReadingArgs {
    /// The same as --counters 5s
    #[arg(long)]
    probe: bool,
    #[command(flatten)]
    pub(crate) health: HealthArgs,
    #[command(flatten)]
    pub(crate) fabric: FabricArgs,
}

impl ReadingArgs {
    fn counters(&self) -> Option<Duration> {
        self.health
            .counters
            .or(self.probe.then_some(PROBE_INTERVAL))
    }

    /// The source. Only a local port can be told to read the counters.
    pub(crate) fn plan(&self) -> Result<Plan> {
        let plan = Plan::new(&self.fabric)?;
        Ok(match self.counters() {
            Some(_) => plan.or_daemon(),
            None => plan.prefer_daemon(),
        })
    }

    /// Whether a daemon's own verdict answers these options.
    pub(crate) fn accepts_verdict(&self) -> bool {
        self.counters().is_none() && !self.health.has_expectations()
    }
}

/// What a command needs of the error counters, if they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counters {
    Totals = 1,
    Rises = 2,
}

#[derive(Debug)]
pub(crate) struct Reading<'a> {
    pub(crate) watch: HealthWatch,
    args: &'a ReadingArgs,
    /// How many rounds of the counters to wait for.
    rounds: u64,
    warnings: Vec<Diagnostic>,
}

impl<'a> Reading<'a> {
    /// `plan` and `expectations` are those of `args`. It does not wait for the source.
    pub(crate) fn start(
        args: &'a ReadingArgs,
        plan: Plan,
        expectations: Expectations,
        needs: Counters,
        shutdown: &Shutdown,
    ) -> Result<Self> {
        let session = plan.open(shutdown)?;
        let interval = args.counters().filter(|_| session.source.is_none());
        if interval != args.counters() {
            note("only a local port reads counters when asked; those shown are the source's own");
        }
        // A rise is told from a reboot only by a watcher that hears of the reboot.
        let interest = match (interval, needs) {
            (Some(interval), Counters::Rises) => HealthWatch::interest().with_counters(interval),
            (Some(interval), Counters::Totals) => Interest::fabric_once().with_counters(interval),
            (None, _) => Interest::fabric_once(),
        };
        let watch =
            HealthWatch::register(session, interest.with_rates(), &args.health, expectations)?;
        Ok(Self {
            watch,
            args,
            rounds: interval.map_or(0, |_| needs as u64),
            warnings: Vec::new(),
        })
    }

    /// Waits until all is read. Returns why the fabric cannot be seen, if it cannot.
    pub(crate) fn finish(&mut self) -> Result<Option<Failure>> {
        let mut progress = Progress::new();
        let mut is_whole = self.await_sync(&mut progress)?;
        while is_whole && let Some(round) = self.unfinished_round() {
            let rounds = self.rounds;
            progress.show(&format_args!(
                "reading the error counters: round {round} of {rounds}"
            ));
            self.take_messages(TICK / 5)?;
            is_whole = self.await_sync(&mut progress)?;
        }
        // The last round's readings may still be queued.
        while self.rounds > 0 && self.take_messages(Duration::ZERO)? {}
        drop(progress);

        let blind = match is_whole && self.watch.is_synced() {
            true => self.restriction(),
            false => Some(self.watch.why_unsynced()),
        };
        for warning in self.warnings.drain(..) {
            // A stall has either ended, or is what `blind` says.
            let is_stall = matches!(warning.kind, DiagnosticKind::Stalled(_));
            let warning = Failure::from(&warning);
            if !is_stall
                && blind
                    .as_ref()
                    .is_none_or(|it| it.message != warning.message)
            {
                warning.warn();
            }
        }
        Ok(blind)
    }

    /// Returns whether the roster is synced. Unless `--timeout` is given, the time starts again
    /// whenever more of the fabric has arrived.
    fn await_sync(&mut self, progress: &mut Progress) -> Result<bool> {
        let (start, timeout) = (Instant::now(), self.watch.session().timeout);
        let mut deadline = start + timeout;
        while !self.watch.is_synced() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(false);
            }
            let has_changed = self.take_messages(left.min(TICK))?;
            let views = self.watch.roster().views();
            let ports: usize = views.map(|(_, view)| view.port_count()).sum();
            if has_changed && ports > 0 && self.args.fabric.timeout.is_none() {
                deadline = (Instant::now() + timeout).min(start + timeout.max(MAX_READING_TIME));
            }
            match ports {
                0 => progress.show(&"waiting for the list of ports"),
                _ => progress.show(&format_args!(
                    "reading the cables and rates of {ports} ports"
                )),
            }
        }
        Ok(true)
    }

    fn take_messages(&mut self, timeout: Duration) -> Result<bool> {
        let warnings = &mut self.warnings;
        Ok(self.watch.next_with(Some(timeout), &mut |warning| {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        })?)
    }

    /// The number of the round of counters that is still being waited for. A port that cannot read
    /// them is not waited for.
    fn unfinished_round(&self) -> Option<u64> {
        let can_read = |port: &&LocalPort| {
            let is_able = |it: &PortState| {
                it.dialect == Dialect::InfiniBand && it.partitions.sees_everything()
            };
            !port.restricted && port.state.as_ref().is_some_and(is_able)
        };
        let ports = (self.rounds > 0).then(|| self.watching_ports())?;
        let done = ports
            .iter()
            .filter(can_read)
            .map(|port| port.stats.counter_rounds)
            .min()?;
        (done < self.rounds).then_some(done + 1)
    }

    fn watching_ports(&self) -> Vec<LocalPort> {
        let mut ports = self.watch.session().status().unwrap_or_default().ports;
        ports.retain(|port| port.role == Role::Watching);
        ports
    }

    fn restriction(&self) -> Option<Failure> {
        let mut views = self.watch.roster().active_views();
        let (origin, _) = views.find(|(_, view)| view.is_restricted())?;
        Some((&Diagnostic::restricted(origin)).into())
    }

    /// Why the SA shows only a part of the fabric, if one of our ports is a limited member.
    pub(crate) fn partial_view(&self) -> Option<Failure> {
        let is_limited = |port: &LocalPort| {
            port.state
                .as_ref()
                .is_some_and(|it| !it.partitions.sees_everything())
        };
        let port = self.watching_ports().into_iter().find(is_limited)?;
        let failure = Failure::cannot_tell(format!(
            "{} is a limited member of the default partition, so the SA hides ports from it",
            port.device
        ));
        Some(failure.hint("run this on a full member, or read a daemon on one with --from"))
    }
}
