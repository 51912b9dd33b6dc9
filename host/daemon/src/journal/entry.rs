//! An event prepared for the journal: its JSON, and the ports under which it is indexed.

use std::collections::{BTreeMap, HashMap};

use ibwatch_client::{Event, Guid, Kind, Lid, Origin, Roster, State};

use super::columns::subject_of;

/// An event on its way into the journal.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) event: Event,
    pub(crate) json: String,
    pub(super) subjects: Vec<Guid>,
}

impl Entry {
    pub(crate) fn new(event: Event, lids: &LidIndex) -> Self {
        Self {
            json: serde_json::to_string(&event).expect("an event has only text for keys"),
            subjects: subjects(&event, lids),
            event,
        }
    }
}

/// The ports that `event` is about. It goes by the names of fields, which covers future kinds too.
fn subjects(event: &Event, lids: &LidIndex) -> Vec<Guid> {
    // The kinds that come by the thousand take a shortcut.
    match (event.kind.peer(), event.kind.cable()) {
        (Some(peer), _) if event.extra.is_empty() => return vec![peer.guid],
        (_, Some(cable)) if event.extra.is_empty() => {
            return vec![cable.switch_guid, cable.peer_guid];
        }
        _ => {}
    }
    let fields = serde_json::to_value(event).unwrap_or_default();
    let many = fields["guids"].as_array().into_iter().flatten();
    let texts = many.chain([
        &fields["guid"],
        &fields["switch_guid"],
        &fields["peer_guid"],
    ]);
    let mut guids: Vec<Guid> = texts
        .filter_map(|text| text.as_str()?.parse().ok())
        .collect();
    guids.extend(event.kind.mgid().map(subject_of));
    if guids.is_empty() {
        let owner = |name| {
            let lid = Lid(fields[name].as_u64()?.try_into().ok()?);
            lids.0.get(&event.origin)?.get(&lid).copied()
        };
        guids.extend(["lid", "lid1", "lid2"].into_iter().filter_map(owner));
    }
    guids
}

/// The port that last had each LID, for each view. Many notices name a port only by its LID.
#[derive(Debug)]
pub(crate) struct LidIndex(BTreeMap<Origin, HashMap<Lid, Guid>>);

impl LidIndex {
    /// The most LIDs of one view. Beyond it, the index is rebuilt from the roster.
    const MAX_LIDS: usize = 2 * Roster::MAX_PORTS;

    pub(crate) fn new(roster: &Roster) -> Self {
        let views = roster.views().map(|(origin, view)| {
            let mut lids = HashMap::new();
            // A dead port's LID may now belong to a live one, which must be inserted last.
            for verdict in [State::Unknown, State::Down, State::Up] {
                let peers = view.ports().map(|node| node.peer);
                let peers = peers.filter(|peer| view.last_verdict(peer.guid) == verdict);
                lids.extend(peers.filter_map(|peer| Some((peer.lid?, peer.guid))));
            }
            (origin.clone(), lids)
        });
        Self(views.collect())
    }

    /// Takes note of `event`, which `roster` already includes.
    pub(crate) fn observe(&mut self, event: &Event, roster: &Roster) {
        let is_stale = match (&event.kind, event.kind.peer()) {
            (Kind::Handover { .. } | Kind::Retired { .. }, _) => true,
            (kind, Some(peer)) => {
                let lids = self.0.entry(event.origin.clone()).or_default();
                match (kind, peer.lid) {
                    (Kind::PortForgotten(_), Some(lid)) if lids.get(&lid) == Some(&peer.guid) => {
                        lids.remove(&lid);
                    }
                    (Kind::PortForgotten(_), _) | (_, None) => {}
                    (_, Some(lid)) => _ = lids.insert(lid, peer.guid),
                }
                lids.len() > Self::MAX_LIDS
            }
            _ => false,
        };
        if is_stale {
            *self = Self::new(roster);
        }
    }
}
