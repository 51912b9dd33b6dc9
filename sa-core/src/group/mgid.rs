//! Determines the byte order of an MGID in an Omni-Path notice.
//!
//! opa-fm sends an MGID in its host's byte order (`sa_McMemberRecord.c`). The leading 0xff shows
//! which order that is, unless the MGID also ends in 0xff. Then we ask the SA which of the two
//! groups exists.

use core::time::Duration;

use super::{Groups, group_change, group_event};
use crate::event::Event;
use crate::id::Gid;
use crate::outbox::Outbox;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::request::Request;
use crate::wire::{Dialect, Status};

/// How long a notice waits for the SA, before it is reported in the likelier byte order.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct MgidResolver {
    /// In order of arrival, each with its deadline. When this is full, the oldest is reported in
    /// the likelier byte order.
    waiting: heapless::Deque<(Event, Instant), 8>,
    /// Groups that were resolved when they were created: the SA cannot be asked about a deleted
    /// one.
    created: heapless::HistoryBuf<Gid, 32>,
}

impl MgidResolver {
    /// Handles trap 66 or 67, and passes it on at once unless both byte orders give an MGID.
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
            && group_change(&event)
                .is_some_and(|(mgid, _)| mgid.reversed().is_multicast() && mgid.reversed() != mgid);
        if !is_ambiguous {
            return groups.handle_report(event, outbox);
        }
        if self.waiting.is_full() {
            self.resolve(None, groups, outbox, transactions);
        }
        let _has_room = self.waiting.push_back((event, now + RESOLVE_TIMEOUT));
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        groups: &mut Groups,
        outbox: &mut Outbox,
        transactions: &mut Transactions,
    ) {
        while let Some((event, deadline)) = self.waiting.front()
            && let Some((guess, exists)) = group_change(event)
        {
            let existed = |mgid: &Gid| {
                !exists && (self.created.contains(mgid) || groups.is_known_to_exist(*mgid))
            };
            let known = [guess, guess.reversed()].into_iter().find(existed);
            if known.is_none() && !tick.due(*deadline) {
                if transactions.has_room(Owner::Mgids) {
                    transactions.start(tick.now, Owner::Mgids, Request::Group(guess), 0);
                }
                return;
            }
            self.resolve(known, groups, outbox, transactions);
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
        let Some((guess, exists)) = self
            .waiting
            .front()
            .and_then(|(event, _)| group_change(event))
        else {
            return;
        };
        let resolved = match status.found() {
            Some(true) if exists => Some(asked),
            // A group that exists is not the one that was deleted.
            Some(true) => Some(asked.reversed()),
            _ if asked == guess => {
                return transactions.start(now, Owner::Mgids, Request::Group(guess.reversed()), 0);
            }
            _ => None,
        };
        self.resolve(resolved, groups, outbox, transactions);
    }

    /// Passes on the oldest notice with the MGID `resolved`, or else in the likelier byte order.
    fn resolve(
        &mut self,
        resolved: Option<Gid>,
        groups: &mut Groups,
        outbox: &mut Outbox,
        transactions: &mut Transactions,
    ) {
        transactions.cancel(|transaction| transaction.owner == Owner::Mgids);
        let Some((mut event, _)) = self.waiting.pop_front() else {
            return;
        };
        if let (Some(mgid), Some((_, exists))) = (resolved, group_change(&event)) {
            event.kind = group_event(mgid, exists);
            if exists {
                self.created.write(mgid);
            }
        }
        groups.handle_report(event, outbox);
    }
}
