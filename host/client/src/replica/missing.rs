//! The one rule for absence: ask the SA through the source, and otherwise say unknown.
//!
//! A source can lack a port that is alive: its table may have been cut short, and an alias GUID is
//! in no table. Nothing will report such a port, so it is polled until the source names it.

use std::collections::{BTreeMap, BTreeSet};

use sa_core::id::{Gid, Guid};
use sa_core::limits::MAX_LOOKUPS;

use super::compare::port_change;
use super::{Output, Replica};
use crate::event::{Cable, Rates, UnknownCause};
use crate::source::relay::{Questions, Replies};
use crate::{Event, Kind, Node, Origin, Peer, Reachability, State, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// `synced` waits for its answer.
    Unasked,
    Unanswered,
    Answered,
}

/// The ports and cables that we hold, or that are listed, and that the source lacks.
#[derive(Debug, Default)]
pub(super) struct Missing {
    ports: BTreeMap<(Guid, Origin), Stage>,
    cables: BTreeMap<(Cable, Origin), Stage>,
    /// The ports that are unknown only for want of an answer to our own question.
    made_unknown: BTreeSet<Guid>,
    /// Whether something may have to be asked before the next `synced`.
    pub(super) needs_review: bool,
    /// The questions that are open. There is one set at a time.
    open: Option<Open>,
    last_id: u64,
    /// Where the round of polling goes on.
    poll_after: Option<Guid>,
}

#[derive(Debug)]
struct Open {
    questions: Questions,
    is_sent: bool,
    holds_up_sync: bool,
}

impl Missing {
    /// Notes what `ours` has and `theirs` lacks.
    pub(super) fn note(
        &mut self,
        origin: &Origin,
        ours: &View,
        theirs: &View,
        source_keeps_cables: bool,
    ) {
        self.forget_view(origin);
        let ports = ours.states().map(|(guid, _)| guid);
        let ports = ports.filter(|guid| theirs.state(*guid).is_none());
        self.ports
            .extend(ports.map(|guid| ((guid, origin.clone()), Stage::Unasked)));
        self.made_unknown
            .retain(|guid| theirs.state(*guid).is_none());
        let cables = ours.cables().map(|(cable, _)| cable);
        let cables = cables.filter(|cable| source_keeps_cables && theirs.cable(cable).is_none());
        self.cables
            .extend(cables.map(|cable| ((cable, origin.clone()), Stage::Unasked)));
    }

    /// From now on the source reports this port or cable, so an answer about it is out of date.
    fn remove_named(&mut self, event: &Event) -> Option<Guid> {
        if self.ports.is_empty() && self.cables.is_empty() {
            return None;
        }
        let origin = event.origin.clone();
        match &event.kind {
            Kind::CableUp(cable) | Kind::CableDown(cable) | Kind::CableState { cable, .. } => {
                let [switch, peer] = cable.ends();
                self.cables.remove(&(Cable::new(switch, peer), origin));
            }
            Kind::PortSuspect(_) | Kind::PortCleared { .. } | Kind::SrpTarget { .. } => {}
            kind => {
                let guid = kind.peer()?.guid;
                self.ports.remove(&(guid, origin));
                self.made_unknown.remove(&guid);
                return Some(guid);
            }
        }
        None
    }

    /// After the source's own gap, its missing ports may have changed too.
    pub(super) fn ask_again(&mut self, origin: &Origin) {
        let of_view = self.ports.iter_mut().filter(|(key, _)| key.1 == *origin);
        of_view.for_each(|(_, stage)| *stage = Stage::Unasked);
        self.needs_review = true;
    }

    /// Makes the open questions void: an answer from before a gap proves nothing after it.
    pub(super) fn cancel(&mut self) {
        self.needs_review |= self.open.take().is_some();
    }

    pub(super) fn hand_over(&mut self, from: &Origin, to: &Origin) {
        fn moved<K: Ord>(all: &mut BTreeMap<(K, Origin), Stage>, from: &Origin, to: &Origin) {
            let others = std::mem::take(all).into_iter();
            let others = others.filter(|((_, origin), _)| origin != to);
            let new = |origin| if origin == *from { to.clone() } else { origin };
            all.extend(others.map(|((key, origin), stage)| ((key, new(origin)), stage)));
        }
        moved(&mut self.ports, from, to);
        moved(&mut self.cables, from, to);
    }

