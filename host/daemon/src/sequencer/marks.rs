//! Marks the events that are about something muted.

use std::time::Instant;

use ibwatch_client::{Event, Kind, Roster};
use ibwatch_insight::Mutes;

use super::Now;

/// Preparing the mutes reads the whole roster, so it is done as seldom as possible.
#[derive(Debug, Default)]
pub(super) struct Marker {
    /// The mutes, and the time of the batch for which they were prepared.
    prepared: Option<(Mutes, Instant)>,
    /// Whether the roster has gained a port, a name or a cable since.
    is_outdated: bool,
}

impl Marker {
    /// Call it for every event, before that is applied to `roster`.
    pub(super) fn mark(&mut self, event: &mut Event, roster: &Roster, now: Now) {
        if matches!(event.kind, Kind::Muted(_) | Kind::Unmuted(_)) {
            self.prepared = None;
            return;
        }
        if roster.mutes().next().is_none() {
            return;
        }
        if !event.kind.is_row() {
            if self.is_outdated
                && self
                    .prepared
                    .take_if(|(_, at)| *at != now.instant)
                    .is_some()
            {
                self.is_outdated = false;
            }
            let prepare = || (Mutes::of(roster, now.time), now.instant);
            let (mutes, _) = self.prepared.get_or_insert_with(prepare);
            event.muted |= mutes.covers(roster, &event.kind);
        }
        let view = roster.view(&event.origin);
        self.is_outdated |= match &event.kind {
            Kind::PortState(_) => true,
            Kind::CableUp(cable) | Kind::CableState { cable, .. } => {
                view.is_none_or(|view| view.cable(cable).is_none())
            }
            _ => false,
        };
    }
}
