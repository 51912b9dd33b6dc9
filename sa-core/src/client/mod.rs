//! The client for one local port: the state machines, and the order in which they act.

mod cables;
mod continuity;
mod input;
mod output;
mod silence;
mod subnets;
mod tick;

use core::mem::Discriminant;
use core::time::Duration;

use continuity::Continuity;
pub use input::Ignored;

use crate::access::Access;
use crate::audit::{Audit, Census};
use crate::event::{Cable, GapCause, Port, Stall, State};
use crate::filter::{Filter, FilterError, Interest};
use crate::group::{Groups, MgidResolver};
use crate::id::{Guid, Pkey, SmKey};
use crate::limits::SHUTDOWN_TIME;
use crate::memory::{
    CableSlot, CounterSlot, Memory, NoTables, PortCounterSlot, PortRate, PortTable, RateSlot, Seen,
    Tables,
};
use crate::outbox::Outbox;
use crate::port::{Address, LocalPort, PortState, SaAddress};
use crate::probe::{ErrorRounds, Prober, Probing};
use crate::question::{Busy, Destination, Questions, Ticket};
use crate::reconcile::Reconciler;
use crate::report::{RecentReports, Replies};
use crate::roster::{Hinted, Roster};
use crate::srp::Srp;
use crate::stranded::Stranded;
use crate::subscription::Subscriptions;
use crate::sweep::SweepDetector;
use crate::time::Instant;
use crate::topology::{CableQuery, Rates, Topology};
use crate::transaction::Transactions;
use crate::traps::Traps;
use crate::wire::SmRecord;
use crate::wire::request::PathEnd;

/// A client's fixed settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Seeds the TIDs and, with the port's GUID, the jitter. Processes that share a port
    /// must differ in it.
    pub seed: u64,
    /// Sent with every request. OpenSM silently drops a request with a wrong key.
    pub sm_key: SmKey,
    /// Where the SA is, if the port's SM LID is not to be used.
    pub sa_address: Option<SaAddress>,
    /// The longest time between two comparisons of the roster with the SA: five minutes
    /// by default, and at least a second. It bounds how long a lost Report stays unnoticed if
    /// nothing shows that the SM has swept.
    pub reconcile_every: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            seed: 0,
            sm_key: SmKey::default(),
            sa_address: None,
            reconcile_every: Duration::from_secs(300),
        }
    }
}

/// Counts since the client was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stats {
    /// Reports acknowledged, duplicates included.
    pub reports: u64,
    /// Reports that were retransmissions.
    pub duplicates: u64,
    /// Reports of a port's state that we knew already.
    pub repeats: u64,
    /// Requests sent, retries included.
    pub requests: u64,
    /// Requests sent again for want of an answer.
    pub retries: u64,
    /// Datagrams that were [`Ignored`].
    pub ignored: u64,
    /// Events dropped or merged because the caller did not take them.
    pub lost: u64,
    /// Gaps reported.
    pub gaps: u64,
    /// Probes sent to ports and switches.
    pub probes: u64,
    /// Rounds of error counters that have ended, and whose events have all been taken.
    pub counter_rounds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Watching,
    Standby,
    /// Unsubscribing, until this time at the latest.
    Leaving(Instant),
    Closed,
}

/// Watches a subnet through one local port.
///
/// At first it watches nothing: call [`set_traps`](Self::set_traps) and
/// [`set_filter`](Self::set_filter). After that, and after any `handle_*`:
///
/// 1. drain [`poll_transmit`](Self::poll_transmit), which gives acknowledgements first;
/// 2. drain [`poll_event`](Self::poll_event), as far as there is room for events;
/// 3. if it [`wants_port_state`](Self::wants_port_state), or a second has passed, read the port;
/// 4. sleep until there is input, or until [`poll_at`](Self::poll_at), and then
///    [`handle_timeout`](Self::handle_timeout).
///
/// [`Pump`](crate::driver::Pump) does just that. No input makes a client panic.
///
/// `M` and `E` are those of its [`Tables`].
// Small fields come first and stay there. On Arm a far field takes more instructions to reach, and
// the bare-metal image has a budget.
#[repr(C)]
pub struct Client<M: Memory, E: Memory = NoTables> {
    config: Config,
    role: Role,
    traps: Traps,
    /// `None` while the port is not usable.
    sa: Option<Address>,
    /// The latest time that we were given, and when the next tick is due.
    now: Instant,
    next_tick: Option<Instant>,
    continuity: Continuity,
    /// The last stall that was reported, while it lasts.
    stall: Option<Discriminant<Stall>>,
    stats: Stats,

