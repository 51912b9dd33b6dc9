//! From the bytes of an agent's stream to updates, over any number of connections. No I/O.

use std::mem::discriminant;
use std::time::{Duration, SystemTime};

use dpu_firmware::{News, Receiver, StreamError};
use sa_core::event::{self as core, EventKind};

use super::Bookmark;
use crate::event::GapCause;
use crate::source::convert::Converter;
use crate::source::relay::{Envelope, Profile, Snapshot};
use crate::source::{Answers, Update};
use crate::{Diagnostic, DiagnosticKind, Event, Kind, Options, Origin, Roster};

/// The facts about a DPU agent.
pub const PROFILE: Profile = Profile {
    name: "the DPU agent",
    kind: DiagnosticKind::Agent,
    trap_remedy: "start ibwatch-dpu with --trap or --vendor",
    probe_remedy: "start ibwatch-dpu with --probe; a heartbeat needs a local port",
    finds_incidents: false,
    first_pause: Duration::from_millis(10),
    // The agent sends a heartbeat each second.
    max_silence: Some(Duration::from_secs(5)),
    tick: None,
};

/// Keeps its place in an agent's stream from one connection to the next.
///
/// The agent's `synced` events may be long past when they arrive, so they are not passed on.
/// Its heartbeat says whether it is synced now, and comes only when the reader has caught up.
#[derive(Debug)]
pub struct Decoder {
    receiver: Receiver,
    converter: Converter,
    /// Where the first registration that wants events is to begin.
    bookmark: Option<Bookmark>,
    /// The agent's port; `None` until an agent has answered.
    origin: Option<Origin>,
    /// The rows and events since the last hello or overrun, until the next heartbeat.
    snapshot: Option<Roster>,
    /// The last heartbeat, unless a gap has opened since.
    status: dpu_firmware::Status,
    stall: Option<core::Stall>,
    /// For how long the agent has been blind since the last heartbeat that was synced.
    blind: Duration,
    is_lost: bool,
    answers: Vec<(u32, Answers)>,
}

impl Decoder {
    /// Uses the `names` and `bookmark` of `options`.
    pub fn new(options: &Options) -> Self {
        Self {
            receiver: options.bookmark.map(Bookmark::open).unwrap_or_default(),
            converter: Converter::new(&options.names, false)
                .with_pattern(options.name_pattern.clone()),
            bookmark: options.bookmark,
            origin: None,
            snapshot: None,
            status: Default::default(),
            stall: None,
            blind: Duration::ZERO,
            is_lost: false,
            answers: Vec::new(),
        }
    }

    /// What to send on each new connection.
    pub fn request(&mut self) -> dpu_firmware::frame::Encoded {
        self.receiver.request()
    }

    /// Goes back to the bookmark, so that the next connection brings the agent's events again.
    /// Says whether any had been read.
    pub fn rewind(&mut self, out: &mut Vec<Update>) -> bool {
        let Some(origin) = self.origin.take() else {
            return false;
        };
        self.receiver = self.bookmark.map(Bookmark::open).unwrap_or_default();
        out.push(Update::StartOver(origin));
        true
    }

    /// The agent cannot be reached. A connection that merely broke loses nothing.
    pub fn lose_agent(&mut self, silent_for: Duration, out: &mut Vec<Update>) {
        if !std::mem::replace(&mut self.is_lost, true) {
            self.open_gap(GapCause::AgentLost, silent_for, out);
        }
    }

    /// Takes bytes, and says whether there was more among them than a hello.
    pub fn handle_bytes(
        &mut self,
        bytes: &[u8],
        out: &mut Vec<Update>,
    ) -> Result<bool, StreamError> {
        let mut has_progress = false;
        for &byte in bytes {
            if let Some(news) = self.receiver.push(byte).transpose()? {
                has_progress |= !matches!(news, News::Hello { .. });
                self.handle_news(news, out);
            }
        }
        Ok(has_progress)
    }

    /// The answers to questions that have come since the last call, each with its id.
    pub fn take_answers(&mut self) -> Vec<(u32, Answers)> {
        std::mem::take(&mut self.answers)
    }

    /// Whether the agent's last heartbeat said that it takes questions; `None` if none holds.
    pub fn answers_questions(&self) -> Option<bool> {
        let has_heartbeat = self.origin.is_some() && self.snapshot.is_none() && !self.is_lost;
        has_heartbeat.then_some(self.status.answers_questions)
    }

    /// What the agent is waiting for.
    pub fn stall(&self) -> Option<Diagnostic> {
        let Origin { device, port } = self.origin.clone()?;
        Some(Diagnostic::from(self.stall?).at(device, Some(port)))
    }

