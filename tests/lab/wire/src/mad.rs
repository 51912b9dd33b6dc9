//! Offsets and codes of a management datagram (MAD). All its fields are big-endian.

/// The size of an InfiniBand MAD.
pub const SIZE: usize = 256;
/// The Q_Key of every port's QP 1.
pub const GSI_QKEY: u32 = 0x8001_0000;

/// Offset of the management class.
pub const CLASS: usize = 1;
/// Offset of the method.
pub const METHOD: usize = 3;
/// Offset of the status.
pub const STATUS: usize = 4;
/// Offset of the transaction ID.
pub const TID: usize = 8;
/// Offset of the attribute ID.
pub const ATTRIBUTE: usize = 16;
/// Offset of the attribute in a subnet management packet.
pub const SMP_DATA: usize = 64;
/// Offset of the SM_Key in an SA MAD.
pub const SM_KEY: usize = 36;
/// Offset of the record stride, in units of 8 bytes, in an SA MAD.
pub const STRIDE: usize = 44;
/// Offset of the component mask in an SA MAD.
pub const COMPONENT_MASK: usize = 48;
/// Offset of the attribute in an SA MAD.
pub const DATA: usize = 56;

/// Management classes.
pub mod class {
    /// Subnet management, routed by LID.
    pub const SUBNET: u8 = 0x01;
    /// Subnet administration.
    pub const SA: u8 = 0x03;
    /// Performance management.
    pub const PERFORMANCE: u8 = 0x04;
    /// Subnet management, on a directed route.
    pub const SUBNET_DIRECTED: u8 = 0x81;
}

/// Methods.
pub mod method {
    /// Asks for one record.
    pub const GET: u8 = 0x01;
    /// Writes a record; a subscription is one.
    pub const SET: u8 = 0x02;
    /// Carries a notice to the subnet manager.
    pub const TRAP: u8 = 0x05;
    /// Carries a notice to a subscriber.
    pub const REPORT: u8 = 0x06;
    /// Asks for all matching records.
    pub const GET_TABLE: u8 = 0x12;
    /// Removes a record.
    pub const DELETE: u8 = 0x15;
    /// The bit that marks a response.
    pub const RESPONSE: u8 = 0x80;
    /// Answers a Get or a Set.
    pub const GET_RESP: u8 = GET | RESPONSE;
    /// Acknowledges a Report.
    pub const REPORT_RESP: u8 = REPORT | RESPONSE;
    /// Carries a table, or one segment of it.
    pub const GET_TABLE_RESP: u8 = GET_TABLE | RESPONSE;
}

/// Attribute IDs.
pub mod attribute {
    /// ClassPortInfo.
    pub const CLASS_PORT_INFO: u16 = 0x0001;
    /// Notice.
    pub const NOTICE: u16 = 0x0002;
    /// InformInfo.
    pub const INFORM_INFO: u16 = 0x0003;
    /// NodeDescription, of subnet management.
    pub const NODE_DESCRIPTION: u16 = 0x0010;
    /// SMInfo, of subnet management.
    pub const SM_INFO: u16 = 0x0020;
    /// NodeRecord.
    pub const NODE_RECORD: u16 = 0x0011;
    /// LinkRecord.
    pub const LINK_RECORD: u16 = 0x0020;
    /// ServiceRecord.
    pub const SERVICE_RECORD: u16 = 0x0031;
    /// PathRecord.
    pub const PATH_RECORD: u16 = 0x0035;
    /// MCMemberRecord.
    pub const MC_MEMBER_RECORD: u16 = 0x0038;
    /// InformInfoRecord.
    pub const INFORM_INFO_RECORD: u16 = 0x00f3;
}

/// Offsets in an SA MAD that carries an InformInfo.
pub mod inform_info {
    use super::DATA;

    /// Whether it is for generic notices, not a vendor's.
    pub const IS_GENERIC: usize = DATA + 22;
    /// 1 to subscribe, and 0 to unsubscribe.
    pub const SUBSCRIBE: usize = DATA + 23;
    /// The trap number.
    pub const TRAP: usize = DATA + 26;
    /// The end of the attribute.
    pub const END: usize = DATA + 36;
}

/// The header of the reliable multi-packet protocol, which carries tables.
pub mod rmpp {
    /// Offset of the version.
    pub const VERSION: usize = 24;
    /// Offset of the type.
    pub const TYPE: usize = 25;
    /// Offset of the response time and flags.
    pub const FLAGS: usize = 26;
    /// Offset of the status.
    pub const STATUS: usize = 27;
    /// Offset of the segment number.
    pub const SEGMENT: usize = 28;
    /// Offset of the payload length or, in an ACK, of the window's last segment.
    pub const LENGTH_OR_WINDOW: usize = 32;

    /// The type of a segment.
    pub const DATA: u8 = 1;
    /// The type of an acknowledgement.
    pub const ACK: u8 = 2;
    /// The type that ends a transfer in error.
    pub const ABORT: u8 = 4;

    /// The flag without which the rest of the header means nothing.
    pub const ACTIVE: u8 = 1;
    /// The flag of the first segment.
    pub const FIRST: u8 = 2;
    /// The flag of the last segment.
    pub const LAST: u8 = 4;

    /// The bytes of SA header that a payload length counts for each segment.
    pub const SA_HEADER: usize = 20;
}

/// The `N` bytes at an offset.
pub fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the field is in bounds")
}

/// The 16-bit field at an offset.
pub fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(array(bytes, at))
}

/// The 32-bit field at an offset.
pub fn be32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(array(bytes, at))
}

/// The 64-bit field at an offset.
pub fn be64(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(array(bytes, at))
}

/// Writes a field at an offset.
pub fn put(bytes: &mut [u8], at: usize, field: impl AsRef<[u8]>) {
    let field = field.as_ref();
    bytes[at..at + field.len()].copy_from_slice(field);
}

/// Whether a MAD answers another.
pub fn is_response(mad: &[u8]) -> bool {
    mad[METHOD] & method::RESPONSE != 0
}

/// An SA MAD with the given attribute, and zero in every field not named.
pub fn sa(method: u8, tid: u64, attribute: u16, data: &[u8]) -> [u8; SIZE] {
    let mut mad = [0; SIZE];
    put(&mut mad, 0, [1, class::SA, 2, method]);
    put(&mut mad, TID, tid.to_be_bytes());
    put(&mut mad, ATTRIBUTE, attribute.to_be_bytes());
    put(&mut mad, DATA, data);
    mad
}
