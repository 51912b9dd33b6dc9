//! Which ports an operator's `forget` retires.

use std::collections::BTreeMap;

use ibwatch_client::{Matches, Node, Peer, Roster, State, Target};

use crate::error::{Error, Result};

/// The ports that `targets` name and that are not up, by GUID. It fails if a target names none.
pub(super) fn select(roster: &Roster, targets: &[Target]) -> Result<Vec<Peer>> {
    // A port that was up before a gap is probably still up, unless its view is dormant.
    let is_up = |node: &Node| {
        let mut views = roster.active_views();
        views.any(|(_, view)| view.state(node.peer.guid) == Some(State::Up))
    };
    let matches = Matches::new(targets, &mut roster.nodes());
    let mut selected = BTreeMap::new();
    for target in targets {
        let named = matches
            .positions(target)
            .iter()
            .map(|&at| &matches.nodes()[at]);
        let (up, not_up): (Vec<_>, Vec<_>) = named.partition(|node| is_up(node));
        if not_up.is_empty() {
            return Err(Error::CannotForget {
                target: target.clone(),
                up: !up.is_empty(),
            });
        }
        selected.extend(not_up.iter().map(|node| (node.peer.guid, &node.peer)));
    }
    Ok(selected.into_values().cloned().collect())
}
