//! Turns a watcher's status and events into the result of each check.

use std::time::Duration;

use ibwatch_client::{Diagnostic, DiagnosticKind, Event, Kind, LocalPort, Role, Status, Text};
use sa_core::event::Stall;
use sa_core::port::{LinkState, PortState};
use serde::Serialize;

use crate::describe::{counted, describe};

#[derive(Default)]
pub(super) struct Observations {
    pub(super) status: Status,
    pub(super) diagnostics: Vec<Diagnostic>,
    pub(super) events: Vec<Event>,
    pub(super) timeout: Duration,
}

impl Observations {
    pub(super) fn keep(&mut self, event: Event) {
        if matches!(
            event.kind,
            Kind::Subscribed { .. } | Kind::SubscriptionRefused { .. } | Kind::Synced { .. }
        ) {
            self.events.push(event);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Ok,
    Warn,
    Fail,
    Skip,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) device: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) port: Option<u8>,
    pub(super) check: &'static str,
    pub(super) result: Verdict,
    pub(super) detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) remedy: Option<String>,
}

impl Check {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self {
            device: None,
            port: None,
            check,
            result: Verdict::Ok,
            detail: detail.into(),
            remedy: None,
        }
    }

    fn not_ok(
        check: &'static str,
        result: Verdict,
        detail: impl Into<String>,
        remedy: &str,
    ) -> Self {
        Self {
            result,
            remedy: Some(remedy.into()),
            ..Self::ok(check, detail)
        }
    }

    fn of(check: &'static str, result: Verdict, diagnostic: &Diagnostic) -> Self {
        Self {
            device: diagnostic.device.clone(),
            port: diagnostic.port,
            ..Self::not_ok(check, result, &diagnostic.message, &diagnostic.remedy)
        }
    }
}

pub(super) fn of_no_port(reasons: &[Diagnostic]) -> Vec<Check> {
    if reasons.is_empty() {
        return vec![Check::not_ok(
            "device",
            Verdict::Fail,
            "no RDMA port was found",
            "check that `ibv_devices` lists the adapter",
        )];
    }
    reasons
        .iter()
        .map(|reason| unusable(reason, false))
        .collect()
}

/// An Ethernet or uncabled port is not a failure while another port is usable.
pub(super) fn of_watcher(observations: &Observations) -> Vec<Check> {
    let ports = &observations.status.ports;
    let any_active = ports
        .iter()
        .flat_map(|port| &port.state)
        .any(|state| state.link == LinkState::Active);
    let mut all = Vec::new();
    for port in ports {
        let checks = match (&port.role, &port.state) {
            (Role::Skipped(reason), _) => vec![unusable(reason, true)],
            (_, Some(state)) => PortChecks {
                observations,
                port,
                state,
            }
            .checks(any_active),
            (_, None) => vec![Check::not_ok(
                "device",
                Verdict::Fail,
                "the port is not open",
                "look for the driver's messages in `dmesg`",
            )],
        };
        all.extend(checks.into_iter().map(|check| Check {
            device: Some(port.device.clone()),
            port: port.port,
            ..check
        }));
    }
    all
}

fn unusable(reason: &Diagnostic, others_open: bool) -> Check {
    match reason.kind {
        DiagnosticKind::Permission => Check::of("permission", Verdict::Fail, reason),
        DiagnosticKind::Ethernet if others_open => Check {
            remedy: None,
            ..Check::of("device", Verdict::Skip, reason)
        },
        _ => Check::of("device", Verdict::Fail, reason),
    }
}

/// The checks of one open port. Each depends on the earlier ones.
struct PortChecks<'a> {
    observations: &'a Observations,
    port: &'a LocalPort,
    state: &'a PortState,
}

