use std::vec::Vec;

use super::*;
use crate::wire::{Attribute, Dialect, MadBuf};

/// Records of 112 bytes, each filled with its number.
fn table(records: u8) -> Vec<u8> {
    (1..=records).flat_map(|nth| [nth; 112]).collect()
}

/// The segment with this number, as the Linux kernel would send it.
fn segment(table: &[u8], number: u32) -> MadBuf {
    let count = table.len().div_ceil(200).max(1) as u32;
    let data = table
        .chunks(200)
        .nth(number as usize - 1)
        .unwrap_or_default();
    let mut flags = RmppFlags::empty();
    flags.set(RmppFlags::FIRST, number == 1);
    flags.set(RmppFlags::LAST, number == count);
    let length = match number {
        1 => table.len() as u32 + 20 * count,
        _ if number == count => data.len() as u32 + 20,
        _ => 0,
    };
    let mut header = Header::new(
        Dialect::InfiniBand,
        Method::GET_TABLE_RESP,
        Attribute::NODE_RECORD,
        7,
    );
    header.attribute_offset = 14.into();
    header.rmpp = Rmpp::new(RmppType::Data, flags, number, length);
    let mut buf = MadBuf::new();
    buf.compose(&header, data);
    buf
}

struct Transfer {
    receiver: Receiver,
    records: Vec<Vec<u8>>,
}

impl Transfer {
    fn new(window: u32) -> Self {
        Self {
            receiver: Receiver::new(window),
            records: Vec::new(),
        }
    }

    fn feed(&mut self, bytes: &[u8]) -> Step {
        self.receiver.accept(&Mad::parse(bytes).unwrap(), |record| {
            self.records.push(record.into())
        })
    }
}

/// The segment acknowledged, and the end of the window.
fn ack(step: Step) -> Option<(u32, u32)> {
    let reply = step
        .reply
        .filter(|reply| reply.rmpp.kind() == Some(RmppType::Ack))?;
    assert_eq!((reply.method(), reply.tid.get()), (Method::GET_TABLE, 7));
    Some((reply.rmpp.segment.get(), reply.rmpp.length.get()))
}

#[test]
fn records_that_straddle_segments_arrive_whole_and_each_window_is_acknowledged() {
    let (table, mut transfer) = (table(12), Transfer::new(4));
    let steps: Vec<_> = (1..=7)
        .map(|number| transfer.feed(&segment(&table, number)))
        .collect();
    let acks: Vec<_> = steps.iter().copied().filter_map(ack).collect();
    assert_eq!(acks, [(1, 5), (5, 9), (7, 9)]);
    assert_eq!(steps[6].end, Some(Ok(())));
    assert_eq!(transfer.records.concat(), table);
}

#[test]
fn a_duplicate_is_acknowledged_again_and_an_early_segment_is_dropped() {
    let (table, mut transfer) = (table(12), Transfer::new(4));
    let acks = [1, 2, 4, 1].map(|number| ack(transfer.feed(&segment(&table, number))));
    assert_eq!(acks, [Some((1, 5)), None, None, Some((2, 5))]);
    assert_eq!(transfer.records.len(), 3);
}

#[test]
fn an_empty_table_is_acknowledged_too() {
    let step = Transfer::new(4).feed(&segment(&[], 1));
    assert_eq!((ack(step), step.end), (Some((1, 1)), Some(Ok(()))));
}

#[test]
fn a_table_that_ends_inside_a_record_or_far_short_of_its_declared_length_is_malformed() {
    assert_eq!(
        Transfer::new(4).feed(&segment(&table(2)[..150], 1)).end,
        Some(Err(Failure::Malformed))
    );

    let mut transfer = Transfer::new(4);
    transfer.feed(&segment(&table(100), 1));
    assert_eq!(
        transfer.feed(&segment(&table(2), 2)).end,
        Some(Err(Failure::Malformed))
    );
}

#[test]
fn a_table_with_no_end_is_stopped_at_the_cap() {
    let mut transfer = Receiver::new(MAX_WINDOW);
    let table = table(12);
    let mut middle = segment(&table, 2);
    transfer.accept(&Mad::parse(&segment(&table, 1)).unwrap(), |_| {});
    let (number, step) = (2u32..100_000)
        .map(|number| {
            middle[28..32].copy_from_slice(&number.to_be_bytes());
            (
                number,
                transfer.accept(&Mad::parse(&middle).unwrap(), |_| {}),
            )
        })
        .find(|(_, step)| step.end.is_some())
        .unwrap();
    assert_eq!(
        (number, step.end),
        (MAX_BYTES / 200 + 1, Some(Err(Failure::TooLarge)))
    );
    assert_eq!(step.reply.unwrap().rmpp.kind(), Some(RmppType::Stop));
}

#[test]
fn a_last_segment_that_opa_fm_has_repeated_with_other_bytes_gives_no_record() {
    let table = table(20);
    let segment = |number: u32, flags, length: usize, data: &[u8]| {
        let (method, attribute) = (Method::GET_TABLE_RESP, Attribute::NODE_RECORD);
        let mut header = Header::new(Dialect::OmniPath, method, attribute, 7);
        header.attribute_offset = 14.into();
        header.rmpp = Rmpp::new(RmppType::Data, flags, number, length as u32);
        let mut buf = MadBuf::new();
        buf.compose(&header, data);
        buf
    };
    let (head, tail) = table.split_at(1992);
    // The second ends where a record does, so only the declared length shows it wrong.
    let lasts = [
        (tail, true),
        (&table[200..336], false),
        (&table[200..240], false),
    ];
    for (last, is_right) in lasts {
        let mut transfer = Transfer::new(4);
        transfer.feed(&segment(1, RmppFlags::FIRST, table.len() + 40, head));
        let end = transfer
            .feed(&segment(2, RmppFlags::LAST, last.len() + 20, last))
            .end;
        let expected = if is_right {
            (Ok(()), 20)
        } else {
            (Err(Failure::Malformed), 17)
        };
        assert_eq!((end.unwrap(), transfer.records.len()), expected);
    }
}
