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
    /// The value of `exists` that the caller last saw.
    reported: Option<bool>,
    needs_check: bool,
    /// Counts its Reports, so that a response is ignored if a Report arrived after the request.
    reports: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Groups {
    wants_all: bool,
    listed: heapless::Vec<Group, { Filter::MAX_GROUPS }>,
    has_pending: bool,
}

/// The group of a trap 66 or 67, and whether it now exists.
fn group_change(event: &Event) -> Option<(Gid, bool)> {
    match event.kind {
        EventKind::GroupCreated(mgid) => Some((mgid, true)),
        EventKind::GroupDeleted(mgid) => Some((mgid, false)),
        _ => None,
    }
}

fn group_event(mgid: Gid, exists: bool) -> EventKind {
    if exists {
        EventKind::GroupCreated(mgid)
    } else {
        EventKind::GroupDeleted(mgid)
    }
}

impl Groups {
    /// Sets the groups to report. The list has passed [`Filter::check`].
    pub(crate) fn set_filter(&mut self, all: bool, listed: &[Gid]) {
        self.wants_all = all;
        self.listed.retain(|group| listed.contains(&group.mgid));
        for &mgid in listed {
            if self.find(mgid).is_none() {
                let _fits = self.listed.push(Group {
                    mgid,
                    exists: None,
                    reported: None,
                    needs_check: true,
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

    /// Schedules a check of every listed group. Call it after a gap only: OpenSM raises both traps
    /// for a preconfigured group that never leaves its table (`osm_multicast.c`), so the traps and
    /// the table can disagree.
    pub(crate) fn recheck_all(&mut self) {
        self.listed
            .iter_mut()
            .for_each(|group| group.needs_check = true);
    }

    pub(crate) fn is_settled(&self, transactions: &Transactions) -> bool {
        transactions.in_flight(Owner::Groups) == 0
            && !self.listed.iter().any(|group| group.needs_check)
    }

    /// Handles trap 66 or 67.
    pub(crate) fn handle_report(&mut self, event: Event, outbox: &mut Outbox) {
        let Some((mgid, exists)) = group_change(&event) else {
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
            group.reported = Some(exists);
        }
        self.has_pending = true;
        outbox.push(event);
    }

    pub(crate) fn advance(&mut self, now: Instant, transactions: &mut Transactions) {
        for group in self.listed.iter_mut().filter(|group| group.needs_check) {
            if !transactions.has_room(Owner::Groups) {
                break;
            }
            group.needs_check = false;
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
            // A group's first known state is not a change.
            if group.exists.replace(exists).is_none() {
                group.reported = Some(exists);
            }
            self.has_pending = true;
        }
    }

    /// The next change of a listed group that has not been reported.
    pub(crate) fn poll_event(&mut self) -> Option<EventKind> {
        if !self.has_pending {
            return None;
        }
        let pending = self
            .listed
            .iter_mut()
            .find(|group| group.reported != group.exists);
        self.has_pending = pending.is_some();
        let group = pending?;
        group.reported = group.exists;
        Some(group_event(group.mgid, group.exists?))
    }
}
