//! Tells an agent's news as a local port would have. No threads, no I/O.
//!
//! The agent's `synced` events may be long past when they arrive, so they are not passed on.
//! The follower says `synced` itself, at a heartbeat: only then has it caught up.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use dpu_firmware::{Identity, News};
use sa_core::event::{self as core, EventKind, Port, State, UnknownCause};
use sa_core::id::{Guid, Lid};
use sa_core::traps::Traps;

use super::ports::Ports;
use crate::event::GapCause;
use crate::source::local::EventSender;
use crate::source::{Demand, Update};
use crate::{Diagnostic, DiagnosticKind, Event, Kind, LocalPort, Origin, Role, Status, Text};

pub(super) struct Follower {
    pub(super) outlet: EventSender,
    demand: Arc<Demand>,
    /// `None` until an agent has answered.
    view: Option<View>,
    /// Why no agent answers, while none does.
    trouble: Option<Diagnostic>,
    /// The last warning of what the agent cannot give.
    shortfall: Option<Diagnostic>,
}

/// The fabric as one port of the agent's sees it.
struct View {
    agent: Identity,
    origin: Origin,
    ports: Ports,
    /// The last heartbeat, unless something has cast doubt on it since.
    status: dpu_firmware::Status,
    stall: Option<core::Stall>,
    /// The traps of the last `subscribed` since the last gap.
    subscribed: Option<Traps>,
    /// `None` from `synced` until the next gap.
    gap: Option<Gap>,
    has_ever_synced: bool,
    /// Whether the demand has yet to be settled, and whether `synced` is to be told again then.
    is_unsettled: bool,
    has_widened: bool,
}

#[derive(Default)]
struct Gap {
    /// When the agent was last heard, if the gap is between it and us.
    since: Option<Instant>,
    /// For how long the agent itself was blind.
    blind: Duration,
    changes: u32,
}

impl Follower {
    pub(super) fn new(outlet: EventSender) -> Self {
        Self {
            outlet,
            demand: Arc::default(),
            view: None,
            trouble: None,
            shortfall: None,
        }
    }

    pub(super) fn demand(&mut self, demand: Arc<Demand>) {
        let old = std::mem::replace(&mut self.demand, demand.clone());
        let widens = !old.all_ports && demand.all_ports || !demand.ports.is_subset(&old.ports);
        self.outlet.send(Update::Applied(demand));
        if let Some(view) = &mut self.view {
            (view.is_unsettled, view.has_widened) = (true, view.has_widened || widens);
        }
        self.settle();
    }

    /// Forgets all that it has been told, in order to hear it again.
    pub(super) fn forget(&mut self) {
        if let Some(view) = self.view.take() {
            self.outlet.send(Update::StartOver(view.origin));
        }
    }

    /// The agent, which was last heard at `since`, cannot be reached.
    pub(super) fn lose_agent(&mut self, since: Instant, trouble: Diagnostic) {
        if self.trouble.replace(trouble.clone()).is_none() {
            self.outlet.send(Update::Diagnostic(trouble));
            self.open_gap(GapCause::AgentLost, since);
        }
    }

    pub(super) fn handle(&mut self, news: News) {
        if let News::Hello { agent, restarted } = news {
            return self.greet(agent, restarted);
        }
        let Some(view) = &mut self.view else { return };
        match news {
            News::Lost(count) => {
                view.ports.doubt_all();
                let lost = Event::new(view.origin.clone(), Kind::Lost { count });
                self.outlet.send(Update::Event(lost));
                self.open_gap(GapCause::Overflow, Instant::now());
            }
            News::Event { time, event } => {
                let time = time.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
                self.pass_on(time.unwrap_or_else(SystemTime::now), event);
            }
            News::Row(port, state) => self.take_row(port, state),
            News::Heartbeat(status) => self.take_heartbeat(status),
            _ => {}
        }
    }

    fn greet(&mut self, agent: Identity, restarted: bool) {
        if restarted {
            // A reader that began at a bookmark has no view yet, and has missed the old run's end.
            self.view.get_or_insert_with(|| View::new(agent));
            self.open_gap(GapCause::AgentRestarted, Instant::now());
        }
        // Another port may be on another subnet, where every port that we know would seem dead.
        let place = |agent: &Identity| (agent.device, agent.port, agent.guid);
        self.view
            .take_if(|view| place(&view.agent) != place(&agent));
        let view = self.view.get_or_insert_with(|| {
            let view = View::new(agent);
            self.outlet.send(Update::StartOver(view.origin.clone()));
            view
        });
        view.status = Default::default();
        view.ports.doubt_all();
    }

