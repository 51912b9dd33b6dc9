//! From the lines of a daemon's stream to updates, over any number of connections. No I/O.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use super::connection::accepted;
use super::{Reply, Request, Trouble};
use crate::compact::CollectTree;
use crate::event::GapCause;
use crate::source::Update;
use crate::source::relay::{Envelope, Profile, Snapshot};
use crate::{Diagnostic, DiagnosticKind, Error, Event, Kind, Options, Origin, Roster};

/// The facts about a daemon.
pub const PROFILE: Profile = Profile {
    name: "the daemon",
    kind: DiagnosticKind::Daemon,
    trap_remedy: "choose its traps under [fabric] in its configuration",
    probe_remedy: "set probe or heartbeat in its configuration, and its suspects are passed on",
    finds_incidents: true,
    first_pause: Duration::from_millis(50),
    max_silence: Some(super::SILENCE),
    tick: None,
};

/// Why a connection cannot be read further.
#[derive(Debug)]
#[non_exhaustive]
pub enum StreamEnd {
    /// A reply is not JSON.
    Garbled,
    /// The daemon has refused.
    Refused(Error),
    /// A simulated daemon and a real one have used the same socket.
    OtherFabric,
    /// The daemon's last state no longer covers the subnets that it watches. Connect again.
    StateIsPartial,
}

/// Which part of its stream the daemon is sending.
#[derive(Debug, Default)]
enum Part {
    #[default]
    Past,
    State(Box<Snapshot>),
    Live,
}

/// Keeps its place in a daemon's journal from one connection to the next.
#[derive(Debug, Default)]
pub struct Decoder {
    part: Part,
    /// The last event that has been read, and the journal that has it under that number.
    seq: Option<u64>,
    journal: Option<String>,
    /// That of the present connection.
    hello_journal: Option<String>,
    simulated: Option<bool>,
    /// The daemon's watching ports that have been seen.
    origins: BTreeSet<Origin>,
    /// Those that the last state showed as subscribed, and any since; `None` if the state was empty.
    subscribed: Option<BTreeSet<Origin>>,
    stall: Option<Diagnostic>,
}

impl Decoder {
    /// Begins at the `after` and `journal` of `options`.
    pub fn new(options: &Options) -> Self {
        Self {
            seq: options.after,
            journal: options.journal.clone(),
            ..Self::default()
        }
    }

    /// What to send on each new connection.
    pub fn request(&mut self) -> Request {
        self.part = Part::Past;
        Request::Watch {
            after: self.seq,
            journal: self.journal.clone(),
            full: true,
        }
    }

    /// The connection has ended.
    pub fn disconnect(&mut self, silent_for: Duration, out: &mut Vec<Update>) {
        let cause = GapCause::DaemonLost;
        out.push(Update::LinkLost { cause, silent_for });
    }

    /// Takes one line, without its ending.
    pub fn handle_line(&mut self, line: &[u8], out: &mut Vec<Update>) -> Result<(), StreamEnd> {
        if line.starts_with(br#"{"reply":"#) {
            let reply = serde_json::from_slice(line).or(Err(StreamEnd::Garbled))?;
            return self.handle_reply(reply, out);
        }
        match serde_json::from_slice(line) {
            Ok(event) => self.handle_event(event, out),
            Err(_) => {
                self.report_lost(1, out);
                Ok(())
            }
        }
    }

    /// Takes a line that is an event.
    pub fn handle_event(
        &mut self,
        mut event: Event,
        out: &mut Vec<Update>,
    ) -> Result<(), StreamEnd> {
        match &mut self.part {
            Part::State(snapshot) => {
                snapshot.roster.apply(&event);
                return Ok(());
            }
            // It belongs to no view.
            Part::Past if event.kind.is_finding() => {}
            Part::Past if self.origins.insert(event.origin.clone()) => {
                // What is being replayed is not the present.
                let gap = Kind::gap(GapCause::DaemonLost);
                out.push(Update::Event(self.envelope().wrap(
                    event.time,
                    &event.origin,
                    gap,
                )));
            }
            Part::Past => {}
            Part::Live => self.check_state_covers(&event)?,
        }
        (self.seq, event.journal_seq) = (Some(event.seq), Some(event.seq));
        match (&self.part, &event.kind) {
            (Part::Past, Kind::Subscribed { .. } | Kind::Synced { .. }) => {}
            _ => out.push(Update::Event(event)),
        }
        Ok(())
    }

