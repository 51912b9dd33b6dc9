//! Reconciles the roster with the SA: by the whole table, or port by port.

use core::time::Duration;

use crate::event::Stall;
use crate::limits::{AUDIT_INTERVAL, MAX_LOOKUPS, SWEEP_FETCH_INTERVAL};
use crate::memory::Table;
use crate::port::PortState;
use crate::roster::{Roster, Slot};
use crate::schedule::{Jitter, Tick, backoff, earliest};
use crate::sweep::RosterSummary;
use crate::table::Failure;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::request::{PathEnd, Request};
use crate::wire::{Mad, NodeRecord, Status, ib, view};

/// A storm of Reports is over after this long without one. Its table waits for that,
/// or it would show the changes before their Reports arrive.
const STORM_QUIET_TIME: Duration = Duration::from_millis(200);
/// The longest that a storm's table waits.
const MAX_STORM_WAIT: Duration = Duration::from_secs(2);
const FIRST_TABLE_PAUSE: Duration = Duration::from_millis(250);
const MAX_TABLE_PAUSE: Duration = Duration::from_secs(4);
/// After this many failed tables in a row a stall is reported.
const TABLE_FAILURES_TO_STALL: u32 = 4;
/// How soon to look again at a port that the SA refused to answer for.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// Between dropping a dead switch and rerouting, the SA has no path to some live ports. It answers
/// nothing while it reroutes, so a second question gets the new routes.
const CONFIRMATION_PAUSE: Duration = Duration::from_secs(1);
/// Many clients want a round after the same gap or sweep; each waits for up to this long.
pub(crate) const FETCH_JITTER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Reconciler {
    period: Duration,
    /// When to start the round that the roster is known to need.
    needed_at: Option<Instant>,
    /// When to start a round in any case, since a Report may have been lost.
    periodic_at: Option<Instant>,
    /// When the last round began.
    began_at: Instant,
    poll_at: Instant,
    /// When to ask again for the ports to which the SA has once denied a path.
    confirm_at: Option<Instant>,
    storm: Option<Storm>,
    table_failures: u32,
    /// Ports of the table under way for which the roster had no room.
    left_out: u64,
    /// The rows of the table under way, and of the last whole one.
    rows: u32,
    last_rows: u32,
}

/// Port Reports that came while other ports were still waiting to be rechecked.
#[derive(Clone, Copy, Debug)]
struct Storm {
    reports: usize,
    first: Instant,
    last: Instant,
}

impl Reconciler {
    pub(crate) fn new(period: Duration) -> Self {
        Self {
            period: period.max(Duration::from_secs(1)),
            needed_at: Some(Instant::ZERO),
            periodic_at: None,
            began_at: Instant::ZERO,
            poll_at: Instant::ZERO,
            confirm_at: None,
            storm: None,
            table_failures: 0,
            left_out: 0,
            rows: 0,
            last_rows: 0,
        }
    }

    /// Asks for a round that starts at `at`, or sooner.
    pub(crate) fn need(&mut self, at: Instant) {
        self.needed_at = earliest(self.needed_at, Some(at));
    }

    /// Asks for a round, unless one is yet to start.
    pub(crate) fn need_fresh(&mut self, now: Instant) {
        self.needed_at.get_or_insert(now);
    }

    /// Brings the next round forward to soon after `at`, since a sweep may have lost Reports.
    pub(crate) fn handle_sweep(&mut self, at: Instant, jitter: &mut Jitter) {
        let at = at.max(self.began_at + SWEEP_FETCH_INTERVAL) + jitter.up_to(FETCH_JITTER);
        self.periodic_at = earliest(self.periodic_at, Some(at));
    }

    pub(crate) fn summary(
        &self,
        port: &PortState,
        roster: &Roster<impl Table<Slot>>,
    ) -> RosterSummary {
        RosterSummary {
            ports_up: roster.up(),
            table_rows: roster.needs_table().then_some(self.last_rows),
            sees_everything: port.partitions.sees_everything(),
        }
    }

    /// Whether the roster has all the answers that it was known to need, and has judged them.
    pub(crate) fn is_settled(
        &self,
        roster: &Roster<impl Table<Slot>>,
        transactions: &Transactions,
    ) -> bool {
        self.has_all_answers(roster, transactions)
            && roster.is_located()
            && !roster.has_absent()
            && !roster.has_new_denials
    }

    pub(crate) fn has_all_answers(
        &self,
        roster: &Roster<impl Table<Slot>>,
        transactions: &Transactions,
    ) -> bool {
        self.needed_at.is_none()
            && self.confirm_at.is_none()
            && roster.pending_rechecks() == 0
            && transactions.in_flight(Owner::Snapshot) + transactions.in_flight(Owner::Lookups) == 0
    }

    pub(crate) fn handle_port_report(&mut self, now: Instant) {
        let storm = self.storm.get_or_insert(Storm {
            reports: 0,
            first: now,
            last: now,
        });
        (storm.reports, storm.last) = (storm.reports + 1, now);
    }

