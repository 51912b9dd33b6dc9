//! Starting and stopping the daemon's threads.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::{Duration, SystemTime};

use ibwatch_client::socket::{MuteAction, MuteOutcome};
use ibwatch_client::{Interest, Options, Peer, Target, Watcher, socket};
use ibwatch_insight::Expectations;
use rustix::event::{EventfdFlags, eventfd};
use sd_notify::NotifyState;

use crate::error::{Error, Result};
use crate::health::HealthCache;
use crate::history::History;
use crate::journal::{Journal, note};
use crate::logger::{LogMessage, Logger};
use crate::pipeline::Pipeline;
use crate::pump::Pump;
use crate::sequencer::list_mutes;
use crate::server::Server;
use crate::settings::{Retry, Settings};
use crate::shared::Shared;
use crate::sync::lock;
use crate::watchdog::{self, notify};
use crate::{hooks, metrics};

/// How long the source has to say whether it is simulated before a simulated journal is written to.
const SOURCE_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// A daemon that has its state folder and its sockets, and has yet to subscribe.
#[derive(Debug)]
pub struct Daemon {
    settings: Settings,
    retries: BTreeMap<String, Retry>,
    expectations: Expectations,
    pipeline: Pipeline,
    server: Server,
    endpoint: Option<metrics::Endpoint>,
    #[cfg(feature = "nats")]
    publishing: Option<crate::nats::Publishing>,
    logger: Logger,
}

impl Daemon {
    /// Does all that can fail for a reason on this host, before the fabric is touched.
    /// `log` is called on a thread of its own. While it blocks, messages are queued and then dropped.
    pub fn open(
        settings: Settings,
        log: impl Fn(LogMessage) + Send + Sync + 'static,
    ) -> Result<Self> {
        let logger = Logger::new(log);
        Ok(Self {
            pipeline: Pipeline::open(&settings.state_dir, logger.clone())?,
            server: Server::bind(&settings.socket, &logger)?,
            endpoint: metrics::Endpoint::bind(settings.metrics, &logger)?,
            #[cfg(feature = "nats")]
            publishing: None,
            retries: BTreeMap::new(),
            expectations: Expectations::default(),
            settings,
            logger,
        })
    }

    /// Makes it try the failed runs of hooks again. The keys are the names of the hooks.
    pub fn retry_hooks(self, retries: BTreeMap<String, Retry>) -> Self {
        Self { retries, ..self }
    }

    /// Makes it judge the fabric by these, unless its source judges.
    pub fn with_expectations(self, expectations: Expectations) -> Self {
        Self {
            expectations,
            ..self
        }
    }

    /// Makes it publish its events and state while it runs, if `to` says where.
    #[cfg(feature = "nats")]
    pub fn publish(self, to: Option<crate::nats::Publishing>) -> Self {
        Self {
            publishing: to,
            ..self
        }
    }

    /// Puts what the previous daemon knew into the options of the watcher that is to be our source,
    /// so that it reports what changed in between. The watcher then also waits for a remote source.
    pub fn restore(&self, options: &mut Options) -> Result<()> {
        self.pipeline.fill_options(options);
        Ok(())
    }

