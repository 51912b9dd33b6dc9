//! Runs a schedule, and records all that the properties need.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ibwatch_sim::{Action, Fabric};
use sa_core::Destination;
use sa_core::event::{Event, EventKind, Port, State};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Description, Guid, Lid, Pkey};
use sa_core::limits::SHUTDOWN_TIME;
use sa_core::memory::Tables;
use sa_core::port::LinkState;
use sa_core::time::Instant;

use super::properties::GRACE;
use super::schedule::{ALIAS, MAX_FLIGHT, Schedule, Step};
use crate::rig::{Rig, Watcher, seconds};

/// Times count from the start of the run.
#[derive(Clone, Default)]
pub(super) struct Trace {
    pub events: Vec<Emitted>,
    /// One a second.
    pub samples: Vec<Sample>,
    /// When each local port sent a request.
    pub requests: Vec<Vec<Duration>>,
    /// When the last datagram that a fault had touched was gone.
    pub healed: Duration,
    /// When, after that, the SM had caught up with the fabric and sent its last Report.
    pub quiet: Duration,
    pub reconcile_every: Duration,
    pub closed: bool,
    pub subscriptions_left: usize,
}

#[derive(Clone)]
pub(super) struct Emitted {
    pub at: Duration,
    pub event: Event,
    /// Whether the port that it names had ever gone down by then.
    pub had_died: bool,
}

#[derive(Clone)]
pub(super) struct Sample {
    pub at: Duration,
    pub synced: bool,
    pub reader_is_blocked: bool,
    /// How many events had been emitted, and how often a timer had woken a client.
    pub events: usize,
    pub wakeups: u64,
    pub roster: BTreeMap<Guid, Row>,
    pub truth: BTreeMap<Guid, Truth>,
    /// The subnet's prefix.
    pub prefix: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub state: State,
    pub lid: Option<Lid>,
    pub name: Option<Description>,
    pub prefix: u64,
    pub is_alias: bool,
}

impl Row {
    pub(super) fn of(port: &Port, state: State) -> (Guid, Self) {
        let row = Self {
            state,
            lid: port.lid,
            name: port.name,
            prefix: port.gid.prefix(),
            is_alias: port.is_alias,
        };
        (port.gid.guid(), row)
    }
}

/// What the SA would say of a watched port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Truth {
    /// An alias has no name, and its LID is not compared.
    Up(Option<(Lid, Description)>),
    Down,
    /// It is absent, but the watcher is a limited member, from which live ports are hidden too.
    Unseen,
}

struct Recorder<'a> {
    schedule: &'a Schedule,
    trace: Trace,
    start: Instant,
    /// The watcher that is not standing by.
    active: usize,
    pkeys: BTreeMap<Guid, Vec<Pkey>>,
    has_alias: bool,
    alias_was_removed: bool,
    flood_until: Instant,
}

impl Trace {
    pub(super) fn of(schedule: &Schedule) -> Self {
        let mut rig = Rig::on(Fabric::new(&schedule.fabric).unwrap());
        let filter = match &schedule.listed {
            Some(ports) => Filter::new(Interest::ALL_GROUPS, ports, &[]),
            None => Filter::EVERYTHING,
        };
        for port in 0..schedule.fabric.local_ports as usize {
            rig.add(port, schedule.client.clone(), Tables::default(), &filter);
        }
        let start = rig.now;
        rig.watchers[1..]
            .iter_mut()
            .for_each(|watcher| watcher.client.stand_by(start));

        let mut recorder = Recorder {
            schedule,
            trace: Self::default(),
            start,
            active: 0,
            pkeys: BTreeMap::new(),
            has_alias: false,
            alias_was_removed: false,
            flood_until: start,
        };
        for (at, step) in &schedule.steps {
            // The alias is there before the client first runs.
            if !at.is_zero() {
                recorder.run_until(&mut rig, *at);
            }
            recorder.take_step(&mut rig, step);
        }
        recorder.let_settle(&mut rig);
        recorder.leave(&mut rig)
    }
}