    fn handle_news(&mut self, news: News, out: &mut Vec<Update>) {
        let now = SystemTime::now();
        match news {
            News::Hello { agent, restarted } => {
                let origin = Origin {
                    device: agent.device.into(),
                    port: agent.port,
                };
                if restarted {
                    // A reader that began at a bookmark has missed the end of the old run too.
                    self.origin.get_or_insert(origin.clone());
                    self.open_gap(GapCause::AgentRestarted, Duration::ZERO, out);
                }
                (self.origin, self.snapshot) = (Some(origin), Some(Roster::for_relay()));
            }
            News::Lost(count) => {
                out.extend(self.new_event(Kind::lost(count)).map(Update::Event));
                self.open_gap(GapCause::Overflow, Duration::ZERO, out);
                self.snapshot = Some(Roster::for_relay());
            }
            News::Event { time, event } => {
                let time = time.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
                self.handle_event(time.unwrap_or(now), &event, out);
            }
            News::Heartbeat(status) => self.handle_heartbeat(status, out),
            News::Answer {
                id,
                answer,
                sees_everything,
            } => {
                let answers = Answers::new(vec![answer.into()], sees_everything);
                self.answers.push((id, answers));
            }
            other => {
                if let Some(row) = other.row() {
                    self.handle_event(now, &row.into(), out);
                }
            }
        }
    }

    fn handle_event(&mut self, time: SystemTime, event: &core::Event, out: &mut Vec<Update>) {
        match event.kind {
            EventKind::Synced { blind, .. } => {
                return self.blind = self.blind.saturating_add(blind);
            }
            EventKind::Gap(_) => (self.status.synced, self.status.subscription) = (false, None),
            _ => {}
        }
        let Some(origin) = &self.origin else { return };
        for mut event in self.converter.events(origin, time, event) {
            event.bookmark = Some(Bookmark::of(&self.receiver));
            let is_row = event.kind.is_row();
            if let Some(snapshot) = &mut self.snapshot {
                snapshot.apply(&event);
            }
            if !is_row || self.snapshot.is_none() {
                out.push(Update::Event(event));
            }
        }
    }

    fn handle_heartbeat(&mut self, status: dpu_firmware::Status, out: &mut Vec<Update>) {
        self.is_lost = false;
        let stall = std::mem::replace(&mut self.stall, status.stall);
        if stall.as_ref().map(discriminant) != self.stall.as_ref().map(discriminant) {
            out.extend(self.stall().map(Update::Diagnostic));
        }
        let is_first = self.snapshot.is_some();
        if is_first {
            // The ring's gaps were before this reader's time, or within a gap of its own.
            self.blind = Duration::ZERO;
        }
        let before = std::mem::replace(&mut self.status, status.clone());
        let subscription = status.subscription.clone();
        let subscription =
            subscription.filter(|_| is_first || before.subscription != status.subscription);
        let subscribed =
            subscription.map(|(sm_lid, traps)| EventKind::Subscribed { sm_lid, traps });
        let subscribed = subscribed.and_then(|kind| Kind::from_core(&kind.into()));
        let sync = match (before.synced && !is_first, status.synced) {
            (true, true) if before.restricted == status.restricted => None,
            (_, true) => Some(Kind::Synced {
                ports: 0,
                changes: 0,
                blind: std::mem::take(&mut self.blind),
                restricted: status.restricted,
            }),
            (true, false) => Some(Kind::gap(GapCause::Other("other".into()))),
            (false, false) => None,
        };
        let kinds = subscribed.into_iter().chain(sync);
        let events: Vec<_> = kinds.filter_map(|kind| self.new_event(kind)).collect();
        let Some(mut roster) = self.snapshot.take() else {
            return out.extend(events.into_iter().map(Update::Event));
        };
        events.iter().for_each(|event| roster.apply(event));
        let mut snapshot = Snapshot::new(roster);
        (snapshot.warns_early, snapshot.envelope) = (status.warns_early, self.envelope());
        snapshot.keeps_cables = status.has_cables;
        snapshot.lacks_counters = !status.reads_counters;
        out.push(Update::Snapshot(snapshot.into()));
    }

    /// The gap is reported even if one is open, because its cause is new.
    fn open_gap(&mut self, cause: GapCause, silent_for: Duration, out: &mut Vec<Update>) {
        self.status = Default::default();
        if let Some(gap) = self.new_event(Kind::gap(cause.clone())) {
            out.extend([Update::Event(gap), Update::LinkLost { cause, silent_for }]);
        }
    }

    fn new_event(&self, kind: Kind) -> Option<Event> {
        let origin = self.origin.as_ref()?;
        Some(self.envelope().wrap(SystemTime::now(), origin, kind))
    }

    fn envelope(&self) -> Envelope {
        Envelope {
            bookmark: Some(Bookmark::of(&self.receiver)),
            ..Envelope::default()
        }
    }
}
