//! All of a host's ports: which of them watch, and what they report together.
//!
//! Nothing here sleeps or reads the core's clock, so a test can drive it on virtual time.

use std::sync::{Arc, mpsc};

use sa_core::Config;
use sa_core::driver::Link;
use sa_core::election::{self, Change, Policy, Role, Seat};
use sa_core::event::LocalChange;
use sa_core::id::{Pkey, SmKey};
use sa_core::subnet::{self, Coverage};
use sa_core::time::Instant;

use super::event_sender::EventSender;
use super::path_query::PathQuery;
use super::port_driver::PortDriver;
use super::restored_state::RestoredState;
use super::status::concerns;
use super::tap::Tap;
use crate::source::convert::Converter;
use crate::source::{Answers, Demand, Feed, Update};
use crate::{Diagnostic, Options, Origin, Target};

/// The local source, less its thread.
///
/// After any input or call: [`serve`](Self::serve), [`advance`](Self::advance),
/// [`flush`](Self::flush), and then sleep until a link has input or [`poll_at`](Self::poll_at).
pub struct LocalPorts<L> {
    /// A driver is never removed, so its index identifies it. `seats` has the same order.
    pub(super) drivers: Vec<PortDriver<L>>,
    pub(super) seats: Vec<Seat>,
    /// Why each port or device that has no link has none.
    pub(super) skipped: Vec<Diagnostic>,
    config: Config,
    restored: RestoredState,
    policy: Policy,
    /// Whether a port has been opened since the last election.
    has_new_ports: bool,
    /// Whether a role has changed since the listed ports were last judged.
    roles_changed: bool,
    demand: Arc<Demand>,
    /// Until something is wanted, even a watcher stands by: it would only emit an empty `synced`.
    has_started: bool,
    is_settled_pending: bool,
    /// Oldest first.
    pub(super) queries: Vec<PathQuery>,
    pub(super) tap: Tap,
    /// Last, so that the stream ends only after the links have been closed.
    pub(super) events: EventSender,
}

impl<L: Link> LocalPorts<L> {
    /// A host with no port yet. Processes that share a port must differ in `seed`.
    pub fn new(mut options: Options, feed: Feed, seed: u64, simulated: bool) -> Self {
        let mut config = Config::default();
        config.seed = seed;
        config.sm_key = options.sm_key;
        config.sa_address = options.sa_address;
        config.reconcile_every = options.reconcile_every.unwrap_or(config.reconcile_every);
        let pattern = options.name_pattern.take();
        let converter = Converter::new(&options.names, simulated).with_pattern(pattern);
        Self {
            drivers: Vec::new(),
            seats: Vec::new(),
            skipped: Vec::new(),
            config,
            restored: RestoredState::take_from(&mut options),
            policy: match options.all_ports {
                true => Policy::AllPorts,
                false => Policy::OnePerSubnet,
            },
            has_new_ports: false,
            roles_changed: false,
            demand: Arc::default(),
            has_started: false,
            is_settled_pending: false,
            queries: Vec::new(),
            tap: Tap::new(options.tap),
            events: EventSender::new(feed, converter, simulated),
        }
    }

    /// The index that the port has, or gets when it is next [attached](Self::attach).
    pub fn index_of(&self, origin: &Origin) -> usize {
        let mut drivers = self.drivers.iter();
        let known = drivers.position(|driver| driver.origin == *origin);
        known.unwrap_or(self.drivers.len())
    }

    /// Takes a port that has been opened. `warning` is sent unless it has been open before.
    pub fn attach(&mut self, now: Instant, origin: Origin, link: L, warning: Option<Diagnostic>) {
        self.skipped.retain(|reason| !concerns(reason, &origin));
        self.has_new_ports = true;
        let index = self.index_of(&origin);
        if index == self.drivers.len() {
            self.config.seed = self.config.seed.wrapping_add(1);
            let mut driver = PortDriver::new(now, origin, self.config.clone());
            driver.set_demand(now, &self.demand, &self.events);
            self.drivers.push(driver);
            self.seats.push(Seat::default());
            if let Some(warning) = warning {
                self.events.send(Update::Diagnostic(warning));
            }
        }
        if self.drivers.len() > 1 {
            for driver in &mut self.drivers {
                driver.client.defer_verdicts();
            }
        }
        self.drivers[index].attach(link);
    }

