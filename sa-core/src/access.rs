//! Finds out why the SA leaves a request unanswered.
//!
//! A silent request alone does not show whether the SA is dead, busy routing, or ignoring that one
//! request. So we also send a control request that every SA answers: a path to the SM's port.
//!
//! | The control request | Meanwhile | Conclusion |
//! |---|---|---|
//! | Is answered without our key | With the key it is ignored | The key is wrong |
//! | Is answered | A NodeRecord is ignored | The SA restricts us, as under NVIDIA's `sa_enhanced_trust_model` |
//! | Is answered | A subscription is ignored | That subscription is refused |
//! | Is not answered | ClassPortInfo is answered | The SM is routing: OpenSM needs its lock for all but that (`osm_sa_class_port_info.c`) |

use core::time::Duration;

use crate::id::Guid;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::request::Request;

/// How long a request goes unanswered before we ask why. Its first retry comes sooner.
const CHECK_AFTER: Duration = Duration::from_millis(600);
/// A request is ignored if this many control requests in a row are answered at their first try
/// while it is not. Random loss does that less than once in a thousand checks.
const CONTROLS: u32 = 16;
/// At this pace those take long enough for three tries of the ignored request.
const CONTROL_PAUSE: Duration = Duration::from_millis(110);
const CLASS_INFO_PAUSE: Duration = Duration::from_secs(1);
/// How often a restricted client asks whether it still is, and for how long.
const RETEST_INTERVAL: Duration = Duration::from_secs(300);
const RETEST_TIME: Duration = Duration::from_secs(1);

/// What an answer has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// Requests in flight are to be sent again now, so that they are tried among the controls.
    SaAnswers,
    /// The SA ignores the requests that began before this time and are still unanswered.
    Ignored(Instant),
    WrongKey,
    Unrestricted,
    SmIsWorking,
}

#[derive(Debug, Default)]
pub(crate) struct Access {
    /// It is kept through gaps, since a site's policy outlasts its SM's restarts.
    is_restricted: bool,
    retest_at: Instant,
    check: Option<Check>,
}

#[derive(Debug, Default)]
struct Check {
    /// Whether the control requests go without our key, which the SA has yet to accept.
    doubts_key: bool,
    /// The control requests answered in a row, and when the first of them was.
    answered: u32,
    since: Instant,
    control_at: Instant,
    class_info_at: Instant,
}

impl Access {
    /// Whether the SA gives us paths and subscriptions, but no other records.
    pub(crate) fn is_restricted(&self) -> bool {
        self.is_restricted
    }

    pub(crate) fn is_key_wrong(&self) -> bool {
        let check = self.check.as_ref();
        check.is_some_and(|check| check.doubts_key && check.answered >= CONTROLS)
    }

    /// Starts afresh after a gap. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        (self.check, self.retest_at) = (None, Instant::ZERO);
    }

    /// `has_baseline` says whether the audit has been answered since the last gap.
    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        own: Guid,
        (has_key, has_baseline): (bool, bool),
        transactions: &mut Transactions,
    ) {
        let now = tick.now;
        let unanswered = transactions.oldest_unexplained();
        if !unanswered.is_some_and(|since| tick.due(since + CHECK_AFTER)) {
            if self.check.take().is_some() {
                transactions.cancel_all(Owner::Access);
            }
            return self.retest(tick, own, has_baseline, transactions);
        }
        let check = self.check.get_or_insert_with(|| {
            transactions.cancel_all(Owner::Access);
            Check {
                doubts_key: has_key,
                ..Check::default()
            }
        });
        let control = check.control();
        match transactions.started(Owner::Access, control) {
            None if check.answered < CONTROLS && tick.due(check.control_at) => {
                transactions.start(now, Owner::Access, control, 0);
            }
            Some(started)
                if has_baseline
                    && transactions
                        .started(Owner::Access, Request::ClassInfo)
                        .is_none()
                    && tick.due(check.class_info_at.max(started + CHECK_AFTER)) =>
            {
                check.class_info_at = now + CLASS_INFO_PAUSE;
                transactions.start(now, Owner::Access, Request::ClassInfo, 0);
            }
            _ => {}
        }
    }

    fn retest(
        &mut self,
        tick: &mut Tick,
        own: Guid,
        has_baseline: bool,
        transactions: &mut Transactions,
    ) {
        if self.is_restricted
            && has_baseline
            && tick.repeat(&mut self.retest_at, || RETEST_INTERVAL)
        {
            transactions.start(tick.now, Owner::Access, Request::Node(own), 0);
        }
        let started = transactions.started(Owner::Access, Request::Node(own));
        if started.is_some_and(|started| tick.due(started + RETEST_TIME)) {
            transactions.cancel_all(Owner::Access);
        }
    }

    /// Takes a status that says "try again", which shows that the request is not being ignored.
    pub(crate) fn handle_deferral(&mut self) {
        if let Some(check) = &mut self.check {
            check.answered = 0;
        }
    }

    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        own: Guid,
        answered: &Transaction,
        transactions: &mut Transactions,
    ) -> Option<Finding> {
        match answered.request {
            Request::ClassInfo => return Some(Finding::SmIsWorking),
            Request::Node(_) => {
                return core::mem::take(&mut self.is_restricted).then_some(Finding::Unrestricted);
            }
            _ => {}
        }
        let check = self.check.as_mut()?;
        if answered.request != check.control() {
            // Our key has been accepted.
            transactions.cancel_all(Owner::Access);
            *check = Check::default();
            return None;
        }
        check.control_at = now + CONTROL_PAUSE;
        check.answered = if answered.tries == 1 {
            check.answered + 1
        } else {
            0
        };
        let suspect = match check.doubts_key {
            true => Request::SmPath { has_key: true },
            false => Request::Node(own),
        };
        match check.answered {
            1 => {
                check.since = now;
                transactions.cancel_all(Owner::Access);
                if check.doubts_key || !self.is_restricted {
                    transactions.start(now, Owner::Access, suspect, 0);
                }
                Some(Finding::SaAnswers)
            }
            // The suspect stays in flight, to show when the SA accepts the key.
            CONTROLS if check.doubts_key => Some(Finding::WrongKey),
            CONTROLS => {
                let since = check.since;
                if transactions.started(Owner::Access, suspect).is_some() {
                    (self.is_restricted, self.retest_at) = (true, now + RETEST_INTERVAL);
                }
                self.check = None;
                transactions.cancel_all(Owner::Access);
                Some(Finding::Ignored(since))
            }
            _ => None,
        }
    }
}

impl Check {
    fn control(&self) -> Request {
        Request::SmPath {
            has_key: !self.doubts_key,
        }
    }
}
