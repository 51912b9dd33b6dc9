//! The 56 bytes with which every SA datagram begins, in both dialects.

use zerocopy::big_endian::{U16, U32, U64};

use super::{Attribute, Dialect, Method, SA_CLASS, Status, layouts};

layouts! {
    /// The common MAD header, the RMPP header and the SA header.
    struct Header: 56 {
        pub base_version: u8,
        pub class: u8,
        pub class_version: u8,
        pub method: u8,
        pub status: U16,
        pub class_specific: U16,
        pub tid: U64,
        pub attribute: U16,
        pub reserved1: U16,
        pub attribute_modifier: U32,
        pub rmpp: Rmpp,
        pub sm_key: U64,
        /// The stride of a table's records, in units of 8 bytes.
        pub attribute_offset: U16,
        pub reserved2: U16,
        /// Bit n selects the record's nth field, counting reserved ones.
        pub component_mask: U64,
    }

    /// Carries a table across several MADs. It means nothing unless it is active.
    struct Rmpp: 12 {
        pub version: u8,
        /// An [`RmppType`].
        pub kind: u8,
        /// RRespTime:5, [`RmppFlags`]:3
        pub time_flags: u8,
        pub status: u8,
        pub segment: U32,
        /// PayloadLength in data; NewWindowLast in an acknowledgement.
        pub length: U32,
    }
}

impl Header {
    /// A header with no status, key, mask or RMPP.
    pub fn new(dialect: Dialect, method: Method, attribute: Attribute, tid: u64) -> Self {
        let (base_version, class_version) = dialect.versions();
        Self {
            base_version,
            class: SA_CLASS,
            class_version,
            method: method.0,
            tid: tid.into(),
            attribute: attribute.0.into(),
            ..Self::default()
        }
    }

    /// The method.
    pub fn method(&self) -> Method {
        Method(self.method)
    }

    /// The attribute.
    pub fn attribute(&self) -> Attribute {
        Attribute(self.attribute.get())
    }

    /// The status.
    pub fn status(&self) -> Status {
        Status(self.status.get())
    }

    /// The distance between a table's records, in bytes. It may be zero when there are none.
    pub fn stride(&self) -> usize {
        usize::from(self.attribute_offset.get()) * 8
    }
}

/// The roles of an RMPP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RmppType {
    /// One segment of the table.
    Data = 1,
    /// Acknowledges segments, and opens the window.
    Ack = 2,
    /// Ends the transfer because resources have run out.
    Stop = 3,
    /// Ends the transfer because of a protocol error.
    Abort = 4,
}

bitflags::bitflags! {
    /// The flags of an RMPP packet.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RmppFlags: u8 {
        /// The RMPP header is in use.
        const ACTIVE = 1;
        /// This is segment 1.
        const FIRST = 2;
        /// No segment follows.
        const LAST = 4;
    }
}

impl Rmpp {
    /// The bytes of SA header that every segment counts in its payload length.
    pub const OVERHEAD: u32 = 20;

    /// An active header of version 1 that states no response time.
    pub fn new(kind: RmppType, flags: RmppFlags, segment: u32, length: u32) -> Self {
        Self {
            version: 1,
            kind: kind as u8,
            time_flags: 0x1f << 3 | (flags | RmppFlags::ACTIVE).bits(),
            status: 0,
            segment: segment.into(),
            length: length.into(),
        }
    }

    /// The flags.
    pub fn flags(&self) -> RmppFlags {
        RmppFlags::from_bits_truncate(self.time_flags)
    }

    /// The packet's role, if the header is active and names a known one.
    pub fn kind(&self) -> Option<RmppType> {
        let known = [
            RmppType::Data,
            RmppType::Ack,
            RmppType::Stop,
            RmppType::Abort,
        ];
        let active = self.flags().contains(RmppFlags::ACTIVE);
        known
            .into_iter()
            .find(|&kind| active && kind as u8 == self.kind)
    }
}