    /// Says whether a round has begun. `ignores_audit` says whether the SA has never answered one,
    /// and so may be ignoring these requests too.
    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        ignores_audit: bool,
        roster: &mut Roster<impl Table<Slot>>,
        transactions: &mut Transactions,
    ) -> bool {
        let now = tick.now;
        if roster.pending_rechecks() == 0 {
            self.storm = None;
        }
        // While tables fail, Gets are all that we have.
        let tables_work = roster.needs_table() && self.table_failures == 0;
        let storm = self.storm.filter(|storm| {
            tables_work && storm.reports.min(roster.pending_rechecks()) > MAX_LOOKUPS
        });
        let storm_ends =
            storm.map(|storm| (storm.last + STORM_QUIET_TIME).min(storm.first + MAX_STORM_WAIT));

        let round_at = earliest(earliest(self.needed_at, self.periodic_at), storm_ends);
        let begins =
            transactions.has_room(Owner::Snapshot) && round_at.is_some_and(|at| tick.due(at));
        if begins {
            let periodic_at = now + transactions.jitter.about(self.period);
            tick.due(periodic_at);
            (self.needed_at, self.periodic_at, self.storm) = (None, Some(periodic_at), None);
            (self.began_at, self.poll_at) = (now, now + AUDIT_INTERVAL);
            roster.begin_round();
            if roster.needs_table() {
                (self.left_out, self.rows) = (0, 0);
                transactions.start(now, Owner::Snapshot, Request::Nodes, roster.mark());
                transactions.explain_if_silent(ignores_audit);
            } else {
                roster.recheck_all();
            }
        }
        if self.confirm_at.is_some_and(|at| tick.due(at)) {
            self.confirm_at = None;
            roster.recheck_unconfirmed();
        }
        if self.needed_at.is_none()
            && tick.repeat(&mut self.poll_at, || {
                transactions.jitter.about(AUDIT_INTERVAL)
            })
        {
            roster.recheck_aliases();
        }

        // A table that is coming is cheaper than many Gets.
        let table_is_coming =
            storm.is_some() || self.needed_at.is_some() || !transactions.has_room(Owner::Snapshot);
        if !(tables_work && table_is_coming && roster.pending_rechecks() > MAX_LOOKUPS) {
            while transactions.has_room(Owner::Lookups)
                && let Some(request) = roster.next_lookup()
            {
                transactions.start(now, Owner::Lookups, request, roster.mark());
                transactions.explain_if_silent(ignores_audit);
            }
        }
        begins
    }

    pub(crate) fn handle_row(
        &mut self,
        now: Instant,
        table: &Transaction,
        record: Option<NodeRecord>,
        roster: &mut Roster<impl Table<Slot>>,
    ) {
        let kept = record.is_some_and(|record| roster.handle_record(now, table.mark, &record));
        self.left_out += u64::from(!kept);
        self.rows = self.rows.saturating_add(1);
    }

    /// Returns how many ports had to be left out; or a stall, once tables keep failing.
    pub(crate) fn handle_table_end(
        &mut self,
        now: Instant,
        table: &Transaction,
        end: Result<(), Failure>,
        port: &PortState,
        roster: &mut Roster<impl Table<Slot>>,
    ) -> Result<u64, Stall> {
        let Err(failure) = end else {
            (self.table_failures, self.last_rows) = (0, self.rows);
            roster.end_table(table.mark, port.partitions.sees_everything());
            return Ok(self.left_out);
        };
        // Under a new TID, so that two snapshots cannot mix.
        self.need(now + backoff(FIRST_TABLE_PAUSE, self.table_failures, MAX_TABLE_PAUSE));
        self.table_failures = self.table_failures.saturating_add(1);
        match failure {
            _ if self.table_failures != TABLE_FAILURES_TO_STALL => Ok(0),
            Failure::Refused(status) => Err(Stall::NoTable {
                status: Some(status),
            }),
            _ => Err(Stall::NoTable { status: None }),
        }
    }

    /// Takes the answer to a Get for one port.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        lookup: &Transaction,
        mad: &Mad<'_>,
        roster: &mut Roster<impl Table<Slot>>,
        transactions: &mut Transactions,
    ) {
        let (Request::Node(guid) | Request::Path(PathEnd::Guid(guid), _)) = lookup.request else {
            return;
        };
        let (mark, status) = (lookup.mark, mad.header.status());
        let by_node = matches!(lookup.request, Request::Node(_));
        let data = if status == Status::OK { mad.data } else { &[] };
        match status.found() {
            Some(true) if by_node => match NodeRecord::parse(mad.dialect, data) {
                Ok(record) if record.port_guid == guid => {
                    _ = roster.handle_record(now, mark, &record)
                }
                // Two ports claim the GUID, or the record is unreadable.
                _ => roster.handle_unusable_record(now, mark, guid),
            },
            Some(true) => {
                let lid =
                    view("PathRecord", data).map_or(0, |path: &ib::PathRecord| path.dlid.get());
                roster.handle_path(now, mark, guid, lid.into());
            }
            Some(false) if by_node && roster.may_be_alias(guid) => {
                transactions.start(
                    now,
                    Owner::Lookups,
                    Request::Path(PathEnd::Guid(guid), None),
                    mark,
                );
            }
            Some(false) if roster.defer_path_denial(now, CONFIRMATION_PAUSE, guid) => {
                self.confirm_at = Some(now + CONFIRMATION_PAUSE);
            }
            Some(false) => roster.handle_absence(now, mark, guid),
            None => {
                roster.handle_refusal(mark, guid);
                self.periodic_at = earliest(self.periodic_at, Some(now + REFUSAL_PAUSE));
            }
        }
    }
}
