//! `subscribed` for a relay's reader, and warnings of what the relay cannot give it.

use sa_core::traps::{Topic, Traps};

use super::{Output, Replica};
use crate::{Diagnostic, Event, Kind, Origin};

impl Replica {
    pub(super) fn handle_subscribed(&mut self, event: Event) {
        let origin = event.origin.clone();
        self.progress(&origin).subscribed = Some(event);
        self.confirm_subscription(&origin);
        self.warn_of_shortfalls();
    }

    /// Reports those of the relay's subscriptions that are wanted, unless the reader knows them.
    pub(super) fn confirm_subscription(&mut self, origin: &Origin) {
        let source = self.progress.get(origin);
        let Some(mut event) = source.and_then(|progress| progress.subscribed.clone()) else {
            return;
        };
        let Kind::Subscribed { traps, vendor, .. } = &mut event.kind else {
            return;
        };
        let (held, wanted) = (held_traps(traps, *vendor), &self.demand.traps);
        let topics = wanted.topics().chain(held.topics());
        let both = topics.filter(|topic| wanted.covers(*topic) && held.covers(*topic));
        let both = Traps::from_topics(both).unwrap_or_default();
        let generic = both.topics().filter(|topic| *topic != Topic::Vendor);
        (*traps, *vendor) = (
            generic.map(Topic::number).collect(),
            both.covers(Topic::Vendor),
        );
        let known = self.roster.view(origin).and_then(|view| view.subscribed());
        let is_known = |known: &Event| match (&known.kind, &event.kind) {
            // The same traps from another watcher are not reported again.
            (
                Kind::Subscribed {
                    traps: a,
                    vendor: x,
                    ..
                },
                Kind::Subscribed {
                    traps: b,
                    vendor: y,
                    ..
                },
            ) => (a, x) == (b, y),
            _ => false,
        };
        if !both.is_empty() && !known.is_some_and(is_known) {
            self.emit(Event {
                origin: origin.clone(),
                ..event
            });
        }
    }

    /// A reader cannot make a relay do more, so it warns once of each thing that it will not get.
    pub(super) fn warn_of_shortfalls(&mut self) {
        let subscriptions = self.progress.values().filter_map(|progress| {
            match &progress.subscribed.as_ref()?.kind {
                Kind::Subscribed { traps, vendor, .. } => Some(held_traps(traps, *vendor)),
                _ => None,
            }
        });
        let subscriptions: Vec<_> = subscriptions.collect();
        let Some(relay) = self.relay.filter(|_| !subscriptions.is_empty()) else {
            return;
        };
        let demand = &self.demand;
        let is_lacking = |topic: &Topic| subscriptions.iter().any(|held| !held.covers(*topic));
        let lacking = demand.traps.topics().filter(is_lacking);
        let lacking: Vec<_> = lacking.map(|topic| topic.to_string()).collect();
        let lacks_probing = demand.heartbeat.is_some()
            || demand.early_warning && !self.relay_warns_early && self.incoming.is_some();
        let shortfalls = [
            (
                !lacking.is_empty(),
                format!("subscribe to {}", lacking.join(", ")),
                relay.trap_remedy,
            ),
            (
                lacks_probing,
                "ask ports on a client's behalf".into(),
                relay.probe_remedy,
            ),
            (
                // `--probe` implies counters, and its remedy is the same.
                demand.counters.is_some() && self.relay_lacks_counters && !lacks_probing,
                "read error counters".into(),
                "start it with --counters",
            ),
            (
                demand.srp_targets,
                "look for SRP targets".into(),
                "open a local port for that",
            ),
        ];
        let holding = shortfalls.into_iter().filter(|(holds, ..)| *holds);
        let warnings = holding.map(|(_, what, remedy)| {
            Diagnostic::new(
                relay.kind,
                format!("{} does not {what}", relay.name),
                remedy,
            )
        });
        let old = std::mem::replace(&mut self.warnings, warnings.collect());
        let new = self
            .warnings
            .iter()
            .filter(|warning| !old.contains(warning));
        self.outputs.extend(new.cloned().map(Output::Diagnostic));
    }
}

/// The traps that a `subscribed` event lists.
fn held_traps(numbers: &[u16], vendor: bool) -> Traps {
    let generic = numbers.iter().map(|&number| match number {
        u16::MAX => Topic::AllTraps,
        number => Topic::Trap(number),
    });
    let mut held = Traps::default();
    for topic in vendor.then_some(Topic::Vendor).into_iter().chain(generic) {
        // A source lists no more traps than fit.
        let _ = held.insert(topic);
    }
    held
}
