//! The thread that reads the fabric while the command runs. It never ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::Error;
use ibwatch_insight::HostHealth;

use super::peers::Peers;
use super::signals::Waker;
use super::terminal::allow_background_use;
use crate::args::{FabricArgs, HealthArgs};
use crate::describe::joined;
use crate::failure::{Failure, Result, note};
use crate::health::HealthWatch;
use crate::program::command_line;
use crate::session::Plan;
use crate::shutdown::Shutdown;

/// How often a source that cannot be opened is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// The most unmatched peers that a warning names.
const MAX_NAMED: usize = 10;

/// What the thread has found.
#[derive(Default)]
pub(super) struct Findings {
    /// Set once the peers have been checked, or cannot be for now.
    may_start: AtomicBool,
    has_started: AtomicBool,
    has_warned: AtomicBool,
    /// Why the command must end.
    pub(super) verdict: OnceLock<Failure>,
}

impl Findings {
    pub(super) fn may_start(&self) -> bool {
        self.may_start.load(Ordering::SeqCst)
    }

    pub(super) fn record_start(&self) {
        self.has_started.store(true, Ordering::SeqCst);
    }

    /// Warns that the peers are not watched, unless that has been said since they last were.
    pub(super) fn warn_once(&self, cause: Failure) {
        if !self.has_warned.swap(true, Ordering::SeqCst) {
            cause
                .at("the peers are not watched until this is fixed")
                .warn();
        }
    }
}

pub(super) struct PeerWatcher {
    pub(super) fabric: FabricArgs,
    pub(super) peers: Peers,
    pub(super) shutdown: Shutdown,
    pub(super) findings: Arc<Findings>,
    pub(super) waker: Waker,
}

impl PeerWatcher {
    /// Returns once it has a verdict, or the watcher has been closed.
    pub(super) fn run(mut self, plan: Plan) {
        allow_background_use();
        let mut plan = Some(plan);
        loop {
            let plan = plan.take().map_or_else(|| Plan::new(&self.fabric), Ok);
            match plan.and_then(|plan| self.watch(plan)) {
                Ok(()) => return self.waker.wake(),
                Err(cause) => self.findings.warn_once(cause),
            }
            self.peers.handle_gap();
            self.allow_start();
            thread::sleep(RETRY);
        }
    }

    fn watch(&mut self, mut plan: Plan) -> Result<()> {
        // If the daemon's socket refuses us and no port is usable, each retry would warn again.
        plan.options.wait_for_source = self.fabric.from.is_none();
        let session = plan.prefer_daemon().open(&self.shutdown)?;
        let mut watch = HealthWatch::start(session, &HealthArgs::default())?;
        let mut is_first = true;
        loop {
            let timeout = self
                .peers
                .due_at()
                .map(|at| at.saturating_duration_since(Instant::now()));
            let mut trouble = None;
            match watch.next_with(timeout, &mut |warning| trouble = Some(warning.into())) {
                Err(Error::Closed) => return Ok(()),
                next => _ = next?,
            }
            if !watch.is_synced() {
                self.peers.handle_gap();
                if let Some(trouble) = trouble {
                    self.findings.warn_once(trouble);
                    self.allow_start();
                }
                continue;
            }
            let hosts = watch.health().hosts_of(&self.peers.targets);
            let has_started = self.findings.has_started.load(Ordering::SeqCst);
            let time = (!has_started).then(SystemTime::now);
            if let Some(verdict) = self.peers.review(&hosts, Instant::now(), time) {
                self.findings.verdict.get_or_init(|| verdict);
                // Dropping the watch may take 2 s, if it has to unsubscribe.
                self.waker.wake();
                return Ok(());
            }
            if self.findings.has_warned.swap(false, Ordering::SeqCst) {
                note("the peers are now watched");
            }
            if std::mem::take(&mut is_first) {
                self.report_start(&hosts);
                self.allow_start();
            }
        }
    }

    fn report_start(&self, hosts: &[Option<HostHealth>]) {
        let peers = self.peers.targets.iter().zip(hosts);
        let unmatched = peers
            .filter(|(_, host)| host.is_none())
            .map(|(target, _)| target);
        let count = unmatched.clone().count();
        if count > 0 {
            let names = joined(unmatched.take(MAX_NAMED), ", ");
            let more = if count > MAX_NAMED { ", ..." } else { "" };
            Failure::cannot_tell(format!(
                "no port matches these peers, so their state is unknown: {names}{more}"
            ))
            .hint(format!(
                "{} lists the names that the fabric has",
                command_line("nodes")
            ))
            .warn();
        }
    }

    fn allow_start(&self) {
        if !self.findings.may_start.swap(true, Ordering::SeqCst) {
            self.waker.wake();
        }
    }
}
