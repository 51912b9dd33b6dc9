//! The body of a Report.

use core::mem::offset_of;
use core::ops::Range;

use zerocopy::{FromBytes, IntoBytes, transmute_ref};

use super::{Dialect, Error, ib, opa, view};
use crate::id::{Gid, Lid};

const CAPACITY: usize = size_of::<opa::Notice>();
const GID_LEN: usize = size_of::<Gid>();

/// A notice in either dialect, safe to show: it holds no M_Key, and none of the
/// uninitialised memory with which OpenSM pads traps 64 to 67 (`osm_inform.c`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Notice {
    dialect: Dialect,
    len: u8,
    /// Zero from `len` on.
    bytes: [u8; CAPACITY],
}

impl Notice {
    /// Reads the notice at the start of `data`.
    ///
    /// An Omni-Path notice may end anywhere in its details: opa-fm sends only the first 64 bytes.
    pub fn parse(dialect: Dialect, data: &[u8]) -> Result<Self, Error> {
        Ok(match dialect {
            Dialect::InfiniBand => Self::new(
                Dialect::InfiniBand,
                view::<ib::Notice>("a Notice", data)?.as_bytes(),
            ),
            Dialect::OmniPath => {
                view::<[u8; offset_of!(opa::Notice, details)]>("a Notice", data)?;
                Self::new(Dialect::OmniPath, &data[..data.len().min(CAPACITY)])
            }
        })
    }

    // Inlining for each dialect makes every range a constant, so no copy calls `memcpy`.
    #[inline(always)]
    fn new(dialect: Dialect, bytes: &[u8]) -> Self {
        let mut notice = Self {
            dialect,
            len: bytes.len() as u8,
            bytes: [0; CAPACITY],
        };
        notice.bytes[..bytes.len()].copy_from_slice(bytes);
        notice.scrub();
        notice
    }

    #[inline(always)]
    fn scrub(&mut self) {
        let details = self.details_range();
        let (toggle_count, m_key) = match self.dialect {
            Dialect::InfiniBand => (offset_of!(ib::Notice, toggle_count), 14),
            Dialect::OmniPath => (offset_of!(opa::Notice, toggle_count), 16),
        };
        match self.trap() {
            Some(64..=67) => {
                let gid = self.subject_range();
                self.bytes[toggle_count..][..2].fill(0);
                self.bytes[details.start..gid.start].fill(0);
                self.bytes[gid.end..details.end].fill(0);
            }
            Some(256) => self.bytes[details.start + m_key..][..8].fill(0),
            _ => {}
        }
    }

    /// The layout of [`as_bytes`](Self::as_bytes) and of the details.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The whole notice, in wire order.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    /// The notice, with zeros up to the size of the larger layout.
    pub(crate) fn padded(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the specification defines this notice, rather than a vendor.
    pub fn is_generic(&self) -> bool {
        self.opa().kind.get() >> 31 != 0
    }

    /// 0 fatal, 1 urgent, 2 security, 3 subnet management, 4 informational.
    pub fn notice_type(&self) -> u8 {
        (self.opa().kind.get() >> 24) as u8 & 0x7f
    }

    /// The producer type of a generic notice, or else the vendor's IEEE OUI.
    pub fn producer(&self) -> u32 {
        self.opa().kind.get() & 0xff_ffff
    }

    /// The trap number of a generic notice.
    pub fn trap(&self) -> Option<u16> {
        self.is_generic().then(|| self.opa().trap.get())
    }

    /// The device ID of a vendor's notice.
    pub fn device_id(&self) -> Option<u16> {
        (!self.is_generic()).then(|| self.opa().trap.get())
    }

    /// The LID of the port that raised it: the SM's, for traps 64 to 67.
    pub fn issuer_lid(&self) -> Lid {
        match self.ib() {
            Some(raw) => raw.issuer_lid.get().into(),
            None => Lid(self.opa().issuer_lid.get()),
        }
    }

    /// The GID of the port that raised it.
    pub fn issuer_gid(&self) -> Gid {
        self.ib()
            .map_or(self.opa().issuer_gid, |raw| raw.issuer_gid)
    }

    /// As much of the trap's own data as arrived.
    pub fn details(&self) -> &[u8] {
        let Range { start, end } = self.details_range();
        &self.bytes[start..end.min(self.len.into())]
    }

    /// The GID that one of traps 64 to 67 holds, if it arrived.
    pub(crate) fn subject(&self) -> Option<Gid> {
        Gid::read_from_bytes(self.as_bytes().get(self.subject_range())?).ok()
    }

    /// The [`subject`](Self::subject), if a port could have that GID.
    pub(crate) fn subject_port(&self) -> Option<Gid> {
        self.subject().filter(|gid| gid.check_port().is_ok())
    }

    /// This notice, one of traps 64 to 67, with its subject replaced by `gid`. After scrubbing, the
    /// subject is all that differs between two such notices.
    pub(crate) fn with_subject(mut self, gid: Gid) -> Self {
        let range = self.subject_range();
        self.bytes[range].copy_from_slice(&gid.0);
        self
    }

    fn details_range(&self) -> Range<usize> {
        match self.dialect {
            Dialect::InfiniBand => {
                offset_of!(ib::Notice, details)..offset_of!(ib::Notice, issuer_gid)
            }
            Dialect::OmniPath => offset_of!(opa::Notice, details)..CAPACITY,
        }
    }

    fn subject_range(&self) -> Range<usize> {
        let padding = if self.dialect == Dialect::InfiniBand {
            6
        } else {
            0
        };
        let start = self.details_range().start + padding;
        start..start + GID_LEN
    }

    fn ib(&self) -> Option<&ib::Notice> {
        view("a Notice", &self.bytes)
            .ok()
            .filter(|_| self.dialect == Dialect::InfiniBand)
    }

    /// The first six bytes mean the same in both dialects.
    fn opa(&self) -> &opa::Notice {
        transmute_ref!(&self.bytes)
    }
}
