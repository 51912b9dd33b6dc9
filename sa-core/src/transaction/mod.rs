//! Requests in flight: their TIDs, retries and budget, and the matching of responses.

mod budget;
mod unexplained;

use core::time::Duration;

pub(crate) use budget::Budget;

use crate::event::Stall;
use crate::id::Lid;
use crate::limits::{MAX_ROUTING_TIME, REQUEST_BURST, REQUESTS_PER_SECOND};
use crate::schedule::{Jitter, Tick, backoff};
use crate::table::{self, Failure, Receiver};
use crate::time::Instant;
use crate::wire::request::{Request, Sender};
use crate::wire::{Dialect, Header, Mad, MadBuf, Method, RmppType, Status};

/// The longest delay between tries. We never give up: a failover can take a minute.
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// The sender retransmits after two seconds (Linux's `mad_rmpp.c`), so this allows for two losses
/// in a row.
const SEGMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit to which the timeout grows when the SA's responses are slow.
const MAX_ADAPTIVE_TIMEOUT: Duration = Duration::from_secs(20);

/// The state machine that started a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Subscriptions,
    Leaving,
    Stranded,
    Access,
    Audit,
    Snapshot,
    Lookups,
    Groups,
    Mgids,
    Srp,
    Questions,
    Topology,
}

impl Owner {
    /// How many transactions it may have in flight. No owner can crowd out another.
    pub(crate) const fn quota(self) -> usize {
        match self {
            Self::Subscriptions => 40,
            Self::Lookups | Self::Questions => 16,
            Self::Groups => 4,
            Self::Access => 3,
            Self::Audit
            | Self::Leaving
            | Self::Stranded
            | Self::Snapshot
            | Self::Mgids
            | Self::Srp
            | Self::Topology => 1,
        }
    }
}

const CAPACITY: usize = {
    use Owner::*;
    Subscriptions.quota()
        + Leaving.quota()
        + Stranded.quota()
        + Access.quota()
        + Audit.quota()
        + Snapshot.quota()
        + Lookups.quota()
        + Groups.quota()
        + Mgids.quota()
        + Srp.quota()
        + Questions.quota()
        + Topology.quota()
};

/// A request, and what its owner needs to interpret the response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transaction {
    pub(crate) owner: Owner,
    pub(crate) request: Request,
    /// An opaque value that the owner chooses and gets back with the response.
    pub(crate) mark: u64,
    pub(crate) started: Instant,
    pub(crate) tries: u32,
    /// The last status that told us to try again.
    pub(crate) status: Option<Status>,
    /// Whether [`Access`](crate::access::Access) is to find out why, if it stays unanswered.
    pub(crate) needs_explanation: bool,
}

impl Transaction {
    pub(crate) fn stall(&self, now: Instant, sm_lid: Lid) -> Stall {
        Stall::SaSilent {
            sm_lid,
            tries: self.tries,
            waited: now - self.started,
            status: self.status,
        }
    }
}

#[derive(Debug)]
struct Entry {
    transaction: Transaction,
    tid: u64,
    /// When to send it next; or, once a table has begun, when the transfer times out.
    due: Instant,
    /// How often the delay between its tries has doubled.
    backoffs: u8,
    /// Whether the SA has said "try again" to its latest try, and to that or the one before.
    is_deferred: bool,
    was_deferred: bool,
    /// Whether it has been reported as overdue.
    overdue: bool,
    /// A table that has begun, and when it began.
    table: Option<(Receiver, Instant)>,
}

/// The result of handling a response.
#[derive(Debug)]
pub(crate) enum Outcome {
    /// It answers nothing that is in flight.
    Stray,
    /// It is part of a table.
    Partial,
    /// The status is transient, so the request will be sent again.
    Deferred(Transaction),
    /// The SA answered a Get or Set, with success or an error.
    Answered(Transaction),
    /// A table ended.
    Ended(Transaction, Result<(), Failure>),
}

/// A transaction that has waited too long.
#[derive(Debug)]
pub(crate) enum Overdue {
    /// It is unanswered, and is still being sent. This is reported once.
    Unanswered(Transaction),
    /// Its table's segments stopped arriving, and the transaction has been removed.
    Table(Transaction),
}

#[derive(Debug)]
pub(crate) struct Transactions {
    entries: heapless::Vec<Entry, CAPACITY>,
    /// The earliest time at which an entry is to be sent.
    next_due: Option<Instant>,
    /// The last acknowledgements of recent tables, in case those were lost.
    last_acks: heapless::HistoryBuf<Header, 4>,
    next_tid: u64,
    /// How long the latest answer took.
    latency: Duration,
    /// Until when the SA may be silent because the SM is routing.
    routing_until: Instant,
    budget: Budget,
    pub(crate) jitter: Jitter,
    pub(crate) requests: u64,
    pub(crate) retries: u64,
}

