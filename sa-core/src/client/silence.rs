//! What the client does about requests that the SA leaves unanswered.

use super::{Client, Role};
use crate::access::Finding;
use crate::event::{GapCause, Stall};
use crate::limits::ROUTING_TIME;
use crate::memory::Memory;
use crate::table::Failure;
use crate::transaction::{Overdue, Owner, Transaction};
use crate::wire::Status;
use crate::wire::request::Request;

impl<M: Memory, E: Memory> Client<M, E> {
    /// Notes a sign of a sweep. The SM routes next, and its SA may be silent meanwhile.
    pub(super) fn expect_routing(&mut self) {
        self.transactions.wait_until(self.now + ROUTING_TIME);
    }

    pub(super) fn handle_overdue(&mut self, overdue: Overdue) {
        let now = self.now;
        let transaction = match overdue {
            Overdue::Table(table) => return self.handle_table_end(&table, Err(Failure::TimedOut)),
            Overdue::Unanswered(transaction) => transaction,
        };
        let Some(sa) = self.sa else { return };
        let is_subscriber = !self.subscriptions.wanted().is_empty();
        let has_baseline = self.audit.has_baseline();

        let sa_is_gone = match (transaction.owner, transaction.request) {
            // It was refused before, so this silence is no news.
            (Owner::Subscriptions, Request::Subscribe(_)) if !transaction.needs_explanation => {
                self.transactions
                    .cancel(|open| open.request == transaction.request);
                return self.handle_ignored_subscription(&transaction);
            }
            (Owner::Subscriptions, Request::Subscribe(_)) => has_baseline,
            (Owner::Audit, Request::SmInfo | Request::SmPath { .. })
                if self.audit.has_ever_answered() || self.role == Role::Standby =>
            {
                has_baseline || is_subscriber
            }
            (Owner::Audit, _) => {
                self.sweeps.skip_audit();
                self.audit
                    .skip(now, &mut self.subscriptions, &mut self.transactions);
                if is_subscriber {
                    return;
                }
                false
            }
            (Owner::Topology, _) => {
                self.transactions.cancel_all(Owner::Topology);
                return self.handle_table_end(&transaction, Err(Failure::TimedOut));
            }
            // The audit decides whether the SA is gone. These only explain a long wait.
            (Owner::Snapshot | Owner::Lookups | Owner::Groups, _)
                if self.continuity.is_synced_pending() =>
            {
                false
            }
            _ => return,
        };
        let is_key_wrong = self.access.is_key_wrong();
        if sa_is_gone {
            self.open_gap(now, GapCause::SaSilent);
        }
        self.stall(match is_key_wrong {
            true => Stall::WrongKey,
            false => transaction.stall(now, sa.lid),
        });
    }

    /// Takes a status that says "try again".
    pub(super) fn handle_deferral(&mut self, transaction: &Transaction) {
        if transaction.owner == Owner::Access {
            return self.access.handle_deferral();
        }
        // From an SA that has answered this before, it means that the SM's process is dead:
        // its host's kernel is answering.
        let no_sa = matches!(
            transaction.request,
            Request::SmInfo | Request::SmPath { .. }
        ) && transaction.status == Some(Status::UNSUPPORTED);
        if no_sa && self.audit.has_baseline() && self.audit.has_ever_answered() {
            self.open_gap(self.now, GapCause::SaSilent);
        }
    }

    /// Takes the answer to a request that asks why others are unanswered.
    pub(super) fn handle_access_answer(&mut self, transaction: &Transaction) {
        let (now, port) = (self.now, self.port.state());
        let was_restricted = self.access.is_restricted();
        let finding =
            self.access
                .handle_answer(now, port.gid.guid(), transaction, &mut self.transactions);
        match finding {
            None => {}
            Some(Finding::SaAnswers) => self.transactions.resend_unexplained(now),
            Some(Finding::SmIsWorking) => self.transactions.wait_until(now + port.sa_timeout()),
            Some(Finding::WrongKey) => {
                if self.audit.has_baseline() {
                    self.open_gap(now, GapCause::SaSilent);
                }
                self.stall(Stall::WrongKey);
            }
            Some(Finding::Unrestricted) => self.handle_access_change(),
            Some(Finding::Ignored(since)) => {
                if self.access.is_restricted() && !was_restricted {
                    self.handle_access_change();
                }
                while let Some(ignored) = self.transactions.explain(since) {
                    self.handle_ignored_subscription(&ignored);
                }
            }
        }
    }

    fn handle_ignored_subscription(&mut self, set: &Transaction) {
        let status = match set.status {
            Some(Status::NO_RESOURCES) => Status::NO_RESOURCES,
            _ => Status::UNANSWERED,
        };
        self.handle_subscription_answer(set, status);
    }

    /// Begins the audit and the reconciling again, with the requests that are now allowed.
    fn handle_access_change(&mut self) {
        use Owner::{Audit, Lookups, Snapshot, Srp, Topology};
        self.transactions
            .cancel(|open| matches!(open.owner, Audit | Snapshot | Lookups | Topology | Srp));
        self.audit.reset();
        self.reset_topology();
        self.reconciler.need(self.now);
        if self.is_synced() {
            // The SM has been restarted or reconfigured, so it may have lost our subscriptions.
            // The gap also makes every relay's readers take the new `synced`.
            self.open_gap(self.now, GapCause::SaSilent);
        }
    }
}