    recent: RecentReports<M::Table<Seen>>,
    stranded: Stranded,
    sweeps: SweepDetector,
    reconciler: Reconciler,
    roster: Roster<PortTable<M, E>>,
    access: Access,
    audit: Audit,
    srp: Srp,
    port: LocalPort,
    topology: Topology<M::Table<CableSlot>>,
    questions: Questions,
    replies: Replies,
    subscriptions: Subscriptions,
    mgids: MgidResolver,
    groups: Groups,
    outbox: Outbox,
    transactions: Transactions,
    prober: Prober,
    rates: Rates<E::Table<RateSlot>, E::Table<PortRate>>,
    errors: ErrorRounds<E::Table<CounterSlot>, E::Table<PortCounterSlot>>,
}

impl<M: Memory, E: Memory> Client<M, E> {
    /// A client that has yet to see its port.
    pub fn new(config: Config, tables: Tables<M, E>) -> Self {
        Self {
            role: Role::Watching,
            traps: Traps::default(),
            port: LocalPort::default(),
            sa: None,
            now: Instant::ZERO,
            next_tick: None,
            transactions: Transactions::new(config.seed),
            replies: Replies::default(),
            recent: RecentReports::new(tables.reports),
            subscriptions: Subscriptions::default(),
            stranded: Stranded::default(),
            access: Access::default(),
            audit: Audit::default(),
            sweeps: SweepDetector::default(),
            roster: Roster::new(Hinted {
                slots: tables.ports,
                hints: Default::default(),
            }),
            reconciler: Reconciler::new(config.reconcile_every),
            groups: Groups::default(),
            mgids: MgidResolver::default(),
            srp: Srp::default(),
            questions: Questions::default(),
            topology: Topology::new(tables.cables),
            rates: Rates::new(tables.cable_rates, tables.port_rates),
            errors: ErrorRounds::new(tables.cable_counters, tables.port_counters),
            prober: Prober::new(!config.seed),
            outbox: Outbox::default(),
            continuity: Continuity::default(),
            stall: None,
            stats: Stats::default(),
            config,
        }
    }

    /// Chooses the subscriptions; those no longer wanted are cancelled.
    /// With none, the client only takes snapshots.
    pub fn set_traps(&mut self, now: Instant, traps: &Traps) {
        let gains = |trap| traps.covers(trap) && !self.traps.covers(trap);
        if [64, 65]
            .map(crate::traps::Topic::Trap)
            .into_iter()
            .any(gains)
        {
            // Until now, ports could change without a Report reaching us.
            self.reconciler.need(now);
        }
        self.traps.clone_from(traps);
        if self.role == Role::Watching {
            self.subscriptions.want(now, traps, &mut self.transactions);
        }
        self.tick(now);
    }

    /// Chooses the ports and groups to keep and report.
    ///
    /// If that adds ports, `Synced` is emitted again once they have been judged.
    pub fn set_filter(&mut self, now: Instant, filter: &Filter<'_>) -> Result<(), FilterError> {
        filter.check()?;
        let all_ports = filter
            .interest
            .intersects(Interest::ALL_PORTS | Interest::SRP_TARGETS | Interest::TOPOLOGY);
        let widens = all_ports && !self.roster.keeps_all();
        let lists_more = self.roster.set_filter(all_ports, filter.ports)?;
        if widens
            || (self.roster.needs_table()
                && self.roster.pending_rechecks() > crate::limits::MAX_LOOKUPS)
        {
            self.reconciler.need(now);
        }
        let wants_cables = M::HAS_CABLES && filter.interest.contains(Interest::TOPOLOGY);
        let adds_cables = self.topology.want(wants_cables, &mut self.transactions);
        let wants_rates = wants_cables && filter.interest.contains(Interest::RATES);
        let adds_rates = M::HAS_CABLES && self.rates.want(wants_rates, &mut self.transactions);
        if widens || lists_more || adds_cables || adds_rates {
            self.continuity.repeat_synced();
        }
        self.groups.set_filter(
            filter.interest.contains(Interest::ALL_GROUPS),
            filter.groups,
        );
        self.srp.want(
            filter.interest.contains(Interest::SRP_TARGETS),
            &mut self.roster,
            &mut self.transactions,
        );
        self.tick(now);
        Ok(())
    }

