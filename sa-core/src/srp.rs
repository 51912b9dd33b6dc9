//! Finds SRP targets: the ports that offer device management.
//!
//! The SA can list just those ports, so one small table checks any number of new
//! arrivals. Each target then costs one path for each of our partitions.

use core::time::Duration;

use crate::event::{Capabilities, EventKind, MAX_SHARED_PKEYS, Port};
use crate::id::{Lid, Pkey};
use crate::memory::Table;
use crate::port::PortState;
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::request::{PathEnd, Request};
use crate::wire::{Status, ib, view};

/// The shortest time between two tables.
const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Srp {
    is_wanted: bool,
    needs_scan: bool,
    next_scan_at: Instant,
    target: Option<Target>,
    pending_event: Option<EventKind>,
}

/// The target whose partitions are being tried.
#[derive(Debug)]
struct Target {
    port: Port,
    tried: usize,
    shared: heapless::Vec<Pkey, MAX_SHARED_PKEYS>,
}

impl Srp {
    pub(crate) fn want(
        &mut self,
        is_wanted: bool,
        roster: &mut Roster<impl Table<Slot>>,
        transactions: &mut Transactions,
    ) {
        if self.is_wanted != is_wanted {
            transactions.cancel(|transaction| transaction.owner == Owner::Srp);
            roster.forget_srp_targets();
            *self = Self {
                is_wanted,
                needs_scan: true,
                ..Self::default()
            };
        }
    }

    /// Resets the search after a gap. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        (self.target, self.needs_scan) = (None, true);
    }

    /// Notes that a port may have come into service.
    pub(crate) fn rescan(&mut self) {
        self.needs_scan = true;
    }

    /// Handles trap 144. The SA's PortInfoRecord changes only after a sweep, so we trust the trap.
    pub(crate) fn handle_capabilities(
        &mut self,
        lid: Lid,
        capabilities: Capabilities,
        roster: &mut Roster<impl Table<Slot>>,
    ) {
        let is_target = capabilities.contains(Capabilities::DEVICE_MANAGEMENT);
        if self.is_wanted && !roster.set_srp_target(lid, is_target) {
            self.needs_scan |= is_target;
        }
    }

    /// A scan waits for `roster_is_settled`, because its rows name ports only by LID.
    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        roster_is_settled: bool,
        port: &PortState,
        roster: &mut Roster<impl Table<Slot>>,
        transactions: &mut Transactions,
    ) {
        if !self.is_wanted || !transactions.has_room(Owner::Srp) {
            return;
        }
        if self.needs_scan && roster_is_settled && tick.due(self.next_scan_at) {
            (self.needs_scan, self.next_scan_at) = (false, tick.now + MIN_SCAN_INTERVAL);
            roster.begin_srp_scan();
            return transactions.start(tick.now, Owner::Srp, Request::DeviceManagers, 0);
        }
        if self.pending_event.is_some() {
            return;
        }
        let Some(next) = roster.next_srp_target() else {
            self.target = None;
            return;
        };
        let target = self
            .target
            .take()
            .filter(|target| target.port.gid == next.gid);
        let target = target.unwrap_or(Target {
            port: next,
            tried: 0,
            shared: heapless::Vec::new(),
        });
        if let Some(partition) = port.partitions.as_slice().get(target.tried) {
            let request = Request::Path(PathEnd::Gid(next.gid), Some(partition.pkey));
            transactions.start(tick.now, Owner::Srp, request, 0);
            self.target = Some(target);
        } else {
            roster.finish_srp_target();
            self.pending_event = Some(EventKind::SrpTarget {
                port: next,
                pkeys: target.shared,
            });
        }
    }

    pub(crate) fn handle_row(record: &[u8], roster: &mut Roster<impl Table<Slot>>) {
        // An SA that cannot match on part of the mask may send other ports too.
        if let Ok(record) = view::<ib::PortInfoRecord>("PortInfoRecord", record)
            && Capabilities::from_bits_retain(record.capability_mask.get())
                .contains(Capabilities::DEVICE_MANAGEMENT)
        {
            roster.set_srp_target(record.end_port_lid.get().into(), true);
        }
    }

    pub(crate) fn handle_table_failure(&mut self, now: Instant) {
        (self.needs_scan, self.next_scan_at) = (true, now + RETRY_DELAY);
    }

    pub(crate) fn handle_answer(&mut self, transaction: &Transaction, status: Status) {
        if let (Some(target), Request::Path(_, Some(pkey))) =
            (&mut self.target, transaction.request)
        {
            target.tried += 1;
            if status.found() == Some(true) {
                let _left_out_if_full = target.shared.push(pkey);
            }
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<EventKind> {
        self.pending_event.take()
    }
}
