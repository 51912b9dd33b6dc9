//! What the client passes on to the readers of rates and error counters.

use super::Client;
use crate::event::{Event, EventKind, LinkFault, LocalChanges};
use crate::memory::Memory;
use crate::schedule::Tick;
use crate::table::Failure;
use crate::topology::Known;
use crate::wire::{Dialect, NodeType};

impl<M: Memory, E: Memory> Client<M, E> {
    /// Takes a notice, which may mean that a link has another rate.
    pub(super) fn check_rate_notice(&mut self, kind: &EventKind) {
        if !self.rates.schedule.is_wanted() {
            return;
        }
        let lid = match *kind {
            EventKind::LinkChanged { switch, .. } => {
                let switch = switch.map(|port| port.gid.guid());
                return self.rates.schedule.handle_trap(self.now, switch);
            }
            // Hosts that boot send these by the thousand, and OpenSM does not sweep for them.
            EventKind::CapabilitiesChanged { changes, .. }
                if changes == LocalChanges::NODE_DESCRIPTION =>
            {
                return;
            }
            EventKind::CapabilitiesChanged { lid, .. }
            | EventKind::LinkError {
                lid,
                fault: LinkFault::WidthDowngraded,
                ..
            } => lid,
            _ => return,
        };
        // A port that we do not know is read when its cable is found.
        let Some(port) = self.roster.at_lid(lid) else {
            return;
        };
        let (guid, known) = (
            port.gid.guid(),
            Known::new(&self.topology.cables, &self.roster),
        );
        match port.node_type == Some(NodeType::SWITCH) {
            true => self.rates.schedule.handle_trap(self.now, Some(guid)),
            false => self.rates.handle_adapter_trap(self.now, guid, &known),
        }
        self.tick_soon();
    }

    pub(super) fn fetch_rates(&mut self, tick: &mut Tick, roster_is_settled: bool) {
        let port = self.port.state();
        // opa-fm drops the request unless it has the management P_Key (`sa_main.c`).
        if port.dialect == Dialect::OmniPath && !port.partitions.sees_everything() {
            return self.rates.schedule.skip_baseline();
        }
        let has_cables = roster_is_settled && self.topology.is_settled();
        let known = Known::new(&self.topology.cables, &self.roster);
        self.rates
            .advance(tick, has_cables, &known, &mut self.transactions);
    }

    pub(super) fn end_rate_table(&mut self, end: Result<(), Failure>) {
        let known = Known::new(&self.topology.cables, &self.roster);
        self.rates.handle_table_end(self.now, end, &known);
    }

    /// Takes an event of the roster or the topology as it is emitted.
    pub(super) fn check_return(&mut self, event: &Event) {
        let known = Known::new(&self.topology.cables, &self.roster);
        self.errors.handle_event(self.now, &event.kind, &known);
        match event.kind {
            _ if !self.rates.schedule.is_wanted() => return,
            EventKind::PortUp(port) => self.rates.handle_port_up(port.gid.guid(), &known),
            EventKind::CableUp(cable) => self.rates.handle_cable_up(cable, &known),
            EventKind::CableRow(cable, true) => {
                self.rates.handle_cable_row(self.now, cable, &known)
            }
            _ => return,
        }
        self.tick_soon();
    }

    pub(super) fn read_errors(&mut self, tick: &mut Tick) {
        // Omni-Path's counters have another layout.
        if self.port.state().dialect == Dialect::InfiniBand {
            let known = Known::new(&self.topology.cables, &self.roster);
            self.errors.advance(tick, &mut self.prober, &known);
        }
    }

    /// The next rate or reading of counters.
    pub(super) fn poll_reading(&mut self) -> Option<EventKind> {
        if let Some(reading) = self.errors.poll_event() {
            // The round may now go on.
            self.tick_soon();
            return Some(reading);
        }
        if !self.rates.has_events() {
            return None;
        }
        let known = Known::new(&self.topology.cables, &self.roster);
        let event = self.rates.poll_event(&known);
        if event.is_none() {
            // The next table may now be read.
            self.tick_soon();
        }
        event
    }
}
