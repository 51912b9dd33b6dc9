//! A source reports each death once, so a registration that lists the port later must be given it.

use std::collections::BTreeSet;

use sa_core::id::Guid;

use super::compare::port_change;
use super::{Output, Replica};
use crate::compact::CollectTree;
use crate::event::UnknownCause;
use crate::{Interest, Origin, Registration, State, View};

/// A registration with a list, from its start until the demand that holds it is settled.
#[derive(Debug)]
pub(super) struct NewList {
    registration: Registration,
    interest: Interest,
    /// The ports whose state it has been given.
    reported: BTreeSet<Guid>,
}

impl NewList {
    pub(super) fn mark(&mut self, guid: Guid) {
        if self.reported.len() < crate::Roster::MAX_PORTS {
            self.reported.insert(guid);
        }
    }
}

impl Replica {
    /// Notes a registration that lists ports, just before its demand is applied. If it
    /// `gets_rows`, those stand for the ports that were being watched already.
    pub(crate) fn add_list(
        &mut self,
        registration: Registration,
        interest: Interest,
        gets_rows: bool,
    ) {
        let views = self.roster.active_views().filter(|_| gets_rows);
        let known = views.flat_map(|(_, view)| view.states());
        let watched = known.filter(|(guid, state)| *state != State::Up && self.wants(*guid));
        self.lists.push(NewList {
            registration,
            interest,
            reported: watched.map(|(guid, _)| guid).collect_tree(),
        });
    }

    /// Gives each new list its ports that are not up: those of the view that is about to be
    /// synced, or else those of every view that is synced.
    pub(super) fn report_listed(&mut self, syncing: Option<&Origin>) {
        if self.lists.is_empty() {
            return;
        }
        let roster = self.roster.share();
        let is_current = |origin: &Origin, view: &View| match self.progress.get(origin) {
            Some(progress) if progress.synced.is_some() => true,
            _ => !view.is_in_gap(),
        };
        let current: Vec<_> = roster
            .active_views()
            .filter(|(origin, view)| is_current(origin, view))
            .collect();
        let is_up = |guid| {
            let mut views = current.iter();
            views.any(|(_, view)| view.state(guid) == Some(State::Up))
        };
        for (origin, view) in &current {
            if syncing.is_some_and(|syncing| syncing != *origin) {
                continue;
            }
            let not_up = view
                .states()
                .filter(|(guid, state)| *state != State::Up && !is_up(*guid));
            for node in not_up.filter_map(|(guid, _)| view.port(guid)) {
                let kind = port_change(&node, UnknownCause::Unconfirmed);
                let event = self.new_event(origin, kind);
                let mut is_news = false;
                for list in &mut self.lists {
                    if list.interest.matches(&event.kind) && list.reported.insert(node.peer.guid) {
                        let output = Output::Listed(list.registration, event.clone());
                        self.outputs.push(output);
                        is_news = true;
                    }
                }
                if is_news && syncing.is_some() {
                    self.progress(origin).changes += 1;
                }
            }
        }
    }
}
