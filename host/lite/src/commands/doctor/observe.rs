//! Runs the watcher in three steps: subscribing, fetching the cables, and probing.

use std::mem;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use ibwatch_client::{
    Diagnostic, DiagnosticKind, Error, Event, Interest, Kind, LocalPort, Message, Origin, Packet,
    Role, SmKey, Status, Traps,
};
use sa_core::event::Stall;
use sa_core::port::{LinkState, PortState};

use super::fabric::Survey;
use super::probes;
use crate::capture::BACKLOG;
use crate::failure::Result;
use crate::session::{Plan, Session};
use crate::shutdown::{self, Shutdown};

/// Much of what is awaited comes with no event, so it is looked for this often.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How soon a silent port is probed again.
const PROBE_INTERVAL: Duration = Duration::from_millis(400);
/// A probed port has this fraction of the timeout to answer.
const PROBE_TIMEOUT_DIVISOR: u32 = 5;
/// The most datagrams in a report.
const MAX_CAPTURED: usize = 100_000;

#[derive(Default)]
pub(super) struct Observations {
    /// As it was after the first step, which is also where `events` end.
    pub(super) status: Status,
    events: Vec<Event>,
    diagnostics: Vec<Diagnostic>,
    surveys: Vec<Survey>,
    pub(super) timeout: Duration,
    pub(super) has_key: bool,
}

impl Observations {
    /// The port's `subscribed`, `subscription_refused` and `synced` events.
    pub(super) fn events<'a>(&'a self, port: &'a LocalPort) -> impl Iterator<Item = &'a Kind> {
        let events = self.events.iter();
        events.filter_map(|event| is_at(&event.origin, port).then_some(&event.kind))
    }

    pub(super) fn diagnostic(&self, port: &LocalPort, kind: DiagnosticKind) -> Option<&Diagnostic> {
        let mut all = self.diagnostics.iter();
        all.find(|one| {
            (one.kind, one.device.as_ref(), one.port) == (kind, Some(&port.device), port.port)
        })
    }

    pub(super) fn survey(&self, port: &LocalPort) -> Option<&Survey> {
        let mut surveys = self.surveys.iter();
        surveys.find(|survey| is_at(&survey.origin, port))
    }

    fn keep(&mut self, message: Message) {
        match message {
            Message::Event(event) => {
                if matches!(
                    event.kind,
                    Kind::Subscribed { .. }
                        | Kind::SubscriptionRefused { .. }
                        | Kind::Synced { .. }
                ) {
                    self.events.push(event);
                }
            }
            Message::Diagnostic(diagnostic) => self.diagnostics.push(diagnostic),
            _ => {}
        }
    }
}

/// A watcher, and its tap.
pub(super) struct Observer {
    session: Session,
    tap: Receiver<Packet>,
    /// The writer of `--pcap`.
    recorder: Option<SyncSender<Packet>>,
    captured: Vec<Packet>,
    max_captured: usize,
    has_key: bool,
}

impl Observer {
    pub(super) fn open(mut plan: Plan, shutdown: &Shutdown, captures: bool) -> Result<Self, Error> {
        let (sender, tap) = mpsc::sync_channel(BACKLOG);
        let recorder = plan.options.tap.replace(sender);
        let has_key = plan.options.sm_key != SmKey::default();
        Ok(Self {
            session: plan.open(shutdown)?,
            tap,
            recorder,
            captured: Vec::new(),
            max_captured: if captures { MAX_CAPTURED } else { 0 },
            has_key,
        })
    }

    /// Each step ends when it has its data, or at its timeout.
    pub(super) fn observe(&mut self, interest: Interest) -> Result<Observations> {
        let mut observations = self.subscribe(interest)?;
        let ports = &observations.status.ports;
        if ports.iter().any(|port| surveyable(port).is_some()) {
            self.fetch_cables()?;
        }
        for port in ports {
            if let Some(state) = surveyable(port) {
                let mut survey = self.read_roster(&origin_of(port))?;
                self.probe(&mut survey, state)?;
                observations.surveys.push(survey);
            }
        }
        Ok(observations)
    }

    /// Unsubscribes, and returns the captured datagrams.
    pub(super) fn finish(&mut self) -> Vec<Packet> {
        shutdown::close(&self.session);
        self.read_tap(&mut |_| {});
        // The session's drop waits for the recorder, which ends when its sender is gone.
        self.recorder = None;
        mem::take(&mut self.captured)
    }

