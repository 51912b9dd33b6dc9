//! Performance management: the one class that every port answers itself, without the SM.
//!
//! We send only Gets. In particular we never reset a counter, because other tools read it too. The
//! layout is that of rdma-core's `libibmad/fields.c`.

use zerocopy::IntoBytes;
use zerocopy::big_endian::{U16, U64};

use super::{Attribute, Dialect, Header, MadBuf, Method, Status, ib, layouts, view};
use crate::event::{ErrorCounter, ErrorCounts};

/// The management class.
pub const CLASS: u8 = 0x04;
/// The attribute that holds a port's error counters, on InfiniBand.
pub const PORT_COUNTERS: Attribute = Attribute(0x0012);
/// The attribute that holds a port's 64-bit counters, on InfiniBand.
pub const PORT_COUNTERS_EXTENDED: Attribute = Attribute(0x001d);
/// The PortSelect that asks a switch for the sum over its ports.
pub const ALL_PORTS: u8 = 0xff;
/// How many bytes lie between a [`Header`] and the attribute.
pub const PADDING: usize = 8;

/// CapabilityMask: [`ALL_PORTS`] is supported; and either of two bits, for PortCountersExtended.
const HAS_ALL_PORTS: u16 = 1 << 8;
const HAS_EXTENDED: u16 = 3 << 9;
/// CapabilityMask2, above RespTimeValue: PortCountersExtended has the error counters.
const HAS_EXTENDED_ERRORS: u32 = 1 << 1 << 5;

layouts! {
    /// The start of PortCounters, with the padding that precedes it after a [`Header`].
    struct PortCounters: 16 {
        pub reserved1: [u8; 9],
        pub port_select: u8,
        pub reserved2: [u8; 5],
        /// Sticks at 255.
        pub link_downed: u8,
    }

    /// PortCounters, as far as its error counters. Each sticks at all ones.
    struct PortErrors: 20 {
        pub reserved: u8,
        pub port_select: u8,
        pub counter_select: U16,
        pub symbol_errors: U16,
        pub link_error_recoveries: u8,
        pub link_downed: u8,
        pub rcv_errors: U16,
        pub unread: [u8; 9],
        /// LocalLinkIntegrityErrors:4, ExcessiveBufferOverrunErrors:4
        pub integrity_overruns: u8,
    }

    /// PortCountersExtended, likewise.
    struct PortErrorsExtended: 152 {
        pub reserved: u8,
        pub port_select: u8,
        pub unread0: [u8; 30],
        pub rcv_packets: U64,
        pub unread1: [u8; 32],
        pub symbol_errors: U64,
        pub link_error_recoveries: U64,
        pub link_downed: U64,
        pub rcv_errors: U64,
        pub unread2: [u8; 40],
        pub local_link_integrity: U64,
    }
}

/// A request to a port's performance management agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    /// Get(ClassPortInfo), the cheapest request. A response with any status shows a live port.
    Alive,
    /// Get(PortCounters) for the port with this number; 0xFF is the sum over a switch.
    Counters(u8),
    /// Get(PortCountersExtended), likewise.
    Extended(u8),
}

impl Probe {
    /// The number of the port that is asked about.
    pub(crate) fn port(self) -> Option<u8> {
        match self {
            Self::Alive => None,
            Self::Counters(port) | Self::Extended(port) => Some(port),
        }
    }

    fn attribute(self) -> Attribute {
        match self {
            Self::Alive => Attribute::CLASS_PORT_INFO,
            Self::Counters(_) => PORT_COUNTERS,
            Self::Extended(_) => PORT_COUNTERS_EXTENDED,
        }
    }

    pub(crate) fn encode(self, dialect: Dialect, tid: u64, buf: &mut MadBuf) {
        let port_select = self.port().unwrap_or(0);
        let mut header = Header::new(dialect, Method::GET, self.attribute(), tid);
        header.class = CLASS;
        header.class_version = header.base_version;
        buf.compose(
            &header,
            PortCounters {
                port_select,
                ..PortCounters::default()
            }
            .as_bytes(),
        );
    }
}

/// A port's response to a [`Probe`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Response<'a> {
    pub(crate) tid: u64,
    attribute: Attribute,
    status: Status,
    /// What follows the [`Header`].
    body: &'a [u8],
}

