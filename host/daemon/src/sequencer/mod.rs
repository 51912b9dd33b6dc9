//! Turns the source's events into the daemon's stream. No threads, no I/O and no clock.

mod forget;
mod health;
mod marks;
mod mutes;
mod readings;
mod source_findings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Instant, SystemTime};

use ibwatch_client::event::GapCause;
use ibwatch_client::{
    Event, Guid, Kind, Options, Origin, Peer, Roster, Status, Subscriber, Target, Unsaved,
};
use ibwatch_insight::{Flaps, Insight, Survey, Threshold};

use self::marks::Marker;
use self::readings::Readings;
use crate::error::Result;
use crate::saved::{SavedState, SourceState};
use crate::survey;
pub(crate) use mutes::{MAX_MUTES, list as list_mutes, too_many as too_many_mutes};

/// The present, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For timers.
    pub instant: Instant,
    /// For the time of events.
    pub time: SystemTime,
}

/// Numbers events, applies them to the roster, and adds the daemon's own.
///
/// It derives no change of a port or a cable. Call [`start`](Self::start) first, and collect the
/// stream with [`take_events`](Self::take_events).
#[derive(Debug)]
pub struct Sequencer {
    state: SavedState,
    /// `None` if the incidents are the source's.
    insight: Option<Insight>,
    /// Whether the insight also judges health, and replaced adapters are retired.
    judges_health: bool,
    /// The views that a reader may lack, because [`Roster::snapshot`] has left them out.
    omitted_views: BTreeSet<Origin>,
    readings: Readings,
    marker: Marker,
    source_is_synced: bool,
    output: Vec<Event>,
}

impl Sequencer {
    /// Continues from what the previous daemon saved.
    pub fn new(saved: SavedState) -> Self {
        Self {
            state: saved,
            insight: None,
            judges_health: false,
            omitted_views: BTreeSet::new(),
            readings: Readings::default(),
            marker: Marker::default(),
            source_is_synced: false,
            output: Vec::new(),
        }
    }

    /// Makes it add `incident` and `flapping` itself. `flaps` holds the recent link failures.
    pub fn enable_insight(&mut self, threshold: Threshold, flaps: Flaps) {
        let roster = &self.state.roster;
        let open = roster.incidents().cloned().collect();
        let last_id = roster.last_incident_id();
        self.insight = Some(Insight::resume(threshold, open, last_id, flaps));
    }

    /// Gives the next source what it needs to report what changed while no daemon ran.
    pub fn fill_options(&self, options: &mut Options) {
        let SavedState { roster, source, .. } = &self.state;
        let views = roster.views();
        let ports = views.map(|(origin, view)| (origin.clone(), view.ports().collect()));
        options.remembered.extend(ports);
        let cables = survey::last_known_cable_rows(roster);
        let cables = cables.map(|(cable, state, rates)| ((cable, state), rates));
        (options.remembered_cables, options.remembered_rates) = cables.unzip();
        options.remembered_findings = self.source_findings();
        let open = roster.incidents().cloned().collect();
        options.remembered_incidents = (open, roster.last_incident_id());
        options.stranded = source.subscribers.clone();
        options.bookmark = source.bookmark;
        // A sequence number means nothing without its journal.
        if let (Some(journal), Some(seq)) = (&source.upstream.journal, source.upstream.seq) {
            (options.journal, options.after) = (Some(journal.clone()), Some(seq));
        }
        options.wait_for_source = true;
    }

    /// Records a gap for the downtime, if the previous daemon could not, and ends the mutes that
    /// expired in it.
    pub fn start(&mut self, now: Now) {
        let crashed = std::mem::take(&mut self.state.crashed);
        let cause = match std::mem::take(&mut self.state.is_closed) {
            true => GapCause::DaemonStopped,
            false => GapCause::DaemonCrashed,
        };
        let views = self.state.roster.views();
        let gaps: Vec<_> = views
            .map(|(origin, view)| (origin.clone(), view.gap_since()))
            .collect();
        for (origin, since) in gaps {
            match since.filter(|_| !crashed) {
                // This gap is in the journal already, but a new client needs it in its state.
                Some(since) => {
                    let gap = self.event(origin, Kind::gap(GapCause::DaemonStopped), since);
                    self.state.roster.apply(&gap);
                }
                None => {
                    // The clock may have been set back since.
                    let since = self.state.alive_at.map_or(now.time, |at| at.min(now.time));
                    let gap = self.event(origin, Kind::gap(cause.clone()), since);
                    self.emit(gap, now);
                }
            }
        }
        self.expire_mutes(now);
    }

