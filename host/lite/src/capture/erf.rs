//! A MAD as a UD packet in an ERF record.

use std::time::Duration;

use sa_core::id::{Lid, Pkey};
use sa_core::port::Address;
use sa_core::wire::QKEY;

const ERF_LEN: usize = 16;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;
/// Set in the type of a record or extension header if another extension header follows.
const ERF_EXTENDED: u8 = 0x80;
const LRH_LEN: usize = 8;
const GRH_LEN: usize = 40;
/// The base and the datagram transport headers.
const TRANSPORT_LEN: usize = 12 + 8;
const ICRC_LEN: usize = 4;
const VCRC_LEN: usize = 2;
const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;
const UD_SEND: u8 = 0x64;

/// Wraps `mad` in the headers that it had on the wire, as far as a queue pair can know them.
pub(super) fn wrap(
    time: Duration,
    from: &Address,
    to: &Address,
    pkey: Pkey,
    mad: &[u8],
) -> Vec<u8> {
    let pad = mad.len().next_multiple_of(4) - mad.len();
    let counted = LRH_LEN + TRANSPORT_LEN + mad.len() + pad + ICRC_LEN;
    let on_wire = counted + VCRC_LEN;
    let short = |value: usize| (value as u16).to_be_bytes();
    let lid = |end: &Address| (end.lid.0 as u16).to_be_bytes();
    let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
    #[rustfmt::skip]
    let mut record = [
        &(time.as_secs() << 32 | fraction).to_le_bytes()[..],
        &[ERF_INFINIBAND, ERF_VARYING_LENGTH], &short(ERF_LEN + on_wire), &[0; 2], &short(on_wire),
        &[0, to.sl << 4 | NEXT_IS_BTH], &lid(to), &short(counted / 4), &lid(from),
        &[UD_SEND, (pad as u8) << 4], &pkey.0.to_be_bytes(), &to.qpn.to_be_bytes(), &[0; 4],
        &QKEY.to_be_bytes(), &from.qpn.to_be_bytes(),
        mad,
    ]
    .concat();
    record.resize(ERF_LEN + on_wire, 0);
    record
}

/// What a record holds.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Contents<'a> {
    Mad { from: Lid, to: Lid, mad: &'a [u8] },
    OtherTraffic,
}

/// `None` if the record ends too soon.
pub(super) fn unwrap(record: &[u8]) -> Option<Contents<'_>> {
    let (erf, mut packet) = record.split_first_chunk::<ERF_LEN>()?;
    let mut kind = erf[8];
    if kind & !ERF_EXTENDED != ERF_INFINIBAND {
        return Some(Contents::OtherTraffic);
    }
    while kind & ERF_EXTENDED != 0 {
        let (extension, rest) = packet.split_first_chunk::<8>()?;
        (kind, packet) = (extension[0], rest);
    }
    let lrh = packet.first_chunk::<LRH_LEN>()?;
    let field = |at: usize| u16::from_be_bytes([lrh[at], lrh[at + 1]]);
    let start = match lrh[1] & 3 {
        NEXT_IS_BTH => LRH_LEN,
        NEXT_IS_GRH => LRH_LEN + GRH_LEN,
        _ => return Some(Contents::OtherTraffic),
    };
    if *packet.get(start)? != UD_SEND {
        return Some(Contents::OtherTraffic);
    }
    let transport = packet[start..].first_chunk::<TRANSPORT_LEN>()?;
    if transport[12..16] != QKEY.to_be_bytes() {
        return Some(Contents::OtherTraffic);
    }
    let pad = usize::from(transport[1] >> 4 & 3);
    let end = (usize::from(field(4) & 0x7ff) * 4).checked_sub(ICRC_LEN + pad)?;
    Some(Contents::Mad {
        from: field(6).into(),
        to: field(2).into(),
        mad: packet.get(start + TRANSPORT_LEN..end)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(mad: &[u8]) -> Vec<u8> {
        let end = |lid| Address {
            lid: Lid(lid),
            qpn: 1,
            sl: 0,
            gid: None,
        };
        wrap(
            Duration::from_millis(1500),
            &end(5),
            &end(1),
            Pkey::DEFAULT,
            mad,
        )
    }

    fn holding(mad: &[u8]) -> Option<Contents<'_>> {
        Some(Contents::Mad {
            from: Lid(5),
            to: Lid(1),
            mad,
        })
    }

    #[test]
    fn a_mad_of_any_length_comes_back_exactly() {
        for len in [56, 121, 256, 2048] {
            let mad = vec![7; len];
            assert_eq!(unwrap(&record(&mad)), holding(&mad));
        }
    }

    #[test]
    fn extension_and_global_route_headers_are_stepped_over() {
        let mut bytes = record(&[7; 256]);
        bytes[ERF_LEN + 1] = NEXT_IS_GRH;
        bytes[ERF_LEN + 5] += (GRH_LEN / 4) as u8;
        bytes.splice(ERF_LEN + LRH_LEN..ERF_LEN + LRH_LEN, [0; GRH_LEN]);
        bytes[8] |= ERF_EXTENDED;
        bytes.splice(ERF_LEN..ERF_LEN, [0; 8]);
        assert_eq!(unwrap(&bytes), holding(&[7; 256]));
    }

    #[test]
    fn a_record_cut_anywhere_before_its_checksums_is_refused() {
        let bytes = record(&[7; 256]);
        for len in 0..bytes.len() - ICRC_LEN - VCRC_LEN {
            assert_eq!(unwrap(&bytes[..len]), None, "{len}");
        }
    }
}