impl<'a> Response<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header: &Header = view("a MAD header", bytes).ok()?;
        ((header.class, header.method()) == (CLASS, Method::GET_RESP)).then(|| Self {
            tid: header.tid.get(),
            attribute: header.attribute(),
            status: header.status(),
            body: &bytes[size_of::<Header>()..],
        })
    }

    /// What follows the [`Header`], unless the node refused or gave another attribute. The
    /// attribute itself starts after 8 bytes of padding.
    pub(crate) fn body(&self, attribute: Attribute) -> Option<&'a [u8]> {
        ((self.attribute, self.status) == (attribute, Status::OK)).then_some(self.body)
    }

    /// Whether it responds to a probe like this one, with any status.
    pub(crate) fn is_for(&self, probe: Probe) -> bool {
        self.attribute == probe.attribute()
    }

    /// PortRcvPkts, from PortCountersExtended.
    pub(crate) fn received_packets(&self) -> Option<u64> {
        let bytes = self.body(PORT_COUNTERS_EXTENDED)?.get(PADDING..)?;
        let raw: &PortErrorsExtended = view("PortCountersExtended", bytes).ok()?;
        Some(raw.rcv_packets.get())
    }

    pub(crate) fn link_downed(&self) -> Option<u8> {
        let counters = view::<PortCounters>("PortCounters", self.body(PORT_COUNTERS)?);
        Some(counters.ok()?.link_downed)
    }

    /// What it says in answer to `probe`.
    pub(crate) fn answer(&self, probe: Probe) -> Answer {
        let attribute = |id| self.body(id)?.get(PADDING..);
        let errors = |id| Errors::parse(id, attribute(id)?).map(Answer::Errors);
        let answer = match probe {
            Probe::Alive => attribute(Attribute::CLASS_PORT_INFO)
                .and_then(Support::parse)
                .map(Answer::Support),
            Probe::Counters(_) => errors(PORT_COUNTERS),
            Probe::Extended(_) => errors(PORT_COUNTERS_EXTENDED),
        };
        answer.unwrap_or(Answer::Refused)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Support(Support),
    Errors(Errors),
    Refused,
}

/// What a node's ClassPortInfo says that it has.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Support {
    /// The sum over all its ports.
    pub has_sum: bool,
    /// Error counters of 64 bits.
    pub has_wide_errors: bool,
}

impl Support {
    /// Reads ClassPortInfo.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let info: &ib::ClassPortInfo = view("ClassPortInfo", bytes).ok()?;
        let mask = info.capability_mask.get();
        Some(Self {
            has_sum: mask & HAS_ALL_PORTS != 0,
            has_wide_errors: mask & HAS_EXTENDED != 0
                && info.mask2_resp_time.get() & HAS_EXTENDED_ERRORS != 0,
        })
    }
}

/// The error counters of one port, or their sum over a switch.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Errors {
    /// Those that point to the cable.
    pub counts: ErrorCounts,
    /// The low 16 bits of LinkDownedCounter, which is only compared.
    pub link_downed: u16,
    /// Whether they are from PortCountersExtended.
    pub is_wide: bool,
}

impl Errors {
    /// Reads PortCounters or PortCountersExtended, whichever `attribute` names.
    pub fn parse(attribute: Attribute, bytes: &[u8]) -> Option<Self> {
        let (values, link_downed) = match attribute {
            PORT_COUNTERS => {
                let raw: &PortErrors = view("PortCounters", bytes).ok()?;
                let values = [
                    raw.symbol_errors.get(),
                    raw.link_error_recoveries.into(),
                    raw.rcv_errors.get(),
                    (raw.integrity_overruns >> 4).into(),
                ];
                (values.map(u64::from), raw.link_downed.into())
            }
            PORT_COUNTERS_EXTENDED => {
                let raw: &PortErrorsExtended = view("PortCountersExtended", bytes).ok()?;
                let values = [
                    raw.symbol_errors,
                    raw.link_error_recoveries,
                    raw.rcv_errors,
                    raw.local_link_integrity,
                ];
                (values.map(U64::get), raw.link_downed.get() as u16)
            }
            _ => return None,
        };
        let mut counts = ErrorCounts::default();
        for (&counter, value) in ErrorCounter::ALL.iter().zip(values) {
            counts[counter] = value;
        }
        Some(Self {
            counts,
            link_downed,
            is_wide: attribute == PORT_COUNTERS_EXTENDED,
        })
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.counts.is_zero() && self.link_downed == 0
    }

    pub(crate) fn is_stuck(&self, counter: ErrorCounter) -> bool {
        self.counts[counter]
            == match counter {
                _ if self.is_wide => u64::MAX,
                ErrorCounter::SymbolError | ErrorCounter::PortRcvErrors => 0xffff,
                ErrorCounter::LinkErrorRecovery => 0xff,
                ErrorCounter::LocalLinkIntegrity => 0xf,
            }
    }

    /// Whether some counter could rise unseen, LinkDownedCounter included.
    pub(crate) fn has_stuck(&self) -> bool {
        let mut counters = ErrorCounter::ALL.iter();
        counters.any(|&counter| self.is_stuck(counter)) || !self.is_wide && self.link_downed == 0xff
    }
}
