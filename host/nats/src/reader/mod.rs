//! A [`Watcher`] whose events come from NATS: its thread, and the way to and from that.

mod session;

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ibwatch_client::source::{Demand, Feed, Source};
use ibwatch_client::{
    Diagnostic, DiagnosticKind, LocalPort, Options, Pkey, Reachability, Role, Status, Target,
    Watcher,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{MissedTickBehavior, interval};

use crate::connection::Executor;
use crate::error::escaped;
use crate::follow::{Follower, Story};
use crate::{Access, Error, Subnet};

const TICK: Duration = Duration::from_millis(250);
/// How long [`open`] waits for a first pulse.
const OPENING: Duration = Duration::from_secs(2);
const MAX_QUIET: Duration = Duration::from_secs(3600);

/// Watches `subnet`, or the only one that NATS carries, with no RDMA device and no word to the SA.
///
/// It fails if the server refuses us, and waits for a server or a subnet that is not there yet.
/// Of `options`, only `names` and `remembered` apply. Nothing is ever known to be `reachable`.
pub fn open(access: Access, subnet: Option<Subnet>, options: Options) -> Result<Watcher, Error> {
    access.check()?;
    let (opened, outcome) = mpsc::channel();
    let watcher = Watcher::with_source(|feed| {
        let (commands, inbox) = unbounded_channel();
        let status = Arc::new(Mutex::new(Some(Status::default())));
        let reader = Reader {
            follower: Follower::new(Story::new(options)),
            feed,
            status: status.clone(),
            opened: Some(opened),
            now: Duration::ZERO,
            is_busy: false,
            malformed: Malformed::default(),
        };
        let thread = thread::Builder::new().name("ibwatch-nats".into());
        let thread = thread.spawn(move || run(reader, inbox, &access, subnet))?;
        Ok(Handle {
            commands,
            status,
            thread: Mutex::new(Some(thread)),
        })
    });
    let watcher = watcher.map_err(Error::system)?;
    outcome.recv().map_err(Error::system)?.map(|()| watcher)
}

enum Command {
    Want(Arc<Demand>),
    Close,
}

struct Handle {
    commands: UnboundedSender<Command>,
    status: Arc<Mutex<Option<Status>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Source for Handle {
    fn demand(&self, demand: Arc<Demand>) {
        // If the thread has ended, so has the feed, which tells the caller.
        let _ = self.commands.send(Command::Want(demand));
    }

    fn reachable(
        &self,
        ports: &[Target],
        _: Option<Pkey>,
        _: Duration,
    ) -> Option<Vec<Reachability>> {
        (self.status()).map(|_| vec![Reachability::Unknown; ports.len()])
    }

    fn status(&self) -> Option<Status> {
        lock(&self.status).clone()
    }

    /// A session that waits for room looks for itself.
    fn resume(&self) {}

    fn close(&self) {
        let _ = self.commands.send(Command::Close);
        if let Some(thread) = lock(&self.thread).take() {
            // A panic has been told through the feed.
            let _ = thread.join();
        }
    }
}

fn run(
    mut reader: Reader,
    inbox: UnboundedReceiver<Command>,
    access: &Access,
    subnet: Option<Subnet>,
) {
    let executor = match Executor::new() {
        Ok(executor) => executor,
        Err(error) => return reader.fail(error),
    };
    let reader = RefCell::new(reader);
    executor.block_on(async {
        tokio::select! {
            () = attend(&reader, inbox) => {}
            () = session::read_for_ever(&reader, access, subnet) => {}
        }
    });
}

/// Serves the caller and keeps the time, until the watcher is closed.
async fn attend(reader: &RefCell<Reader>, mut inbox: UnboundedReceiver<Command>) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            command = inbox.recv() => match command {
                Some(Command::Want(demand)) => {
                    reader.borrow_mut().step(|follower, _| follower.story.want(demand));
                }
                Some(Command::Close) | None => return,
            },
            _ = ticks.tick() => reader.borrow_mut().tick(),
        }
    }
}

struct Reader {
    follower: Follower,
    status: Arc<Mutex<Option<Status>>>,
    feed: Feed,
    /// Where [`open`] waits, while it does.
    opened: Option<mpsc::Sender<Result<(), Error>>>,
    /// The time for which we have listened. It counts ticks, and none while we are busy, so that
    /// a reader that was suspended or slow does not take its own deafness for the watchers' death.
    now: Duration,
    is_busy: bool,
    malformed: Malformed,
}

/// The messages that were skipped. Each warning doubles the time until the next.
#[derive(Default)]
struct Malformed {
    count: u64,
    untold: Option<String>,
    warn_at: Duration,
    quiet: Duration,
}

impl Reader {
    /// Gives the follower something to handle, and passes on what it has to tell.
    fn step<T>(&mut self, handle: impl FnOnce(&mut Follower, Duration) -> T) -> T {
        let result = handle(&mut self.follower, self.now);
        *lock(&self.status) = Some(self.current_status());
        let updates = std::mem::take(&mut self.follower.story.updates);
        if !updates.is_empty() {
            (updates.into_iter()).for_each(|update| self.feed.send(update));
            while !self.feed.flush() {
                // A caller holds the lock for a moment, and there is no SA here to keep waiting.
                thread::sleep(Duration::from_micros(50));
            }
        }
        // A daemon asks at once whether its source is simulated.
        if (self.follower.is_simulated().is_some() || self.now >= OPENING)
            && let Some(opened) = self.opened.take()
        {
            let _ = opened.send(Ok(()));
        }
        result
    }

    fn tick(&mut self) {
        if !self.is_busy {
            self.now += TICK;
        }
        let malformed = &mut self.malformed;
        if let Some(last) = malformed.untold.take_if(|_| self.now >= malformed.warn_at) {
            malformed.quiet = (2 * malformed.quiet).clamp(TICK, MAX_QUIET);
            malformed.warn_at = self.now + malformed.quiet;
            self.follower.story.warn(Diagnostic::new(
                DiagnosticKind::Nats,
                format!("malformed messages skipped: {} ({last})", malformed.count),
                "let only the watchers publish on these subjects",
            ));
        }
        self.step(Follower::handle_tick);
    }

    fn skip(&mut self, subject: &str, cause: impl ToString) {
        // A parser's error can quote the whole message.
        let last = format!("the last on {subject:.200}: {:.200}", cause.to_string());
        self.malformed.untold = Some(escaped(last).to_string());
        self.malformed.count += 1;
    }

    /// Fails [`open`], if that still waits and should not wait for this. Otherwise it is a warning.
    fn fail(&mut self, error: Error) {
        match self.opened.take_if(|_| !error.waiting_can_help()) {
            Some(opened) => _ = opened.send(Err(error)),
            None => self.step(|follower, _| follower.handle_disconnected((&error).into())),
        }
    }

    fn current_status(&self) -> Status {
        let (origin, synced) = (&self.follower.story.origin, self.follower.story.is_synced());
        let mut port = LocalPort::new(origin.device.clone(), Some(origin.port), Role::Watching);
        (port.subscribed, port.synced) = (synced, synced);
        port.stall = (!synced).then(|| self.follower.trouble(self.now));
        let mut status = Status::default();
        status.ports.push(port);
        (status.elected, status.subscribed, status.synced) = (true, synced, synced);
        status.simulated = self.follower.is_simulated().unwrap_or(false);
        status.malformed = self.malformed.count;
        status
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        *lock(&self.status) = None;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
