//! What a reader knows, given events, snapshots and lost connections. No threads, I/O or clock.
//!
//! Every watcher has one [`Replica`], whatever its source. A local port's events pass through it
//! as they are, because the core has judged them. A relay (a daemon, a DPU agent or NATS) also
//! sends snapshots and loses its connection, and these rules then apply:
//!
//! - An event that a Report brought is never dropped.
//! - A view that is in a gap gives no change. Its snapshot is compared once it is synced.
//! - The SA is asked, through the source, about a port or cable that the source lacks. Without
//!   an answer it is unknown.
//!
//! | File | Job |
//! |---|---|
//! | `views` | Finds which of our views a source's view continues |
//! | `compare` | Derives changes from a snapshot |
//! | `missing` | Asks about what the source lacks |
//! | `incidents` | Numbers relayed incidents, and closes those whose end we missed |
//! | `findings` | Brings the problems and mutes into line with a snapshot's |
//! | `lists` | Reports dead ports to a registration that newly lists them |
//! | `subscription` | `subscribed`, and warnings of what the relay cannot give |
//! | `sync` | `gap` and `synced` |

mod compare;
mod findings;
mod incidents;
mod lists;
mod missing;
mod subscription;
mod sync;
#[cfg(test)]
mod tests;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use sa_core::id::Guid;

use self::incidents::Incidents;
use self::lists::NewList;
use self::missing::Missing;
use crate::event::{FoundBy, PortChange};
use crate::source::relay::{Envelope, Profile, Snapshot};
use crate::source::{Demand, Update};
use crate::{Diagnostic, Event, Kind, Node, Origin, Peer, Registration, Roster, State, View};

/// What the replica gives the hub, in order. The roster has already taken each event.
#[derive(Debug)]
pub(crate) enum Output {
    /// For every registration that it matches.
    Event(Event),
    /// State that is no change, with the live port's earlier details if it had any.
    Row(Event, Option<Peer>),
    /// The row of a dead port that the view lacked when its rows were given out.
    LateRow(Event),
    /// For this registration alone.
    Listed(Registration, Event),
    Diagnostic(Diagnostic),
    /// Every port of the present demand has been reported.
    Settled,
}

/// What is tracked for each watching port, besides its view.
#[derive(Debug, Default)]
struct Progress {
    /// Whether its view has been whole, so that a port which the view lacks is a new one.
    has_baseline: bool,
    has_cable_baseline: bool,
    /// Whether its view has been compared with the source's since the last snapshot.
    is_compared: bool,
    /// The ports that events have changed since then, and whether each was new to the view.
    changed: BTreeMap<Guid, bool>,
    /// The source's `subscribed` and `synced`, while they hold.
    subscribed: Option<Event>,
    synced: Option<Event>,
    /// Whether the reader is to get a `synced`, even if it is in no gap.
    is_synced_due: bool,
    has_reported_synced: bool,
    /// Whether the last of those was with an SA that withholds its tables.
    is_restricted: bool,
    /// The differences reported since the last `synced`.
    changes: u32,
    /// Since when the reader may have missed events, by our own clock.
    blind_since: Option<SystemTime>,
    /// Whether the view was set aside with `retired`, so that a relay's copy lacks its rows.
    is_set_aside: bool,
}

#[derive(Debug)]
pub(crate) struct Replica {
    /// What the reader has been given.
    roster: Roster,
    outputs: Vec<Output>,
    /// Whether a registration needs every row, and not only those with new details.
    pub(crate) emits_all_rows: bool,
    demand: Arc<Demand>,
    /// `None` for a source that judges every wanted port itself, as a local port does.
    relay: Option<&'static Profile>,
    /// The relay's last snapshot and the events since, less the views that have been compared.
    /// `None` while it has sent none on this connection.
    incoming: Option<Roster>,
    progress: BTreeMap<Origin, Progress>,
    missing: Missing,
    incidents: Incidents,
    lists: Vec<NewList>,
    /// The warnings about the relay that still hold.
    warnings: Vec<Diagnostic>,
    relay_warns_early: bool,
    relay_keeps_cables: bool,
    relay_lacks_counters: bool,
    /// `None` until the relay has sent a snapshot.
    relay_judges_health: Option<bool>,
    is_settled_due: bool,
    envelope: Envelope,
    now: SystemTime,
}

impl Default for Replica {
    fn default() -> Self {
        Self {
            roster: Roster::default(),
            outputs: Vec::new(),
            emits_all_rows: false,
            demand: Arc::default(),
            relay: None,
            incoming: None,
            progress: BTreeMap::new(),
            missing: Missing::default(),
            incidents: Incidents::default(),
            lists: Vec::new(),
            warnings: Vec::new(),
            relay_warns_early: false,
            relay_keeps_cables: false,
            relay_lacks_counters: false,
            relay_judges_health: None,
            is_settled_due: false,
            envelope: Envelope::default(),
            now: SystemTime::UNIX_EPOCH,
        }
    }
}