    fn open_gap(&mut self, cause: GapCause, since: Instant) {
        let Some(view) = &mut self.view else { return };
        view.go_blind().since.get_or_insert(since);
        let gap = Event::new(view.origin.clone(), Kind::Gap { cause });
        self.outlet.send(Update::Event(gap));
    }

    fn pass_on(&mut self, time: SystemTime, event: core::Event) {
        let Some(view) = &mut self.view else { return };
        let (port, state) = match event.kind {
            EventKind::PortUp(port) => (port, State::Up),
            EventKind::PortDown(port) => (port, State::Down),
            EventKind::PortUnknown(port, _) => (port, State::Unknown),
            EventKind::PortRow(port, state) => {
                view.is_unsettled = true;
                return self.take_row(port, state);
            }
            EventKind::Subscribed { sm_lid, traps } => return self.confirm(time, sm_lid, &traps),
            EventKind::Synced { blind, .. } => {
                view.gap
                    .iter_mut()
                    .for_each(|gap| gap.blind = gap.blind.saturating_add(blind));
                return;
            }
            ref other => {
                if let EventKind::Gap(_) = other {
                    view.go_blind();
                }
                return self.outlet.tell(&view.origin, time, &event);
            }
        };
        let is_wanted = wants(&self.demand, port.gid.guid());
        let earlier = view.ports.change(port, state, is_wanted);
        if is_wanted {
            let earlier = earlier.map(|(port, state)| view.difference(port, state));
            for event in earlier.iter().chain([&event]) {
                view.count(event);
                self.outlet.tell(&view.origin, time, event);
            }
        }
    }

    fn take_row(&mut self, port: Port, state: State) {
        let Some(view) = &mut self.view else { return };
        view.ports.set(port, state);
        // In a gap the rows wait, and all go together at its end.
        if view.gap.is_none() && wants(&self.demand, port.gid.guid()) {
            let row = EventKind::PortRow(port, state).into();
            self.outlet.tell(&view.origin, SystemTime::now(), &row);
        }
    }

    fn take_heartbeat(&mut self, status: dpu_firmware::Status) {
        self.trouble = None;
        if !status.synced && self.view.as_ref().is_some_and(|view| view.gap.is_none()) {
            self.open_gap(GapCause::Other("other".into()), Instant::now());
        }
        let Some(view) = &mut self.view else { return };
        let before = std::mem::replace(&mut view.stall, status.stall);
        if before.as_ref().map(discriminant) != status.stall.as_ref().map(discriminant)
            && let Some(stall) = view.stall()
        {
            self.outlet.send(Update::Diagnostic(stall));
        }
        view.status = status;
        self.settle();
    }

    /// Tells `subscribed` for those of the agent's traps that are wanted, unless that is no news.
    fn confirm(&mut self, time: SystemTime, sm_lid: Lid, held: &Traps) {
        let Some(view) = &mut self.view else { return };
        let wanted = &self.demand.traps;
        let both = (wanted.topics().chain(held.topics()))
            .filter(|topic| wanted.covers(*topic) && held.covers(*topic));
        let traps = Traps::from_topics(both).unwrap_or_default();
        if view.subscribed.replace(traps.clone()).as_ref() != Some(&traps) && !traps.is_empty() {
            let subscribed = EventKind::Subscribed { sm_lid, traps }.into();
            self.outlet.tell(&view.origin, time, &subscribed);
        }
    }