    pub(super) fn forget_view(&mut self, origin: &Origin) {
        self.ports.retain(|key, _| key.1 != *origin);
        self.cables.retain(|key, _| key.1 != *origin);
    }

    pub(super) fn forget_ports(&mut self, guids: &BTreeSet<Guid>) {
        self.ports.retain(|(guid, _), _| !guids.contains(guid));
        self.made_unknown.retain(|guid| !guids.contains(guid));
    }

    pub(super) fn holds_up_sync(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.holds_up_sync)
    }

    pub(super) fn has_port(&self, guid: Guid) -> bool {
        self.origins_of(guid).next().is_some()
    }

    fn origins_of(&self, guid: Guid) -> impl Iterator<Item = &Origin> {
        let first = Origin {
            device: Default::default(),
            port: 0,
        };
        let keys = self.ports.range((guid, first)..).map(|(key, _)| key);
        keys.map_while(move |(found, origin)| (*found == guid).then_some(origin))
    }

    fn ask(&mut self, mut ports: Vec<Guid>, mut cables: Vec<Cable>, holds_up_sync: bool) {
        ports.dedup();
        cables.dedup();
        if !ports.is_empty() || !cables.is_empty() {
            self.last_id += 1;
            self.open = Some(Open {
                questions: Questions::new(self.last_id, ports, cables),
                is_sent: false,
                holds_up_sync,
            });
        }
    }
}

impl Replica {
    /// Questions for the source to put to the SA. Each set must get its `Replies`.
    pub(crate) fn poll_questions(&mut self) -> Option<Questions> {
        let open = self.missing.open.as_mut().filter(|open| !open.is_sent)?;
        open.is_sent = true;
        Some(open.questions.clone())
    }

    /// Whether these questions still matter.
    pub(crate) fn is_asking(&self, id: u64) -> bool {
        let open = self.missing.open.as_ref();
        open.is_some_and(|open| open.questions.id == id)
    }

    /// Whether the source lacks this port, and the SA has yet to be heard about it.
    pub(crate) fn is_unjudged(&self, guid: Guid) -> bool {
        let is_unasked = |origin: &Origin| {
            let stage = self.missing.ports.get(&(guid, origin.clone()));
            stage == Some(&Stage::Unasked) && self.may_ask_port(guid, origin)
        };
        self.missing.origins_of(guid).any(is_unasked)
    }

    /// Stops asking about what the source itself reports from now on.
    pub(super) fn source_has_named(&mut self, event: &Event) {
        if let Some(guid) = self.missing.remove_named(event) {
            self.leave_to_other_view(guid);
        }
    }

    /// The same, for each missing port that another of the source's views has.
    pub(super) fn drop_ports_of_other_views(&mut self) {
        let is_in_other_view = |guid: &Guid| {
            self.roster.active_views().any(|(origin, view)| {
                let is_missing = self.missing.ports.contains_key(&(*guid, origin.clone()));
                self.is_compared(origin) && view.state(*guid).is_some() && !is_missing
            })
        };
        let missing = self.missing.ports.keys().map(|(guid, _)| *guid);
        for guid in missing.filter(is_in_other_view).collect::<Vec<_>>() {
            self.leave_to_other_view(guid);
        }
    }

    /// A row that is up would outweigh the other view's report of a death.
    fn leave_to_other_view(&mut self, guid: Guid) {
        for origin in self.missing.origins_of(guid).cloned().collect::<Vec<_>>() {
            let node = self.roster.view(&origin).and_then(|view| view.port(guid));
            if let Some(node) = node.filter(|node| node.state == State::Up) {
                let state = State::Unknown;
                self.emit_port_row(&origin, Node { state, ..node });
            }
            self.missing.ports.remove(&(guid, origin));
        }
    }