impl Transactions {
    pub(crate) fn new(seed: u64) -> Self {
        let mut jitter = Jitter::new(seed);
        Self {
            entries: heapless::Vec::new(),
            next_due: None,
            last_acks: heapless::HistoryBuf::new(),
            // The SM's host detects duplicates by LID and TID, not by QP, so processes on one port
            // must use different TIDs.
            next_tid: jitter.next() << 32 | 1,
            latency: Duration::ZERO,
            routing_until: Instant::ZERO,
            budget: Budget::new(REQUEST_BURST, REQUESTS_PER_SECOND),
            jitter,
            requests: 0,
            retries: 0,
        }
    }

    pub(crate) fn in_flight(&self, owner: Owner) -> usize {
        self.entries
            .iter()
            .filter(|entry| entry.transaction.owner == owner)
            .count()
    }

    pub(crate) fn has_room(&self, owner: Owner) -> bool {
        self.in_flight(owner) < owner.quota()
    }

    /// Starts a transaction, for an owner that is within its quota.
    pub(crate) fn start(&mut self, now: Instant, owner: Owner, request: Request, mark: u64) {
        debug_assert!(self.has_room(owner), "{owner:?} is over its quota");
        let transaction = Transaction {
            owner,
            request,
            mark,
            started: now,
            tries: 0,
            status: None,
            needs_explanation: false,
        };
        let entry = Entry {
            transaction,
            tid: self.next_tid,
            due: now,
            backoffs: 0,
            is_deferred: false,
            was_deferred: false,
            overdue: false,
            table: None,
        };
        self.next_tid = self.next_tid.wrapping_add(1);
        // The capacity is the sum of the quotas.
        let _ = self.entries.push(entry);
        self.reschedule();
    }

    /// Abandons transactions. Their responses will be [`Outcome::Stray`].
    pub(crate) fn cancel(&mut self, mut which: impl FnMut(&Transaction) -> bool) {
        self.remove(&mut which);
    }

    /// It is not generic, which keeps one copy of it in the bare-metal image.
    fn remove(&mut self, which: &mut dyn FnMut(&Transaction) -> bool) {
        self.entries.retain(|entry| !which(&entry.transaction));
        self.reschedule();
    }

    pub(crate) fn cancel_all(&mut self, owner: Owner) {
        self.cancel(|open| open.owner == owner);
    }

    /// Abandons every transaction, and no longer expects the SA to be silent.
    pub(crate) fn reset(&mut self) {
        self.entries.clear();
        (self.next_due, self.routing_until) = (None, Instant::ZERO);
    }

    /// When this request was started, if it is in flight.
    pub(crate) fn started(&self, owner: Owner, request: Request) -> Option<Instant> {
        let mut open = self.entries.iter().map(|entry| &entry.transaction);
        let found = open.find(|open| open.owner == owner && open.request == request);
        found.map(|open| open.started)
    }

    /// Lets no request be overdue before `until`, unless it has waited for [`MAX_ROUTING_TIME`].
    pub(crate) fn wait_until(&mut self, until: Instant) {
        self.routing_until = self.routing_until.max(until);
    }

    fn reschedule(&mut self) {
        self.next_due = self
            .entries
            .iter()
            .filter(|entry| entry.table.is_none())
            .map(|entry| entry.due)
            .min();
    }

    /// When [`transmit`](Self::transmit) will next have something.
    pub(crate) fn transmit_at(&self) -> Option<Instant> {
        self.next_due.map(|due| due.max(self.budget.ready_at()))
    }