    /// Takes one event of the source's relay registration.
    pub fn admit(&mut self, mut event: Event, now: Now) {
        let source = &mut self.state.source;
        source.bookmark = event.bookmark.or(source.bookmark);
        source.upstream.seq = event.journal_seq.take().or(source.upstream.seq);
        event.simulated = self.state.simulated.unwrap_or(event.simulated);
        // This and `not_stored` describe another daemon's journal.
        event.extra.remove("stored");

        if let Kind::CableCounters(_) = event.kind {
            return self.admit_reading(event, now);
        }
        if !self.admits_finding(&event.kind) {
            return;
        }
        let view = self.state.roster.view(&event.origin);
        let is_dropped = match &event.kind {
            Kind::NotStored { .. } => true,
            Kind::Incident(_) => self.insight.is_some(),
            kind => view.is_some_and(|view| view.has_row(kind)),
        };
        if is_dropped {
            return;
        }
        if let Kind::Synced { blind, .. } = &mut event.kind {
            // The source does not know how long the gap lasted before it started.
            let since = view.and_then(|view| view.gap_since());
            let whole_gap = since.and_then(|since| event.time.duration_since(since).ok());
            *blind = whole_gap.unwrap_or_default().max(*blind);
            if self.omitted_views.remove(&event.origin) {
                self.emit_rows(&event.origin, event.time, now);
            }
            return self.emit_synced(event, now);
        }
        self.emit(event, now);
    }

    /// Takes from the source's status what the next source needs.
    pub fn observe_status(&mut self, status: &Status) {
        self.source_is_synced = status.synced;
        let source = &mut self.state.source;
        let subscribers = Subscriber::all_in(status);
        // Until we have subscribed, the previous daemon's subscriptions may still need cancelling.
        if !subscribers.is_empty() {
            source.subscribers = subscribers;
        }
        if status.elected && status.journal != source.upstream.journal {
            let previous = std::mem::replace(&mut source.upstream.journal, status.journal.clone());
            if previous.is_some() {
                source.upstream.seq = None;
            }
        }
    }

    /// When [`conclude`](Self::conclude) next has work.
    pub fn due_at(&self) -> Option<Instant> {
        self.insight.as_ref()?.due_at()
    }

    /// Adds the insight's events that are due.
    pub fn conclude(&mut self, now: Now) {
        let is_due = self.due_at().is_some_and(|due| due <= now.instant);
        let Some(insight) = self.insight.as_mut().filter(|_| is_due) else {
            return;
        };
        let survey = Survey::of(&self.state.roster);
        let added = insight.conclude(now.instant, &survey);
        self.emit_conclusions(added, &survey, now);
    }

    /// Retires the ports that `targets` name, except those that are up. Nothing is retired unless
    /// each target names such a port.
    pub fn forget(&mut self, targets: &[Target], now: Now) -> Result<Vec<Peer>> {
        let peers = forget::select(&self.state.roster, targets)?;
        self.retire(&peers, &[], now);
        Ok(peers)
    }

    /// `successors` is empty, or has for each of `peers` the adapter that has replaced it.
    fn retire(&mut self, peers: &[Peer], successors: &[Guid], now: Now) {
        // With cables, the survey would take a replaced adapter out of its host.
        let survey = Survey::new(self.state.roster.nodes(), std::iter::empty());
        let views = self.state.roster.views();
        for origin in views.map(|(origin, _)| origin.clone()).collect::<Vec<_>>() {
            for (at, peer) in peers.iter().enumerate() {
                let view = self.state.roster.view(&origin);
                if view.is_some_and(|view| view.state(peer.guid).is_some()) {
                    let kind = Kind::PortForgotten(peer.clone());
                    let mut event = self.event(origin.clone(), kind, now.time);
                    // A hook cannot look this up, because the port has left the roster.
                    let hosts = survey.port(peer.guid).map(|port| survey.host_names(port));
                    let hosts = hosts.filter(|names| !names.is_empty());
                    let field = hosts.map(|names| ("host_names".into(), names.into()));
                    event.extra.extend(field);
                    let field = |guid: &Guid| ("replaced_by".into(), guid.to_string().into());
                    event.extra.extend(successors.get(at).map(field));
                    self.emit(event, now);
                }
            }
            let view = self.state.roster.view(&origin);
            if view.is_some_and(|view| view.is_dormant() && view.port_count() == 0) {
                self.emit(self.event(origin, Kind::retired(), now.time), now);
            }
        }
    }

    /// Adds the gap that begins when the daemon stops.
    pub fn stop(&mut self, now: Now) {
        for origin in self.state.roster.origins().cloned().collect::<Vec<_>>() {
            let gap = self.event(origin, Kind::gap(GapCause::DaemonStopped), now.time);
            self.emit(gap, now);
        }
        // During a gap, the SA may not have received our cancellations.
        if self.source_is_synced {
            self.state.source.subscribers.clear();
        }
    }

