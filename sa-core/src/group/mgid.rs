//! Settles which way round an Omni-Path MGID is meant.
//!
//! opa-fm sends an MGID in its host's byte order. The leading 0xff shows which
//! order that is, unless the MGID also ends in 0xff. Then we ask which group exists.

use core::time::Duration;

use super::{Groups, change, kind};
use crate::event::Event;
use crate::id::Gid;
use crate::outbox::Outbox;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::request::Request;
use crate::wire::{Dialect, Status};

/// How long a notice waits for the SA, before its likelier reading is told.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct MgidResolver {
    /// In order of arrival, each with its deadline. When this is full, the oldest is
    /// told by its likelier reading.
    waiting: heapless::Deque<(Event, Instant), 8>,
    /// Groups that were settled when they were created: the SA cannot be asked about a deleted one.
    created: heapless::HistoryBuf<Gid, 32>,
}

impl MgidResolver {
    /// Takes trap 66 or 67, and passes it on at once unless it can be read both ways.
    pub(crate) fn handle_report(
        &mut self,
        now: Instant,
        event: Event,
        groups: &mut Groups,
        outbox: &mut Outbox,
        transactions: &mut Transactions,
    ) {
        let is_ambiguous = event
            .notice
            .is_some_and(|notice| notice.dialect() == Dialect::OmniPath)
            && change(&event)
                .is_some_and(|(mgid, _)| mgid.reversed().is_multicast() && mgid.reversed() != mgid);
        if !is_ambiguous {
            return groups.handle_report(event, outbox);
        }
        if self.waiting.is_full() {
            self.settle(None, groups, outbox, transactions);
        }
        let _has_room = self.waiting.push_back((event, now + PATIENCE));
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        groups: &mut Groups,
        outbox: &mut Outbox,
        transactions: &mut Transactions,
    ) {
        while let Some((event, deadline)) = self.waiting.front()
            && let Some((guess, exists)) = change(event)
        {
            let was_there = |mgid: &Gid| {
                !exists && (self.created.contains(mgid) || groups.is_known_to_exist(*mgid))
            };
            let known = [guess, guess.reversed()].into_iter().find(was_there);
            if known.is_none() && !tick.due(*deadline) {
                if transactions.has_room(Owner::Mgids) {
                    transactions.start(tick.now, Owner::Mgids, Request::Group(guess), 0);
                }
                return;
            }
            self.settle(known, groups, outbox, transactions);
        }
    }

    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        (transaction, status): (&Transaction, Status),
        groups: &mut Groups,
        outbox: &mut Outbox,
        transactions: &mut Transactions,
    ) {
        let Request::Group(asked) = transaction.request else {
            return;
        };
        let Some((guess, exists)) = self.waiting.front().and_then(|(event, _)| change(event))
        else {
            return;
        };
        let meant = match status.found() {
            Some(true) if exists => Some(asked),
            // A group that exists is not the one that was deleted.
            Some(true) => Some(asked.reversed()),
            _ if asked == guess => {
                return transactions.start(now, Owner::Mgids, Request::Group(guess.reversed()), 0);
            }
            _ => None,
        };
        self.settle(meant, groups, outbox, transactions);
    }

    /// Passes on the oldest notice as being about `meant`, or else by its likelier reading.
    fn settle(
        &mut self,
        meant: Option<Gid>,
        groups: &mut Groups,
        outbox: &mut Outbox,
        transactions: &mut Transactions,
    ) {
        transactions.cancel(|transaction| transaction.owner == Owner::Mgids);
        let Some((mut event, _)) = self.waiting.pop_front() else {
            return;
        };
        if let (Some(mgid), Some((_, exists))) = (meant, change(&event)) {
            event.kind = kind(mgid, exists);
            if exists {
                self.created.write(mgid);
            }
        }
        groups.handle_report(event, outbox);
    }
}