    /// A missing port that is not wanted is not polled, so its answer goes stale. One that was only
    /// ever a listed GUID is dropped.
    pub(super) fn drop_unwanted_answers(&mut self) {
        let mut dropped = BTreeSet::new();
        let (demand, roster) = (&self.demand, &self.roster);
        self.missing.ports.retain(|(guid, origin), stage| {
            if demand.all_ports || demand.ports.contains(guid) {
                return true;
            }
            *stage = Stage::Unasked;
            let node = roster.view(origin).and_then(|view| view.port(*guid));
            let was_seen = node.is_some_and(|node| node.peer.lid.is_some());
            dropped.extend((!was_seen).then_some(*guid));
            was_seen
        });
        if !dropped.is_empty() {
            self.missing
                .made_unknown
                .retain(|guid| !dropped.contains(guid));
            self.roster.retain(|guid| !dropped.contains(&guid));
        }
    }

    /// Asks about all that must be judged before `synced`: ports first, and then cables.
    pub(super) fn ask_about_missing(&mut self) {
        if !self.missing.needs_review || self.missing.holds_up_sync() {
            return;
        }
        self.missing.needs_review = false;
        self.note_unseen_listed();
        let is_due = |((guid, origin), stage): &(&(Guid, Origin), &Stage)| {
            **stage == Stage::Unasked && self.may_ask_port(*guid, origin)
        };
        let ports = self.missing.ports.iter().filter(is_due);
        let ports: Vec<_> = ports.map(|((guid, _), _)| *guid).collect();
        let cables = match ports.is_empty() {
            true => self.cables_to_ask(|stage| stage == Stage::Unasked),
            false => Vec::new(),
        };
        self.missing.ask(ports, cables, true);
    }

    /// Adds the listed ports that no subnet has ever had.
    fn note_unseen_listed(&mut self) {
        // A registration is given each view's rows once, just before its `synced`.
        let has_synced = |origin: &&Origin| {
            let progress = self.progress.get(*origin);
            progress.is_some_and(|progress| !progress.is_synced_due)
        };
        // A view may stay in its gap for as long as its link is down. The source allows for that
        // in its answers, so only a view that has yet to sync for the first time is waited for.
        let is_decided = |origin| self.is_view_synced(origin) || self.has_reported_gap(origin);
        let incoming = self.incoming.iter().flat_map(|incoming| incoming.origins());
        let can_ask = self.relay.is_some() && self.roster.origins().chain(incoming).all(is_decided);
        let synced = self
            .roster
            .origins()
            .filter(|origin| self.is_view_synced(origin));
        let Some(origin) = synced.min_by_key(has_synced).filter(|_| can_ask) else {
            return;
        };
        for &guid in &self.demand.ports {
            if self.roster.best_view(guid).is_none() && !self.missing.has_port(guid) {
                let key = (guid, origin.clone());
                self.missing.ports.insert(key, Stage::Unasked);
            }
        }
    }

    /// A port that is down stays so without asking, unless it is listed: it may be an alias.
    fn may_ask_port(&self, guid: Guid, origin: &Origin) -> bool {
        let state = self.roster.view(origin).and_then(|view| view.state(guid));
        let is_explained = state == Some(State::Down) && !self.demand.ports.contains(&guid);
        self.wants(guid) && !is_explained && self.is_view_synced(origin)
    }

    pub(super) fn is_view_synced(&self, origin: &Origin) -> bool {
        let progress = self.progress.get(origin);
        progress.is_some_and(|progress| progress.is_compared && progress.synced.is_some())
    }

    /// A cable that is down stays so, and the SA knows nothing of one between two dead nodes.
    fn cables_to_ask(&self, is_due: impl Fn(Stage) -> bool) -> Vec<Cable> {
        let may_ask = |((cable, origin), stage): &(&(Cable, Origin), &Stage)| {
            let Some(view) = self.roster.view(origin) else {
                return false;
            };
            let is_dead = |(guid, _): &(Guid, u8)| view.state(*guid) == Some(State::Down);
            is_due(**stage)
                && self.demand.all_ports
                && self.is_view_synced(origin)
                && view.cable(cable).is_some_and(|state| state != State::Down)
                && !cable.ends().iter().all(is_dead)
        };
        let cables = self.missing.cables.iter().filter(may_ask);
        cables.map(|((cable, _), _)| cable.clone()).collect()
    }

