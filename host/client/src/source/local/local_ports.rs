//! A host's ports together: what each is to do, and what is to be told of that.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use sa_core::Config;
use sa_core::driver::Link;
use sa_core::election::{self, Change, Policy, Role as Seated, Seat};
use sa_core::time::Instant;

use super::absence;
use super::event_sender::EventSender;
use super::port_driver::PortDriver;
use super::restored_state::RestoredState;
use crate::source::{Demand, Update};
use crate::{Diagnostic, LocalPort, Options, Origin, Role, Status};

pub(super) struct LocalPorts<L> {
    /// A driver stays for good, so that its index can name it. `seats` runs beside this.
    pub(super) drivers: Vec<PortDriver<L>>,
    seats: Vec<Seat>,
    /// Why each port or device that has no link has none.
    skipped: Vec<Diagnostic>,
    config: Config,
    restored: RestoredState,
    policy: Policy,
    /// Whether a port has been opened since the last election.
    has_newcomers: bool,
    demand: Arc<Demand>,
    /// Until something is wanted, even a watcher stands by: it would only tell an empty `synced`.
    has_begun: bool,
    owes_settled: bool,
}

impl<L: Link> LocalPorts<L> {
    pub(super) fn new(options: &mut Options) -> Self {
        let mut config = Config::default();
        config.sm_key = options.sm_key;
        config.sa_address = options.sa_address;
        config.reconcile_every = options.reconcile_every.unwrap_or(config.reconcile_every);
        Self {
            drivers: Vec::new(),
            seats: Vec::new(),
            skipped: Vec::new(),
            config,
            restored: RestoredState::take_from(options),
            policy: match options.all_ports {
                true => Policy::AllPorts,
                false => Policy::OnePerSubnet,
            },
            has_newcomers: false,
            demand: Arc::default(),
            has_begun: false,
            owes_settled: false,
        }
    }

    /// Finds or makes the driver for a port that has been opened, and says whether it is new.
    pub(super) fn admit(
        &mut self,
        now: Instant,
        origin: Origin,
        events: &EventSender,
    ) -> (usize, bool) {
        self.skipped.retain(|reason| !concerns(reason, &origin));
        self.has_newcomers = true;
        if let Some(index) = self.drivers.iter().position(|known| known.origin == origin) {
            return (index, false);
        }
        let mut config = self.config.clone();
        config.seed = RandomState::new().hash_one(&origin);
        let mut driver = PortDriver::new(now, origin, config);
        driver.want(now, &self.demand, events);
        self.drivers.push(driver);
        self.seats.push(Seat::default());
        (self.drivers.len() - 1, true)
    }

    /// Records why a port has no link, and says so unless that is known.
    pub(super) fn skip(&mut self, reason: Diagnostic, events: &mut EventSender) {
        if !self.skipped.contains(&reason) {
            (self.skipped).retain(|old| (&old.device, old.port) != (&reason.device, reason.port));
            self.skipped.push(reason.clone());
            events.send(Update::Diagnostic(reason));
        }
    }

    pub(super) fn is_open(&self, origin: &Origin) -> bool {
        (self.drivers.iter()).any(|driver| driver.origin == *origin && driver.has_link())
    }

    pub(super) fn want(&mut self, now: Instant, demand: Arc<Demand>, events: &mut EventSender) {
        self.has_begun |= !demand.is_empty();
        events.send(Update::Applied(demand.clone()));
        for (driver, seat) in self.drivers.iter_mut().zip(&self.seats) {
            driver.want(now, &demand, events);
            if self.has_begun && seat.role() == Seated::Watching {
                self.restored.give_roster(driver, &demand, events);
                driver.begin(now);
            }
        }
        (self.demand, self.owes_settled) = (demand, true);
    }

    /// Acts on what the drivers have learnt. It waits while any has events still to tell,
    /// for a handover must come after all that the old watcher said.
    pub(super) fn review(&mut self, now: Instant, events: &mut EventSender) {
        if !events.has_room() || self.drivers.iter().any(|driver| driver.is_due) {
            return;
        }
        self.elect(now, events);
        (self.restored).cancel_stranded(now, &mut self.drivers, &self.demand);
        self.tell_stalls(events);
        self.tell_absences(now, events);
        let caught_up = |driver: &PortDriver<L>| driver.client.is_caught_up();
        if self.owes_settled && (self.demand.is_empty() || self.all_watchers(now, caught_up)) {
            self.owes_settled = false;
            events.send(Update::Settled);
        }
    }

    /// When the election stops waiting for some port.
    pub(super) fn review_at(&self, now: Instant) -> Option<Instant> {
        self.seats
            .iter()
            .filter_map(|seat| seat.awaited_until(now))
            .min()
    }