    /// Tells all that is owed, as far as the last heartbeat allows.
    fn settle(&mut self) {
        let now = SystemTime::now();
        if let Some((sm_lid, held)) =
            (self.view.as_ref()).and_then(|view| view.status.subscription.clone())
        {
            self.confirm(now, sm_lid, &held);
            let warns_early = (self.view.as_ref()).is_some_and(|view| view.status.warns_early);
            let shortfall = shortfall(&self.demand, &held, warns_early);
            if shortfall != self.shortfall {
                self.shortfall.clone_from(&shortfall);
                shortfall
                    .into_iter()
                    .for_each(|warning| self.outlet.send(Update::Diagnostic(warning)));
            }
        }
        let is_owed =
            |view: &&mut View| view.status.synced && (view.gap.is_some() || view.is_unsettled);
        let Some(view) = self.view.as_mut().filter(is_owed) else {
            return;
        };
        let absent = if view.status.complete {
            State::Down
        } else {
            State::Unknown
        };
        view.ports.judge(self.demand.ports.iter().copied(), absent);
        for (port, state) in view.ports.differences(|guid| wants(&self.demand, guid)) {
            let event = view.difference(port, state);
            view.count(&event);
            self.outlet.tell(&view.origin, now, &event);
        }
        let mut ports = 0;
        for (port, state) in view
            .ports
            .rows()
            .filter(|(port, _)| wants(&self.demand, port.gid.guid()))
        {
            ports += u32::from(state == State::Up);
            self.outlet
                .tell(&view.origin, now, &EventKind::PortRow(port, state).into());
        }
        if view.gap.is_some() || view.has_widened {
            let Gap {
                since,
                blind,
                changes,
            } = view.gap.take().unwrap_or_default();
            let blind = match view.has_ever_synced {
                true => since.map_or(blind, |since| blind.max(since.elapsed())),
                false => Duration::ZERO,
            };
            self.outlet.tell(
                &view.origin,
                now,
                &EventKind::Synced {
                    ports,
                    changes,
                    blind,
                }
                .into(),
            );
        }
        (view.has_ever_synced, view.is_unsettled, view.has_widened) = (true, false, false);
        self.outlet.send(Update::Settled);
    }

    /// The agent's port, or before any has answered one that is named by `address`.
    pub(super) fn status(&self, address: &str) -> Status {
        let mut port = LocalPort::new(address.into(), None, Role::Waiting);
        if let Some(view) = &self.view {
            port = LocalPort::new(
                view.origin.device.clone(),
                Some(view.origin.port),
                Role::Watching,
            );
            port.subscribed = view.status.subscription.is_some();
            port.synced = view.gap.is_none();
            port.stall = view.stall();
        }
        port.stall = self.trouble.clone().or(port.stall);
        Status {
            elected: true,
            subscribed: port.subscribed,
            synced: port.synced,
            ports: vec![port],
            ..Status::default()
        }
    }
}

impl View {
    fn new(agent: Identity) -> Self {
        Self {
            agent,
            origin: Origin {
                device: Text::from(agent.device),
                port: agent.port,
            },
            ports: Ports::default(),
            status: Default::default(),
            stall: None,
            subscribed: None,
            gap: Some(Gap::default()),
            has_ever_synced: false,
            is_unsettled: true,
            has_widened: false,
        }
    }

    fn go_blind(&mut self) -> &mut Gap {
        (self.status, self.subscribed) = Default::default();
        self.gap.get_or_insert_default()
    }

    fn stall(&self) -> Option<Diagnostic> {
        let Origin { device, port } = self.origin.clone();
        Some(Diagnostic::from(self.stall?).at(device, Some(port)))
    }

    /// The event for a change that was found by comparing rosters.
    fn difference(&self, port: Port, state: State) -> core::Event {
        core::Event::from(match state {
            State::Up => EventKind::PortUp(port),
            State::Down => EventKind::PortDown(port),
            State::Unknown if self.status.complete => {
                EventKind::PortUnknown(port, UnknownCause::Refused)
            }
            State::Unknown => EventKind::PortUnknown(port, UnknownCause::Partition),
        })
    }

    fn count(&mut self, change: &core::Event) {
        if let Some(gap) = &mut self.gap {
            gap.changes = gap.changes.saturating_add(change.notice.is_none().into());
        }
    }
}

fn wants(demand: &Demand, port: Guid) -> bool {
    demand.all_ports || demand.ports.contains(&port)
}

/// A reader cannot make the agent subscribe, so it must say what it will never hear of.
fn shortfall(demand: &Demand, held: &Traps, warns_early: bool) -> Option<Diagnostic> {
    let missing = demand.traps.topics().filter(|topic| !held.covers(*topic));
    let mut missing: Vec<_> = missing.map(|topic| topic.to_string()).collect();
    let others = [
        (demand.early_warning && !warns_early, "early warnings"),
        (demand.heartbeat.is_some(), "mute ports"),
        (demand.srp_targets, "SRP targets"),
    ];
    missing.extend(
        others
            .iter()
            .filter(|(lacks, _)| *lacks)
            .map(|(_, what)| what.to_string()),
    );
    (!missing.is_empty()).then(|| {
        Diagnostic::new(
            DiagnosticKind::Agent,
            format!("the DPU agent does not tell of {}", missing.join(", ")),
            "start ibwatch-dpu with --trap, --vendor or --probe; the rest needs a local port",
        )
    })
}