    /// Restores one row of a saved roster, so that what changed meanwhile is reported as a change.
    ///
    /// Call it after [`set_filter`](Self::set_filter), and before the port is first read.
    pub fn remember(&mut self, port: Port, state: State) {
        self.roster.remember(&port, state);
    }

    /// Like [`remember`](Self::remember), for a roster that may be of another subnet. If the SA's
    /// ports show that it is, its ports become unknown instead of down.
    #[doc(hidden)]
    pub fn restore(&mut self, port: Port, state: State) {
        self.roster.restore(&port, state);
    }

    /// Restores one cable of a saved topology, after the ports at its ends.
    pub fn remember_cable(&mut self, cable: Cable, is_up: bool) {
        self.topology.remember(cable, is_up, &self.roster);
    }

    /// Replaces [`Config::sm_key`]. Another key opens a gap, unless one is open.
    pub fn set_key(&mut self, now: Instant, key: SmKey) {
        if core::mem::replace(&mut self.config.sm_key, key) != key {
            self.open_gap(now, GapCause::SaSilent);
            self.tick(now);
        }
    }

    /// Chooses when to ask ports directly.
    pub fn set_probing(&mut self, now: Instant, probing: Probing) {
        self.errors.configure(probing.counters);
        self.prober.configure(probing);
        self.tick(now);
    }

    /// Cancels the subscriptions to `traps` that the queue pair `qpn` of this port left behind.
    /// Only opa-fm allows that (`sa_InformInfo.c`); on InfiniBand nothing is sent.
    pub fn cancel_stranded(&mut self, now: Instant, qpn: u32, traps: &Traps) {
        self.stranded = Stranded::new(qpn, traps);
        self.tick(now);
    }