impl PortChecks<'_> {
    fn checks(&self, any_active: bool) -> Vec<Check> {
        let mut checks = vec![
            Check::ok("device", format!("GUID {}", self.state.gid.guid())),
            Check::ok("permission", "a queue pair holds the management Q_Key"),
            self.buffers(),
        ];
        let unused = if any_active {
            Verdict::Warn
        } else {
            Verdict::Fail
        };
        match self.state.link {
            LinkState::Down => checks.push(Check::of("link", unused, &Stall::PortDown.into())),
            LinkState::Initializing => {
                checks.extend([
                    Check::ok("link", "up"),
                    Check::of("sm", Verdict::Fail, &Stall::NoSm.into()),
                ]);
            }
            LinkState::Active => {
                checks.push(Check::ok("link", format!("active, LID {}", self.state.lid)));
                self.check_fabric(&mut checks);
            }
        }
        checks
    }

    fn check_fabric(&self, checks: &mut Vec<Check>) {
        let stall = self.port.stall.as_ref();
        if let Some(stall) =
            stall.filter(|stall| stall.kind == DiagnosticKind::Stalled(Stall::NoSm))
        {
            return checks.push(Check::of("sm", Verdict::Fail, stall));
        }
        checks.extend([self.manager(), self.partition()]);
        if self.state.partitions.management().is_none() {
            return;
        }
        if self.port.manager.is_none() && self.events().next().is_none() {
            return checks.push(self.unanswered("sa", "the SA did not answer"));
        }
        checks.push(Check::ok("sa", "it answers"));
        if self.port.role != Role::Watching {
            let standby = Check::ok(
                "subscription",
                "this port stands by; --all-ports checks it too",
            );
            return checks.push(Check {
                result: Verdict::Skip,
                ..standby
            });
        }
        checks.push(self.subscription());
        if self.port.subscribed {
            checks.extend([self.roster(), self.stranded()]);
        }
    }

    fn events(&self) -> impl Iterator<Item = &Kind> {
        let ours = |event: &&Event| {
            event.origin.device == self.port.device && Some(event.origin.port) == self.port.port
        };
        self.observations
            .events
            .iter()
            .filter(ours)
            .map(|event| &event.kind)
    }

    fn unanswered(&self, check: &'static str, what: &str) -> Check {
        match &self.port.stall {
            Some(stall) => Check::of(check, Verdict::Fail, stall),
            None => Check::not_ok(
                check,
                Verdict::Fail,
                format!("{what} within {} ms", self.observations.timeout.as_millis()),
                "check the subnet manager with `sminfo`, and any SA key; or allow longer with --timeout",
            ),
        }
    }

    fn buffers(&self) -> Check {
        let shortfall = self.observations.diagnostics.iter().find(|diagnostic| {
            diagnostic.kind == DiagnosticKind::FewReceives
                && (diagnostic.device.as_ref(), diagnostic.port)
                    == (Some(&self.port.device), self.port.port)
        });
        match shortfall {
            Some(diagnostic) => Check::of("buffers", Verdict::Warn, diagnostic),
            None => Check::ok(
                "buffers",
                format!(
                    "room for {} at once",
                    counted(self.state.receives, "Report")
                ),
            ),
        }
    }

    fn manager(&self) -> Check {
        let detail = match (self.port.manager, self.state.sm_lid.assigned()) {
            (Some(sm), _) => format!("LID {}, GUID {}, priority {}", sm.lid, sm.guid, sm.priority),
            (None, Some(lid)) => format!("the port was configured from LID {lid}"),
            (None, None) => {
                return Check {
                    result: Verdict::Skip,
                    ..Check::ok("sm", "the port names none")
                };
            }
        };
        Check::ok("sm", detail)
    }

    fn partition(&self) -> Check {
        match self.state.partitions.management() {
            None => Check::of(
                "partition",
                Verdict::Fail,
                &Stall::NoDefaultPartition.into(),
            ),
            Some(default) if default.pkey.is_full() => Check::ok(
                "partition",
                "a full member of the default partition, so it sees every port",
            ),
            Some(_) => Check::not_ok(
                "partition",
                Verdict::Fail,
                "a limited member of the default partition, so it is nearly blind: the SA hides \
                 every port with which it shares no partition where one of the two is a full member",
                "watch from a full member (P_Key 0xffff), or make this port one in the subnet manager's partition configuration",
            ),
        }
    }

    fn subscription(&self) -> Check {
        if let Some(refusal) = self
            .events()
            .find(|kind| matches!(kind, Kind::SubscriptionRefused { .. }))
        {
            let detail = format!("the SA refused {}", describe(refusal).1);
            return Check::not_ok(
                "subscription",
                Verdict::Fail,
                detail,
                "the subnet manager's log gives its reason",
            );
        }
        match self
            .events()
            .find(|kind| matches!(kind, Kind::Subscribed { .. }))
        {
            Some(accepted) => Check::ok(
                "subscription",
                format!("subscribed {}", describe(accepted).1),
            ),
            None => self.unanswered("subscription", "the SA did not confirm every subscription"),
        }
    }

    fn roster(&self) -> Check {
        match self
            .events()
            .filter(|kind| matches!(kind, Kind::Synced { .. }))
            .last()
        {
            Some(synced) => Check::ok("roster", describe(synced).1),
            None => self.unanswered("roster", "the table of ports did not arrive"),
        }
    }

    fn stranded(&self) -> Check {
        let Some(census) = self.port.census else {
            return Check {
                result: Verdict::Warn,
                ..self.unanswered("stranded", "the SA did not list this port's subscriptions")
            };
        };
        let (ibwatch, foreign) = (census.other_ibwatch, census.foreign);
        if ibwatch == 0 && foreign == 0 {
            return Check::ok(
                "stranded",
                "the SA holds no other subscription for this port",
            );
        }
        Check::not_ok(
            "stranded",
            Verdict::Warn,
            format!(
                "the SA holds {} for this port: {ibwatch} of ibwatch, {foreign} of other programs",
                counted(ibwatch + foreign, "other subscription"),
            ),
            "unless those programs still run, they were killed and left these behind; each costs \
             the subnet manager a Report for every notice, until it is restarted",
        )
    }
}
