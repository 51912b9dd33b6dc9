//! The requests whose silence [`Access`](crate::access::Access) is to explain.

use super::{Entry, Transaction, Transactions};
use crate::time::Instant;
use crate::wire::request::Request;

impl Transactions {
    /// Sets whether the silence of the transaction that was just started needs an explanation.
    pub(crate) fn explain_if_silent(&mut self, is_needed: bool) {
        if let Some(entry) = self.entries.last_mut() {
            entry.transaction.needs_explanation = is_needed;
        }
    }

    /// When the oldest of them was started.
    pub(crate) fn oldest_unexplained(&self) -> Option<Instant> {
        // The entries are in the order in which they were started.
        let oldest = self.entries.iter().find(|entry| entry.is_unexplained());
        oldest.map(|entry| entry.transaction.started)
    }

    /// Sends the subscriptions among them again, from the shortest backoff.
    pub(crate) fn resend_unexplained(&mut self, now: Instant) {
        for entry in &mut self.entries {
            if entry.transaction.needs_explanation
                && matches!(entry.transaction.request, Request::Subscribe(_))
            {
                (entry.due, entry.backoffs) = (now, 0);
            }
        }
        self.reschedule();
    }

    /// Accepts that the SA ignores those started by `since`. Ends and returns one subscription
    /// among them at each call. The others go on until they are overdue.
    pub(crate) fn explain(&mut self, since: Instant) -> Option<Transaction> {
        let at = self.entries.iter_mut().position(|entry| {
            if !entry.is_unexplained() || entry.transaction.started > since {
                return false;
            }
            entry.transaction.needs_explanation = false;
            matches!(entry.transaction.request, Request::Subscribe(_))
        })?;
        let ignored = self.entries.remove(at).transaction;
        self.reschedule();
        Some(ignored)
    }
}

impl Entry {
    /// An SA that says that it is busy or not running has explained itself.
    fn is_unexplained(&self) -> bool {
        self.transaction.needs_explanation && self.table.is_none() && !self.was_deferred
    }
}