    fn subscribe(&mut self, interest: Interest) -> Result<Observations> {
        let start = Instant::now();
        self.session.register(interest)?;
        let mut observations = Observations {
            timeout: self.session.timeout,
            has_key: self.has_key,
            ..Observations::default()
        };
        loop {
            observations.status = self.session.status()?;
            let done = is_complete(&observations.status) || start.elapsed() >= self.session.timeout;
            let wait = if done { Duration::ZERO } else { POLL_INTERVAL };
            self.read_messages(wait, &mut |message| observations.keep(message))?;
            self.read_tap(&mut |_| {});
            if done {
                return Ok(observations);
            }
        }
    }

    fn fetch_cables(&mut self) -> Result<()> {
        let start = Instant::now();
        self.session
            .register(Interest::traps(Traps::default()).with_cables())?;
        while self.session.wait_synced(POLL_INTERVAL).is_err()
            && start.elapsed() < self.session.timeout
        {
            self.read_messages(Duration::ZERO, &mut drop)?;
            self.read_tap(&mut |_| {});
        }
        Ok(())
    }

    fn read_roster(&mut self, origin: &Origin) -> Result<Survey> {
        loop {
            // The roster can be read only while no event is queued.
            self.read_messages(Duration::ZERO, &mut drop)?;
            let survey = self
                .session
                .with_roster(|roster| Survey::new(origin.clone(), roster));
            if let Some(survey) = survey {
                return Ok(survey);
            }
        }
    }

    fn probe(&mut self, survey: &mut Survey, ours: &PortState) -> Result<()> {
        let Survey { ports, probed, .. } = survey;
        let sample = probes::sample(ports, ours);
        if sample.is_empty() {
            return Ok(());
        }
        self.read_tap(&mut |_| {});
        let interest = Interest::ports(&sample)?.with_heartbeat(PROBE_INTERVAL);
        let registration = self.session.register(interest)?;
        let probe_timeout = self.session.timeout / PROBE_TIMEOUT_DIVISOR;
        let mut last_new_port = Instant::now();
        while last_new_port.elapsed() < probe_timeout {
            self.read_messages(POLL_INTERVAL, &mut drop)?;
            let before = probed.len();
            self.read_tap(&mut |packet| probes::record(probed, ports, ours, packet));
            if probed.len() > before {
                last_new_port = Instant::now();
            }
            let adapters = probed.iter().filter(|one| !ports[one.index].is_switch());
            if adapters.count() >= sample.len() && probed.iter().all(|one| one.round_trip.is_some())
            {
                break;
            }
        }
        Ok(self.session.unregister(registration)?)
    }

    /// Waits at most `wait` for a message, and takes all that are queued.
    fn read_messages(&self, mut wait: Duration, take: &mut dyn FnMut(Message)) -> Result<()> {
        while let Some(message) = self.session.wait(Some(wait))? {
            wait = Duration::ZERO;
            take(message);
        }
        Ok(())
    }

    fn read_tap(&mut self, inspect: &mut dyn FnMut(&Packet)) {
        while let Ok(packet) = self.tap.try_recv() {
            inspect(&packet);
            if self.captured.len() < self.max_captured {
                self.captured.push(packet.clone());
            }
            if let Some(recorder) = &self.recorder {
                // A recorder that has failed has said so.
                _ = recorder.try_send(packet);
            }
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.finish();
    }
}

pub(super) fn is_active(port: &LocalPort) -> bool {
    let state = port.state.as_ref();
    state.is_some_and(|state| state.link == LinkState::Active)
}

pub(super) fn stall_of(port: &LocalPort) -> Option<Stall> {
    match port.stall.as_ref()?.kind {
        DiagnosticKind::Stalled(stall) => Some(stall),
        _ => None,
    }
}

/// Only for an open port, which always has a number.
pub(super) fn origin_of(port: &LocalPort) -> Origin {
    Origin {
        device: port.device.clone(),
        port: port.port.unwrap_or_default(),
    }
}

fn is_at(origin: &Origin, port: &LocalPort) -> bool {
    origin.device == port.device && Some(origin.port) == port.port
}

/// Whether waiting longer would show no more.
fn is_complete(status: &Status) -> bool {
    let is_settled = |port: &LocalPort| match (stall_of(port), &port.role) {
        (Some(Stall::WrongKey | Stall::AllRefused(_)), _) => true,
        (_, Role::Watching) => port.synced && (port.census.is_some() || port.restricted),
        _ => port.manager.is_some() || port.restricted,
    };
    let mut active = status.ports.iter().filter(|port| is_active(port));
    status.elected && active.all(is_settled)
}

/// The state of a port from which the whole subnet can be seen.
fn surveyable(port: &LocalPort) -> Option<&PortState> {
    let state = port.state.as_ref()?;
    let is_full_member = state.partitions.management()?.pkey.is_full();
    (port.role == Role::Watching && port.synced && !port.restricted && is_full_member)
        .then_some(state)
}