impl Replica {
    /// Takes one update from the source. Then drain the outputs, and poll for questions.
    pub(crate) fn handle(&mut self, now: SystemTime, update: Update) {
        self.now = now;
        match update {
            Update::Event(event) => self.handle_event(event),
            Update::Diagnostic(diagnostic) => self.outputs.push(Output::Diagnostic(diagnostic)),
            Update::Applied(demand) => self.handle_demand(demand),
            Update::Settled => self.is_settled_due = true,
            // A saved view that we have merged into another has nothing left to hand over.
            Update::HandOver { from, .. } if self.was_merged(&from) => {}
            Update::HandOver { from, to } => {
                self.handle_event(self.new_event(&to, Kind::Handover { from }));
            }
            Update::Retired(origin) => self.handle_event(self.new_event(&origin, Kind::Retired {})),
            Update::StartOver(origin) => self.start_over(&origin),
            Update::Begin { saved, relay } => self.begin(*saved, relay),
            Update::Restored {
                origin,
                ports,
                cables,
            } => self.restore(&origin, ports, cables),
            Update::Snapshot(snapshot) => self.handle_snapshot(*snapshot),
            Update::LinkLost { cause, silent_for } => self.handle_link_lost(&cause, silent_for),
            Update::Replies(replies) => self.handle_replies(&replies),
            Update::Forgotten(peers) => self.forget(&peers),
            Update::Poll => {
                self.poll_missing();
                self.poll_incidents();
            }
            // The hub ends the stream.
            Update::Failed(_) => {}
        }
        self.settle();
    }

    /// Moves the outputs into `buffer`, which must be empty.
    pub(crate) fn swap_outputs(&mut self, buffer: &mut Vec<Output>) {
        std::mem::swap(&mut self.outputs, buffer);
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.envelope.simulated
    }

    /// Whether the present demand includes this port.
    pub(crate) fn wants(&self, guid: Guid) -> bool {
        self.demand.all_ports || self.demand.ports.contains(&guid)
    }

    fn begin(&mut self, saved: Roster, relay: Option<&'static Profile>) {
        for (origin, view) in saved.views() {
            let progress = self.progress(origin);
            progress.has_baseline = view.port_count() > 0;
            progress.has_cable_baseline = view.cables().next().is_some();
        }
        self.incidents = Incidents::restored(&saved);
        (self.roster, self.relay) = (saved, relay);
        self.roster.start_views_pending(relay.is_some());
    }

    fn handle_demand(&mut self, demand: Arc<Demand>) {
        let old = std::mem::replace(&mut self.demand, demand.clone());
        if self.relay.is_some() {
            // A relay sends everything whatever is wanted, so all of its rows are kept.
            self.drop_unwanted_answers();
            return self.resync_for_demand(&old);
        }
        // The source no longer follows the rest, so it would go stale.
        self.is_settled_due = false;
        if !demand.cables {
            self.roster.forget_cables();
        }
        if !demand.all_ports {
            self.roster.retain(|guid| demand.ports.contains(&guid));
            self.missing = Missing::default();
            for progress in self.progress.values_mut() {
                progress.has_baseline = false;
            }
        }
    }

    fn handle_snapshot(&mut self, snapshot: Snapshot) {
        self.forget_source_state();
        self.incidents.handle_snapshot(&snapshot);
        (self.envelope, self.relay_warns_early) = (snapshot.envelope, snapshot.warns_early);
        self.relay_keeps_cables = snapshot.keeps_cables;
        self.relay_lacks_counters = snapshot.lacks_counters;
        self.compare_findings(&snapshot.roster);
        self.relay_judges_health = Some(snapshot.judges_health);
        let source = snapshot.roster;
        self.incoming = Some(source.share());
        for (origin, view) in source.views() {
            self.progress(origin).subscribed = view.subscribed().cloned();
            self.adopt_sync_state(origin, view);
        }
        self.warn_of_shortfalls();
    }

    /// What the source has said of itself no longer holds.
    fn forget_source_state(&mut self) {
        self.incoming = None;
        self.missing.cancel();
        for progress in self.progress.values_mut() {
            (progress.subscribed, progress.synced) = (None, None);
            progress.is_compared = false;
        }
    }

    fn handle_event(&mut self, mut event: Event) {
        self.envelope.follow(&event);
        let is_compared = self.is_compared(&event.origin);
        if let Some(incoming) = &mut self.incoming
            && (!is_compared || matches!(event.kind, Kind::Incident(_) | Kind::Retired {}))
        {
            incoming.apply(&event);
        }
        self.source_has_named(&event);
        let is_relayed = self.relay.is_some();
        match &mut event.kind {
            Kind::Gap { .. } => self.handle_gap(event),
            Kind::Synced { .. } => self.handle_synced(event),
            Kind::Handover { from } => self.hand_over(&from.clone(), event),
            Kind::Retired {} => self.retire(event),
            Kind::ProblemState { .. } => self.emit_row(event),
            kind if kind.is_row() && !is_relayed => self.emit_row(event),
            _ if !is_relayed => self.emit(event),
            Kind::Subscribed { .. } => self.handle_subscribed(event),
            kind if kind.is_row() => self.handle_relayed_row(event),
            Kind::Incident(incident) => {
                if self.incidents.renumber(incident) {
                    self.emit(event);
                }
            }
            _ => {
                if !self.repeats_known_state(&event) {
                    self.add_known_details(&mut event);
                    self.emit(event);
                }
            }
        }
    }

