//! The RMPP receiver, given a table's segments in any order and perhaps damaged.

use sa_core::table::{MAX_RECORD, MAX_WINDOW, Receiver};
use sa_core::wire::{Attribute, Dialect, Header, Mad, MadBuf, Method, Rmpp, RmppFlags, RmppType};

use crate::{Choices, DIALECTS};

/// `input` chooses a table, then which segment arrives next and what has happened to it.
pub fn run(input: &[u8]) {
    let choices = &mut Choices(input);
    let dialect = choices.one_of(&DIALECTS);
    let mut receiver = Receiver::new(choices.byte().into());
    let stride = 8 * (1 + usize::from(choices.byte() % 40));
    let len = stride * usize::from(choices.byte() % 64);
    let table: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
    let segments = segments(dialect, stride, &table);

    let (mut records, mut is_damaged, mut window) = (Vec::new(), false, 1);
    while !choices.is_empty() {
        let next = receiver.segments() as usize;
        let mut datagram = match choices.byte() {
            ..192 => segments[next % segments.len()].clone(),
            _ => choices.one_of(&segments),
        };
        if choices.byte() >= 192 {
            choices.damage(&mut datagram);
            is_damaged = true;
        }
        let Ok(mad) = Mad::parse(&datagram) else {
            continue;
        };
        let step = receiver.accept(&mad, |record| records.push(record.to_vec()));

        if let Some(ack) = step
            .reply
            .filter(|reply| reply.rmpp.kind() == Some(RmppType::Ack))
        {
            let (segment, last) = (ack.rmpp.segment.get(), ack.rmpp.length.get());
            assert_eq!(segment, receiver.segments());
            assert!(
                (window.max(segment)..=segment + MAX_WINDOW).contains(&last),
                "a window never shrinks"
            );
            window = last;
        }
        assert!(records.iter().all(|record| record.len() <= MAX_RECORD));
        let whole = receiver.segments() as usize == segments.len();
        assert!(is_damaged || step.end == whole.then_some(Ok(())));
        if step.end.is_some() {
            let expected = table
                .chunks(stride)
                .map(|record| &record[..stride.min(MAX_RECORD)]);
            assert!(
                is_damaged || expected.eq(records),
                "an undamaged table arrives as it was sent"
            );
            return;
        }
    }
}

fn segments(dialect: Dialect, stride: usize, table: &[u8]) -> Vec<Vec<u8>> {
    let mut parts: Vec<_> = table
        .chunks(dialect.max_len() - size_of::<Header>())
        .collect();
    parts.resize(parts.len().max(1), &[]);
    let count = parts.len() as u32;
    let mut header = Header::new(dialect, Method::GET_TABLE_RESP, Attribute::NODE_RECORD, 1);
    header.attribute_offset = (stride as u16 / 8).into();
    let mut mad = MadBuf::new();
    let compose = |(number, part): (u32, &[u8])| {
        let mut flags = RmppFlags::empty();
        flags.set(RmppFlags::FIRST, number == 1);
        flags.set(RmppFlags::LAST, number == count);
        let length = match number {
            _ if number == count => part.len() as u32 + Rmpp::OVERHEAD,
            1 => table.len() as u32 + Rmpp::OVERHEAD * count,
            _ => 0,
        };
        header.rmpp = Rmpp::new(RmppType::Data, flags, number, length);
        mad.compose(&header, part);
        mad.to_vec()
    };
    (1..).zip(parts).map(compose).collect()
}

/// An empty, a short and a long table in each dialect, each arriving in order.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |dialect, records| [&[dialect, 4, 13, records][..], &[0; 80]].concat();
    [0, 1]
        .into_iter()
        .flat_map(|dialect| [0, 1, 50].map(|records| seed(dialect, records)))
        .collect()
}