    /// A state leaves out a saved subnet that no port watches yet, or else has nothing but such
    /// subnets. When a port takes one up, the stream does not repeat its rows.
    fn check_state_covers(&mut self, event: &Event) -> Result<(), StreamEnd> {
        let Some(subscribed) = &mut self.subscribed else {
            return Ok(());
        };
        let is_only_view = self.origins.iter().eq([&event.origin]);
        match &event.kind {
            Kind::Handover { from } if self.origins.remove(from) => {
                self.origins.insert(event.origin.clone());
                if subscribed.remove(from) {
                    subscribed.insert(event.origin.clone());
                }
            }
            Kind::Handover { .. } => return Err(StreamEnd::StateIsPartial),
            Kind::Subscribed { .. } if subscribed.insert(event.origin.clone()) && !is_only_view => {
                return Err(StreamEnd::StateIsPartial);
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes a line that is a reply.
    pub fn handle_reply(&mut self, reply: Reply, out: &mut Vec<Update>) -> Result<(), StreamEnd> {
        match accepted(reply).map_err(StreamEnd::Refused)? {
            Reply::Hello {
                journal, simulated, ..
            } => {
                if *self.simulated.get_or_insert(simulated) != simulated {
                    return Err(StreamEnd::OtherFabric);
                }
                self.journal.get_or_insert_with(|| journal.clone());
                self.hello_journal = Some(journal);
            }
            Reply::Missed { count } => {
                self.part = Part::Past;
                let (cause, silent_for) = (GapCause::Overflow, Duration::ZERO);
                out.push(Update::LinkLost { cause, silent_for });
                match count {
                    Some(count) => self.report_lost(count, out),
                    None => out.push(Update::Diagnostic(Diagnostic::new(
                        DiagnosticKind::Daemon,
                        "the daemon has another journal, so the events in between are gone",
                        "the state of every port is still put right",
                    ))),
                }
            }
            Reply::State { full, health, .. } => {
                let mut snapshot = Snapshot::new(Roster::for_relay());
                (snapshot.has_incidents, snapshot.judges_health) = (full, health);
                self.part = Part::State(snapshot.into());
            }
            Reply::Live { seq, trouble } => {
                self.end_state(seq, out);
                self.handle_trouble(trouble, out);
            }
            Reply::Alive { trouble, .. } => self.handle_trouble(trouble, out),
            Reply::Stuck { parts } => {
                let warning = Diagnostic::stuck(DiagnosticKind::Daemon, "the daemon", &parts);
                out.extend(warning.map(Update::Diagnostic));
            }
            _ => {}
        }
        Ok(())
    }

    fn end_state(&mut self, seq: u64, out: &mut Vec<Update>) {
        let Part::State(mut snapshot) = std::mem::replace(&mut self.part, Part::Live) else {
            return;
        };
        self.seq = Some(seq);
        if let Some(journal) = self.hello_journal.take() {
            snapshot.is_other_journal = self.journal.as_ref() != Some(&journal);
            self.journal = Some(journal);
        }
        snapshot.envelope = self.envelope();
        let views = snapshot.roster.views();
        self.origins = views
            .clone()
            .map(|(origin, _)| origin.clone())
            .collect_tree();
        let subscribed = views.filter(|(_, view)| view.subscribed().is_some());
        let subscribed = subscribed.map(|(origin, _)| origin.clone()).collect_tree();
        self.subscribed = (!self.origins.is_empty()).then_some(subscribed);
        out.push(Update::Snapshot(snapshot));
    }

    fn handle_trouble(&mut self, trouble: Option<Trouble>, out: &mut Vec<Update>) {
        let stall = trouble.map(|Trouble { message, remedy }| {
            let message = crate::Text::from(format!("the daemon is waiting: {message}").as_str());
            Diagnostic::new(DiagnosticKind::Daemon, message, crate::Text::from(&*remedy))
        });
        if stall != self.stall {
            out.extend(stall.clone().map(Update::Diagnostic));
            self.stall = stall;
        }
    }

    fn report_lost(&self, count: u64, out: &mut Vec<Update>) {
        let origin = Origin::or_daemon(self.origins.first());
        let lost = self
            .envelope()
            .wrap(SystemTime::now(), &origin, Kind::lost(count));
        out.push(Update::Event(lost));
    }

    fn envelope(&self) -> Envelope {
        Envelope {
            simulated: self.simulated.unwrap_or(false),
            journal_seq: self.seq,
            ..Envelope::default()
        }
    }

    /// Whether the fabric is simulated; `None` until a daemon has said hello.
    pub fn is_simulated(&self) -> Option<bool> {
        self.simulated
    }

    /// The journal that the events' `journal_seq` is a number of.
    pub fn journal(&self) -> Option<&str> {
        self.journal.as_deref()
    }

    /// Why the daemon is not synced, if it has said.
    pub fn stall(&self) -> Option<&Diagnostic> {
        self.stall.as_ref()
    }
}