    /// Records why a port has no link, and reports a new reason.
    pub(super) fn skip(&mut self, reason: Diagnostic) {
        if !self.skipped.contains(&reason) {
            self.skipped
                .retain(|old| (&old.device, old.port) != (&reason.device, reason.port));
            self.skipped.push(reason.clone());
            self.events.send(Update::Diagnostic(reason));
        }
    }

    pub(super) fn is_open(&self, origin: &Origin) -> bool {
        let driver = self.drivers.get(self.index_of(origin));
        driver.is_some_and(PortDriver::has_link)
    }

    /// Notes that the link of the port with this index has input.
    pub fn set_readable(&mut self, index: usize) {
        self.drivers[index].is_due = true;
    }

    /// Applies what is wanted from now on.
    pub fn set_demand(&mut self, now: Instant, demand: Arc<Demand>) {
        self.has_started |= !demand.is_empty();
        self.events.send(Update::Applied(demand.clone()));
        for (driver, seat) in self.drivers.iter_mut().zip(&self.seats) {
            driver.set_demand(now, &demand, &self.events);
            if self.has_started && seat.role() == Role::Watching {
                self.restored.restore(driver, &demand, &mut self.events);
                driver.start_watching(now);
            }
        }
        (self.demand, self.is_settled_pending) = (demand, true);
    }

    /// Uses another SA key from now on.
    pub(super) fn set_key(&mut self, now: Instant, key: SmKey) {
        self.config.sm_key = key;
        for driver in &mut self.drivers {
            driver.client.set_key(now, key);
            driver.is_due = true;
        }
    }

    /// Asks every subnet for a path to each target. The answers go to `reply` by `deadline`.
    pub fn ask(
        &mut self,
        targets: &[Target],
        pkey: Option<Pkey>,
        deadline: Instant,
        reply: mpsc::Sender<Answers>,
    ) {
        self.queries
            .push(PathQuery::new(targets, pkey, deadline, reply));
    }

    /// Serves the ports that are due. From waking to a Report's acknowledgement, this is all
    /// that runs. A link that fails goes to `on_failure`, which says what to report.
    pub fn serve(
        &mut self,
        now: Instant,
        mut on_failure: impl FnMut(&Origin, L, L::Error) -> (LocalChange, Diagnostic),
    ) {
        // Any client may be holding events back, for which there may be room now.
        let was_full = self.events.was_full();
        for index in 0..self.drivers.len() {
            let driver = &mut self.drivers[index];
            if (was_full || driver.poll_at() <= now)
                && let Err(error) = driver.serve(now, &mut self.events, &mut self.tap)
                && let Some(link) = driver.detach()
            {
                let (change, reason) = on_failure(&driver.origin, link, error);
                driver.handle_link_loss(now, change);
                self.skip(reason);
            }
        }
    }

    /// Acts on what the ports have learnt: elects watchers, gives verdicts and answers queries.
    pub fn advance(&mut self, now: Instant) {
        // A handover must come after every event of the old watcher.
        if self.events.has_room() && !self.has_due_port() {
            self.elect(now);
            self.restored
                .cancel_stranded(now, &mut self.drivers, &self.demand);
            self.report_stalls();
            self.judge_listed();
            self.report_settled(now);
        }
        self.advance_queries(now);
    }

    /// Wakes the callers unless that was just done, and says when to try again, if need be.
    pub fn flush(&mut self, now: Instant) -> Option<Instant> {
        self.tap.flush();
        self.events.flush_if_due(now)
    }

    /// When there is next something to do if no input comes. It may be in the past.
    pub fn poll_at(&self, now: Instant) -> Option<Instant> {
        let drivers = self.drivers.iter().map(PortDriver::poll_at);
        let queries = self.queries.iter().map(PathQuery::deadline);
        drivers.chain(queries).chain(self.election_at(now)).min()
    }

    /// Begins to unsubscribe, and drops the open queries. Keep serving until it
    /// [`is_closed`](Self::is_closed).
    pub fn shut_down(&mut self, now: Instant) {
        self.queries.clear();
        for driver in &mut self.drivers {
            driver.client.shut_down(now);
            driver.is_due = true;
        }
    }

    /// Whether [`shut_down`](Self::shut_down) has finished.
    pub fn is_closed(&self) -> bool {
        self.drivers.iter().all(|driver| driver.client.is_closed())
    }

    fn has_due_port(&self) -> bool {
        self.drivers.iter().any(|driver| driver.is_due)
    }

