//! Asks the SA about one cable, by the same rules as the tables of the parent module.
//!
//! A LinkRecord Get cannot be cut short as a table can, so one denial is enough. But OpenSM
//! gives the same denial for a LID that it does not know or, with an LMC above 0, cannot select
//! (`osm_sa_link_record.c`), and a dead switch proves nothing about its cables. So a denial counts
//! only once the SA has shown some cable at that LID, and that the switch is still there.

use super::{is_live_end_port, is_switch};
use crate::event::{Cable, End};
use crate::id::Lid;
use crate::memory::Table;
use crate::question::Reachability;
use crate::roster::{Roster, Slot};
use crate::wire::request::Request;
use crate::wire::{LinkRecord, Mad, NodeRecord, Status};

/// The progress of one question about a cable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CableQuery {
    /// The end at the switch that is asked about, and that switch's LID.
    near: End,
    lid: Lid,
    far: End,
    /// Whether `near` is the cable's second end, so that no other is left to try.
    is_reversed: bool,
    step: Step,
}

/// What is being asked for.
#[derive(Clone, Copy, Debug)]
enum Step {
    Cable,
    Host,
    AnyCable,
    Switch,
}

impl CableQuery {
    /// `None` if neither end is a switch that is up.
    pub(crate) fn new(cable: Cable, roster: &Roster<impl Table<Slot>>) -> Option<Self> {
        Self::at(cable.switch, cable.peer, false, roster)
            .or_else(|| Self::at(cable.peer, cable.switch, true, roster))
    }

    fn at(
        near: End,
        far: End,
        is_reversed: bool,
        roster: &Roster<impl Table<Slot>>,
    ) -> Option<Self> {
        let lid = roster.live_lid(near.guid)?;
        is_switch(near.guid, roster).then_some(Self {
            near,
            lid,
            far,
            is_reversed,
            step: Step::Cable,
        })
    }

    /// What to ask next.
    pub(crate) fn request(&self) -> Request {
        match self.step {
            Step::Cable => Request::Link(self.lid, Some(self.near.port)),
            Step::Host => Request::Node(self.far.guid),
            Step::AnyCable => Request::Link(self.lid, None),
            Step::Switch => Request::Node(self.near.guid),
        }
    }

    /// Takes the response to [`request`](Self::request). `None` if another request is needed.
    pub(crate) fn handle_answer(
        &mut self,
        mad: &Mad<'_>,
        roster: &Roster<impl Table<Slot>>,
    ) -> Option<Reachability> {
        let has_record = match (mad.header.status(), self.step) {
            (Status::OK, _) | (Status::TOO_MANY_RECORDS, Step::AnyCable) => true,
            (Status::NO_RECORDS, _) => false,
            _ => return Some(Reachability::Unknown),
        };
        self.step = match (self.step, has_record) {
            (Step::Cable, true) => match self.far_end(mad, roster) {
                Some(far) if far == self.far => return Some(Reachability::Reachable),
                Some(_another_cable) => Step::Switch,
                None => return Some(Reachability::Unknown),
            },
            // A partition may hide the cable of a live host.
            (Step::Cable, false) if is_live_end_port(self.far.guid, roster) => Step::Host,
            (Step::Host, true) => return Some(Reachability::Unknown),
            (Step::Cable | Step::Host, false) => Step::AnyCable,
            (Step::AnyCable, true) => Step::Switch,
            (Step::Switch, true)
                if NodeRecord::parse(mad.dialect, mad.data)
                    .is_ok_and(|node| node.lid == self.lid) =>
            {
                return Some(Reachability::Unreachable);
            }
            (Step::AnyCable | Step::Switch, _) => return self.try_other_end(roster),
        };
        None
    }

    /// `None` if the record is not the one asked for, or the roster cannot name its far end.
    fn far_end(&self, mad: &Mad<'_>, roster: &Roster<impl Table<Slot>>) -> Option<End> {
        let link = LinkRecord::parse(mad.dialect, mad.data).ok()?;
        let is_asked_for = (link.from_lid, link.from_port) == (self.lid, self.near.port);
        let far = roster.at_lid(link.to_lid).filter(|_| is_asked_for)?;
        Some(End {
            guid: far.gid.guid(),
            port: link.to_port,
        })
    }

    fn try_other_end(&mut self, roster: &Roster<impl Table<Slot>>) -> Option<Reachability> {
        match Self::at(self.far, self.near, true, roster) {
            Some(other) if !self.is_reversed => {
                *self = other;
                None
            }
            _ => Some(Reachability::Unknown),
        }
    }
}
