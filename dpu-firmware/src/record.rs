//! Converts the core's events to records, and back.
//!
//! Most events travel as the notice that brought them, and are classified again on arrival.
//! Code 0 always stands for something that this release has no code for.

use core::time::Duration;

use sa_core::event::{
    Cable, ClearedCause, End, Event, EventKind, Evidence, GapCause, LocalChange, Port, State,
    UnknownCause,
};
use sa_core::id::{Gid, Guid, Lid};
use sa_core::traps::{Topic, Traps};
use sa_core::wire::{Dialect, NodeType, Notice, Status};
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::frame::read_padded;
use crate::layout::{self, Bounce, PortRow, Record, Refusal, Subscription, Synced};

const NOTICE: u8 = 1;
const PORT_UP: u8 = 2;
const PORT_DOWN: u8 = 3;
const PORT_UNKNOWN: u8 = 4;
const GROUP_CREATED: u8 = 5;
const GROUP_DELETED: u8 = 6;
const LINK_CHANGED: u8 = 7;
const SUBSCRIBED: u8 = 8;
const REFUSED: u8 = 9;
const LOCAL_PORT: u8 = 10;
const GAP: u8 = 11;
const SYNCED: u8 = 12;
const LOST: u8 = 13;
const PORT_SUSPECT: u8 = 14;
const PORT_CLEARED: u8 = 15;
const CABLE_UP: u8 = 16;
const CABLE_DOWN: u8 = 17;
const CABLE_BOUNCED: u8 = 18;
const CABLE_SUSPECT: u8 = 19;
const CABLE_CLEARED: u8 = 20;

/// In the flags of a port.
const ALIAS: u8 = 1;

// In these tables a value's code is its position, counted from 1.
const DIALECTS: [Dialect; 2] = [Dialect::InfiniBand, Dialect::OmniPath];
pub(crate) const STATES: [State; 2] = [State::Up, State::Down];
const UNKNOWN_CAUSES: [UnknownCause; 3] = [
    UnknownCause::Partition,
    UnknownCause::Refused,
    UnknownCause::OtherSubnet,
];
const CLEARED_CAUSES: [ClearedCause; 3] = [
    ClearedCause::Answered,
    ClearedCause::Expired,
    ClearedCause::Gap,
];
/// The `cause` of a suspect.
const EVIDENCE: [Option<Evidence>; 2] = [Some(Evidence::Counter), Some(Evidence::Silence)];
const LOCAL_CHANGES: [LocalChange; 9] = [
    LocalChange::Active,
    LocalChange::Down,
    LocalChange::Lid,
    LocalChange::Sm,
    LocalChange::Pkey,
    LocalChange::Gid,
    LocalChange::Reregister,
    LocalChange::Fatal,
    LocalChange::Removed,
];
const GAP_CAUSES: [GapCause; 7] = [
    GapCause::QpError,
    GapCause::Overflow,
    GapCause::SaSilent,
    GapCause::SmRestarted,
    GapCause::SmChanged,
    GapCause::SubscriptionLost,
    GapCause::Handover,
];
/// Marks a gap's cause as one of the `LOCAL_CHANGES`.
const LOCAL_GAP: u8 = 0x80;

pub(crate) fn code<T: PartialEq>(table: &[T], value: T) -> u8 {
    let found = (1..).zip(table).find(|(_, known)| **known == value);
    found.map_or(0, |(code, _)| code)
}

pub(crate) fn value<T: Copy>(table: &[T], code: u8) -> Option<T> {
    table.get(usize::from(code.checked_sub(1)?)).copied()
}

pub(crate) fn micros(span: Duration) -> U64 {
    U64::new(span.as_micros().try_into().unwrap_or(u64::MAX))
}