    /// Asks again about the next few missing ports and cables whose state can change unreported.
    pub(super) fn poll_missing(&mut self) {
        if self.missing.open.is_some() {
            return;
        }
        let is_due = |((guid, origin), stage): &(&(Guid, Origin), &Stage)| {
            let state = self.roster.view(origin).and_then(|view| view.state(*guid));
            let can_change = **stage != Stage::Answered
                || state == Some(State::Up)
                || self.demand.ports.contains(guid);
            can_change && self.may_ask_port(*guid, origin)
        };
        let due = self.missing.ports.iter().filter(is_due);
        let mut ports: Vec<_> = due.map(|((guid, _), _)| *guid).collect();
        let done = ports.partition_point(|guid| Some(*guid) <= self.missing.poll_after);
        ports.rotate_left(done);
        ports.truncate(MAX_LOOKUPS);
        self.missing.poll_after = ports.last().copied();
        let mut cables = self.cables_to_ask(|_| true);
        cables.truncate(MAX_LOOKUPS);
        self.missing.ask(ports, cables, false);
    }

    pub(super) fn handle_replies(&mut self, replies: &Replies) {
        let is_answered = |open: &mut Open| open.questions.id == replies.id;
        let Some(Open { questions, .. }) = self.missing.open.take_if(is_answered) else {
            return;
        };
        self.missing.needs_review = true;
        for (at, guid) in questions.ports.into_iter().enumerate() {
            let verdict = verdict(&replies.ports, at);
            for origin in self.missing.origins_of(guid).cloned().collect::<Vec<_>>() {
                if self.is_view_synced(&origin) {
                    self.judge_port(guid, origin, verdict);
                }
            }
        }
        let origins: Vec<_> = self.roster.origins().cloned().collect();
        for (at, cable) in questions.cables.into_iter().enumerate() {
            let state = verdict(&replies.cables, at).unwrap_or_default();
            for origin in &origins {
                let key = (cable.clone(), origin.clone());
                if let Some(stage) = self.missing.cables.get_mut(&key) {
                    *stage = Stage::Answered;
                    self.compare_cable(origin, key.0, (state, Rates::default()), false);
                }
            }
        }
    }

    fn judge_port(&mut self, guid: Guid, origin: Origin, verdict: Option<State>) {
        let (stage, cause) = match verdict {
            Some(_) => (Stage::Answered, UnknownCause::Partition),
            None => (Stage::Unanswered, UnknownCause::Unconfirmed),
        };
        self.missing.ports.insert((guid, origin.clone()), stage);
        let state = verdict.unwrap_or_default();
        let view = self.roster.view(&origin);
        let known = view.and_then(|view| view.port(guid));
        // A port that the source itself could not judge may be on a subnet that it has left.
        let was_unknown = known
            .as_ref()
            .is_some_and(|known| known.state == State::Unknown);
        if was_unknown && state != State::Up && !self.missing.made_unknown.contains(&guid) {
            return;
        }
        match state {
            State::Unknown => self.missing.made_unknown.insert(guid),
            _ => self.missing.made_unknown.remove(&guid),
        };
        match known {
            // No answer is no evidence that a dead port has returned.
            Some(known) if known.state == State::Down && state != State::Up => {}
            Some(known) => self.compare_port(&origin, Node { state, ..known }, false, cause),
            None => {
                let any = view.and_then(|view| view.ports().next());
                let prefix = any.map_or(Gid::DEFAULT_PREFIX, |node| node.peer.gid.prefix());
                let node = Node::new(Peer::new(Gid::new(prefix, guid)), state);
                // As on a local port, a listed one gives an event only if it is not up.
                match state {
                    State::Up => {
                        let row = self.new_event(&origin, Kind::PortState(node));
                        self.roster.apply(&row);
                        self.outputs.push(Output::Row(row, None));
                    }
                    _ => self.emit(self.new_event(&origin, port_change(&node, cause))),
                }
            }
        }
    }
}

/// What the answer to question number `at` proves; `None` if there was no answer.
fn verdict(answers: &crate::source::Answers, at: usize) -> Option<State> {
    let answer: Reachability = answers.states.get(at).copied()?;
    let verdict = sa_core::Reachability::from(answer).verdict(answers.sees_everything);
    verdict.map(State::from)
}
