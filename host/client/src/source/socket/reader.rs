//! The thread that reads a daemon's stream, and connects again when that ends.

use std::net::Shutdown;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::connection::{Connection, accepted};
use super::handle::{Command, Handle, Shared, lock};
use super::mirror::Mirror;
use super::{Reply, Request, SILENCE, Trouble};
use crate::event::{GapCause, UnknownCause};
use crate::source::{Feed, Update};
use crate::{Diagnostic, DiagnosticKind, Error, Options, Reachability, State, Target, Text};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long the SA has to speak of listed ports that the daemon does not know.
const LOOKUP_TIME: Duration = Duration::from_secs(30);

pub(super) fn start(path: &Path, options: Options, feed: Feed) -> Result<Handle, Error> {
    let mut connection = Connection::open(path)?;
    let Reply::Hello {
        journal, simulated, ..
    } = connection.reply(SILENCE)?
    else {
        return Err(connection.garbled());
    };
    let mirror = Mirror::new(simulated, options.after, options.remembered);
    let (commands, inbox) = mpsc::channel();
    let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
    let shared = Arc::new(Shared {
        path: path.into(),
        commands,
        bell: eventfd(0, flags).map_err(std::io::Error::from)?,
        status: Mutex::new(mirror.status(None)),
        asking: Mutex::new(Some(Vec::new())),
    });
    let reader = Reader {
        shared: shared.clone(),
        inbox,
        feed,
        mirror,
        journal,
        new_journal: None,
        simulated,
        connection: Some(connection),
        has_begun: false,
        due: Instant::now(),
        pause: FIRST_PAUSE,
        is_looking_up: false,
        stall: None,
    };
    let thread = thread::Builder::new().name("ibwatch-socket".into());
    let thread = Mutex::new(Some(thread.spawn(move || reader.run())?));
    Ok(Handle { shared, thread })
}

struct Reader {
    shared: Arc<Shared>,
    inbox: mpsc::Receiver<Command>,
    feed: Feed,
    mirror: Mirror,
    /// The journal that the mirror's sequence number is of, and that of the present connection.
    journal: String,
    new_journal: Option<String>,
    simulated: bool,
    connection: Option<Connection>,
    /// Whether the stream has been asked for, which waits until something is wanted.
    has_begun: bool,
    /// When to connect again, or to give up on a silent connection.
    due: Instant,
    pause: Duration,
    is_looking_up: bool,
    stall: Option<Diagnostic>,
}

impl Reader {
    fn run(mut self) {
        while self.obey() {
            if let Err(error) = self.read() {
                if let Error::Failed(reason) = error {
                    return self.feed.send(Update::Failed(reason));
                }
                self.disconnect(&error);
            }
            self.settle();
            self.sleep();
        }
    }

    /// Carries out the commands, and says whether to go on.
    fn obey(&mut self) -> bool {
        let _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
        while let Ok(command) = self.inbox.try_recv() {
            match command {
                Command::Stop => return false,
                Command::Demand(demand) => {
                    if !demand.is_empty() && !std::mem::replace(&mut self.has_begun, true) {
                        self.ask_for_stream();
                    }
                    self.mirror.want(demand);
                }
                Command::Verdicts(guids, (answers, sees_all)) => {
                    self.is_looking_up = false;
                    for (guid, answer) in guids.into_iter().zip(answers) {
                        let (state, cause) = match answer {
                            Reachability::Reachable => (State::Up, UnknownCause::Refused),
                            Reachability::Unreachable if sees_all => {
                                (State::Down, UnknownCause::Refused)
                            }
                            Reachability::Unreachable => (State::Unknown, UnknownCause::Partition),
                            Reachability::Unknown => (State::Unknown, UnknownCause::Refused),
                        };
                        self.mirror.judge(guid, state, cause);
                    }
                }
            }
        }
        true
    }

    fn ask_for_stream(&mut self) {
        self.due = Instant::now() + SILENCE;
        let (after, journal) = (self.mirror.seq, Some(self.journal.clone()));
        (self.connection.iter()).for_each(|open| {
            open.send(&Request::Watch {
                after,
                journal: journal.clone(),
                full: false,
            })
        });
    }

