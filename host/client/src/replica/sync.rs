//! `gap` and `synced`: when the reader's roster may be wrong, and when it is right again.

use std::time::Duration;

use super::{Output, Replica};
use crate::event::GapCause;
use crate::source::Demand;
use crate::{Diagnostic, Event, Kind, Origin, State, SyncState, View};

impl Replica {
    pub(super) fn handle_gap(&mut self, gap: Event) {
        let progress = self.progress.entry(gap.origin.clone()).or_default();
        progress.blind_since.get_or_insert(self.now);
        (progress.subscribed, progress.synced) = (None, None);
        self.missing.cancel();
        self.emit(gap);
    }

    /// Events are missing from here on, until the relay has sent a snapshot.
    pub(super) fn handle_link_lost(&mut self, cause: &GapCause, silent_for: Duration) {
        self.forget_source_state();
        for origin in self.roster.origins().cloned().collect::<Vec<_>>() {
            let since = self.now.checked_sub(silent_for).unwrap_or(self.now);
            let blind_since = self.progress(&origin).blind_since.get_or_insert(since);
            *blind_since = since.min(*blind_since);
            if !self.has_reported_gap(&origin) {
                self.emit(self.new_event(&origin, Kind::gap(cause.clone())));
            }
        }
    }

    pub(super) fn has_reported_gap(&self, origin: &Origin) -> bool {
        let view = self.roster.view(origin);
        view.is_some_and(|view| matches!(view.sync_state(), SyncState::Gap(_)))
    }

    /// Takes the sync state of one view of a snapshot.
    pub(super) fn adopt_sync_state(&mut self, origin: &Origin, theirs: &View) {
        let gap = match theirs.sync_state() {
            SyncState::Synced(synced) => {
                let mut synced = Event::clone(synced);
                // How long the source was once blind says nothing of this reader.
                synced.kind = Kind::synced_state(theirs.is_restricted());
                self.progress(origin).synced = Some(synced);
                return;
            }
            SyncState::Gap(gap) => Some(Event::clone(gap)),
            _ if self.roster.view(origin).is_some_and(View::is_synced) => {
                Some(self.new_event(origin, Kind::gap(GapCause::Other("other".into()))))
            }
            _ => None,
        };
        match gap {
            _ if self.has_reported_gap(origin) => {}
            Some(gap) => self.emit(gap),
            None => self.roster.make_pending(origin),
        }
        self.confirm_subscription(origin);
        for row in theirs.rows() {
            self.adopt_first_row(self.new_event(origin, row));
        }
    }

    pub(super) fn handle_synced(&mut self, synced: Event) {
        let origin = synced.origin.clone();
        self.missing.ask_again(&origin);
        let progress = self.progress(&origin);
        (progress.synced, progress.is_synced_due) = (Some(synced), true);
    }

    /// Makes a relay's reader get what a local port would report for a new demand.
    pub(super) fn resync_for_demand(&mut self, old: &Demand) {
        self.is_settled_due = true;
        let demand = self.demand.clone();
        let is_wider = !old.all_ports && (demand.all_ports || !demand.ports.is_subset(&old.ports));
        let is_first = old.is_empty() && !demand.is_empty();
        for (origin, view) in self.roster.share().active_views() {
            if let SyncState::Gap(gap) = view.sync_state()
                && is_first
            {
                self.outputs.push(Output::Event(Event::clone(gap)));
            }
            self.confirm_subscription(origin);
            self.progress(origin).is_synced_due |= is_wider || is_first;
        }
        self.missing.needs_review = true;
        self.warn_of_shortfalls();
    }

    /// Whether the source is synced on every subnet that it watches, and each has been compared.
    pub(super) fn is_source_synced(&self) -> bool {
        let is_synced = |origin| {
            let progress = self.progress.get(origin);
            progress.is_some_and(|progress| progress.is_compared && progress.synced.is_some())
        };
        let incoming = self.incoming.iter().flat_map(|incoming| incoming.origins());
        let mut origins = self.roster.origins().chain(incoming).peekable();
        origins.peek().is_some() && origins.all(is_synced)
    }

    /// Reports what has become complete. It runs after every update, so it returns early.
    pub(super) fn settle(&mut self) {
        while let Some(origin) = self.next_to_compare() {
            let source = self.incoming.as_ref().unwrap_or(&self.roster);
            let theirs = source.view(&origin).cloned().unwrap_or_default();
            self.reconcile(&origin, &theirs);
            let needs_synced = self.roster.view(&origin).is_none_or(View::is_in_gap);
            self.progress(&origin).is_synced_due |= needs_synced;
            self.missing.needs_review = true;
            if self.roster.view(&origin).is_none_or(View::is_dormant) {
                self.roster.make_pending(&origin);
            }
        }
        self.ask_about_missing();
        if self.missing.holds_up_sync() {
            return;
        }
        self.reconcile_incidents();
        while let Some(origin) = self.next_to_report() {
            self.report_listed(Some(&origin));
            self.report_synced(&origin);
        }
        if self.is_settled_due
            && (self.relay.is_none() || self.demand.is_empty() || self.is_source_synced())
        {
            self.is_settled_due = false;
            self.report_listed(None);
            self.lists.clear();
            self.outputs.push(Output::Settled);
        }
    }

    fn next_to_compare(&self) -> Option<Origin> {
        let mut all = self.progress.iter();
        let due = all.find(|(_, progress)| progress.synced.is_some() && !progress.is_compared);
        due.map(|(origin, _)| origin.clone())
    }

    fn next_to_report(&self) -> Option<Origin> {
        let mut all = self.progress.iter();
        let due = all.find(|(_, progress)| progress.synced.is_some() && progress.is_synced_due);
        due.map(|(origin, _)| origin.clone())
    }

    fn report_synced(&mut self, origin: &Origin) {
        let progress = self.progress.entry(origin.clone()).or_default();
        progress.is_synced_due = false;
        let Some(mut synced) = progress.synced.clone() else {
            return;
        };
        let Kind::Synced {
            ports,
            changes,
            blind,
            restricted,
        } = &mut synced.kind
        else {
            return;
        };
        if !std::mem::replace(&mut progress.is_restricted, *restricted) && *restricted {
            self.outputs
                .push(Output::Diagnostic(Diagnostic::restricted(origin)));
        }
        let our_changes = std::mem::take(&mut progress.changes);
        let blind_since = progress.blind_since.take();
        let is_first = !std::mem::replace(&mut progress.has_reported_synced, true);
        if let Some(kept) = &mut progress.synced {
            kept.kind = Kind::synced_state(*restricted);
        }
        if self.relay.is_none() {
            *changes = changes.saturating_add(our_changes);
            return self.emit(synced);
        }
        let view = self.roster.view(origin);
        let states = view.into_iter().flat_map(View::states);
        let up = states.filter(|(guid, state)| *state == State::Up && self.wants(*guid));
        let since = blind_since.filter(|_| !is_first);
        let our_blind = since.and_then(|since| self.now.duration_since(since).ok());
        // The source may know that its trouble began before it was noticed.
        *blind = our_blind.unwrap_or_default().max(*blind);
        (*ports, *changes) = (up.count() as u32, our_changes);
        self.emit(Event {
            journal_seq: self.envelope.journal_seq,
            ..self.new_event(origin, synced.kind)
        });
    }
}