    /// Registers `interest`, and serves until `watcher` is closed or fails.
    pub fn run(self, watcher: Arc<Watcher>, mut interest: Interest) -> Result<()> {
        let Self {
            settings,
            retries,
            expectations,
            mut pipeline,
            server,
            endpoint,
            #[cfg(feature = "nats")]
            publishing,
            logger,
        } = self;
        #[cfg(not(feature = "nats"))]
        let publishing = None::<()>;
        let mut status = watcher.status()?;
        if !status.simulated && pipeline.published.read(|now| now.simulated) == Some(true) {
            status = watcher.settled_status(SOURCE_CHECK_TIMEOUT)?;
        }
        let is_source_checked = pipeline.check_source(&status)?;
        pipeline.set_socket(&settings.socket.path);
        if let Some(threshold) = settings.causes.filter(|_| interest.covers_fabric()) {
            let since = SystemTime::now().checked_sub(threshold.window);
            let flaps = History::open(&settings.state_dir)?.link_failures(since, None)?;
            pipeline.enable_insight(threshold, flaps);
            pipeline.expect(expectations);
            interest = interest.with_cables().with_rates();
        } else if settings.causes.is_some() {
            pipeline.close_problems();
        }
        let shared = Arc::new(Shared {
            journal_id: pipeline.journal_id()?,
            state_dir: settings.state_dir.clone(),
            feed: pipeline.feed.clone(),
            published: pipeline.published.clone(),
            health: HealthCache::default(),
            hooks: hooks::register(&settings.hooks, &pipeline.feed, &settings.state_dir),
            stopped: eventfd(0, EventfdFlags::CLOEXEC).map_err(Error::trying("start"))?,
            pipeline: Mutex::new(pipeline),
            clients: AtomicUsize::new(0),
            refusals: AtomicU64::new(0),
            publishing: publishing.is_some().then(AtomicBool::default),
            watcher,
            logger,
        });
        lock(&shared.pipeline).start();
        shared.watcher.register_relay(interest)?;
        if let Some(probing) = settings.probing.clone() {
            shared.watcher.register(probing)?;
        }

        let outcome = thread::scope(|scope| {
            let (shared, _stop) = (&shared, StopGuard(&shared));
            let logger = &shared.logger;
            spawn(scope, "socket", move || server.serve(shared))?;
            if let Some(endpoint) = endpoint {
                logger.note(format_args!("metrics are at http://{endpoint}/metrics"));
                spawn(scope, "metrics", move || endpoint.serve(shared))?;
            }
            #[cfg(feature = "nats")]
            if let Some(publishing) = publishing {
                let after = shared.feed.head();
                spawn(scope, "nats", move || publishing.run(shared, after))?;
            }
            for (hook, stats) in settings.hooks.iter().zip(&shared.hooks) {
                let retry = retries.get(&hook.name).copied().unwrap_or_default();
                let task = hooks::HookTask::open(hook, retry, stats, shared.hook_context());
                let task = task.map_err(Error::trying("start a hook"))?;
                spawn(scope, "hook", move || task.run())?;
            }
            logger.note(format_args!(
                "listening on {}, with the journal in {}",
                settings.socket.path.display(),
                settings.state_dir.display()
            ));
            // Ready before it is synced, because a host must finish booting while its link is down.
            notify(NotifyState::Ready);
            watchdog::start(shared).map_err(Error::trying("start a thread"))?;
            Pump::new(shared, settings.retention, is_source_checked).run()
        });
        lock(&shared.pipeline).close();
        shared.logger.flush();
        outcome
    }
}

/// Stops every other thread when the main one returns or panics.
struct StopGuard<'a>(&'a Shared);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        notify(NotifyState::Stopping);
        self.0.watcher.close();
        if thread::panicking() {
            // The roster may be half changed, so nothing more is stored.
            self.0.feed.end();
        } else {
            lock(&self.0.pipeline).stop();
        }
        let _ = rustix::io::write(&self.0.stopped, &1u64.to_ne_bytes());
    }
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() + Send + 'scope,
) -> Result<()> {
    let started = thread::Builder::new()
        .name(name.into())
        .spawn_scoped(scope, work);
    started.map(drop).map_err(Error::trying("start a thread"))
}

/// Retires ports that are down, through the daemon of `state_dir` or, if none runs, in its journal.
pub fn forget(state_dir: &Path, targets: &[Target]) -> Result<Vec<Peer>> {
    change(
        state_dir,
        |socket| socket::forget(socket, targets),
        |pipeline| pipeline.forget(targets),
    )
}

/// Lists, makes or ends mutes, through the daemon of `state_dir` or, if none runs, in its journal.
pub fn change_mutes(state_dir: &Path, action: &MuteAction) -> Result<MuteOutcome> {
    if let MuteAction::List = action {
        let roster = Journal::read_only(state_dir)?.roster()?;
        return Ok(list_mutes(&roster, SystemTime::now()));
    }
    change(
        state_dir,
        |socket| socket::change_mutes(socket, action),
        |pipeline| pipeline.change_mutes(action),
    )
}

/// Calls `in_journal` if no daemon has `state_dir` and this user may write it, or else `on_socket`.
fn change<T>(
    state_dir: &Path,
    on_socket: impl FnOnce(&Path) -> Result<T, ibwatch_client::Error>,
    in_journal: impl FnOnce(&mut Pipeline) -> Result<T>,
) -> Result<T> {
    let socket = Journal::read_only(state_dir)?.note(note::SOCKET)?;
    let opened = Pipeline::open(state_dir, Logger::new(drop));
    if let (Err(Error::InUse(_) | Error::System { .. }), Some(socket)) = (&opened, socket) {
        return Ok(on_socket(Path::new(&socket))?);
    }
    let mut pipeline = opened?;
    pipeline.start();
    let outcome = in_journal(&mut pipeline);
    match pipeline.close() {
        true => outcome,
        false => Err(Error::on("write", &pipeline.journal_path)(
            std::io::Error::other("the disk is full or failing"),
        )),
    }
}