impl Record {
    /// `None` for what is state and not history, such as a row or a stall.
    pub(crate) fn new(time: Duration, event: &Event) -> Option<Self> {
        let mut record = Self::ZERO;
        record.time = micros(time);
        if let Some(notice) = &event.notice {
            let bytes = notice.as_bytes();
            record.dialect = code(&DIALECTS, notice.dialect());
            record.notice_len = bytes.len() as u8;
            record.data = read_padded(bytes);
        }
        Some(match &event.kind {
            EventKind::PortUp(port) => record.with_port(PORT_UP, port),
            EventKind::PortDown(port) => record.with_port(PORT_DOWN, port),
            EventKind::PortUnknown(port, cause) => {
                let cause = code(&UNKNOWN_CAUSES, *cause);
                record
                    .with_port(PORT_UNKNOWN, port)
                    .with_cause(PORT_UNKNOWN, cause)
            }
            EventKind::GroupCreated(mgid) => record.with_port(GROUP_CREATED, &Port::new(*mgid)),
            EventKind::GroupDeleted(mgid) => record.with_port(GROUP_DELETED, &Port::new(*mgid)),
            EventKind::LinkChanged { switch, .. } => {
                record.with_port(LINK_CHANGED, &switch.unwrap_or(Port::new(Gid::ZERO)))
            }
            EventKind::Subscribed { sm_lid, traps } => {
                record.with_details(SUBSCRIBED, &Subscription::new(*sm_lid, traps))
            }
            EventKind::SubscriptionRefused { topic, status } => {
                let refusal = Refusal {
                    vendor: (*topic == Topic::Vendor).into(),
                    trap: topic.number().into(),
                    status: status.0.into(),
                };
                record.with_details(REFUSED, &refusal)
            }
            EventKind::LocalPort(change) => {
                record.with_cause(LOCAL_PORT, code(&LOCAL_CHANGES, *change))
            }
            EventKind::Gap(GapCause::LocalPort(change)) => {
                record.with_cause(GAP, LOCAL_GAP | code(&LOCAL_CHANGES, *change))
            }
            EventKind::Gap(cause) => record.with_cause(GAP, code(&GAP_CAUSES, *cause)),
            &EventKind::Synced {
                ports,
                changes,
                blind,
            } => {
                let synced = Synced {
                    ports: ports.into(),
                    changes: changes.into(),
                    blind_micros: micros(blind),
                };
                record.with_details(SYNCED, &synced)
            }
            EventKind::PortSuspect { port, switch } => record
                .with_port(PORT_SUSPECT, port)
                .with_cause(PORT_SUSPECT, code(&EVIDENCE, event.evidence))
                .with_details(PORT_SUSPECT, &layout::End::new(*switch)),
            EventKind::PortCleared {
                port,
                switch,
                cause,
            } => Self {
                cause: code(&CLEARED_CAUSES, *cause),
                ..record
                    .with_port(PORT_CLEARED, port)
                    .with_details(PORT_CLEARED, &layout::End::new(*switch))
            },
            EventKind::CableUp(cable) => record.with_details(CABLE_UP, &layout::Cable::new(*cable)),
            EventKind::CableDown(cable) => {
                record.with_details(CABLE_DOWN, &layout::Cable::new(*cable))
            }
            EventKind::CableSuspect(cable) => record
                .with_cause(CABLE_SUSPECT, code(&EVIDENCE, event.evidence))
                .with_details(CABLE_SUSPECT, &layout::Cable::new(*cable)),
            EventKind::CableCleared(cable, cause) => record
                .with_cause(CABLE_CLEARED, code(&CLEARED_CAUSES, *cause))
                .with_details(CABLE_CLEARED, &layout::Cable::new(*cable)),
            &EventKind::CableBounced {
                cable,
                count,
                at_least,
                counter,
            } => {
                let bounce = Bounce {
                    cable: layout::Cable::new(cable),
                    count,
                    at_least: at_least.into(),
                    counter,
                };
                record.with_details(CABLE_BOUNCED, &bounce)
            }
            EventKind::Lost { count } => record.with_details(LOST, &U64::new(*count)),
            _ => event.notice.map(|_| record.with_cause(NOTICE, 0))?,
        })
    }

