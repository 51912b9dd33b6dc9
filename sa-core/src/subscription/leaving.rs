//! Checks, as the client shuts down, that the SA really has dropped its subscriptions.
//!
//! OpenSM refuses a cancellation with the same status whether it holds no such subscription, does
//! not know our port yet, or finds that the sender's address differs (`osm_sa_informinfo.c`,
//! `osm_inform.c`). In the last two cases it keeps the subscription. It may also hold two copies.

use core::time::Duration;

use super::Subscriptions;
use crate::port::PortState;
use crate::time::Instant;
use crate::transaction::{Owner, Transactions};
use crate::wire::request::Request;
use crate::wire::{Dialect, InformRecord, Status};

/// How long to wait before cancelling again what the SA has kept.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Which cancellations are checked against the SA's records.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Verification {
    #[default]
    None,
    Refused,
    All,
}

impl Verification {
    pub(super) fn doubts(self, status: Status, was_accepted: bool) -> bool {
        match self {
            Self::None => false,
            Self::Refused => was_accepted && status != Status::OK,
            Self::All => true,
        }
    }
}

impl Subscriptions {
    /// Checks the cancellations from now on: all if the SA is known to list our records, and
    /// otherwise the refused ones. opa-fm's answers need no check.
    pub(crate) fn verify_cancellations(&mut self, dialect: Dialect, sa_lists_records: bool) {
        self.verification = match (dialect, sa_lists_records) {
            (Dialect::OmniPath, _) => Verification::None,
            (Dialect::InfiniBand, false) => Verification::Refused,
            (Dialect::InfiniBand, true) => Verification::All,
        };
    }

    /// Asks for our records once every cancellation has been answered.
    pub(super) fn start_verification(&mut self, now: Instant, transactions: &mut Transactions) {
        if !self.entries.is_empty()
            && self.entries.iter().all(|entry| entry.is_unverified)
            && transactions.has_room(Owner::Leaving)
        {
            transactions.start(now, Owner::Leaving, Request::AnySubscription, 0);
        }
    }

    /// Takes the answer to whether our port has any record. As a rule it has none.
    pub(crate) fn handle_any_record(
        &mut self,
        now: Instant,
        status: Status,
        transactions: &mut Transactions,
    ) {
        match status {
            Status::NO_RECORDS => self.handle_table_end(now, true),
            _ => transactions.start(now, Owner::Leaving, Request::Subscriptions, 0),
        }
    }

    /// Takes one row of our port's subscriptions.
    pub(crate) fn handle_row(&mut self, now: Instant, port: &PortState, record: &[u8]) {
        if let Ok(record) = InformRecord::parse(port.dialect, record) {
            let ours = record.info.our_topic(port);
            for entry in &mut self.entries {
                if Some(entry.topic) == ours && entry.is_unverified {
                    (entry.is_unverified, entry.send_at) = (false, Some(now + RETRY_PAUSE));
                }
            }
        }
    }

    /// Only a whole table shows that a subscription has gone.
    pub(crate) fn handle_table_end(&mut self, now: Instant, is_whole: bool) {
        self.entries.retain_mut(|entry| {
            if !core::mem::take(&mut entry.is_unverified) {
                return true;
            }
            entry.send_at = Some(now + RETRY_PAUSE);
            !is_whole
        });
    }
}
