//! Starting, running and stopping the daemon's threads.

use std::fmt::{self, Display};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use ibwatch_client::{Interest, Message, Options, Peer, Target, Watcher, socket};
use rustix::event::{EventfdFlags, eventfd};
use sd_notify::NotifyState;

use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::journal::{Journal, note};
use crate::pipeline::Pipeline;
use crate::server::Server;
use crate::settings::Settings;
use crate::{hooks, lock, metrics};

const TICK: Duration = Duration::from_secs(1);
/// The most events in one transaction. A step of retention deletes as many.
const BATCH: usize = 1024;
/// With no tick for this long, clients are no longer told that all is well.
const HUNG_AFTER: Duration = Duration::from_secs(10);

/// Something for the operator to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// The daemon is doing its job.
    Note(String),
    /// It goes on, but something is wrong.
    Warning {
        /// What.
        message: String,
        /// What to do about it.
        remedy: String,
    },
}

/// Where remarks go.
#[derive(Clone)]
pub(crate) struct Voice(Arc<dyn Fn(Remark) + Send + Sync>);

impl Voice {
    pub(crate) fn note(&self, message: impl Display) {
        self.0(Remark::Note(message.to_string()));
    }

    pub(crate) fn warn(&self, message: impl Display, remedy: impl Display) {
        self.0(Remark::Warning {
            message: message.to_string(),
            remedy: remedy.to_string(),
        });
    }
}

impl fmt::Debug for Voice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Voice")
    }
}

/// What the daemon's threads have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) watcher: Arc<Watcher>,
    /// Whoever holds this sees the roster as of the feed's head.
    pub(crate) pipeline: Mutex<Pipeline>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) journal_id: String,
    pub(crate) simulated: bool,
    pub(crate) voice: Voice,
    pub(crate) hooks: Vec<hooks::Tally>,
    pub(crate) clients: AtomicUsize,
    pub(crate) refusals: AtomicU64,
    /// Whether readers are being served through NATS, if they should be.
    pub(crate) publishing: Option<AtomicBool>,
    /// Readable once the daemon is stopping.
    pub(crate) stopped: OwnedFd,
    ticked: Mutex<Instant>,
}

impl Shared {
    /// Whether the source's thread and the pipeline have both been heard from lately.
    pub(crate) fn is_alive(&self) -> bool {
        lock(&self.ticked).elapsed() < HUNG_AFTER
    }
}

/// A daemon that has its state folder and its sockets, and has yet to subscribe.
#[derive(Debug)]
pub struct Daemon {
    settings: Settings,
    pipeline: Pipeline,
    server: Server,
    endpoint: Option<metrics::Endpoint>,
    #[cfg(feature = "nats")]
    publishing: Option<crate::Publishing>,
    voice: Voice,
}

impl Daemon {
    /// Does all that can fail for a reason on this host, before the fabric is touched.
    pub fn open(settings: Settings, say: impl Fn(Remark) + Send + Sync + 'static) -> Result<Self> {
        let voice = Voice(Arc::new(say));
        Ok(Self {
            pipeline: Pipeline::open(&settings.state_dir, voice.clone())?,
            server: Server::bind(&settings.socket)?,
            endpoint: metrics::Endpoint::bind(settings.metrics)?,
            #[cfg(feature = "nats")]
            publishing: None,
            settings,
            voice,
        })
    }

    /// Makes it publish its events and state while it runs, if `to` says where.
    #[cfg(feature = "nats")]
    pub fn publish(self, to: Option<crate::Publishing>) -> Self {
        Self {
            publishing: to,
            ..self
        }
    }

    /// Puts what the last daemon knew into the options of the watcher that is to be our source,
    /// so that it reports what changed in between.
    pub fn restore(&self, options: &mut Options) -> Result<()> {
        for (origin, view) in &self.pipeline.roster.views {
            let nodes = view.ports.values().map(|port| port.node.clone());
            options.remembered.insert(origin.clone(), nodes.collect());
        }
        options.remembered_cables = self.pipeline.topology.cables().collect();
        options.stranded = (self.pipeline.journal.note(note::SUBSCRIBERS)?).unwrap_or_default();
        options.bookmark = self.pipeline.journal.note(note::BOOKMARK)?;
        Ok(())
    }

