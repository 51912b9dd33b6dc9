//! From the core's events to ours.

use sa_core::event::{self as core, EventKind};
use sa_core::traps::Topic;
use sa_core::wire::Notice;

use super::{
    ClearedCause, Evidence, GapCause, GroupChange, KeyViolation, Kind, LinkFault, LocalChange,
    PortChange, Rates, Suspect, UnknownCause,
};
use crate::{Node, Peer, State, Text};

impl Kind {
    /// What `notice` stands for, as far as it alone can say.
    pub fn from_notice(notice: &Notice) -> Self {
        Self::from_core(&core::Event::from_notice(*notice)).unwrap_or_else(|| unclassified(notice))
    }

    /// The core's event in our terms. `None` for a stall, which is a diagnostic and no event.
    pub fn from_core(event: &core::Event) -> Option<Self> {
        let trap = event.notice.as_ref().and_then(Notice::trap);
        Some(match &event.kind {
            EventKind::PortUp(port) => Self::PortUp(PortChange::new(port.into(), trap)),
            EventKind::PortDown(port) => Self::PortDown(PortChange::new(port.into(), trap)),
            EventKind::PortUnknown(port, cause) => Self::PortUnknown {
                peer: port.into(),
                cause: unknown_cause(*cause),
            },
            EventKind::PortRow(port, state) => Self::PortState(Node::from_core(port, *state)),
            EventKind::GroupCreated(mgid) => Self::GroupCreated(GroupChange::new(*mgid, trap)),
            EventKind::GroupDeleted(mgid) => Self::GroupDeleted(GroupChange::new(*mgid, trap)),
            EventKind::SrpTarget { port, pkeys } => Self::SrpTarget {
                peer: port.into(),
                pkeys: pkeys.to_vec(),
            },
            EventKind::Subscribed { sm_lid, traps } => {
                let generic = traps.topics().filter(|topic| *topic != Topic::Vendor);
                Self::Subscribed {
                    sm_lid: *sm_lid,
                    traps: generic.map(Topic::number).collect(),
                    vendor: traps.covers(Topic::Vendor),
                }
            }
            EventKind::SubscriptionRefused { topic, status } => Self::SubscriptionRefused {
                trap: topic.number(),
                vendor: *topic == Topic::Vendor,
                status: *status,
            },
            EventKind::LocalPort(change) => Self::LocalPort {
                change: local_change(*change),
            },
            EventKind::Gap(cause) => Self::Gap {
                cause: gap_cause(*cause),
            },
            &EventKind::Synced {
                ports,
                changes,
                blind,
            } => Self::Synced {
                ports,
                changes,
                blind,
                restricted: event.is_restricted,
            },
            EventKind::Lost { count } => Self::Lost { count: *count },
            EventKind::PortSuspect { port, switch } => {
                Self::PortSuspect(Suspect::boxed(port, switch, event.evidence.map(evidence)))
            }
            EventKind::PortCleared {
                port,
                switch,
                cause,
            } => Self::PortCleared {
                suspect: Suspect::boxed(port, switch, None),
                cause: cleared_cause(*cause),
            },
            EventKind::CableRow(cable, is_up) => Self::CableState {
                cable: cable.into(),
                state: if *is_up { State::Up } else { State::Down },
                rates: Rates::default(),
            },
            EventKind::CableRate {
                cable,
                active,
                enabled,
            } => Self::cable_row(cable.into(), State::Up, Rates::new(*active, *enabled)),
            EventKind::CableCounters(reading) => Self::CableCounters(Box::new(reading.into())),
            EventKind::CableSuspect(cable) => Self::CableSuspect {
                cable: cable.into(),
                evidence: event.evidence.map(evidence),
            },
            EventKind::CableCleared(cable, cause) => Self::CableCleared {
                cable: cable.into(),
                cause: cleared_cause(*cause),
            },
            EventKind::CableUp(cable) => Self::CableUp(cable.into()),
            EventKind::CableDown(cable) => Self::CableDown(cable.into()),
            &EventKind::CableBounced {
                ref cable,
                count,
                at_least,
                counter,
            } => Self::CableBounced {
                cable: cable.into(),
                count,
                at_least,
                counter,
            },
            kind => {
                let notice = event.notice.as_ref()?;
                trap.and_then(|trap| device_trap(trap, kind))
                    .unwrap_or_else(|| unclassified(notice))
            }
        })
    }
}