    fn with_port(self, kind: u8, port: &Port) -> Self {
        let row = PortRow::new(port, State::Unknown);
        Self {
            kind,
            port: row.port,
            port_flags: row.flags,
            ..self
        }
    }

    fn with_cause(self, kind: u8, cause: u8) -> Self {
        Self {
            kind,
            cause,
            ..self
        }
    }

    fn with_details(self, kind: u8, details: &(impl IntoBytes + Immutable)) -> Self {
        let data = read_padded(details.as_bytes());
        Self { kind, data, ..self }
    }

    /// `None` if only a later release can understand it.
    pub(crate) fn event(&self) -> Option<Event> {
        let row = PortRow {
            port: self.port,
            flags: self.port_flags,
        };
        let (port, notice) = (row.port(), self.notice());
        let kind = match self.kind {
            NOTICE => return notice.map(Event::from_notice),
            PORT_UP => EventKind::PortUp(port),
            PORT_DOWN => EventKind::PortDown(port),
            PORT_UNKNOWN => match value(&UNKNOWN_CAUSES, self.cause) {
                Some(cause) => EventKind::PortUnknown(port, cause),
                // The cause is from a later release, but the state must still be applied.
                None => EventKind::PortRow(port, State::Unknown),
            },
            GROUP_CREATED => EventKind::GroupCreated(port.gid),
            GROUP_DELETED => EventKind::GroupDeleted(port.gid),
            LINK_CHANGED => {
                let mut event = Event::from_notice(notice?);
                if let EventKind::LinkChanged { switch, .. } = &mut event.kind {
                    *switch = (port.gid != Gid::ZERO).then_some(port);
                }
                return Some(event);
            }
            SUBSCRIBED => {
                let (sm_lid, traps) = self.details::<Subscription>().parts();
                EventKind::Subscribed { sm_lid, traps }
            }
            REFUSED => {
                let refusal: Refusal = self.details();
                let topic = match (refusal.vendor, refusal.trap.get()) {
                    (1.., _) => Topic::Vendor,
                    (_, 0xffff) => Topic::AllTraps,
                    (_, trap) => Topic::Trap(trap),
                };
                let status = Status(refusal.status.get());
                EventKind::SubscriptionRefused { topic, status }
            }
            LOCAL_PORT => EventKind::LocalPort(value(&LOCAL_CHANGES, self.cause)?),
            // A gap of unknown cause still shows in the heartbeat that follows it.
            GAP => EventKind::Gap(match self.cause.checked_sub(LOCAL_GAP) {
                Some(change) => GapCause::LocalPort(value(&LOCAL_CHANGES, change)?),
                None => value(&GAP_CAUSES, self.cause)?,
            }),
            SYNCED => {
                let synced: Synced = self.details();
                EventKind::Synced {
                    ports: synced.ports.get(),
                    changes: synced.changes.get(),
                    blind: Duration::from_micros(synced.blind_micros.get()),
                }
            }
            PORT_SUSPECT => EventKind::PortSuspect {
                port,
                switch: self.details::<layout::End>().end(),
            },
            PORT_CLEARED => EventKind::PortCleared {
                port,
                switch: self.details::<layout::End>().end(),
                cause: self.cleared_cause(),
            },
            CABLE_SUSPECT => EventKind::CableSuspect(self.details::<layout::Cable>().cable()),
            CABLE_CLEARED => {
                let cable = self.details::<layout::Cable>().cable();
                EventKind::CableCleared(cable, self.cleared_cause())
            }
            CABLE_UP => EventKind::CableUp(self.details::<layout::Cable>().cable()),
            CABLE_DOWN => EventKind::CableDown(self.details::<layout::Cable>().cable()),
            CABLE_BOUNCED => {
                let bounce: Bounce = self.details();
                EventKind::CableBounced {
                    cable: bounce.cable.cable(),
                    count: bounce.count,
                    at_least: bounce.at_least != 0,
                    counter: bounce.counter,
                }
            }
            LOST => EventKind::Lost {
                count: self.details::<U64>().get(),
            },
            _ => return None,
        };
        let mut event = Event::from(kind);
        event.notice = notice;
        if let PORT_SUSPECT | CABLE_SUSPECT = self.kind {
            event.evidence = value(&EVIDENCE, self.cause).flatten();
        }
        Some(event)
    }

