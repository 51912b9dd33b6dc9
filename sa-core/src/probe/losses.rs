//! Turns a switch's count of lost links into suspects.

use super::counters::Get;
use super::suspects::Reason;
use super::{ProbeContext, Prober, scans};
use crate::event::End;
use crate::id::Guid;
use crate::memory::Table;
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Flags};

impl Prober {
    pub(super) fn advance_scans(
        &mut self,
        tick: &mut Tick,
        context: &mut ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let now = tick.now;
        let floor = self.settings.floor_on(context.port.dialect);
        // Twice, since the neighbours that are asked about a switch may have kept rises.
        for _ in 0..2 {
            while let Some(cable) = self.scans.take_rise(now) {
                self.handle_loss(now, cable, context);
            }
            self.cutoffs.advance(
                tick,
                floor,
                &mut self.reader,
                &mut self.scans,
                &self.cable_suspects,
                &mut context.topology.cables,
            );
        }
        self.scans.advance(
            tick,
            &mut self.reader,
            &mut context.topology.cables,
            context.roster,
            |switch| self.cutoffs.is_named(switch),
        );
        while let Some(island) =
            self.cutoffs
                .take_island(now, &self.scans, &self.cable_suspects, context.topology)
        {
            // The switches first, in case there is no room for every host.
            for &(switch, by) in &island {
                self.scans.cancel(switch);
                self.suspect(now, switch, by, Reason::CutOff, context);
            }
            for &(switch, _) in &island {
                for (_, slot) in context.topology.cables.of(switch) {
                    if slot.is_up && !slot.leads_to_switch() {
                        self.suspect(now, slot.peer, slot.near(), Reason::CutOff, context);
                    }
                }
            }
        }
    }

    /// Handles the end of a scan's read. `value` is the LinkDownedCounter, if it was given.
    pub(super) fn handle_scanned(
        &mut self,
        now: Instant,
        get: &Get,
        value: Option<u8>,
        context: &mut ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        self.scans.handle_end(get.node);
        let cables = &mut context.topology.cables;
        let Some((cable, value)) = get.cable(cables).zip(value) else {
            return;
        };
        let slot = &mut cables.all_mut()[cable];
        let has_risen = scans::has_risen(slot, value);
        slot.flags.set(Flags::UNJUDGED, has_risen.is_none());
        if has_risen == Some(true) {
            self.handle_loss(now, cable, context);
        }
    }

    /// Handles a rise in the slot with index `cable`.
    fn handle_loss(
        &mut self,
        now: Instant,
        cable: usize,
        context: &ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let slots = context.topology.cables.all();
        let Some(slot) = slots.get(cable).filter(|slot| slot.is_up) else {
            return;
        };
        self.scans.handle_rise(now, slot.switch);
        if !slot.leads_to_switch() {
            return self.suspect(now, slot.peer, slot.near(), Reason::LostLink, context);
        }
        self.rerouting.assume(now);
        let lids = [slot.switch, slot.peer].map(|switch| context.roster.live_lid(switch));
        if let [Some(near), Some(far)] = lids {
            self.cable_suspects
                .add(now, slot.cable(), slot.near(), near);
            self.cutoffs.name(now, slot.near(), slot.peer, far);
        }
    }

    fn suspect(
        &mut self,
        now: Instant,
        guid: Guid,
        switch: End,
        reason: Reason,
        context: &ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let roster = &*context.roster;
        if let Some(lid) = roster.live_lid(guid)
            && (!self.settings.only_listed || roster.is_listed(guid))
            && may_be_suspected(guid, context.port.gid.guid(), roster)
        {
            self.suspects.add(now, guid, lid, switch, reason);
        }
    }
}

/// Our own port never is, nor an aggregation node: it may answer no probe, and so never be cleared.
pub(super) fn may_be_suspected(guid: Guid, ours: Guid, roster: &Roster<impl Table<Slot>>) -> bool {
    let name = roster.get(guid).and_then(|(port, _)| port.name);
    guid != ours && !name.is_some_and(|name| name.is_aggregation_node())
}
