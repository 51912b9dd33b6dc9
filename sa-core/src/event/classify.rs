//! From a notice to a typed event.
//!
//! Offsets count from the start of the notice's details. Only the bytes that a
//! trap needs are required, because opa-fm cuts every notice short (`Esm/ib/src/smi/sa`).
//! The layouts are those of opensm `ib_types.h` and opa-ff `stl_mad_types.h`.

use super::{Capabilities, Event, EventKind, KeyViolation, LinkFault, LocalChanges, Port};
use crate::id::{Gid, Guid, Lid};
use crate::wire::{Attribute, Dialect, Method, Notice};

impl Event {
    /// The event that `notice` stands for, as far as the notice alone can say.
    ///
    /// A notice that is unknown, or lacks what its trap needs, is an [`EventKind::Notice`].
    pub fn from_notice(notice: Notice) -> Self {
        let kind = classify(&notice).unwrap_or(EventKind::Notice);
        Self::new(kind, Some(notice))
    }
}

fn classify(notice: &Notice) -> Option<EventKind> {
    let details = Details(notice.details());
    let port = || notice.subject_port().map(Port::new);
    match (notice.trap()?, notice.dialect()) {
        (64, _) => port().map(EventKind::PortUp),
        (65, _) => port().map(EventKind::PortDown),
        (66, _) => mgid(notice).map(EventKind::GroupCreated),
        (67, _) => mgid(notice).map(EventKind::GroupDeleted),
        (128, dialect) => Some(EventKind::LinkChanged {
            lid: match dialect {
                Dialect::InfiniBand => details.lid16(0)?,
                Dialect::OmniPath => details.lid32(0)?,
            },
            switch: Some(notice.issuer_gid())
                .filter(|gid| gid.check_port().is_ok())
                .map(Port::new),
        }),
        (trap, Dialect::InfiniBand) => infiniband(trap, details),
        (trap, Dialect::OmniPath) => omni_path(trap, details),
    }
}

/// opa-fm puts the MGID in the issuer's place when a join or leave caused the trap,
/// and on a little-endian host reverses its bytes (`sa_McMemberRecord.c`).
fn mgid(notice: &Notice) -> Option<Gid> {
    let subject = notice.subject()?;
    if notice.dialect() == Dialect::InfiniBand {
        return Some(subject).filter(|gid| gid.is_multicast());
    }
    let sent = if subject == Gid::ZERO {
        notice.issuer_gid()
    } else {
        subject
    };
    // With 0xff at both ends this is a guess, which a client settles by asking the SA.
    let readings = [sent.reversed(), sent];
    let valid = readings.into_iter().find(|gid| gid.check_group().is_ok());
    valid.or(readings.into_iter().find(|gid| gid.is_multicast()))
}

fn infiniband(trap: u16, d: Details<'_>) -> Option<EventKind> {
    Some(match trap {
        68 => EventKind::PathInvalid {
            component_mask: d.u64(0)?,
            wait_for_repath: d.u8(8)? & 0x80 != 0,
        },
        69 => EventKind::PathRecomputed {
            component_mask: d.u64(0)?,
        },
        129..=131 => EventKind::LinkError {
            fault: link_fault(trap),
            lid: d.lid16(2)?,
            port: d.u8(4)?,
        },
        144 => EventKind::CapabilitiesChanged {
            lid: d.lid16(2)?,
            capabilities: Capabilities::from_bits_retain(d.u32(6)?),
            more_capabilities: d.u16(12)?,
            changes: match d.u8(5)? & 1 {
                0 => LocalChanges::empty(),
                _ => LocalChanges::from_bits_retain(d.u16(10)? & 0x3f),
            },
        },
        145 => EventKind::SystemImageChanged {
            lid: d.lid16(2)?,
            guid: Guid(d.u64(6)?),
        },
        256 => EventKind::BadMkey {
            lid: d.lid16(2)?,
            dr_slid: d.lid16(4)?,
            method: Method(d.u8(6)?),
            attribute: Attribute(d.u16(8)?),
            modifier: d.u32(10)?,
        },
        257 | 258 => bad_key(
            trap,
            KeyViolation {
                lid1: d.lid16(2),
                lid2: d.lid16(4),
                key: d.u32(6),
                sl: d.u8(10).map(|byte| byte >> 4),
                qp1: d.u24(11),
                qp2: d.u24(15),
                gid1: d.gid(18),
                gid2: d.gid(34),
                switch: None,
            },
        ),
        259 => EventKind::BadPkey(only_valid(
            d.u16(0)?,
            KeyViolation {
                lid1: d.lid16(2),
                lid2: d.lid16(4),
                key: d.u16(6).map(u32::from),
                sl: d.u8(8).map(|byte| byte >> 4),
                qp1: d.u24(9),
                qp2: d.u24(13),
                gid1: d.gid(16),
                gid2: d.gid(32),
                switch: d.lid16(48).zip(d.u8(50)),
            },
        )),
        _ => return None,
    })
}

