//! Keeps the subscriptions that the SA has confirmed in line with those that are wanted.

mod leaving;

use core::time::Duration;

use crate::event::{EventKind, Stall};
use crate::schedule::{Tick, backoff};
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::traps::{Topic, Traps};
use crate::wire::Status;
use crate::wire::request::Request;
use leaving::Verification;

/// How long an unanswered Set may yet arrive, and so undo an unsubscribe that overtook it.
const MAX_SET_DELAY: Duration = Duration::from_millis(600);
/// A refusal can be temporary: OpenSM refuses a port that its sweep has not yet recorded
/// (`osm_sa_informinfo.c`).
const FIRST_REFUSAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_REFUSAL_BACKOFF: Duration = Duration::from_secs(60);
/// With every topic refused we receive no Reports at all, so we retry more often.
const MAX_ALL_REFUSED_BACKOFF: Duration = Duration::from_secs(8);
/// After this many refusals in a row, waiting is unlikely to help.
const PERSISTENT_REFUSALS: u32 = 4;

#[derive(Debug)]
struct Entry {
    topic: Topic,
    /// The status of the SA's last response since the last gap.
    answer: Option<Status>,
    in_flight: Option<Request>,
    /// When to send the next Set, if one is needed.
    send_at: Option<Instant>,
    /// Whether the SA may hold it, so that shutdown must cancel it.
    may_be_held: bool,
    has_been_accepted: bool,
    /// Until when a Set of ours may still be on its way.
    set_may_arrive_until: Instant,
    refusals: u32,
    refusal_is_pending: bool,
    /// Whether its cancellation has been answered, and the SA's records are to confirm it.
    is_unverified: bool,
}

impl Entry {
    fn new(now: Instant, topic: Topic) -> Self {
        Self {
            topic,
            answer: None,
            in_flight: None,
            send_at: Some(now),
            may_be_held: false,
            has_been_accepted: false,
            set_may_arrive_until: Instant::ZERO,
            refusals: 0,
            refusal_is_pending: false,
            is_unverified: false,
        }
    }

    fn abandon_request(&mut self, now: Instant) {
        if let Some(Request::Subscribe(_)) = self.in_flight.take() {
            self.may_be_held = true;
            self.set_may_arrive_until = now + MAX_SET_DELAY;
        }
    }

    fn send(&mut self, now: Instant, request: Request, transactions: &mut Transactions) {
        transactions.start(now, Owner::Subscriptions, request, 0);
        let was_refused = self.answer.is_some_and(|status| status != Status::OK);
        transactions.explain_if_silent(matches!(request, Request::Subscribe(_)) && !was_refused);
        (self.in_flight, self.send_at) = (Some(request), None);
    }
}

/// What an answer means for the rest of the client.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// The SA accepted a subscription that it had refused, so we may have missed its notices.
    Gained,
    /// The SA refused a subscription that it had accepted.
    Lost,
    Stalled(Stall),
}

#[derive(Debug, Default)]
pub(crate) struct Subscriptions {
    wanted: Traps,
    /// The wanted topics, and those still to be cancelled. When it is full, a new topic
    /// waits for a cancellation to end.
    entries: heapless::Vec<Entry, { Owner::Subscriptions.quota() }>,
    /// Whether `Subscribed` is to be emitted once every topic is answered.
    confirmation_is_pending: bool,
    has_pending_refusal: bool,
    has_ever_subscribed: bool,
    verification: Verification,
}

impl Subscriptions {
    pub(crate) fn wanted(&self) -> &Traps {
        &self.wanted
    }

    pub(crate) fn want(&mut self, now: Instant, traps: &Traps, transactions: &mut Transactions) {
        self.confirmation_is_pending |= traps.topics().any(|topic| !self.wanted.has(topic));
        for entry in &mut self.entries {
            if self.wanted.has(entry.topic) != traps.has(entry.topic) {
                transactions.cancel(|transaction| Some(transaction.request) == entry.in_flight);
                entry.abandon_request(now);
                (entry.answer, entry.send_at, entry.refusals) = (None, Some(now), 0);
            }
        }
        self.entries
            .retain(|entry| entry.may_be_held || traps.has(entry.topic));
        self.wanted.clone_from(traps);
    }

