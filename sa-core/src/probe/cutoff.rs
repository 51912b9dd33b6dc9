//! Decides whether a switch has lost its last cables, and what that cuts off.
//!
//! The switch at the far end of a suspected cable is *named*. It is probed once, and only if it
//! stays silent are its other neighbours asked about it. Its silence alone proves nothing, since
//! the probe may be routed over the lost cable.

use core::time::Duration;

use super::cable_suspects::CableSuspects;
use super::counters::{Asker, Get, Reader};
use super::scans::{SAME_CHANGE, Scans};
use crate::event::End;
use crate::id::{Guid, Lid};
use crate::memory::Table;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Cables, Topology};
use crate::wire::performance::Probe;

/// How long the SA may go on calling a cable down after a trap has announced its return.
const RETURN_TIME: Duration = Duration::from_secs(10);
/// A larger part of the fabric is not suspected.
const MAX_SWITCHES: usize = 64;

/// The switches that are cut off, each with the switch port through which it was reached.
pub(super) type Island = heapless::Vec<(Guid, End), MAX_SWITCHES>;

#[derive(Debug)]
struct Named {
    switch: Guid,
    lid: Lid,
    /// The near end of its latest lost cable, and when that was read.
    by: End,
    at: Instant,
    probed_at: Option<Instant>,
    /// Whether it has lost another cable since it was probed.
    is_probe_outdated: bool,
    has_asked_neighbours: bool,
    is_cut_off: bool,
}

/// While it is full, further switches get no early warning.
#[derive(Debug, Default)]
pub(super) struct Cutoffs(heapless::Vec<Named, 16>);

impl Cutoffs {
    pub(super) fn reset(&mut self) {
        self.0.clear();
    }

    pub(super) fn is_named(&self, switch: Guid) -> bool {
        self.0.iter().any(|named| named.switch == switch)
    }

    /// Notes that the cable from `by` to `switch` has been lost.
    pub(super) fn name(&mut self, now: Instant, by: End, switch: Guid, lid: Lid) {
        if let Some(named) = self.0.iter_mut().find(|named| named.switch == switch) {
            (named.by, named.at) = (by, now);
            named.is_probe_outdated = named.probed_at.is_some();
            return;
        }
        let _dropped_if_full = self.0.push(Named {
            switch,
            lid,
            by,
            at: now,
            probed_at: None,
            is_probe_outdated: false,
            has_asked_neighbours: false,
            is_cut_off: false,
        });
    }

    /// Handles a named switch's answer to its probe.
    pub(super) fn handle_answer(&mut self, switch: Guid) {
        self.0.retain_mut(|named| {
            if named.switch != switch {
                return true;
            }
            (named.probed_at, named.has_asked_neighbours) = (None, false);
            core::mem::take(&mut named.is_probe_outdated)
        });
    }

    /// Probes the named switches, and asks the neighbours of those that are silent for `wait`.
    pub(super) fn advance(
        &mut self,
        tick: &mut Tick,
        wait: Duration,
        reader: &mut Reader,
        scans: &mut Scans,
        suspects: &CableSuspects,
        cables: &mut Cables<impl Table<CableSlot>>,
    ) {
        self.0
            .retain(|named| !tick.due(named.at + wait + SAME_CHANGE));
        for named in &mut self.0 {
            if named.probed_at.is_none() && reader.has_room(Asker::Cutoffs) {
                named.probed_at = Some(tick.now);
                reader.ask(Get {
                    asker: Asker::Cutoffs,
                    node: named.switch,
                    lid: named.lid,
                    probe: Probe::Alive,
                    tag: 0,
                });
            }
            let is_silent = named.probed_at.is_some_and(|at| tick.due(at + wait));
            if is_silent && !core::mem::replace(&mut named.has_asked_neighbours, true) {
                let is_open = |slot: &CableSlot| {
                    slot.is_up && slot.leads_to_switch() && suspects.loss(slot.cable()).is_none()
                };
                let far_ends: heapless::Vec<u32, 256> = cables
                    .of(named.switch)
                    .filter(|(_, slot)| is_open(slot))
                    .filter_map(|(_, slot)| Some(cables.find(slot.far(), slot.near())? as u32))
                    .take(256)
                    .collect();
                for at in far_ends {
                    scans.focus(&mut cables.all_mut()[at as usize]);
                }
            }
        }
    }

    /// The next part of the fabric that has been cut off.
    pub(super) fn take_island(
        &mut self,
        now: Instant,
        scans: &Scans,
        suspects: &CableSuspects,
        topology: &Topology<impl Table<CableSlot>>,
    ) -> Option<Island> {
        let mut silent = self.0.iter_mut();
        silent.find_map(|named| {
            if !named.has_asked_neighbours || named.is_cut_off {
                return None;
            }
            let island = island(now, named, scans, suspects, topology)?;
            named.is_cut_off = true;
            Some(island)
        })
    }
}

/// The switches that `named` can still reach, if the SM's and ours are surely not among them.
fn island(
    now: Instant,
    named: &Named,
    scans: &Scans,
    suspects: &CableSuspects,
    topology: &Topology<impl Table<CableSlot>>,
) -> Option<Island> {
    let (cables, ours) = (&topology.cables, topology.our_switch()?);
    let mut island = Island::from([(named.switch, named.by)]);
    // A rise whose trap we have not seen may be old. It counts only if two switches did trap.
    let (mut announcers, mut has_unannounced) = (heapless::Vec::<Guid, 2>::new(), false);
    let mut next = 0;
    while let Some(&(switch, _)) = island.get(next) {
        next += 1;
        if switch == ours || cables.hops(switch) == 0 {
            return None;
        }
        for (_, slot) in cables.of(switch).filter(|(_, slot)| slot.leads_to_switch()) {
            let may_be_back = |since| {
                scans.awaits_cause(slot.peer)
                    || scans.may_have_gained_link(slot.peer, since)
                    || scans.may_have_gained_link(switch, since)
            };
            let is_down = match suspects.loss(slot.cable()) {
                _ if !slot.is_up => {
                    let since = Instant::ZERO + (now - (Instant::ZERO + RETURN_TIME));
                    !may_be_back(since) && !scans.may_be_ignored(now, slot.peer)
                }
                Some((counted_by, at)) if !may_be_back(at) => {
                    if !scans.has_announced(now, counted_by, at) {
                        has_unannounced = true;
                    } else if !announcers.contains(&counted_by) {
                        let _two_are_enough = announcers.push(counted_by);
                    }
                    true
                }
                _ => false,
            };
            if !is_down && island.iter().all(|known| known.0 != slot.peer) {
                island.push((slot.peer, slot.near())).ok()?;
            }
        }
    }
    (announcers.is_full() || !has_unannounced).then_some(island)
}