    /// When the election stops waiting for some port.
    fn election_at(&self, now: Instant) -> Option<Instant> {
        let seats = self.seats.iter();
        seats.filter_map(|seat| seat.awaited_until(now)).min()
    }

    fn elect(&mut self, now: Instant) {
        for (seat, PortDriver { client, .. }) in self.seats.iter_mut().zip(&self.drivers) {
            let manager = client.manager_guid();
            seat.observe(now, client.local_port(), self.config.sa_address, manager);
        }
        self.has_new_ports = false;
        while let Some(change) = election::next_change(now, &self.seats, self.policy) {
            if self.has_started {
                self.carry_out(now, change);
            }
            change.apply(&mut self.seats);
            self.roles_changed = true;
        }
    }

    fn carry_out(&mut self, now: Instant, change: Change) {
        let events = &mut self.events;
        match change {
            Change::Watch(port) => {
                let driver = &mut self.drivers[port];
                self.restored.restore(driver, &self.demand, events);
                driver.start_watching(now);
            }
            Change::Follow { port, .. } if self.seats[port].role() == Role::Watching => {
                self.drivers[port].retire(now, &self.demand, events);
                events.send(Update::Retired(self.drivers[port].origin.clone()));
            }
            Change::TakeOver { port, from } => {
                let pair = self.drivers.get_disjoint_mut([port, from]);
                let [new, old] = pair.expect("no port stands by for itself");
                new.take_over(now, old);
                events.send(Update::HandOver {
                    from: old.origin.clone(),
                    to: new.origin.clone(),
                });
            }
            Change::Follow { .. } | Change::Leave(_) => {}
        }
    }

    pub(super) fn coverage(&self) -> Coverage {
        let guid = |index: usize| self.drivers[index].client.local_port().gid.guid();
        subnet::coverage(&self.seats, &self.drivers, |port| {
            let watchers: Vec<_> = self.watchers().map(guid).collect();
            self.restored.has_roster_without(port, &watchers)
        })
    }

    fn judge_listed(&mut self) {
        let is_awaited = |driver: &PortDriver<L>| driver.client.awaits_verdicts();
        if std::mem::take(&mut self.roles_changed) || self.drivers.iter().any(is_awaited) {
            let coverage = self.coverage();
            subnet::judge_listed(&self.seats, &mut self.drivers, coverage);
            for driver in &mut self.drivers {
                driver.is_due = true;
            }
        }
    }

    fn report_settled(&mut self, now: Instant) {
        let is_caught_up = |driver: &PortDriver<L>| !driver.is_due && driver.client.is_caught_up();
        if self.is_settled_pending
            && (self.demand.is_empty() || self.all_watchers(now, is_caught_up))
        {
            self.is_settled_pending = false;
            self.events.send(Update::Settled);
        }
    }

    /// A spare port that is down is reported only while no port is up.
    fn report_stalls(&mut self) {
        let none_is_up = !self.seats.iter().any(Seat::is_usable);
        for (seat, driver) in self.seats.iter().zip(&mut self.drivers) {
            let matters = match seat.role() {
                Role::Watching => true,
                Role::Waiting => none_is_up || seat.is_usable(),
                Role::Standby(_) => false,
            };
            if matters && let Some(stall) = driver.take_stall() {
                self.events.send(Update::Diagnostic(stall));
            }
            let probing = driver.take_probing_warning(&self.demand);
            for warning in probing.into_iter().chain(driver.take_link_warning()) {
                self.events.send(Update::Diagnostic(warning));
            }
        }
    }

    pub(super) fn is_elected(&self, now: Instant) -> bool {
        !self.has_new_ports && self.election_at(now).is_none()
    }

    pub(super) fn watchers(&self) -> impl Iterator<Item = usize> {
        (0..self.seats.len()).filter(|&index| self.seats[index].role() == Role::Watching)
    }

    /// Whether the election has chosen watchers, and `test` holds for each.
    pub(super) fn all_watchers(&self, now: Instant, test: impl Fn(&PortDriver<L>) -> bool) -> bool {
        self.is_elected(now)
            && self.watchers().next().is_some()
            && self.watchers().all(|index| test(&self.drivers[index]))
    }
}

impl<L> std::fmt::Debug for LocalPorts<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LocalPorts")
            .field("seats", &self.seats)
            .finish_non_exhaustive()
    }
}