    /// Registers `interest`, and serves until `watcher` is closed or fails.
    pub fn run(self, watcher: Arc<Watcher>, mut interest: Interest) -> Result<()> {
        let Self {
            settings,
            mut pipeline,
            server,
            endpoint,
            #[cfg(feature = "nats")]
            publishing,
            voice,
        } = self;
        #[cfg(not(feature = "nats"))]
        let publishing = None::<()>;
        let simulated = watcher.status()?.simulated;
        pipeline.bind(simulated, &settings.socket.path)?;
        if let Some(threshold) = settings.causes.filter(|_| interest.covers_fabric()) {
            pipeline.seek_causes(&settings.state_dir, threshold)?;
            interest = interest.with_cables();
        }
        let shared = Arc::new(Shared {
            journal_id: pipeline.journal.note(note::ID)?.unwrap_or_default(),
            feed: pipeline.feed.clone(),
            hooks: hooks::enrol(&settings.hooks, &pipeline.feed),
            stopped: eventfd(0, EventfdFlags::CLOEXEC).map_err(Error::trying("start"))?,
            ticked: Mutex::new(Instant::now()),
            pipeline: Mutex::new(pipeline),
            clients: AtomicUsize::new(0),
            refusals: AtomicU64::new(0),
            publishing: publishing.is_some().then(AtomicBool::default),
            watcher,
            simulated,
            voice,
        });
        lock(&shared.pipeline).begin()?;
        shared.watcher.register_relay(interest)?;
        if let Some(probing) = settings.probing.clone() {
            shared.watcher.register(probing)?;
        }

        let outcome = thread::scope(|scope| {
            let (shared, _stop) = (&shared, Stop(&shared));
            spawn(scope, "socket", move || server.serve(shared))?;
            if let Some(endpoint) = endpoint {
                (shared.voice).note(format_args!("metrics are at http://{endpoint}/metrics"));
                spawn(scope, "metrics", move || endpoint.serve(shared))?;
            }
            #[cfg(feature = "nats")]
            if let Some(publishing) = publishing {
                let after = shared.feed.head();
                spawn(scope, "nats", move || publishing.run(shared, after))?;
            }
            for (hook, tally) in settings.hooks.iter().zip(&shared.hooks) {
                spawn(scope, "hook", move || hooks::run(hook, tally, shared))?;
            }
            shared.voice.note(format_args!(
                "listening on {}, with the journal in {}",
                settings.socket.path.display(),
                settings.state_dir.display()
            ));
            // Not only once synced: a host must finish booting while its link is down.
            notify(NotifyState::Ready);
            pump(shared, &settings)
        });
        lock(&shared.pipeline).close();
        outcome
    }
}

/// Stops every other thread, however the main one leaves.
struct Stop<'a>(&'a Shared);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        notify(NotifyState::Stopping);
        self.0.watcher.close();
        if thread::panicking() {
            // The roster may be half changed, so nothing more is stored.
            self.0.feed.end();
        } else {
            lock(&self.0.pipeline).end();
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

/// Takes the source's events into the pipeline until it ends.
fn pump(shared: &Shared, settings: &Settings) -> Result<()> {
    let mut tick_at = Instant::now();
    let mut is_expiring = false;
    let mut since_expiry = 0;
    let mut summary = String::new();
    loop {
        let wake_at = lock(&shared.pipeline)
            .conclude_at()
            .map_or(tick_at, |at| at.min(tick_at));
        let mut patience = match is_expiring {
            true => Duration::ZERO,
            false => wake_at.saturating_duration_since(Instant::now()),
        };
        // A lone event goes through at once, and a storm in few transactions.
        let (mut batch, mut end) = (Vec::new(), None);
        while batch.len() < BATCH && end.is_none() {
            match shared.watcher.wait(Some(std::mem::take(&mut patience))) {
                Ok(Some(Message::Event(event))) => batch.push(event),
                Ok(Some(Message::Diagnostic(said))) => shared.voice.warn(&said, &said.remedy),
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(ibwatch_client::Error::Closed) => end = Some(Ok(())),
                Err(error) => end = Some(Err(error.into())),
            }
        }
        let mut is_due = Instant::now() >= tick_at;
        if !batch.is_empty() {
            since_expiry += batch.len();
            let mut pipeline = lock(&shared.pipeline);
            for event in batch {
                is_due |= matches!(event.kind.name(), "subscribed" | "synced" | "gap");
                pipeline.admit(event);
            }
            pipeline.flush();
        }
        if let Some(outcome) = end {
            return outcome;
        }
        lock(&shared.pipeline).conclude();
        // The source's own thread answers this, so the watchdog is fed only while that one turns.
        if is_due && let Ok(status) = shared.watcher.status() {
            notify(NotifyState::Watchdog);
            *lock(&shared.ticked) = Instant::now();
            let mut pipeline = lock(&shared.pipeline);
            pipeline.tick(status);
            let news = pipeline.summary();
            drop(pipeline);
            if news != summary {
                notify(NotifyState::Status(&news));
                shared.voice.note(&news);
                summary = news;
            }
        }
        if is_due {
            tick_at = Instant::now() + TICK;
        }
        if is_due || is_expiring || since_expiry >= BATCH / 2 {
            is_expiring = lock(&shared.pipeline).expire(settings.retention);
            since_expiry = 0;
        }
    }
}

/// Tells systemd, if that started us. If it cannot hear, it will say so itself.
fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

/// Retires ports that are down, through the daemon of `state_dir` or, if none runs, in its journal.
pub fn forget(state_dir: &Path, targets: &[Target]) -> Result<Vec<Peer>> {
    let socket: Option<String> = Journal::read_only(state_dir)?.note(note::SOCKET)?;
    let opened = Pipeline::open(state_dir, Voice(Arc::new(drop)));
    if let (Err(Error::InUse(_) | Error::System { .. }), Some(socket)) = (&opened, socket) {
        return Ok(socket::forget(Path::new(&socket), targets)?);
    }
    let mut pipeline = opened?;
    pipeline.begin()?;
    let ports = pipeline.forget(targets);
    match pipeline.close() {
        true => ports,
        false => Err(Error::on("write", pipeline.journal.path())(
            std::io::Error::other("the disk is full or failing"),
        )),
    }
}
