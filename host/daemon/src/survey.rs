//! The roster as the input of `ibwatch_insight`.

use ibwatch_client::event::{Cable, Rates};
use ibwatch_client::{Node, Origin, Roster, State};
use ibwatch_insight::Survey;

/// The fabric as it was last known, whatever gaps are open.
pub(crate) fn last_known(roster: &Roster) -> Survey {
    Survey::new(last_known_ports(roster), last_known_cables(roster))
}

/// Every port once, with its last state that was not unknown.
pub(crate) fn last_known_ports(roster: &Roster) -> impl Iterator<Item = Node> {
    roster.nodes().map(|mut node| {
        node.state = last_verdict(roster, &node);
        node
    })
}

/// The last state of `node` that was not unknown.
pub(crate) fn last_verdict(roster: &Roster, node: &Node) -> State {
    let guid = node.peer.guid;
    let best = roster.best_view(guid);
    best.map_or(State::Unknown, |(_, view)| view.last_verdict(guid))
}

/// Every cable between known ports once, with its last known state.
pub(crate) fn last_known_cables(roster: &Roster) -> impl Iterator<Item = (Cable, State)> {
    last_known_cable_rows(roster).map(|(cable, state, _)| (cable, state))
}

/// The same, with their rates.
pub(crate) fn last_known_cable_rows(
    roster: &Roster,
) -> impl Iterator<Item = (Cable, State, Rates)> {
    roster.views().flat_map(move |(origin, view)| {
        view.cable_rows().filter(move |(cable, ..)| {
            let is_known = |(guid, _)| view.state(guid).is_some();
            counts_for(roster, origin, cable) && cable.ends().into_iter().all(is_known)
        })
    })
}

/// Of several views that have a cable, the first that is not in a gap counts.
pub(crate) fn counts_for(roster: &Roster, origin: &Origin, cable: &Cable) -> bool {
    let holders = roster.views();
    let holders = holders.filter(|(_, view)| view.cable(cable).is_some());
    let best = holders.min_by_key(|(_, view)| view.is_in_gap());
    best.is_some_and(|(best, _)| best == origin)
}

/// What the journal keeps of `roster`: every view is dormant.
pub(crate) fn as_saved(roster: &Roster) -> Roster {
    let mut saved = Roster::for_relay();
    for (origin, view) in roster.views() {
        let verdicts = view.states().map(|(guid, _)| view.last_verdict(guid));
        saved.restore_view(origin, view.gap_since(), view.ports().zip(verdicts));
    }
    saved.restore_cables(last_known_cable_rows(roster));
    saved.restore_findings(roster.findings());
    saved.restore_incidents(roster.incidents().cloned(), roster.last_incident_id());
    saved
}