    fn elect(&mut self, now: Instant, events: &mut EventSender) {
        for (seat, PortDriver { client, .. }) in self.seats.iter_mut().zip(&self.drivers) {
            let manager = client.manager().map(|manager| manager.guid);
            seat.observe(now, client.local_port(), self.config.sa_address, manager);
        }
        self.has_newcomers = false;
        while let Some(change) = election::next_change(now, &self.seats, self.policy) {
            match change {
                _ if !self.has_begun => {}
                Change::Watch(port) => {
                    (self.restored).give_roster(&mut self.drivers[port], &self.demand, events);
                    self.drivers[port].begin(now);
                }
                Change::Follow { port, .. } if self.seats[port].role() == Seated::Watching => {
                    self.drivers[port].retire(now, &self.demand, events);
                    events.send(Update::Retired(self.drivers[port].origin.clone()));
                }
                Change::TakeOver { port, from } => {
                    let [heir, old] = (self.drivers.get_disjoint_mut([port, from]))
                        .expect("no port stands by for itself");
                    heir.take_over(now, old);
                    events.send(Update::HandOver {
                        from: old.origin.clone(),
                        to: heir.origin.clone(),
                    });
                }
                Change::Follow { .. } | Change::Leave(_) => {}
            }
            change.apply(&mut self.seats);
        }
    }

    /// Tells, once each, of the listed ports that no subnet has. That waits until every
    /// subnet that the host is on has answered.
    fn tell_absences(&mut self, now: Instant, events: &mut EventSender) {
        let is_unplaced = |seat: &Seat| seat.role() == Seated::Waiting && seat.is_usable();
        let has_unplaced = self.seats.iter().any(is_unplaced);
        let multi_subnet = has_unplaced || self.watchers().count() > 1;
        for driver in &mut self.drivers {
            driver.absences.multi_subnet = multi_subnet;
        }
        if has_unplaced || !self.all_watchers(now, |driver| driver.client.is_caught_up()) {
            return;
        }
        let mut told = BTreeSet::new();
        for index in 0..self.drivers.len() {
            for (guid, verdict) in self.drivers[index].absences.take() {
                let watchers = self.watchers().map(|watcher| &self.drivers[watcher].client);
                if absence::stands(guid, &verdict, watchers) && told.insert(guid) {
                    events.tell(&self.drivers[index].origin, SystemTime::now(), &verdict);
                }
            }
        }
    }

    /// A spare port that is down is worth a word only while no port is up.
    fn tell_stalls(&mut self, events: &mut EventSender) {
        let none_is_up = !self.seats.iter().any(Seat::is_usable);
        for (seat, driver) in self.seats.iter().zip(&mut self.drivers) {
            let matters = match seat.role() {
                Seated::Watching => true,
                Seated::Waiting => none_is_up || seat.is_usable(),
                Seated::Standby(_) => false,
            };
            if matters && let Some(stall) = driver.take_stall() {
                events.send(Update::Diagnostic(stall));
            }
            if let Some(trouble) = driver.take_probing_trouble(&self.demand) {
                events.send(Update::Diagnostic(trouble));
            }
        }
    }

    pub(super) fn is_elected(&self, now: Instant) -> bool {
        !self.has_newcomers && self.review_at(now).is_none()
    }

    pub(super) fn watchers(&self) -> impl Iterator<Item = usize> {
        (0..self.seats.len()).filter(|&index| self.seats[index].role() == Seated::Watching)
    }

    /// Whether the election has given watchers, and `test` holds for each.
    fn all_watchers(&self, now: Instant, test: impl Fn(&PortDriver<L>) -> bool) -> bool {
        self.is_elected(now)
            && self.watchers().next().is_some()
            && self.watchers().all(|index| test(&self.drivers[index]))
    }

    pub(super) fn status(&self, now: Instant) -> Status {
        let opened = self.drivers.iter().zip(&self.seats).map(|(driver, seat)| {
            let reason = (self.skipped.iter()).rfind(|reason| concerns(reason, &driver.origin));
            driver.status(match (reason, seat.role()) {
                (Some(reason), _) if !driver.has_link() => Role::Skipped(reason.clone()),
                (_, Seated::Watching) => Role::Watching,
                (_, Seated::Standby(_)) => Role::Standby,
                (_, Seated::Waiting) => Role::Waiting,
            })
        });
        let never_opened = (self.skipped.iter())
            .filter(|reason| {
                !self
                    .drivers
                    .iter()
                    .any(|driver| concerns(reason, &driver.origin))
            })
            .map(|reason| {
                let device = reason.device.clone().unwrap_or_default();
                LocalPort::new(device, reason.port, Role::Skipped(reason.clone()))
            });
        let mut ports: Vec<_> = opened.chain(never_opened).collect();
        ports.sort_by(natural_order);
        Status {
            ports,
            elected: self.is_elected(now),
            subscribed: self.all_watchers(now, PortDriver::is_subscribed),
            synced: self.all_watchers(now, |driver| driver.client.is_synced()),
            ..Status::default()
        }
    }
}

/// Whether `reason` is about this port, or its whole device.
fn concerns(reason: &Diagnostic, origin: &Origin) -> bool {
    reason.device.as_ref() == Some(&origin.device)
        && reason.port.is_none_or(|port| port == origin.port)
}

/// Puts `mlx5_2` before `mlx5_10`.
fn natural_order(a: &LocalPort, b: &LocalPort) -> Ordering {
    let [a, b] = [a, b].map(|LocalPort { device, port, .. }| {
        let stem = device.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, device.len(), device, port)
    });
    a.cmp(&b)
}