    /// The suspicion must end even if the cause is from a later release.
    fn cleared_cause(&self) -> ClearedCause {
        value(&CLEARED_CAUSES, self.cause).unwrap_or(ClearedCause::Expired)
    }

    fn notice(&self) -> Option<Notice> {
        let bytes = self.data.get(..self.notice_len.into())?;
        Notice::parse(value(&DIALECTS, self.dialect)?, bytes).ok()
    }

    fn details<T: FromBytes + IntoBytes>(&self) -> T {
        read_padded(&self.data)
    }
}

impl PortRow {
    pub(crate) fn new(port: &Port, state: State) -> Self {
        Self {
            port: layout::Port {
                state: code(&STATES, state),
                node_type: port.node_type.unwrap_or_default().0,
                gid: port.gid,
                lid: port.lid.unwrap_or_default().0.into(),
                node_guid: port.node_guid.unwrap_or_default().0.into(),
                name: port.name.unwrap_or_default(),
            },
            flags: if port.is_alias { ALIAS } else { 0 },
        }
    }

    pub(crate) fn port(&self) -> Port {
        let raw = &self.port;
        let mut port = Port::new(raw.gid);
        port.lid = (raw.lid != 0).then(|| Lid(raw.lid.get()));
        port.name = raw.name.non_empty();
        port.node_guid = (raw.node_guid != 0).then(|| Guid(raw.node_guid.get()));
        port.node_type = (raw.node_type != 0).then_some(NodeType(raw.node_type));
        port.is_alias = self.flags & ALIAS != 0;
        port
    }

    pub(crate) fn state(&self) -> State {
        value(&STATES, self.port.state).unwrap_or(State::Unknown)
    }
}

impl layout::Cable {
    pub(crate) fn new(cable: Cable) -> Self {
        Self {
            switch: layout::End::new(cable.switch),
            peer: layout::End::new(cable.peer),
        }
    }

    pub(crate) fn cable(self) -> Cable {
        Cable {
            switch: self.switch.end(),
            peer: self.peer.end(),
        }
    }
}

impl layout::End {
    fn new(End { guid, port }: End) -> Self {
        let guid = guid.0.into();
        Self { guid, port }
    }

    fn end(self) -> End {
        let (guid, port) = (Guid(self.guid.get()), self.port);
        End { guid, port }
    }
}

impl Subscription {
    pub(crate) fn new(sm_lid: Lid, traps: &Traps) -> Self {
        let mut subscription = Self::ZERO;
        const { assert!(Traps::MAX_NAMED <= Self::ZERO.traps.len()) };
        subscription.sm_lid = sm_lid.0.into();
        subscription.vendor = traps.covers(Topic::Vendor).into();
        let generic = traps.topics().filter(|topic| *topic != Topic::Vendor);
        for (slot, topic) in subscription.traps.iter_mut().zip(generic) {
            slot.set(topic.number());
            subscription.count += 1;
        }
        subscription
    }

    pub(crate) fn parts(&self) -> (Lid, Traps) {
        let generic = self.traps.iter().take(self.count.into());
        let topics = generic.map(|trap| Topic::Trap(trap.get()));
        let topics = topics.chain((self.vendor != 0).then_some(Topic::Vendor));
        let traps = Traps::from_topics(topics).unwrap_or_default();
        (Lid(self.sm_lid.get()), traps)
    }
}