    /// Takes in what one read gives. While the watcher has no room, the rest waits in the daemon.
    fn read(&mut self) -> Result<(), Error> {
        if !self.has_begun || !self.feed.has_room() {
            return Ok(());
        }
        let is_due = Instant::now() >= self.due;
        let Some(mut connection) = self.connection.take() else {
            if is_due {
                self.connection = Some(Connection::open(&self.shared.path)?);
                self.ask_for_stream();
            }
            return Ok(());
        };
        let mut input = [PollFd::new(&connection.stream, PollFlags::IN)];
        if poll(&mut input, Some(&Timespec::default())) == Ok(1) {
            connection.receive()?;
            self.due = Instant::now() + SILENCE;
        } else if is_due {
            return Err(connection.silent());
        }
        while let Some(line) = connection.line() {
            if line.starts_with(br#"{"reply":"#) {
                let reply = serde_json::from_slice(line).map_err(|_| connection.garbled())?;
                self.take_reply(accepted(reply)?)?;
            } else {
                match serde_json::from_slice(line) {
                    Ok(event) => self.mirror.take(event),
                    Err(_) => self.mirror.lose(1),
                }
                // So that a `synced` keeps its place among the events.
                self.settle_mirror();
            }
        }
        self.connection = Some(connection);
        Ok(())
    }

    fn take_reply(&mut self, reply: Reply) -> Result<(), Error> {
        match reply {
            Reply::Hello { simulated, .. } if simulated != self.simulated => {
                let cause = "a simulated daemon and a real one have used the same socket";
                return Err(Error::Failed(cause.into()));
            }
            Reply::Hello { journal, .. } => self.new_journal = Some(journal),
            Reply::Missed { count } => {
                self.mirror.interrupt(&GapCause::Overflow);
                match count {
                    Some(count) => self.mirror.lose(count),
                    None => self.complain(
                        "the daemon has another journal, so the events in between are gone",
                        "the state of every port is still put right",
                    ),
                }
            }
            Reply::State { .. } => self.mirror.begin_state(),
            Reply::Live { seq, trouble } => {
                self.journal = self
                    .new_journal
                    .take()
                    .unwrap_or(std::mem::take(&mut self.journal));
                self.pause = FIRST_PAUSE;
                self.mirror.go_live(seq);
                self.take_trouble(trouble);
                self.settle_mirror();
            }
            Reply::Alive { trouble, .. } => self.take_trouble(trouble),
            _ => {}
        }
        Ok(())
    }

    fn take_trouble(&mut self, trouble: Option<Trouble>) {
        match trouble {
            Some(Trouble { message, remedy }) => {
                self.complain(&format!("the daemon is waiting: {message}"), &remedy);
            }
            None => self.stall = None,
        }
    }

    fn disconnect(&mut self, error: &Error) {
        self.connection = None;
        self.mirror.interrupt(&GapCause::DaemonLost);
        // A connection that ends is worth no word if the next one works.
        if self.pause > FIRST_PAUSE
            && self
                .stall
                .as_ref()
                .is_none_or(|stall| stall.remedy != RETRYING)
        {
            self.complain(&error.to_string(), RETRYING);
        }
        self.due = Instant::now() + self.pause;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
    }

    /// Says it, unless it was the last thing said.
    fn complain(&mut self, message: &str, remedy: &str) {
        let stall = Diagnostic::new(
            DiagnosticKind::Daemon,
            Text::from(message),
            Text::from(remedy),
        );
        if self.stall.replace(stall.clone()).as_ref() != Some(&stall) {
            self.mirror.updates.push(Update::Diagnostic(stall));
        }
    }

    fn settle_mirror(&mut self) {
        if self.is_looking_up {
            return;
        }
        let guids = self.mirror.settle();
        if !guids.is_empty() {
            // On another thread, so that events keep coming.
            let shared = self.shared.clone();
            let lookup = thread::Builder::new()
                .name("ibwatch-lookup".into())
                .spawn(move || {
                    let targets: Vec<_> = guids.iter().copied().map(Target::Guid).collect();
                    let answers = shared.reachable(&targets, None, LOOKUP_TIME);
                    shared.send(Command::Verdicts(guids, answers));
                });
            self.is_looking_up = lookup.is_ok();
        }
    }

    fn settle(&mut self) {
        self.settle_mirror();
        *lock(&self.shared.status) = self.mirror.status(self.stall.as_ref());
        (self.mirror.updates.drain(..)).for_each(|update| self.feed.send(update));
    }

    fn sleep(&mut self) {
        let is_reading = self.has_begun && self.feed.has_room();
        let timeout = match self.feed.flush() {
            false => Some(Duration::from_millis(1)),
            true => is_reading.then(|| self.due.saturating_duration_since(Instant::now())),
        };
        let mut sources = vec![PollFd::new(&self.shared.bell, PollFlags::IN)];
        let connection = self.connection.iter().filter(|_| is_reading);
        sources.extend(connection.map(|open| PollFd::new(&open.stream, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let _interrupted = poll(&mut sources, timeout.as_ref());
    }
}

const RETRYING: &str = "it is tried again every second; `systemctl status ibwatch` may say why";

impl Drop for Reader {
    fn drop(&mut self) {
        let asking = lock(&self.shared.asking).take();
        for stream in asking.iter().flatten().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