    /// Forgets what the SA confirmed. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self, now: Instant) {
        for entry in &mut self.entries {
            entry.abandon_request(now);
            (entry.answer, entry.send_at, entry.is_unverified) = (None, Some(now), false);
        }
        self.confirmation_is_pending = true;
    }

    /// Cancels these topics again. A former OpenSM master keeps its subscriptions
    /// (`osm_state_mgr.c`), so those that we cancelled with its successor become active again when
    /// it returns.
    pub(crate) fn cancel_again(&mut self, now: Instant, traps: &Traps) {
        for topic in traps.topics().filter(|_| self.has_ever_subscribed) {
            if self.entries.iter().all(|entry| entry.topic != topic) {
                let _left_if_full = self.entries.push(Entry {
                    may_be_held: true,
                    ..Entry::new(now, topic)
                });
            }
        }
    }

    /// Repeats every confirmed Set. That repairs a loss, but does not reveal it.
    pub(crate) fn refresh(&mut self, now: Instant) {
        for entry in self
            .entries
            .iter_mut()
            .filter(|entry| entry.in_flight.is_none())
        {
            entry.send_at.get_or_insert(now);
        }
    }

    pub(crate) fn advance(&mut self, tick: &mut Tick, transactions: &mut Transactions) {
        for topic in self.wanted.topics() {
            if self.entries.iter().all(|entry| entry.topic != topic) {
                let _waits_if_full = self.entries.push(Entry::new(tick.now, topic));
            }
        }
        // When switching between named traps and the wildcard, subscribe before unsubscribing:
        // duplicate Reports for a moment are better than lost ones.
        let is_subscribing = self
            .entries
            .iter()
            .any(|entry| self.wanted.has(entry.topic) && entry.answer.is_none());
        for entry in &mut self.entries {
            let request = match self.wanted.has(entry.topic) {
                true => Request::Subscribe(entry.topic),
                false if is_subscribing => continue,
                false => Request::Unsubscribe(entry.topic),
            };
            if entry.send_at.is_some_and(|at| tick.due(at)) {
                entry.send(tick.now, request, transactions);
                self.has_ever_subscribed = true;
            }
        }
        self.start_verification(tick.now, transactions);
    }

    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        transaction: &Transaction,
        status: Status,
    ) -> Option<Change> {
        let at = self
            .entries
            .iter()
            .position(|entry| entry.in_flight == Some(transaction.request))?;
        let max_backoff = match self.accepted().next() {
            Some(_) => MAX_REFUSAL_BACKOFF,
            None => MAX_ALL_REFUSED_BACKOFF,
        };
        let entry = &mut self.entries[at];
        entry.in_flight = None;
        if let Request::Unsubscribe(_) = transaction.request {
            if transaction.started < entry.set_may_arrive_until {
                entry.send_at = Some(entry.set_may_arrive_until);
            } else if self.verification.doubts(status, entry.has_been_accepted) {
                entry.is_unverified = true;
            } else {
                // An error means that the SA holds no such subscription.
                self.entries.remove(at);
            }
            return None;
        }

        // It may be only the answers that were lost.
        entry.may_be_held |= status == Status::UNANSWERED;
        if transaction.tries > 1 {
            entry.set_may_arrive_until = now + MAX_SET_DELAY;
        }
        let was_accepted = entry
            .answer
            .replace(status)
            .map(|before| before == Status::OK);
        if status == Status::OK {
            entry.has_been_accepted = true;
            (entry.may_be_held, entry.refusals, entry.refusal_is_pending) = (true, 0, false);
            return (was_accepted == Some(false)).then(|| {
                self.retry_refused(now);
                Change::Gained
            });
        }

        entry.send_at = Some(now + backoff(FIRST_REFUSAL_BACKOFF, entry.refusals, max_backoff));
        entry.refusal_is_pending |= entry.refusals == 0;
        self.has_pending_refusal |= entry.refusal_is_pending;
        let was_persistent = entry.refusals >= PERSISTENT_REFUSALS;
        entry.refusals = entry.refusals.saturating_add(1);
        if matches!(status, Status::UNANSWERED | Status::NO_RESOURCES) {
            // These count as a refusal only after several tries.
            entry.refusals = entry.refusals.max(PERSISTENT_REFUSALS);
        }
        let became_persistent = !was_persistent && entry.refusals >= PERSISTENT_REFUSALS;
        if was_accepted == Some(true) {
            return Some(Change::Lost);
        }
        let all_are_persistent = self
            .entries
            .iter()
            .all(|entry| entry.refusals >= PERSISTENT_REFUSALS);
        (became_persistent && all_are_persistent)
            .then_some(Change::Stalled(Stall::AllRefused(status)))
    }

    /// Retries every refused topic, since an SA that now accepts one may accept all. `Subscribed`
    /// is emitted once, after all have been answered.
    fn retry_refused(&mut self, now: Instant) {
        self.confirmation_is_pending = true;
        for entry in self.entries.iter_mut().filter(|entry| entry.refusals > 0) {
            entry.answer = None;
            entry.send_at = entry.in_flight.is_none().then_some(now);
        }
    }

    /// The topics that the SA has confirmed since the last gap.
    pub(crate) fn accepted(&self) -> impl Iterator<Item = Topic> + '_ {
        self.entries
            .iter()
            .filter(|entry| entry.answer == Some(Status::OK))
            .map(|entry| entry.topic)
    }

    /// Whether `topic` is wanted, and the SA has not refused it.
    pub(crate) fn may_receive(&self, topic: Topic) -> bool {
        self.wanted.covers(topic)
            && !self
                .entries
                .iter()
                .any(|entry| entry.topic == topic && entry.refusals > 0)
    }

    /// Whether every wanted topic is answered, and not all of them refused.
    pub(crate) fn is_ready(&self) -> bool {
        let answered = self
            .entries
            .iter()
            .filter(|entry| entry.answer.is_some())
            .count();
        answered == self.wanted.topics().count()
            && (answered == 0 || self.accepted().next().is_some())
    }

    /// Whether the SA holds nothing of ours.
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Schedules another `Subscribed`, as after every gap.
    pub(crate) fn repeat_confirmation(&mut self) {
        self.confirmation_is_pending = true;
    }

    pub(crate) fn poll_refusal(&mut self) -> Option<EventKind> {
        if !self.has_pending_refusal {
            return None;
        }
        let pending = self.entries.iter_mut().find_map(|entry| {
            let status = entry
                .answer
                .filter(|_| core::mem::take(&mut entry.refusal_is_pending))?;
            Some(EventKind::SubscriptionRefused {
                topic: entry.topic,
                status,
            })
        });
        self.has_pending_refusal = pending.is_some();
        pending
    }

    /// The accepted topics, once, when all the wanted ones have been answered.
    pub(crate) fn poll_confirmation(&mut self) -> Option<Traps> {
        if !self.confirmation_is_pending || self.wanted.is_empty() || !self.is_ready() {
            return None;
        }
        self.confirmation_is_pending = false;
        Traps::from_topics(self.accepted()).ok()
    }
}