fn device_trap(trap: u16, kind: &EventKind) -> Option<Kind> {
    Some(match *kind {
        EventKind::LinkChanged { lid, ref switch } => Kind::LinkChanged {
            trap,
            lid,
            guid: switch.map(|switch| switch.gid.guid()),
            name: switch.as_ref().and_then(|switch| Peer::from(switch).name),
        },
        EventKind::LinkError { fault, lid, port } => Kind::LinkError {
            trap,
            kind: link_fault(fault),
            lid,
            remote_port: port,
        },
        EventKind::CapabilitiesChanged {
            lid,
            capabilities,
            changes,
            ..
        } => Kind::CapabilitiesChanged {
            trap,
            lid,
            capability_mask: capabilities.bits(),
            capabilities: capabilities.names().map(Text::from).collect(),
            changes: (changes.iter_names())
                .map(|(name, _)| name.to_ascii_lowercase().as_str().into())
                .collect(),
        },
        EventKind::SystemImageChanged { lid, guid } => Kind::SystemImageChanged {
            trap,
            lid,
            system_image_guid: guid,
        },
        EventKind::BadMkey { lid, .. } => Kind::BadMkey { trap, lid },
        EventKind::BadPkey(ref packet) => Kind::BadPkey(violation(trap, packet)),
        EventKind::BadQkey(ref packet) => Kind::BadQkey(violation(trap, packet)),
        _ => return None,
    })
}

fn unclassified(notice: &Notice) -> Kind {
    Kind::Notice {
        generic: notice.is_generic(),
        trap: notice.trap(),
        vendor_id: (!notice.is_generic()).then(|| notice.producer()),
        device_id: notice.device_id(),
        lid: notice.issuer_lid().assigned(),
        data: notice.details().to_vec(),
    }
}

fn violation(trap: u16, packet: &core::KeyViolation) -> Box<KeyViolation> {
    let (lid, remote_port) = packet.switch.unzip();
    Box::new(KeyViolation {
        trap,
        lid,
        remote_port,
        lid1: packet.lid1,
        lid2: packet.lid2,
        gid1: packet.gid1,
        gid2: packet.gid2,
        qp1: packet.qp1,
        qp2: packet.qp2,
        sl: packet.sl,
        key: packet.key,
    })
}

/// The name for a value that a newer core has added.
fn other() -> Text {
    "other".into()
}

fn unknown_cause(cause: core::UnknownCause) -> UnknownCause {
    match cause {
        core::UnknownCause::Partition => UnknownCause::Partition,
        core::UnknownCause::Refused => UnknownCause::Refused,
        core::UnknownCause::OtherSubnet => UnknownCause::OtherSubnet,
        _ => UnknownCause::Other(other()),
    }
}

fn cleared_cause(cause: core::ClearedCause) -> ClearedCause {
    match cause {
        core::ClearedCause::Answered => ClearedCause::Answered,
        core::ClearedCause::Expired => ClearedCause::Expired,
        core::ClearedCause::Gap => ClearedCause::Gap,
        _ => ClearedCause::Other(other()),
    }
}

fn evidence(evidence: core::Evidence) -> Evidence {
    match evidence {
        core::Evidence::Counter => Evidence::Counter,
        core::Evidence::Silence => Evidence::Silence,
        _ => Evidence::Other(other()),
    }
}

fn link_fault(fault: core::LinkFault) -> LinkFault {
    match fault {
        core::LinkFault::Integrity => LinkFault::Integrity,
        core::LinkFault::BufferOverrun => LinkFault::BufferOverrun,
        core::LinkFault::FlowControl => LinkFault::FlowControl,
        core::LinkFault::WidthDowngraded => LinkFault::WidthDowngraded,
        _ => LinkFault::Other(other()),
    }
}

fn local_change(change: core::LocalChange) -> LocalChange {
    match change {
        core::LocalChange::Active => LocalChange::Active,
        core::LocalChange::Down => LocalChange::Down,
        core::LocalChange::Lid => LocalChange::Lid,
        core::LocalChange::Sm => LocalChange::Sm,
        core::LocalChange::Pkey => LocalChange::Pkey,
        core::LocalChange::Gid => LocalChange::Gid,
        core::LocalChange::Reregister => LocalChange::Reregister,
        core::LocalChange::Fatal => LocalChange::Fatal,
        core::LocalChange::Removed => LocalChange::Removed,
        _ => LocalChange::Other(other()),
    }
}

fn gap_cause(cause: core::GapCause) -> GapCause {
    match cause {
        core::GapCause::LocalPort(change) => match change {
            core::LocalChange::Down => GapCause::LocalPortDown,
            core::LocalChange::Fatal | core::LocalChange::Removed => GapCause::DeviceLost,
            core::LocalChange::Sm => GapCause::SmChanged,
            core::LocalChange::Reregister => GapCause::Reregister,
            _ => GapCause::LocalPortChanged,
        },
        core::GapCause::QpError => GapCause::QpError,
        core::GapCause::Overflow => GapCause::Overflow,
        core::GapCause::SaSilent => GapCause::SaSilent,
        core::GapCause::SmRestarted => GapCause::SmRestarted,
        core::GapCause::SmChanged => GapCause::SmChanged,
        core::GapCause::SubscriptionLost => GapCause::SubscriptionLost,
        core::GapCause::Handover => GapCause::Handover,
        _ => GapCause::Other(other()),
    }
}
