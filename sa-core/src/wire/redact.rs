//! Makes a MAD safe to keep in a capture.

use core::mem::offset_of;

use super::{Attribute, Dialect, Header, Mad, Notice, RmppType, ib, opa};

const KEY_LEN: usize = 8;

/// Zeroes every SM_Key and M_Key in an SA datagram, and the unused bytes of traps 64 to 67.
///
/// Anything else is left as it is.
pub fn redact(bytes: &mut [u8]) {
    let Ok(Mad {
        dialect,
        header: &header,
        ..
    }) = Mad::parse(bytes)
    else {
        return;
    };
    let (head, data) = bytes.split_at_mut(size_of::<Header>());
    head[offset_of!(Header, sm_key)..][..KEY_LEN].fill(0);
    let key_at = match (header.attribute(), dialect) {
        (Attribute::NOTICE, _) => return redact_notice(dialect, data),
        (Attribute::PORT_INFO_RECORD, Dialect::InfiniBand) => offset_of!(ib::PortInfoRecord, m_key),
        (Attribute::SM_INFO_RECORD, Dialect::InfiniBand) => offset_of!(ib::SmInfoRecord, sm_key),
        (Attribute::SM_INFO_RECORD, Dialect::OmniPath) => offset_of!(opa::SmInfoRecord, sm_key),
        // No capture has confirmed where this layout has its key, so zero all of it.
        (Attribute::PORT_INFO_RECORD, Dialect::OmniPath) => return data.fill(0),
        _ => return,
    };

    // Records straddle segments, so a key's offset depends on the segment number.
    let earlier_segments = match header.rmpp.kind() {
        Some(RmppType::Data) => header.rmpp.segment.get().saturating_sub(1),
        _ => 0,
    };
    let start = u64::from(earlier_segments) * (dialect.max_len() - size_of::<Header>()) as u64;
    for (at, byte) in (start..).zip(data) {
        let in_record = at.checked_rem(header.stride() as u64).unwrap_or(at);
        if (key_at as u64..(key_at + KEY_LEN) as u64).contains(&in_record) {
            *byte = 0;
        }
    }
}

fn redact_notice(dialect: Dialect, data: &mut [u8]) {
    match Notice::parse(dialect, data) {
        Ok(notice) => data[..notice.as_bytes().len()].copy_from_slice(notice.as_bytes()),
        Err(_) => data.fill(0),
    }
}
