//! The checks of this host's ports. Each depends on the earlier ones, as do those of the SA and
//! of the fabric, which follow them.

use ibwatch_client::{Diagnostic, DiagnosticKind, Dialect, LocalPort, Role};
use sa_core::event::Stall;
use sa_core::port::{LinkState, PortState};

use super::check::{Check, Checks, Verdict};
use super::observe::{Observations, is_active, stall_of};
use super::{fabric, sa};
use crate::describe::counted;

pub(super) fn of_no_port(reasons: &[Diagnostic]) -> Vec<Check> {
    let mut checks = Checks::default();
    if reasons.is_empty() {
        checks.fail(
            "device",
            "no RDMA port was found",
            "check that `ibv_devices` lists the adapter",
        );
    }
    for (index, reason) in reasons.iter().enumerate() {
        unusable(&mut checks, reason, false);
        checks.locate(index, reason.device.as_ref(), reason.port);
    }
    checks.0
}

pub(super) fn of_watcher(observations: &Observations) -> Vec<Check> {
    let mut checks = Checks::default();
    for port in &observations.status.ports {
        let first = checks.0.len();
        match (&port.role, &port.state) {
            (Role::Skipped(reason), _) => unusable(&mut checks, reason, true),
            (_, Some(state)) => open_port(&mut checks, observations, port, state),
            (_, None) => checks.fail(
                "device",
                "the port is not open",
                "look for the driver's messages in `dmesg`",
            ),
        }
        checks.locate(first, Some(&port.device), port.port);
    }
    checks.0
}

/// An Ethernet port is not a failure while another port is usable.
fn unusable(checks: &mut Checks, reason: &Diagnostic, others_open: bool) {
    match reason.kind {
        DiagnosticKind::Permission => checks.diagnose("permission", Verdict::Fail, reason),
        DiagnosticKind::Ethernet if others_open => checks.skip("device", &reason.message),
        _ => checks.diagnose("device", Verdict::Fail, reason),
    }
}

fn open_port(
    checks: &mut Checks,
    observations: &Observations,
    port: &LocalPort,
    state: &PortState,
) {
    checks.ok("device", &format!("GUID {}", state.gid.guid()));
    checks.ok("permission", "a queue pair holds the management Q_Key");
    match observations.diagnostic(port, DiagnosticKind::FewReceives) {
        Some(shortfall) => checks.diagnose("buffers", Verdict::Warn, shortfall),
        None => checks.ok(
            "buffers",
            &format!("room for {} at once", counted(state.receives, "Report")),
        ),
    }
    match state.link {
        LinkState::Down => {
            // An uncabled port is not a failure while another port is active.
            let result = match observations.status.ports.iter().any(is_active) {
                true => Verdict::Warn,
                false => Verdict::Fail,
            };
            return checks.diagnose("link", result, &Stall::PortDown.into());
        }
        LinkState::Initializing => checks.ok("link", "up"),
        LinkState::Active => checks.ok("link", &format!("active, LID {}", state.lid)),
    }
    if state.link == LinkState::Initializing || stall_of(port) == Some(Stall::NoSm) {
        return checks.diagnose("sm", Verdict::Fail, &Stall::NoSm.into());
    }
    manager(checks, port, state);
    partition(checks, state);
    if state.partitions.management().is_some() {
        sa::check(checks, observations, port);
    }
    if let Some(survey) = observations.survey(port) {
        fabric::check(checks, survey);
    }
}

fn manager(checks: &mut Checks, port: &LocalPort, state: &PortState) {
    match (port.manager, state.sm_lid.assigned()) {
        (Some(sm), _) => checks.ok(
            "sm",
            &format!("LID {}, GUID {}, priority {}", sm.lid, sm.guid, sm.priority),
        ),
        (None, Some(lid)) => checks.ok("sm", &format!("the port was configured from LID {lid}")),
        (None, None) => checks.skip("sm", "the port names none"),
    }
}

fn partition(checks: &mut Checks, state: &PortState) {
    let Some(default) = state.partitions.management() else {
        return checks.diagnose(
            "partition",
            Verdict::Fail,
            &Stall::NoDefaultPartition.into(),
        );
    };
    if default.pkey.is_full() {
        return checks.ok(
            "partition",
            "a full member of the default partition, so it sees every port",
        );
    }
    checks.fail(
        "partition",
        "a limited member of the default partition, so it is nearly blind: the SA hides every \
         port with which it shares no partition where one of the two is a full member",
        match state.dialect {
            Dialect::InfiniBand => {
                "watch from a full member (P_Key 0xffff), or make this port one in the subnet \
                 manager's partition configuration"
            }
            Dialect::OmniPath => {
                "that is the default on Omni-Path, where only a management node is a full member. \
                 Watch from one, such as the fabric manager's host; from here, only ports that \
                 share another partition with this one can be watched"
            }
        },
    );
}