    /// Writes the request that has been due for longest, if any is and the budget allows.
    ///
    /// A retry keeps its TID, so that an answer to any try counts.
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        sender: Sender<'_>,
        buf: &mut MadBuf,
    ) -> Option<()> {
        let due = self.next_due.filter(|&due| due <= now)?;
        let entry = self
            .entries
            .iter_mut()
            .find(|entry| entry.table.is_none() && entry.due == due)?;
        self.budget.spend(now).then_some(())?;

        let Transaction { request, tries, .. } = &mut entry.transaction;
        request.encode(entry.tid, sender, buf);
        let delay = backoff(
            first_retry_delay(*request),
            entry.backoffs.into(),
            MAX_BACKOFF,
        );
        entry.due = now + self.jitter.about(delay);
        entry.was_deferred = core::mem::take(&mut entry.is_deferred);
        entry.backoffs = entry.backoffs.saturating_add(1);
        self.requests += 1;
        self.retries += u64::from(*tries > 0);
        *tries = tries.saturating_add(1);
        self.reschedule();
        Some(())
    }

    /// Handles a response from the SA on a fabric of `dialect`, calling `row` for each record of a
    /// table.
    ///
    /// Also returns an RMPP header to send back, if one is needed.
    pub(crate) fn handle_response(
        &mut self,
        now: Instant,
        mad: &Mad<'_>,
        (dialect, window): (Dialect, u32),
        mut row: impl FnMut(&Transaction, &[u8]),
    ) -> (Outcome, Option<Header>) {
        let header = mad.header;
        let Some(at) = self
            .entries
            .iter()
            .position(|entry| entry.is_answered_by(mad, dialect))
        else {
            return (Outcome::Stray, self.reply_to_stray(header));
        };
        let entry = &mut self.entries[at];
        let transaction = entry.transaction;
        if header.status().is_transient() && entry.table.is_none() {
            entry.transaction.status = Some(header.status());
            // A lack of resources may be a quota, and so last.
            entry.is_deferred = header.status() != Status::NO_RESOURCES;
            entry.was_deferred = entry.is_deferred;
            return (
                Outcome::Deferred(entry.transaction),
                self.reply_to_stray(header),
            );
        }
        if entry.table.is_none() {
            self.latency = now - transaction.started;
        }

        let (outcome, reply) = if transaction.request.method() == Method::GET_TABLE {
            let (receiver, started_at) = entry
                .table
                .get_or_insert_with(|| (Receiver::new(window), now));
            let before = receiver.segments();
            let step = receiver.accept(mad, |record| row(&transaction, record));
            if receiver.segments() > before || before == 0 {
                entry.due = (now + SEGMENT_TIMEOUT).min(*started_at + table::MAX_TIME);
            }
            if let (Some(_), Some(reply)) = (step.end, step.reply) {
                self.last_acks.write(reply);
            }
            (
                step.end
                    .map_or(Outcome::Partial, |end| Outcome::Ended(transaction, end)),
                step.reply,
            )
        } else {
            (Outcome::Answered(transaction), None)
        };
        if !matches!(outcome, Outcome::Partial) {
            self.entries.remove(at);
        }
        self.reschedule();
        (outcome, reply)
    }

    /// The reply that stops the SA from retransmitting a table that we have finished or abandoned.
    fn reply_to_stray(&self, header: &Header) -> Option<Header> {
        let is_segment =
            header.method() == Method::GET_TABLE_RESP && header.rmpp.kind() == Some(RmppType::Data);
        let last_ack = || {
            self.last_acks
                .iter()
                .find(|ack| ack.tid == header.tid)
                .copied()
        };
        is_segment.then(|| last_ack().unwrap_or_else(|| table::stop(header)))
    }

    /// The next transaction that has waited longer than `sa_timeout`, and longer than twice the
    /// latest response took (up to [`MAX_ADAPTIVE_TIMEOUT`]).
    pub(crate) fn poll_overdue(
        &mut self,
        tick: &mut Tick,
        sa_timeout: Duration,
    ) -> Option<Overdue> {
        let sa_timeout = sa_timeout.max(self.latency.saturating_mul(2).min(MAX_ADAPTIVE_TIMEOUT));
        let at = self.entries.iter().position(|entry| match entry.table {
            Some(_) => tick.due(entry.due),
            None => {
                let started = entry.transaction.started;
                let routing_until = self.routing_until.min(started + MAX_ROUTING_TIME);
                !entry.overdue && tick.due(routing_until.max(started + sa_timeout))
            }
        })?;
        let entry = &mut self.entries[at];
        entry.overdue = true;
        Some(match entry.table {
            Some(_) => Overdue::Table(self.entries.remove(at).transaction),
            None => Overdue::Unanswered(entry.transaction),
        })
    }
}

impl Entry {
    fn is_answered_by(&self, mad: &Mad<'_>, dialect: Dialect) -> bool {
        let request = self.transaction.request;
        self.tid == mad.header.tid.get()
            && request.method().response() == mad.header.method()
            && request.attribute() == mad.header.attribute()
            && request.dialect(dialect) == mad.dialect
    }
}

/// How long to wait for a response before the first retry.
fn first_retry_delay(request: Request) -> Duration {
    Duration::from_millis(match request {
        // Shutdown must finish within two seconds.
        Request::Unsubscribe(_) => 250,
        // The SA builds the whole table before it sends any, and would do so for each try.
        Request::Nodes | Request::DeviceManagers | Request::Links(None) | Request::Ports(None) => {
            2000
        }
        _ => 500,
    })
}
