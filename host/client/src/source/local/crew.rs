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
use super::heritage::Heritage;
use super::outlet::Outlet;
use super::station::Station;
use crate::source::{Demand, Update};
use crate::{Diagnostic, LocalPort, Options, Origin, Role, Status};

pub(super) struct Crew<L> {
    /// A station stays for good, so that its index can name it. `seats` runs beside this.
    pub(super) stations: Vec<Station<L>>,
    seats: Vec<Seat>,
    /// Why each port or device that has no link has none.
    skipped: Vec<Diagnostic>,
    config: Config,
    heritage: Heritage,
    policy: Policy,
    /// Whether a port has been opened since the last election.
    has_newcomers: bool,
    demand: Arc<Demand>,
    /// Until something is wanted, even a watcher stands by: it would only tell an empty `synced`.
    has_begun: bool,
    owes_settled: bool,
}

impl<L: Link> Crew<L> {
    pub(super) fn new(options: &mut Options) -> Self {
        let mut config = Config::default();
        config.sm_key = options.sm_key;
        config.sa_address = options.sa_address;
        config.reconcile_every = options.reconcile_every.unwrap_or(config.reconcile_every);
        Self {
            stations: Vec::new(),
            seats: Vec::new(),
            skipped: Vec::new(),
            config,
            heritage: Heritage::take_from(options),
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

    /// Finds or makes the station for a port that has been opened, and says whether it is new.
    pub(super) fn admit(&mut self, now: Instant, origin: Origin, outlet: &Outlet) -> (usize, bool) {
        self.skipped.retain(|reason| !concerns(reason, &origin));
        self.has_newcomers = true;
        if let Some(index) = self
            .stations
            .iter()
            .position(|known| known.origin == origin)
        {
            return (index, false);
        }
        let mut config = self.config.clone();
        config.seed = RandomState::new().hash_one(&origin);
        let mut station = Station::new(now, origin, config);
        station.want(now, &self.demand, outlet);
        self.stations.push(station);
        self.seats.push(Seat::default());
        (self.stations.len() - 1, true)
    }

    /// Records why a port has no link, and says so unless that is known.
    pub(super) fn skip(&mut self, reason: Diagnostic, outlet: &mut Outlet) {
        if !self.skipped.contains(&reason) {
            (self.skipped).retain(|old| (&old.device, old.port) != (&reason.device, reason.port));
            self.skipped.push(reason.clone());
            outlet.send(Update::Diagnostic(reason));
        }
    }

    pub(super) fn is_open(&self, origin: &Origin) -> bool {
        (self.stations.iter()).any(|station| station.origin == *origin && station.has_link())
    }

    pub(super) fn want(&mut self, now: Instant, demand: Arc<Demand>, outlet: &mut Outlet) {
        self.has_begun |= !demand.is_empty();
        outlet.send(Update::Applied(demand.clone()));
        for (station, seat) in self.stations.iter_mut().zip(&self.seats) {
            station.want(now, &demand, outlet);
            if self.has_begun && seat.role() == Seated::Watching {
                self.heritage.give_roster(station, &demand, outlet);
                station.begin(now);
            }
        }
        (self.demand, self.owes_settled) = (demand, true);
    }

    /// Acts on what the stations have learnt. It waits while any has events still to tell,
    /// for a handover must come after all that the old watcher said.
    pub(super) fn review(&mut self, now: Instant, outlet: &mut Outlet) {
        if !outlet.has_room() || self.stations.iter().any(|station| station.is_due) {
            return;
        }
        self.elect(now, outlet);
        (self.heritage).cancel_stranded(now, &mut self.stations, &self.demand);
        self.tell_stalls(outlet);
        self.tell_absences(now, outlet);
        let caught_up = |station: &Station<L>| station.client.is_caught_up();
        if self.owes_settled && (self.demand.is_empty() || self.all_watchers(now, caught_up)) {
            self.owes_settled = false;
            outlet.send(Update::Settled);
        }
    }

    /// When the election stops waiting for some port.
    pub(super) fn review_at(&self, now: Instant) -> Option<Instant> {
        self.seats
            .iter()
            .filter_map(|seat| seat.awaited_until(now))
            .min()
    }

    fn elect(&mut self, now: Instant, outlet: &mut Outlet) {
        for (seat, Station { client, .. }) in self.seats.iter_mut().zip(&self.stations) {
            let manager = client.manager().map(|manager| manager.guid);
            seat.observe(now, client.local_port(), self.config.sa_address, manager);
        }
        self.has_newcomers = false;
        while let Some(change) = election::next_change(now, &self.seats, self.policy) {
            match change {
                _ if !self.has_begun => {}
                Change::Watch(port) => {
                    (self.heritage).give_roster(&mut self.stations[port], &self.demand, outlet);
                    self.stations[port].begin(now);
                }
                Change::Follow { port, .. } if self.seats[port].role() == Seated::Watching => {
                    self.stations[port].retire(now, &self.demand, outlet);
                    outlet.send(Update::Retired(self.stations[port].origin.clone()));
                }
                Change::TakeOver { port, from } => {
                    let [heir, old] = (self.stations.get_disjoint_mut([port, from]))
                        .expect("no port stands by for itself");
                    heir.take_over(now, old);
                    outlet.send(Update::HandOver {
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
    fn tell_absences(&mut self, now: Instant, outlet: &mut Outlet) {
        let is_unplaced = |seat: &Seat| seat.role() == Seated::Waiting && seat.is_usable();
        let has_unplaced = self.seats.iter().any(is_unplaced);
        let has_rivals = has_unplaced || self.watchers().count() > 1;
        for station in &mut self.stations {
            station.absences.has_rivals = has_rivals;
        }
        if has_unplaced || !self.all_watchers(now, |station| station.client.is_caught_up()) {
            return;
        }
        let mut told = BTreeSet::new();
        for index in 0..self.stations.len() {
            for (guid, verdict) in self.stations[index].absences.take() {
                let watchers = self
                    .watchers()
                    .map(|watcher| &self.stations[watcher].client);
                if absence::stands(guid, &verdict, watchers) && told.insert(guid) {
                    outlet.tell(&self.stations[index].origin, SystemTime::now(), &verdict);
                }
            }
        }
    }

    /// A spare port that is down is worth a word only while no port is up.
    fn tell_stalls(&mut self, outlet: &mut Outlet) {
        let none_is_up = !self.seats.iter().any(Seat::is_usable);
        for (seat, station) in self.seats.iter().zip(&mut self.stations) {
            let matters = match seat.role() {
                Seated::Watching => true,
                Seated::Waiting => none_is_up || seat.is_usable(),
                Seated::Standby(_) => false,
            };
            if matters && let Some(stall) = station.take_stall() {
                outlet.send(Update::Diagnostic(stall));
            }
            if let Some(trouble) = station.take_probing_trouble(&self.demand) {
                outlet.send(Update::Diagnostic(trouble));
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
    fn all_watchers(&self, now: Instant, test: impl Fn(&Station<L>) -> bool) -> bool {
        self.is_elected(now)
            && self.watchers().next().is_some()
            && self.watchers().all(|index| test(&self.stations[index]))
    }

    pub(super) fn status(&self, now: Instant) -> Status {
        let opened = self
            .stations
            .iter()
            .zip(&self.seats)
            .map(|(station, seat)| {
                let reason =
                    (self.skipped.iter()).rfind(|reason| concerns(reason, &station.origin));
                station.status(match (reason, seat.role()) {
                    (Some(reason), _) if !station.has_link() => Role::Skipped(reason.clone()),
                    (_, Seated::Watching) => Role::Watching,
                    (_, Seated::Standby(_)) => Role::Standby,
                    (_, Seated::Waiting) => Role::Waiting,
                })
            });
        let never_opened = (self.skipped.iter())
            .filter(|reason| {
                !self
                    .stations
                    .iter()
                    .any(|station| concerns(reason, &station.origin))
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
            subscribed: self.all_watchers(now, Station::is_subscribed),
            synced: self.all_watchers(now, |station| station.client.is_synced()),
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
