//! The details of each kind of event, as text.

use std::fmt::Display;

use ibwatch_client::Kind;
use ibwatch_client::event::{FoundBy, IncidentState, KeyViolation};
use jiff::{SignedDuration, Timestamp};
use sa_core::wire::Status;

use super::naming::Naming;
use super::{counted, joined};
use crate::cause_text::{
    cleared_cause, error_counts, error_rise, evidence, gap_cause, local_change, shortfall,
    unknown_cause,
};
use crate::output::Tone;

const ALL_TRAPS: u16 = 0xffff;

// `Kind` is non-exhaustive, so clippy has to do the compiler's check that no kind is missing.
#[deny(clippy::wildcard_enum_match_arm)]
pub(super) fn facts(kind: &Kind, naming: Naming) -> (Tone, String) {
    let (peer, suspect) = (|it| naming.peer(it), |it| naming.suspect(it));
    let cable = kind.cable().map(|it| naming.cable(it)).unwrap_or_default();
    let bound = |at_least: bool| if at_least { "at least " } else { "" };
    match kind {
        Kind::PortUp(change) => (Tone::Good, peer(&change.peer) + found(&change.source)),
        Kind::PortDown(change) => (Tone::Bad, peer(&change.peer) + found(&change.source)),
        Kind::PortUnknown {
            peer: port, cause, ..
        } => (
            Tone::Doubtful,
            format!("{}: {}", peer(port), unknown_cause(cause)),
        ),
        Kind::PortState(node) => {
            let node_type = part(" ", node.node_type.as_ref());
            (
                Tone::Plain,
                format!("{}{node_type} {}", peer(&node.peer), node.state),
            )
        }
        Kind::GroupCreated(change) | Kind::GroupDeleted(change) => (
            Tone::Plain,
            format!("{}{}", change.mgid, found(&change.source)),
        ),
        Kind::LinkChanged {
            lid, guid, name, ..
        } => {
            let name = part(" ", name.as_ref().map(|name| format!("\"{name}\"")));
            (
                Tone::Doubtful,
                format!("switch{name} lid {lid}{}", part(" guid ", *guid)),
            )
        }
        Kind::LinkError {
            kind,
            lid,
            remote_port,
            ..
        } => (Tone::Bad, format!("{kind} at lid {lid} port {remote_port}")),
        Kind::CapabilitiesChanged {
            lid,
            capability_mask,
            capabilities,
            changes,
            ..
        } => {
            let changes = part(
                ", changed ",
                (!changes.is_empty()).then(|| joined(changes, " ")),
            );
            (
                Tone::Plain,
                format!(
                    "lid {lid} mask {capability_mask:#010x} [{}]{changes}",
                    joined(capabilities, " ")
                ),
            )
        }
        Kind::SystemImageChanged {
            lid,
            system_image_guid,
            ..
        } => (
            Tone::Plain,
            format!("lid {lid} is now in system {system_image_guid}"),
        ),
        Kind::BadMkey { lid, .. } => (Tone::Bad, format!("from lid {lid}")),
        Kind::BadPkey(packet) | Kind::BadQkey(packet) => (Tone::Bad, violation(packet)),
        Kind::Notice {
            generic,
            vendor_id,
            device_id,
            lid,
            data,
            ..
        } => {
            let parts = [
                if *generic { "generic" } else { "vendor" }.into(),
                part(" ", vendor_id.map(|id| format!("{id:#08x}"))),
                part(" device ", device_id.map(|id| format!("{id:#06x}"))),
                part(" from lid ", *lid),
                format!(
                    " data {}",
                    joined(data.iter().map(|byte| format!("{byte:02x}")), "")
                ),
            ];
            (Tone::Plain, parts.concat())
        }
        Kind::SrpTarget {
            peer: port, pkeys, ..
        } => (
            Tone::Good,
            format!("{} pkeys {}", peer(port), joined(pkeys, ",")),
        ),
        Kind::Subscribed {
            sm_lid,
            traps,
            vendor,
            ..
        } => {
            let generic = match traps[..] {
                [] => "no traps".into(),
                [ALL_TRAPS] => "all traps".into(),
                [trap] => format!("trap {trap}"),
                _ => format!("traps {}", joined(traps, ",")),
            };
            let vendor = if *vendor { " and vendor notices" } else { "" };
            (
                Tone::Good,
                format!("to {generic}{vendor} at SM lid {sm_lid}"),
            )
        }
        Kind::SubscriptionRefused {
            trap,
            vendor,
            status,
            ..
        } => {
            let topic = match (vendor, *trap) {
                (true, _) => "vendor notices".into(),
                (_, ALL_TRAPS) => "all traps".into(),
                _ => format!("trap {trap}"),
            };
            let key = if (256..=259).contains(trap) {
                "; it needs the SA key (--smkey-file)"
            } else if matches!(*status, Status::UNANSWERED | Status::NO_RESOURCES) {
                "; this port may have used up its quota of subscriptions"
            } else {
                ""
            };
            let answer = match *status {
                Status::UNANSWERED => "the SA ignores it".into(),
                _ => format!("{status} ({:#06x})", status.0),
            };
            (Tone::Bad, format!("{topic}: {answer}{key}"))
        }
        Kind::LocalPort { change, .. } => local_change(change),
        Kind::Gap { cause, .. } => (
            Tone::Doubtful,
            format!(
                "{}; peers are unknown until synced ({cause})",
                gap_cause(cause)
            ),
        ),
        Kind::Synced {
            ports,
            changes,
            blind,
            restricted,
            ..
        } => {
            let mut facts = format!("{} up", counted(*ports, "port"));
            if *restricted {
                facts += " of those known without the SA's tables";
            }
            if *changes > 0 || !blind.is_zero() {
                facts += &format!(", {} found", counted(*changes, "change"));
            }
            if !blind.is_zero() {
                facts += &format!(", blind for {:.1} s", blind.as_secs_f64());
            }
            (Tone::Good, facts)
        }
        Kind::Lost { count, .. } => (
            Tone::Bad,
            format!(
                "{} dropped or merged: a queue was full",
                counted(*count, "event")
            ),
        ),
        Kind::PortForgotten(port) => (Tone::Plain, peer(port)),
        Kind::Handover { from, .. } => (Tone::Plain, format!("takes over the roster of {from}")),
        Kind::Retired { .. } => (Tone::Plain, "this port no longer watches".into()),
        Kind::NotStored { count, since, .. } => {
            let (events, since) = (
                counted(*count, "event"),
                Timestamp::try_from(*since).unwrap_or_default(),
            );
            (
                Tone::Bad,
                format!("the journal lacks {events} since {since:.0}: it could not be written"),
            )
        }
        Kind::PortSuspect(port) => {
            let why = evidence(port.evidence.as_ref());
            (Tone::Doubtful, format!("{}{why}", suspect(port)))
        }
        Kind::CableSuspect { evidence: why, .. } => {
            (Tone::Doubtful, format!("{cable}{}", evidence(why.as_ref())))
        }
        Kind::CableCleared { cause, .. } => {
            let (tone, why) = cleared_cause(cause);
            (tone, format!("{cable}: {why}"))
        }
        Kind::CableDegraded(change) => (Tone::Bad, format!("{cable} {}", shortfall(change))),
        Kind::CableRestored(change) => (Tone::Good, format!("{cable} runs at {}", change.rate())),
        Kind::CableErrors(errors) => (Tone::Bad, format!("{cable}: {}", error_rise(errors))),
        Kind::CableCounters(reading) => {
            let end = &reading.end;
            let totals = match reading.totals.is_zero() {
                true => "no errors".into(),
                false => error_counts(&reading.totals, "="),
            };
            (Tone::Plain, format!("{cable}: {totals} at the {end}'s end"))
        }
        Kind::ProblemState {
            problem, is_open, ..
        } => {
            let state = if *is_open { "open" } else { "closed" };
            (
                Tone::Plain,
                format!("{} {state}: {}", problem.kind, problem.summary),
            )
        }
        Kind::Muted(mute) => {
            let until = Timestamp::try_from(mute.until).unwrap_or_default();
            let reason = part(": ", mute.reason.as_ref());
            (
                Tone::Plain,
                format!("{} until {until:.0}{reason}", mute.target),
            )
        }
        Kind::Unmuted(mute) => (Tone::Plain, mute.target.to_string()),
        Kind::PortCleared {
            suspect: port,
            cause,
            ..
        } => {
            let (tone, why) = cleared_cause(cause);
            (tone, format!("{}: {why}", suspect(port)))
        }
        Kind::CableState { state, rates, .. } => (
            Tone::Plain,
            format!("{cable} {state}{}", part(" ", rates.active)),
        ),
        Kind::CableUp(_) => (Tone::Good, cable),
        Kind::CableDown(_) => (Tone::Bad, cable),
        Kind::CableBounced {
            count,
            at_least,
            counter,
            ..
        } => {
            let times = format!("{}{}", bound(*at_least), counted(*count, "time"));
            (
                Tone::Doubtful,
                format!("{cable}: {times}, counter at {counter}"),
            )
        }
        Kind::Flapping {
            count,
            at_least,
            window,
            ..
        } => {
            let window = SignedDuration::try_from(*window).unwrap_or_default();
            let times = format!("{}{}", bound(*at_least), counted(*count, "time"));
            (Tone::Bad, format!("{cable}: down {times} in {window:#}"))
        }
        Kind::HostDown(host) => (Tone::Bad, host.summary.to_string()),
        Kind::HostDegraded(host) => (Tone::Doubtful, host.summary.to_string()),
        Kind::HostUp(host) => (Tone::Good, host.summary.to_string()),
        Kind::Incident(incident) => {
            let is_open = incident.state == IncidentState::Open;
            let tone = if is_open { Tone::Bad } else { Tone::Good };
            (
                tone,
                format!("#{} {}: {}", incident.id, incident.state, incident.summary),
            )
        }
        // Its fields are in `Event::extra`.
        Kind::Other { .. } => (Tone::Plain, String::new()),
        _ => (Tone::Plain, String::new()),
    }
}

/// `value` after its label, or nothing.
pub(super) fn part(label: &str, value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| format!("{label}{value}"))
}

fn found(source: &FoundBy) -> &'static str {
    match source {
        FoundBy::Reconcile => " (found by reconciling)",
        _ => "",
    }
}

fn violation(packet: &KeyViolation) -> String {
    let end = |label, lid, gid, qp| {
        let facts = part(" lid ", lid) + &part(" gid ", gid) + &part(" qp ", qp);
        part(label, Some(facts).filter(|facts| !facts.is_empty()))
    };
    let parts = [
        "packet".into(),
        part(" with key ", packet.key.map(|key| format!("{key:#06x}"))),
        part(" on sl ", packet.sl),
        end(" from", packet.lid1, packet.gid1, packet.qp1),
        end(" to", packet.lid2, packet.gid2, packet.qp2),
        part(", stopped at switch lid ", packet.lid),
        part(" port ", packet.remote_port),
    ];
    parts.concat()
}
