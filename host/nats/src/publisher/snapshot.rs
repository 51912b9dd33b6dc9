//! A daemon's state, as the publisher takes it.

use std::fmt;
use std::time::Duration;

use ibwatch_client::{Event, Kind, Node, Origin, Roster, Text};

/// A daemon's state as of one event.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DaemonSnapshot {
    /// That event's sequence number.
    pub seq: u64,
    /// Its roster. Readers are served only while it has exactly one active view.
    pub roster: Roster,
    /// Whether the roster has the open incidents.
    pub has_incidents: bool,
    /// Whether the roster has every problem.
    pub judges_health: bool,
    /// Whether the SA hides no port from it.
    pub full_member: bool,
    /// Whether the fabric is a simulated one.
    pub simulated: bool,
    /// Why it is not synced, if it knows.
    pub trouble: Option<String>,
    /// Its parts that are stuck, although its events are current.
    pub stuck: Vec<Text>,
}

/// A daemon's state without cables and incidents. [`DaemonSnapshot`] replaces it.
#[derive(Debug)]
pub struct Outlook {
    /// That event's sequence number.
    pub seq: u64,
    /// What each watching port sees. Readers are served only while there is exactly one.
    pub views: Vec<View>,
    /// Whether the SA hides no port from it.
    pub full_member: bool,
    /// Whether the fabric is a simulated one.
    pub simulated: bool,
    /// Why it is not synced, if it knows.
    pub trouble: Option<String>,
}

/// What one local port sees, in an [`Outlook`].
pub struct View {
    /// That port.
    pub origin: Origin,
    /// Whether its roster agrees with the SA.
    pub synced: bool,
    /// Its last `subscribed`, unless a gap has opened since.
    pub subscribed: Option<Event>,
    /// Lists its roster, with each port as last judged.
    pub ports: Box<dyn FnOnce() -> Vec<Node>>,
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut view = f.debug_struct("View");
        view.field("origin", &self.origin).finish_non_exhaustive()
    }
}

impl From<Outlook> for DaemonSnapshot {
    fn from(outlook: Outlook) -> Self {
        let mut roster = Roster::for_relay();
        for view in outlook.views {
            view.subscribed.iter().for_each(|event| roster.apply(event));
            let rows = (view.ports)().into_iter().map(Kind::PortState);
            for kind in rows.chain(view.synced.then(|| Kind::synced(0, 0, Duration::ZERO))) {
                roster.apply(&Event::new(view.origin.clone(), kind));
            }
        }
        Self {
            seq: outlook.seq,
            roster,
            has_incidents: false,
            judges_health: false,
            full_member: outlook.full_member,
            simulated: outlook.simulated,
            trouble: outlook.trouble,
            stuck: Vec::new(),
        }
    }
}
