//! Multicast groups: which are wanted, and whether the listed ones exist.

mod mgid;

pub(crate) use mgid::MgidResolver;

use crate::event::{Event, EventKind};
use crate::filter::Filter;
use crate::id::Gid;
use crate::outbox::Outbox;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::Status;
use crate::wire::request::Request;

#[derive(Clone, Copy, Debug)]
struct Group {
    mgid: Gid,
    /// `None` until it is first known.
    exists: Option<bool>,
    told: Option<bool>,
    is_doubted: bool,
    /// Counts its Reports, so that one which overtakes an answer voids it.
    reports: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Groups {
    wants_all: bool,
    listed: heapless::Vec<Group, { Filter::MAX_GROUPS }>,
    has_untold: bool,
}

/// The group of a trap 66 or 67, and whether it now exists.
fn change(event: &Event) -> Option<(Gid, bool)> {
    match event.kind {
        EventKind::GroupCreated(mgid) => Some((mgid, true)),
        EventKind::GroupDeleted(mgid) => Some((mgid, false)),
        _ => None,
    }
}

fn kind(mgid: Gid, exists: bool) -> EventKind {
    if exists {
        EventKind::GroupCreated(mgid)
    } else {
        EventKind::GroupDeleted(mgid)
    }
}

impl Groups {
    /// Chooses the groups to tell of, from a list that has been checked.
    pub(crate) fn set_filter(&mut self, all: bool, listed: &[Gid]) {
        self.wants_all = all;
        self.listed.retain(|group| listed.contains(&group.mgid));
        for &mgid in listed {
            if self.find(mgid).is_none() {
                let _fits = self.listed.push(Group {
                    mgid,
                    exists: None,
                    told: None,
                    is_doubted: true,
                    reports: 0,
                });
            }
        }
    }

    fn find(&mut self, mgid: Gid) -> Option<&mut Group> {
        self.listed.iter_mut().find(|group| group.mgid == mgid)
    }

    fn is_known_to_exist(&self, mgid: Gid) -> bool {
        self.listed
            .iter()
            .any(|group| group.mgid == mgid && group.exists == Some(true))
    }

    /// Has every listed group checked. This is for after a gap only: OpenSM raises both traps
    /// for a preconfigured group that never leaves its table, so the two can disagree.
    pub(crate) fn recheck_all(&mut self) {
        self.listed
            .iter_mut()
            .for_each(|group| group.is_doubted = true);
    }

    pub(crate) fn is_settled(&self, transactions: &Transactions) -> bool {
        transactions.in_flight(Owner::Groups) == 0
            && !self.listed.iter().any(|group| group.is_doubted)
    }

    /// Takes trap 66 or 67.
    pub(crate) fn handle_report(&mut self, event: Event, outbox: &mut Outbox) {
        let Some((mgid, exists)) = change(&event) else {
            return;
        };
        let wants_all = self.wants_all;
        let Some(group) = self.find(mgid) else {
            if wants_all {
                outbox.push(event);
            }
            return;
        };
        group.exists = Some(exists);
        group.reports = group.reports.wrapping_add(1);
        if outbox.claim_room() {
            group.told = Some(exists);
        }
        self.has_untold = true;
        outbox.push(event);
    }

    pub(crate) fn advance(&mut self, now: Instant, transactions: &mut Transactions) {
        for group in self.listed.iter_mut().filter(|group| group.is_doubted) {
            if !transactions.has_room(Owner::Groups) {
                break;
            }
            group.is_doubted = false;
            transactions.start(
                now,
                Owner::Groups,
                Request::Group(group.mgid),
                group.reports.into(),
            );
        }
    }

    pub(crate) fn handle_answer(&mut self, transaction: &Transaction, status: Status) {
        if let Request::Group(mgid) = transaction.request
            && let Some(exists) = status.found()
            && let Some(group) = self.find(mgid)
            && u64::from(group.reports) == transaction.mark
        {
            // What a group was before we began to look is no change.
            if group.exists.replace(exists).is_none() {
                group.told = Some(exists);
            }
            self.has_untold = true;
        }
    }

    /// The next change of a listed group that the caller has not been told.
    pub(crate) fn poll_event(&mut self) -> Option<EventKind> {
        if !self.has_untold {
            return None;
        }
        let untold = self
            .listed
            .iter_mut()
            .find(|group| group.told != group.exists);
        self.has_untold = untold.is_some();
        let group = untold?;
        group.told = group.exists;
        Some(kind(group.mgid, group.exists?))
    }
}