impl Recorder<'_> {
    fn run_until(&mut self, rig: &mut Rig, end: Duration) {
        loop {
            let next_sample = Duration::from_secs(self.trace.samples.len() as u64 + 1);
            rig.run_until(self.start + next_sample.min(end), |rig| self.observe(rig));
            if next_sample > end {
                return;
            }
            self.sample(rig);
        }
    }

    fn take_step(&mut self, rig: &mut Rig, step: &Step) {
        let (now, watchers) = (rig.now, rig.watchers.iter_mut());
        match *step {
            Step::Do(ref action) => {
                match action {
                    Action::SetPartitions(port, table) => {
                        drop(self.pkeys.insert(*port, table.clone()))
                    }
                    Action::AddAlias(..) => self.has_alias = true,
                    Action::RemoveAlias(..) => {
                        (self.has_alias, self.alias_was_removed) = (false, true)
                    }
                    _ => {}
                }
                rig.apply(action.clone());
            }
            Step::BlockReader(on) => watchers.for_each(|watcher| watcher.reader.is_blocked = on),
            Step::HideSignals(on) => watchers.for_each(|watcher| watcher.tap.hides_signals = on),
            Step::FloodQuestions => self.flood_until = now + seconds(0.5),
            Step::TakeOver => {
                let other = 1 - self.active;
                if let Ok([old, new]) = rig.watchers.get_disjoint_mut([self.active, other]) {
                    new.client.take_over(now, &mut old.client);
                    self.active = other;
                }
            }
        }
    }

    fn observe(&mut self, rig: &mut Rig) {
        let now = rig.now;
        for event in rig.watchers.iter_mut().flat_map(Watcher::take) {
            let died = |guid| rig.fabric.port(guid).is_some_and(|port| port.deaths > 0);
            let had_died = match super::properties::row(&event).map(|(guid, _)| guid) {
                Some(ALIAS) => self.alias_was_removed || died(self.schedule.alias_of),
                guid => guid.is_some_and(died),
            };
            let at = now - self.start;
            self.trace.events.push(Emitted {
                at,
                event,
                had_died,
            });
        }
        let client = &mut rig.watchers[self.active].client;
        while client.poll_answer().is_some() {}
        while now < self.flood_until
            && client
                .ask_path(now, Destination::Guid(ALIAS), None, seconds(1.0))
                .is_ok()
        {}
    }

    fn sample(&mut self, rig: &Rig) {
        let watcher = &rig.watchers[self.active];
        let roster = watcher
            .client
            .ports()
            .map(|(port, state)| Row::of(&port, state));
        self.trace.samples.push(Sample {
            at: rig.now - self.start,
            synced: watcher.client.is_synced(),
            reader_is_blocked: watcher.reader.is_blocked,
            events: self.trace.events.len(),
            wakeups: rig.watchers.iter().map(|watcher| watcher.wakeups).sum(),
            roster: roster.collect(),
            truth: self.truth(rig),
            prefix: rig.fabric.manager().gid.prefix(),
        });
    }

    fn truth(&self, rig: &Rig) -> BTreeMap<Guid, Truth> {
        let own = rig.fabric.local_ports()[self.active].guid;
        let keys = |guid| {
            self.pkeys
                .get(&guid)
                .map_or(&[Pkey::DEFAULT][..], Vec::as_slice)
        };
        let talk = |a: &Pkey, b: &Pkey| {
            a.partition() != 0 && a.same_partition(*b) && (a.is_full() || b.is_full())
        };
        // A path needs a usable partition even to our own port; a NodeRecord does not.
        let has_path = |guid| {
            keys(own)
                .iter()
                .any(|a| keys(guid).iter().any(|b| talk(a, b)))
        };
        let absent = if keys(own).contains(&Pkey::DEFAULT) {
            Truth::Down
        } else {
            Truth::Unseen
        };

        let mut truth = BTreeMap::new();
        for port in rig.fabric.ports() {
            let shown = port.up && (port.guid == own || has_path(port.guid));
            let up = Truth::Up(Some((port.lid, port.name)));
            truth.insert(port.guid, if shown { up } else { absent });
            if port.guid == self.schedule.alias_of {
                let shown = port.up && self.has_alias && has_path(port.guid);
                truth.insert(ALIAS, if shown { Truth::Up(None) } else { absent });
            }
        }
        let listed = self.schedule.listed.as_ref();
        truth.retain(|guid, _| listed.map_or(*guid != ALIAS, |listed| listed.contains(guid)));
        truth
    }

    /// Runs on for the stated time after the fabric was last seen to do anything, and a little more.
    fn let_settle(&mut self, rig: &mut Rig) {
        let activity = |rig: &Rig| {
            let is_active =
                |watcher: &Watcher| watcher.client.local_port().link == LinkState::Active;
            (
                rig.fabric.ports(),
                rig.fabric.counters().reports,
                rig.watchers.iter().all(is_active),
            )
        };
        self.trace.healed = rig.now - self.start + MAX_FLIGHT;
        self.trace.quiet = self.trace.healed;
        self.trace.reconcile_every = self.schedule.client.reconcile_every;
        let mut before = activity(rig);
        while rig.now - self.start
            < self.trace.quiet + self.trace.reconcile_every + GRACE + seconds(2.0)
        {
            self.run_until(rig, rig.now - self.start + seconds(1.0));
            let after = activity(rig);
            if after != before {
                self.trace.quiet = self.trace.quiet.max(rig.now - self.start);
            }
            before = after;
        }
    }

    fn leave(mut self, rig: &mut Rig) -> Trace {
        let now = rig.now;
        rig.watchers
            .iter_mut()
            .for_each(|watcher| watcher.client.shut_down(now));
        rig.run_until(now + SHUTDOWN_TIME, |_| {});
        self.trace.closed = rig
            .watchers
            .iter()
            .all(|watcher| watcher.client.is_closed());
        // Nobody can cancel what was made under an earlier LID.
        let lid = rig.fabric.local_ports()[self.active].lid;
        let held = rig.fabric.subscriptions();
        self.trace.subscriptions_left = held.iter().filter(|held| held.lid == lid).count();
        for watcher in &rig.watchers {
            let requests = watcher.tap.sent.iter().filter(|sent| sent.is_request());
            self.trace
                .requests
                .push(requests.map(|sent| sent.at - self.start).collect());
        }
        self.trace
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Emitted { at, event, .. } in &self.events {
            let how = match (&event.kind, event.notice) {
                (EventKind::PortRow(..), _) => "row",
                (_, Some(_)) => "reported",
                (_, None) => "emitted",
            };
            match super::properties::row(event) {
                Some((guid, row)) => writeln!(f, "{:11.6} {how} {guid} {row:?}", at.as_secs_f64())?,
                None => writeln!(f, "{:11.6} {how} {:?}", at.as_secs_f64(), event.kind)?,
            }
        }
        writeln!(
            f,
            "healed at {:?}, quiet from {:?}",
            self.healed, self.quiet
        )
    }
}
