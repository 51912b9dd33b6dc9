//! Performance management: the one class that every port answers itself, without the SM.
//!
//! We send only Gets. In particular we never reset a counter, because other tools read it too. The
//! layout is that of rdma-core's `libibmad/fields.c`.

use zerocopy::IntoBytes;

use super::{Attribute, Dialect, Header, MadBuf, Method, Status, layouts, view};

/// The management class.
pub const CLASS: u8 = 0x04;
/// The attribute that holds a port's error counters, on InfiniBand.
pub const PORT_COUNTERS: Attribute = Attribute(0x0012);
/// The attribute that holds a port's 64-bit counters, on InfiniBand.
pub const PORT_COUNTERS_EXTENDED: Attribute = Attribute(0x001d);

layouts! {
    /// The start of PortCounters, with the padding that precedes it after a [`Header`].
    struct PortCounters: 16 {
        pub reserved1: [u8; 9],
        pub port_select: u8,
        pub reserved2: [u8; 5],
        /// Sticks at 255.
        pub link_downed: u8,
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

    pub(crate) fn encode(self, dialect: Dialect, tid: u64, buf: &mut MadBuf) {
        let (attribute, port_select) = match self {
            Self::Alive => (Attribute::CLASS_PORT_INFO, 0),
            Self::Counters(port) => (PORT_COUNTERS, port),
            Self::Extended(port) => (PORT_COUNTERS_EXTENDED, port),
        };
        let mut header = Header::new(dialect, Method::GET, attribute, tid);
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

    pub(crate) fn link_downed(&self) -> Option<u8> {
        let counters = view::<PortCounters>("PortCounters", self.body(PORT_COUNTERS)?);
        Some(counters.ok()?.link_downed)
    }
}
