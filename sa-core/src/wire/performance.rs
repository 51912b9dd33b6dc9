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
    /// Get(PortCounters) for the switch port with this number.
    Counters(u8),
}

impl Probe {
    pub(crate) fn encode(self, dialect: Dialect, tid: u64, buf: &mut MadBuf) {
        let (attribute, port_select) = match self {
            Self::Alive => (Attribute::CLASS_PORT_INFO, 0),
            Self::Counters(port) => (PORT_COUNTERS, port),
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
pub(crate) struct Response {
    pub(crate) tid: u64,
    pub(crate) link_downed: Option<u8>,
}

impl Response {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let header: &Header = view("a MAD header", bytes).ok()?;
        if (header.class, header.method()) != (CLASS, Method::GET_RESP) {
            return None;
        }
        let counters = view::<PortCounters>("PortCounters", &bytes[size_of::<Header>()..]).ok();
        let has_counters = (header.attribute(), header.status()) == (PORT_COUNTERS, Status::OK);
        Some(Self {
            tid: header.tid.get(),
            link_downed: counters
                .filter(|_| has_counters)
                .map(|counters| counters.link_downed),
        })
    }
}