    /// Whether a relay has found by asking what the reader knows already, as after its restart.
    fn repeats_known_state(&self, event: &Event) -> bool {
        let Some(view) = self.roster.view(&event.origin) else {
            return false;
        };
        let is_known = |peer: &Peer, state| view.state(peer.guid) == Some(state);
        match &event.kind {
            Kind::PortUp(change) if change.source != FoundBy::Report => {
                is_known(&change.peer, State::Up)
            }
            Kind::PortDown(change) if change.source != FoundBy::Report => {
                is_known(&change.peer, State::Down)
            }
            Kind::PortUnknown { peer, .. } => is_known(peer, State::Unknown),
            Kind::CableUp(cable) => view.cable(cable) == Some(State::Up),
            Kind::CableDown(cable) => view.cable(cable) == Some(State::Down),
            _ => false,
        }
    }

    /// A relay that has just started may report a port whose name and LID only we know. Without
    /// them, a registration that lists the port by either would miss the event.
    fn add_known_details(&self, event: &mut Event) {
        let (Kind::PortUp(PortChange { peer, .. })
        | Kind::PortDown(PortChange { peer, .. })
        | Kind::PortUnknown { peer, .. }) = &mut event.kind
        else {
            return;
        };
        if let Some(mut known) = self.roster.node(peer.guid).filter(|_| peer.name.is_none()) {
            known.peer.update(peer);
            *peer = known.peer;
        }
    }

    /// Applies an event, and gives it to the reader.
    fn emit(&mut self, mut event: Event) {
        if let Kind::PortUp(_) | Kind::PortDown(_) | Kind::PortUnknown { .. } = event.kind {
            self.note_port_change(&event);
        }
        self.roster.apply(&event);
        let name_of = |guid| self.roster.node(guid)?.peer.name;
        event.kind.name_ends(name_of);
        self.outputs.push(Output::Event(event));
    }

    fn note_port_change(&mut self, event: &Event) {
        let Some(guid) = event.kind.peer().map(|peer| peer.guid) else {
            return;
        };
        self.lists.iter_mut().for_each(|list| list.mark(guid));
        let is_found = match &event.kind {
            Kind::PortUp(change) | Kind::PortDown(change) => change.source != FoundBy::Report,
            _ => true,
        };
        let (is_wanted, is_relayed) = (self.wants(guid), self.relay.is_some());
        let view = self.roster.view(&event.origin);
        let is_in_gap = view.is_none_or(|view| view.is_in_gap());
        let progress = self.progress.entry(event.origin.clone()).or_default();
        // A local port counts its own changes, in its `synced`.
        let is_counted = progress.is_synced_due || is_relayed && is_in_gap;
        if is_found && is_wanted && is_counted {
            progress.changes = progress.changes.saturating_add(1);
        }
        if !progress.is_compared && progress.changed.len() < Roster::MAX_PORTS {
            let is_new = view.is_none_or(|view| view.state(guid).is_none());
            progress.changed.entry(guid).or_insert(is_new);
        }
    }

    /// Applies state that is no change.
    fn emit_row(&mut self, event: Event) {
        let previous = match &event.kind {
            Kind::PortState(row) if row.state == State::Up => self.roster.node(row.peer.guid),
            _ => None,
        };
        // A port that was down has a `port_up` to come.
        let previous = previous.filter(|previous| previous.state != State::Down);
        self.roster.apply(&event);
        let is_synced = || self.roster.view(&event.origin).is_some_and(View::is_synced);
        let is_reading = matches!(event.kind, Kind::CableState { .. }) && is_synced()
            || matches!(event.kind, Kind::CableCounters(_));
        if self.emits_all_rows || previous.is_some() || is_reading {
            let previous = previous.map(|node| node.peer);
            self.outputs.push(Output::Row(event, previous));
        }
    }

    fn emit_port_row(&mut self, origin: &Origin, node: Node) {
        self.emit_row(self.new_event(origin, Kind::PortState(node)));
    }

    fn is_compared(&self, origin: &Origin) -> bool {
        let progress = self.progress.get(origin);
        progress.is_some_and(|progress| progress.is_compared)
    }

    fn progress(&mut self, origin: &Origin) -> &mut Progress {
        self.progress.entry(origin.clone()).or_default()
    }

    fn new_event(&self, origin: &Origin, kind: Kind) -> Event {
        self.envelope.wrap(self.now, origin, kind)
    }
}
