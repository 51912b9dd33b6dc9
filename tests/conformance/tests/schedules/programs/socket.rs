//! A client of a daemon's socket: the real decoder and state section, and a stand-in for the wire.

use std::sync::mpsc::Sender;
use std::time::Duration;

use ibwatch_client::plumbing::{Profile, SOCKET, SocketDecoder, StreamEnd};
use ibwatch_client::socket::{Reply, Request, VERSION};
use ibwatch_client::source::{Answers, Update};
use ibwatch_client::{Guid, Options, Status};
use ibwatch_daemon::state_section;
use serde::Serialize;

use super::Shared;
use super::daemon::Daemon;
use super::watcher::Source;
use super::wire::{Closed, RETRY_PAUSE, WireState};

pub(super) struct SocketClient {
    daemon: Shared<Daemon>,
    wire: WireState,
    decoder: SocketDecoder,
    connection: Option<Connection>,
    retry_at: Duration,
}

#[derive(Clone, Copy)]
struct Connection {
    epoch: u32,
    /// The last event that has been sent.
    position: u64,
    is_full: bool,
}

enum End {
    Closed,
    /// The decoder wants a new connection, which opens no gap.
    Restart,
}

impl From<Closed> for End {
    fn from(_: Closed) -> Self {
        Self::Closed
    }
}

impl SocketClient {
    pub(super) fn new(daemon: Shared<Daemon>, wire: WireState, options: &Options) -> Self {
        Self {
            daemon,
            wire,
            decoder: SocketDecoder::new(options),
            connection: None,
            retry_at: Duration::ZERO,
        }
    }

    /// What the daemon's thread for this client does.
    fn serve(&mut self, daemon: &Daemon, out: &mut Vec<Update>) -> Result<(), End> {
        self.wire.check()?;
        if !daemon.is_running || self.connection.is_some_and(|old| old.epoch != daemon.epoch) {
            return Err(End::Closed);
        } else if self.wire.is_stalled() {
            return Ok(());
        }
        let journal = &daemon.journal;
        let mut needs_state = self.connection.is_none();
        let mut connection = match self.connection {
            Some(connection) => connection,
            None => self.greet(daemon, out)?,
        };
        if connection.position < journal.expired {
            let count = Some(journal.expired - connection.position);
            self.send(&Reply::Missed { count }, out)?;
            (connection.position, needs_state) = (journal.expired, true);
        }
        // A new connection gets the past before the state. One that was live gets the state alone.
        if !needs_state || self.connection.is_none() {
            for (_, json) in journal.after(connection.position) {
                self.send_line(json.as_bytes(), out)?;
            }
        }
        let (seq, full) = (journal.head(), connection.is_full);
        if needs_state {
            let health = full;
            self.send(&Reply::State { seq, full, health }, out)?;
            for event in state_section(daemon.sequencer.roster(), seq, true, full) {
                self.send(&event, out)?;
            }
            self.send(&Reply::Live { seq, trouble: None }, out)?;
        }
        connection.position = seq;
        self.connection = Some(connection);
        self.wire.drained();
        Ok(())
    }

    fn greet(&mut self, daemon: &Daemon, out: &mut Vec<Update>) -> Result<Connection, End> {
        let Request::Watch {
            after,
            journal,
            full,
        } = self.decoder.request()
        else {
            panic!("the decoder has not asked for the stream");
        };
        let (id, head) = (&daemon.journal.id, daemon.journal.head());
        let hello = Reply::Hello {
            v: VERSION,
            version: String::new(),
            journal: id.clone(),
            simulated: true,
        };
        self.send(&hello, out)?;
        let is_ours = journal.is_none_or(|journal| journal == *id);
        let position = after.filter(|after| is_ours && *after <= head);
        if position != after {
            self.send(&Reply::Missed { count: None }, out)?;
        }
        Ok(Connection {
            epoch: daemon.epoch,
            position: position.unwrap_or(head),
            is_full: full,
        })
    }

    fn send(&mut self, message: &impl Serialize, out: &mut Vec<Update>) -> Result<(), End> {
        self.send_line(&serde_json::to_vec(message).unwrap(), out)
    }

    fn send_line(&mut self, line: &[u8], out: &mut Vec<Update>) -> Result<(), End> {
        self.wire.carry()?;
        self.decoder
            .handle_line(line, out)
            .map_err(|end| match end {
                StreamEnd::StateIsPartial => End::Restart,
                other => panic!("{other:?}"),
            })
    }
}

impl Source for SocketClient {
    fn profile(&self) -> Option<&'static Profile> {
        Some(&SOCKET)
    }

    fn run(&mut self, now: Duration, out: &mut Vec<Update>) {
        let daemon = self.daemon.clone();
        while self.retry_at <= now
            && let Err(end) = self.serve(&daemon.borrow(), out)
        {
            self.connection = None;
            if let End::Closed = end {
                self.decoder.disconnect(Duration::ZERO, out);
                self.retry_at = now + RETRY_PAUSE;
            }
        }
    }

    fn poll_at(&self, now: Duration) -> Duration {
        Some(self.retry_at)
            .filter(|at| *at > now)
            .unwrap_or(Duration::MAX)
    }

    /// Questions have connections of their own, so they can overtake a stalled stream.
    fn ask_ports(&mut self, now: Duration, ports: &[Guid], reply: Sender<Answers>) {
        self.daemon.borrow_mut().ask(now, ports, reply);
    }

    fn status(&self, _: Duration) -> Status {
        let mut status = Status::default();
        status.elected = self.decoder.is_simulated().is_some();
        status.journal = self.decoder.journal().map(Into::into);
        status
    }
}
