//! The status of a host's ports.

use std::cmp::Ordering;

use sa_core::driver::Link;
use sa_core::election::{self, Seat};
use sa_core::time::Instant;

use super::local_ports::LocalPorts;
use super::port_driver::PortDriver;
use crate::compact;
use crate::{Diagnostic, LocalPort, Origin, Role, Status};

impl<L: Link> LocalPorts<L> {
    /// What each port is doing, including those that could not be opened.
    pub fn status(&self, now: Instant) -> Status {
        let opened = self.drivers.iter().zip(&self.seats);
        let opened = opened.map(|(driver, seat)| driver.status(self.role(driver, seat)));
        let never_opened = self.skipped.iter().filter(|reason| {
            let mut drivers = self.drivers.iter();
            !drivers.any(|driver| concerns(reason, &driver.origin))
        });
        let never_opened = never_opened.map(|reason| {
            let device = reason.device.clone().unwrap_or_default();
            LocalPort::new(device, reason.port, Role::Skipped(reason.clone()))
        });
        let mut ports: Vec<_> = opened.chain(never_opened).collect();
        compact::sort_by(&mut ports, natural_order);
        Status {
            ports,
            elected: self.is_elected(now),
            subscribed: self.all_watchers(now, PortDriver::is_subscribed),
            synced: self.all_watchers(now, |driver| driver.client.is_synced()),
            simulated: self.events.is_simulated(),
            tap_dropped: self.tap.dropped,
            ..Status::default()
        }
    }

    fn role(&self, driver: &PortDriver<L>, seat: &Seat) -> Role {
        let mut reasons = self.skipped.iter();
        let reason = reasons.rfind(|reason| concerns(reason, &driver.origin));
        match (reason, seat.role()) {
            (Some(reason), _) if !driver.has_link() => Role::Skipped(reason.clone()),
            (_, election::Role::Watching) => Role::Watching,
            (_, election::Role::Standby(_)) => Role::Standby,
            (_, election::Role::Waiting) => Role::Waiting,
        }
    }
}

/// Whether `reason` is about this port, or its whole device.
pub(super) fn concerns(reason: &Diagnostic, origin: &Origin) -> bool {
    reason.device.as_ref() == Some(&origin.device)
        && reason.port.is_none_or(|port| port == origin.port)
}

/// Puts `mlx5_2` before `mlx5_10`.
fn natural_order(a: &LocalPort, b: &LocalPort) -> Ordering {
    let [a, b] = [a, b].map(|LocalPort { device, port, .. }| {
        let stem = device.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, device.len(), device, port)
    });
    a.cmp(&b)
}