    /// The events that have been numbered since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.output)
    }

    /// The roster after every numbered event.
    pub fn roster(&self) -> &Roster {
        &self.state.roster
    }

    /// The number of the newest event.
    pub fn last_seq(&self) -> u64 {
        self.state.last_seq
    }

    /// What the next daemon would load from a journal that has stored every event until `now`.
    pub fn save(&self, now: Now) -> SavedState {
        SavedState {
            roster: survey::as_saved(&self.state.roster),
            alive_at: Some(now.time),
            source: self.state.source.clone(),
            ..self.state
        }
    }

    pub(crate) fn has_insight(&self) -> bool {
        self.insight.is_some()
    }

    pub(crate) fn simulated(&self) -> Option<bool> {
        self.state.simulated
    }

    pub(crate) fn set_simulated(&mut self, simulated: bool) {
        self.state.simulated = Some(simulated);
    }

    pub(crate) fn source_state(&self) -> &SourceState {
        &self.state.source
    }

    pub(crate) fn unsaved(&mut self) -> &mut Unsaved {
        self.state.roster.unsaved()
    }

    /// A copy from which another thread can store `events` and the state that they lead to. It
    /// shares the ports and cables, and takes over the list of what is unsaved.
    pub(crate) fn split(&mut self, events: Vec<Event>) -> Self {
        let mut copy = Self::new(SavedState {
            roster: self.state.roster.share(),
            source: self.state.source.clone(),
            ..self.state
        });
        *copy.unsaved() = std::mem::take(self.unsaved());
        copy.output = events;
        copy
    }

    /// Takes back what a [copy](Self::split) has left unsaved, and any number that it has used.
    pub(crate) fn rejoin(&mut self, mut left: Unsaved, last_seq: u64) {
        let unsaved = self.unsaved();
        unsaved.ports.append(&mut left.ports);
        unsaved.switches.append(&mut left.switches);
        unsaved.views |= left.views;
        unsaved.cables |= left.cables;
        unsaved.incidents |= left.incidents;
        self.state.last_seq = self.state.last_seq.max(last_seq);
    }

    /// An event about the daemon itself, with the next number. The number counts as used only
    /// after [`use_next_seq`](Self::use_next_seq). `None` if there is no view to be its origin.
    pub(crate) fn draft(&self, kind: Kind, now: Now) -> Option<Event> {
        let (origin, _) = self.state.roster.views().next()?;
        let mut event = self.event(origin.clone(), kind, now.time);
        event.seq = self.state.last_seq + 1;
        Some(event)
    }

    pub(crate) fn use_next_seq(&mut self) {
        self.state.last_seq += 1;
    }

    fn emit(&mut self, mut event: Event, now: Now) {
        self.state.last_seq += 1;
        event.seq = self.state.last_seq;
        self.marker.mark(&mut event, &self.state.roster, now);
        self.state.roster.apply(&event);
        self.track_omitted_views(&event);
        match (&mut self.insight, &event.kind) {
            (Some(insight), Kind::PortForgotten(_)) => insight.reconsider(now.instant, &event),
            // It has had these as they came.
            (_, Kind::CableCounters(_) | Kind::Synced { .. }) => {}
            (Some(insight), _) => insight.observe(now.instant, &event),
            (None, _) => {}
        }
        self.output.push(event);
    }

    /// A snapshot leaves dormant views out as soon as another view is active.
    fn track_omitted_views(&mut self, event: &Event) {
        let omitted = &mut self.omitted_views;
        match &event.kind {
            Kind::Handover { from, .. } if omitted.remove(from) => {
                omitted.insert(event.origin.clone());
            }
            Kind::Retired { .. } => _ = omitted.remove(&event.origin),
            kind if kind.is_row() => return,
            _ => {}
        }
        let roster = &self.state.roster;
        if roster.origins().next().is_some() {
            let dormant = roster.views().filter(|(_, view)| view.is_dormant());
            omitted.extend(dormant.map(|(origin, _)| origin.clone()));
        }
    }

    /// Repeats every row of a view, for the readers that connected while it was left out.
    fn emit_rows(&mut self, origin: &Origin, time: SystemTime, now: Now) {
        let view = self.state.roster.view(origin).cloned().unwrap_or_default();
        for row in view.rows() {
            self.emit(self.event(origin.clone(), row, time), now);
        }
    }

    fn event(&self, origin: Origin, kind: Kind, time: SystemTime) -> Event {
        let mut event = Event::new(origin, kind);
        (event.time, event.simulated) = (time, self.state.simulated == Some(true));
        event
    }
}