    /// Asks the SA for a path from our port, within one partition if `pkey` names one.
    ///
    /// The answer comes from [`poll_answer`](Self::poll_answer), within `timeout`.
    pub fn ask_path(
        &mut self,
        now: Instant,
        to: Destination,
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Result<Ticket, Busy> {
        let to = match to {
            Destination::Gid(gid) => Some(PathEnd::Gid(gid)),
            Destination::Guid(guid) => Some(PathEnd::Guid(guid)),
            // A PathRecord has only 16 bits for a LID.
            Destination::Lid(lid) if lid.is_extended() => {
                self.roster.at_lid(lid).map(|port| PathEnd::Gid(port.gid))
            }
            Destination::Lid(lid) => lid.assigned().map(|lid| PathEnd::Lid(lid.0 as u16)),
        };
        // We can only send with our own membership, whichever the caller wrote.
        let ours = pkey.and_then(|pkey| self.local_port().partitions.find(pkey));
        let ticket = self.questions.ask(
            to,
            ours.map(|partition| partition.pkey).or(pkey),
            now + timeout,
        )?;
        self.tick(now);
        Ok(ticket)
    }

    /// Asks the SA whether it has a cable. The filter must keep all ports.
    ///
    /// The answer comes from [`poll_answer`](Self::poll_answer), within `timeout`. As for cable
    /// events, only a switch that is up can be asked. So the answer is unknown during a gap,
    /// and for a cable that has no live switch at either end.
    pub fn ask_cable(
        &mut self,
        now: Instant,
        cable: Cable,
        timeout: Duration,
    ) -> Result<Ticket, Busy> {
        let can_ask = self.is_synced() && !self.is_restricted();
        let query = CableQuery::new(cable, &self.roster).filter(|_| can_ask);
        let ticket = self.questions.ask_cable(query, now + timeout)?;
        self.tick(now);
        Ok(ticket)
    }

    /// Unsubscribes, and from then on only keeps [`manager`](Self::manager) current.
    pub fn stand_by(&mut self, now: Instant) {
        if self.role == Role::Watching {
            self.stop_watching(now, Role::Standby);
        }
    }

    /// Ends [`stand_by`](Self::stand_by), and reports what has changed since.
    pub fn resume(&mut self, now: Instant) {
        if self.role == Role::Standby {
            self.role = Role::Watching;
            self.subscriptions
                .want(now, &self.traps, &mut self.transactions);
            self.roster.suspect_move();
            self.open_gap(now, GapCause::Handover);
            self.tick(now);
        }
    }

    /// Takes over from `other`, a client on the same subnet with the same traps and
    /// filter, which then stands by. The roster comes along, so only real changes are reported.
    pub fn take_over(&mut self, now: Instant, other: &mut Self) {
        self.stand_by(now);
        let continuity = other.continuity;
        other.stand_by(now);
        self.continuity = continuity;
        self.outbox.inherit(&mut other.outbox);
        self.prober.inherit(&mut other.prober);
        core::mem::swap(&mut self.roster, &mut other.roster);
        core::mem::swap(&mut self.topology, &mut other.topology);
        core::mem::swap(&mut self.rates, &mut other.rates);
        self.errors.take_over(&mut other.errors);
        core::mem::swap(&mut self.groups, &mut other.groups);
        if self.sa.is_some() {
            self.roster.set_prefix(self.port.state().gid.prefix());
        }
        self.resume(now);
        let former = other.port.state().gid.guid();
        self.roster.exclude_former_watcher(former);
    }

    /// Begins to unsubscribe. Keep driving the client until it [`is_closed`](Self::is_closed),
    /// which takes at most [`SHUTDOWN_TIME`].
    pub fn shut_down(&mut self, now: Instant) {
        if matches!(self.role, Role::Watching | Role::Standby) {
            self.subscriptions
                .verify_cancellations(self.port.state().dialect, self.audit.census().is_some());
            self.stop_watching(now, Role::Leaving(now + SHUTDOWN_TIME));
        }
    }

    fn stop_watching(&mut self, now: Instant, role: Role) {
        self.role = role;
        self.restart_machines(now);
        self.subscriptions
            .want(now, &Traps::default(), &mut self.transactions);
        self.continuity.stop(now);
        self.tick(now);
    }

    /// Whether [`shut_down`](Self::shut_down) has finished.
    pub fn is_closed(&self) -> bool {
        self.role == Role::Closed
    }

    /// Whether the SA may still hold a subscription of ours.
    pub fn holds_subscriptions(&self) -> bool {
        !self.subscriptions.is_empty()
    }

    /// Whether `Synced` has been emitted, and no gap has opened since.
    pub fn is_synced(&self) -> bool {
        !self.continuity.is_in_gap()
    }

    /// Every port that is kept. All are unknown unless the client [`is_synced`](Self::is_synced).
    pub fn ports(&self) -> impl Iterator<Item = (Port, State)> {
        self.roster.rows().map(|row| self.with_current_state(row))
    }

    /// One of [`ports`](Self::ports).
    pub fn port(&self, guid: Guid) -> Option<(Port, State)> {
        self.roster
            .get(guid)
            .map(|row| self.with_current_state(row))
    }

    fn with_current_state(&self, (port, state): (Port, State)) -> (Port, State) {
        (
            port,
            if self.is_synced() {
                state
            } else {
                State::Unknown
            },
        )
    }

    /// Our own port, as last read.
    pub fn local_port(&self) -> &PortState {
        self.port.state()
    }

    /// The SM that answers us, if it has described itself since the last gap.
    pub fn manager(&self) -> Option<SmRecord> {
        self.audit.manager()
    }

    /// That SM's port, which is known even if the client [`is_restricted`](Self::is_restricted).
    pub fn manager_guid(&self) -> Option<Guid> {
        self.audit.manager_guid()
    }

    /// Whether the SA withholds its tables, as NVIDIA's enhanced trust model does from a client
    /// without the key. Ports are then judged by Reports and paths alone.
    pub fn is_restricted(&self) -> bool {
        self.access.is_restricted()
    }

    /// Whether probes show that our own link loses packets. No port is then suspected for its silence.
    pub fn is_link_lossy(&self) -> bool {
        self.prober.is_link_lossy()
    }

    /// Whether the SA is known to ignore our key.
    pub fn is_key_wrong(&self) -> bool {
        self.access.is_key_wrong()
    }

    /// The subscriptions on our port, if they have been counted since the last gap.
    pub fn census(&self) -> Option<Census> {
        self.audit.census()
    }

    /// Counts since the client was made.
    pub fn stats(&self) -> Stats {
        Stats {
            requests: self.transactions.requests,
            retries: self.transactions.retries,
            lost: self.outbox.total_lost,
            probes: self.prober.sent,
            counter_rounds: self.errors.completed,
            ..self.stats
        }
    }
}

impl<M: Memory, E: Memory> core::fmt::Debug for Client<M, E> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Client")
            .field("role", &self.role)
            .field("sa", &self.sa)
            .field("continuity", &self.continuity)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
