//! Events as text for an operator.

use std::fmt::Display;
use std::{env, fs};

use ibwatch_client::event::{FoundBy, IncidentState, KeyViolation, Suspect};
use ibwatch_client::{Event, Kind, Peer, State};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use sa_core::wire::Status;

use crate::cause_text::{cleared_cause, gap_cause, local_change, unknown_cause};
use crate::failure::Result;
use crate::output::{Output, Tone};

const ALL_TRAPS: u16 = 0xffff;

/// The system's time zone. `TimeZone::system` lists every zone there is, which would delay
/// the first line, so it is the last resort.
pub fn local_zone() -> TimeZone {
    let usual = || TimeZone::tzif("local", &fs::read("/etc/localtime").ok()?).ok();
    let zone = env::var_os("TZ").is_none().then(usual).flatten();
    zone.unwrap_or_else(TimeZone::system)
}

/// Prints an event as one line of text.
pub fn print_event(out: &mut Output, zone: &TimeZone, event: &Event) -> Result<()> {
    let time = zone.to_datetime(Timestamp::try_from(event.time).unwrap_or_default());
    let (device, port) = (&event.origin.device, event.origin.port);
    let simulated = if event.simulated { " (simulated)" } else { "" };
    let place = format!(
        "{} {:.3} {device}/{port}{simulated}",
        time.date(),
        time.time()
    );
    let (tone, mut facts) = describe(&event.kind);
    for (name, value) in &event.extra {
        facts += &format!(" {name}={value}");
    }
    let (place, name) = (
        out.paint(Tone::Quiet, place),
        out.paint(tone, event.kind.name()),
    );
    out.line(format_args!("{place}  {name:13} {facts}"))
}

pub fn tone_of(state: State) -> Tone {
    match state {
        State::Up => Tone::Good,
        State::Down => Tone::Bad,
        State::Unknown => Tone::Doubtful,
    }
}

/// `3 ports`, or `1 port`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// An event's severity, and its details as text.
pub fn describe(kind: &Kind) -> (Tone, String) {
    let (tone, mut facts) = facts(kind);
    if let Some(trap) = kind.trap() {
        facts += &format!(" (trap {trap})");
    }
    (tone, facts)
}

// `Kind` is non-exhaustive, so clippy has to do the compiler's check that no kind is missing.
#[deny(clippy::wildcard_enum_match_arm)]
fn facts(kind: &Kind) -> (Tone, String) {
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
        Kind::PortSuspect(port) => (Tone::Doubtful, format!("{} is silent", suspect(port))),
        Kind::PortCleared {
            suspect: port,
            cause,
            ..
        } => {
            let (tone, why) = cleared_cause(cause);
            (tone, format!("{}: {why}", suspect(port)))
        }
        Kind::CableState { cable, state, .. } => (Tone::Plain, format!("{cable} {state}")),
        Kind::CableUp(cable) => (Tone::Good, cable.to_string()),
        Kind::CableDown(cable) => (Tone::Bad, cable.to_string()),
        Kind::CableBounced {
            cable,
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
            cable,
            count,
            at_least,
            window,
            ..
        } => {
            let window = SignedDuration::try_from(*window).unwrap_or_default();
            let times = format!("{}{}", bound(*at_least), counted(*count, "time"));
            (Tone::Bad, format!("{cable}: down {times} in {window:#}"))
        }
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

fn suspect(port: &Suspect) -> String {
    let name = port.switch_name.as_ref().map(|name| format!("\"{name}\" "));
    format!(
        "{} at {}guid {} port {}",
        peer(&port.peer),
        part("", name),
        port.switch_guid,
        port.switch_port
    )
}

/// `value` after its label, or nothing.
fn part(label: &str, value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| format!("{label}{value}"))
}

pub fn peer(peer: &Peer) -> String {
    let name = peer.name.as_ref().map(|name| format!("\"{name}\" "));
    let lid = peer.lid.map(|lid| format!("lid {lid} "));
    format!(
        "{}{}guid {} gid {}",
        part("", name),
        part("", lid),
        peer.guid,
        peer.gid
    )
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