fn omni_path(trap: u16, d: Details<'_>) -> Option<EventKind> {
    Some(match trap {
        129..=131 | 2048 => EventKind::LinkError {
            fault: link_fault(trap),
            lid: d.lid32(0)?,
            port: d.u8(4)?,
        },
        144 => {
            let flags = d.u16(12)?;
            let mut changes = LocalChanges::from_bits_retain(flags & 0x7);
            changes.set(LocalChanges::WIDTH_DOWNGRADE_ENABLED, flags & 0x8 != 0);
            EventKind::CapabilitiesChanged {
                lid: d.lid32(0)?,
                capabilities: Capabilities::from_bits_retain(d.u32(4)?),
                more_capabilities: d.u16(10)?,
                changes,
            }
        }
        145 => EventKind::SystemImageChanged {
            lid: d.lid32(8)?,
            guid: Guid(d.u64(0)?),
        },
        256 => EventKind::BadMkey {
            lid: d.lid32(0)?,
            dr_slid: d.lid32(4)?,
            method: Method(d.u8(8)?),
            attribute: Attribute(d.u16(10)?),
            modifier: d.u32(12)?,
        },
        257 | 258 => bad_key(
            trap,
            KeyViolation {
                lid1: Some(d.lid32(0)?),
                lid2: d.lid32(4),
                key: d.u32(8),
                sl: d.u8(12).map(|byte| byte >> 3),
                gid1: d.gid(16),
                gid2: d.gid(32),
                qp1: d.u24(49),
                qp2: d.u24(53),
                switch: None,
            },
        ),
        259 => EventKind::BadPkey(only_valid(
            d.u16(0)?,
            KeyViolation {
                key: d.u16(2).map(u32::from),
                lid1: d.lid32(4),
                lid2: d.lid32(8),
                sl: d.u8(12).map(|byte| byte >> 3),
                gid1: d.gid(16),
                gid2: d.gid(32),
                qp1: d.u24(48),
                qp2: d.u24(52),
                switch: None,
            },
        )),
        _ => return None,
    })
}

fn link_fault(trap: u16) -> LinkFault {
    match trap {
        129 => LinkFault::Integrity,
        130 => LinkFault::BufferOverrun,
        131 => LinkFault::FlowControl,
        _ => LinkFault::WidthDowngraded,
    }
}

fn bad_key(trap: u16, violation: KeyViolation) -> EventKind {
    match trap {
        257 => EventKind::BadPkey(violation),
        _ => EventKind::BadQkey(violation),
    }
}

/// Applies trap 259's DataValid, whose bits count down from the top.
fn only_valid(mask: u16, all: KeyViolation) -> KeyViolation {
    let valid = |nth: u32| mask & (0x8000 >> nth) != 0;
    KeyViolation {
        lid1: all.lid1.filter(|_| valid(0)),
        lid2: all.lid2.filter(|_| valid(1)),
        key: all.key.filter(|_| valid(2)),
        sl: all.sl.filter(|_| valid(3)),
        qp1: all.qp1.filter(|_| valid(4)),
        qp2: all.qp2.filter(|_| valid(5)),
        gid1: all.gid1.filter(|_| valid(6)),
        gid2: all.gid2.filter(|_| valid(7)),
        switch: all.switch,
    }
}

/// Big-endian fields of a notice's details; `None` past their end.
#[derive(Clone, Copy)]
struct Details<'a>(&'a [u8]);

impl Details<'_> {
    fn bytes<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    fn u8(self, at: usize) -> Option<u8> {
        self.0.get(at).copied()
    }

    fn u16(self, at: usize) -> Option<u16> {
        self.bytes(at).map(u16::from_be_bytes)
    }

    fn u24(self, at: usize) -> Option<u32> {
        self.bytes(at)
            .map(|[a, b, c]| u32::from_be_bytes([0, a, b, c]))
    }

    fn u32(self, at: usize) -> Option<u32> {
        self.bytes(at).map(u32::from_be_bytes)
    }

    fn u64(self, at: usize) -> Option<u64> {
        self.bytes(at).map(u64::from_be_bytes)
    }

    fn lid16(self, at: usize) -> Option<Lid> {
        self.u16(at).map(Lid::from)
    }

    fn lid32(self, at: usize) -> Option<Lid> {
        self.u32(at).map(Lid)
    }

    fn gid(self, at: usize) -> Option<Gid> {
        self.bytes(at).map(Gid)
    }
}
