//! Cuts the segments of a table into records.
//!
//! Unlike an RMPP receiver, a decoder cannot ask for a segment again. So it shows every
//! complete record, even if earlier segments are missing.

use std::collections::VecDeque;

use sa_core::wire::{Attribute, Header, InformRecord, Mad, NodeRecord, Rmpp, RmppFlags, RmppType};

/// How many segments' unfinished records are remembered. The oldest is forgotten first.
const MAX_UNFINISHED: usize = 64;

/// The start of a record whose end is in the next segment.
struct Unfinished {
    tid: u64,
    next_segment: u32,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Tables(VecDeque<Unfinished>);

impl Tables {
    /// The records that end in this GetTableResp.
    pub(super) fn records(&mut self, mad: &Mad<'_>) -> Vec<Vec<u8>> {
        let (stride, rmpp) = (mad.header.stride(), mad.header.rmpp);
        match rmpp.kind() {
            _ if stride == 0 => Vec::new(),
            Some(RmppType::Data) => self.of_segment(mad, stride),
            Some(_) => Vec::new(),
            // Without RMPP there is no length, so the table ends where its padding begins.
            None => mad
                .data
                .chunks_exact(stride)
                .take_while(|record| !is_padding(mad, record))
                .map(Vec::from)
                .collect(),
        }
    }

    fn of_segment(&mut self, mad: &Mad<'_>, stride: usize) -> Vec<Vec<u8>> {
        let (tid, rmpp) = (mad.header.tid.get(), mad.header.rmpp);
        let (segment, last) = (rmpp.segment.get(), rmpp.flags().contains(RmppFlags::LAST));
        let mut data = mad.data;
        if last {
            let len = rmpp.length.get().saturating_sub(Rmpp::OVERHEAD);
            data = data.get(..len as usize).unwrap_or(data);
        }
        let begun = self
            .0
            .iter()
            .rfind(|begun| (begun.tid, begun.next_segment) == (tid, segment));
        let bytes = match begun {
            Some(begun) => [&begun.bytes, data].concat(),
            None => {
                let room = mad.dialect.max_len() - size_of::<Header>();
                let before = u64::from(segment.saturating_sub(1)) * room as u64;
                let orphaned = before.next_multiple_of(stride as u64) - before;
                match data.get(orphaned as usize..) {
                    Some(rest) => rest.to_vec(),
                    None => return Vec::new(),
                }
            }
        };
        let records = bytes.chunks_exact(stride);
        if !last {
            if self.0.len() == MAX_UNFINISHED {
                self.0.pop_front();
            }
            self.0.push_back(Unfinished {
                tid,
                next_segment: segment.wrapping_add(1),
                bytes: records.remainder().to_vec(),
            });
        }
        records.map(Vec::from).collect()
    }
}

/// Padding need not be zero, but it seldom parses as a valid record.
fn is_padding(mad: &Mad<'_>, bytes: &[u8]) -> bool {
    match mad.header.attribute() {
        Attribute::INFORM_INFO_RECORD => {
            InformRecord::parse(mad.dialect, bytes).is_ok_and(|record| !record.info.subscribe)
        }
        Attribute::NODE_RECORD => NodeRecord::parse(mad.dialect, bytes)
            .is_ok_and(|record| record.node_type.name().is_none()),
        _ => bytes.iter().all(|&byte| byte == 0),
    }
}

#[cfg(test)]
mod tests {
    use sa_core::wire::{Dialect, MadBuf, Method};

    use super::*;

    /// Six records of 112 bytes, each filled with its number, take four segments.
    fn records_seen(segments: &[u32]) -> Vec<u8> {
        let table: Vec<u8> = (1..=6).flat_map(|number| [number; 112]).collect();
        let (mut tables, mut buf, mut seen) = (Tables::default(), MadBuf::new(), Vec::new());
        for &segment in segments {
            let data = table.chunks(200).nth(segment as usize - 1).unwrap();
            let mut header = Header::new(
                Dialect::InfiniBand,
                Method::GET_TABLE_RESP,
                Attribute::NODE_RECORD,
                7,
            );
            let flags = if segment == 4 {
                RmppFlags::LAST
            } else {
                RmppFlags::empty()
            };
            header.rmpp = Rmpp::new(
                RmppType::Data,
                flags,
                segment,
                data.len() as u32 + Rmpp::OVERHEAD,
            );
            header.attribute_offset = 14.into();
            buf.compose(&header, data);
            for record in tables.records(&Mad::parse(&buf).unwrap()) {
                assert_eq!(record, [record[0]; 112]);
                seen.push(record[0]);
            }
        }
        seen
    }

    #[test]
    fn records_that_straddle_segments_are_joined() {
        assert_eq!(records_seen(&[1, 2, 3, 4]), [1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_missing_segment_costs_only_the_records_that_it_touches() {
        assert_eq!(records_seen(&[1, 3, 4]), [1, 5, 6]);
    }

    #[test]
    fn a_repeated_segment_shows_its_records_again() {
        assert_eq!(records_seen(&[1, 2, 2, 3, 4]), [1, 2, 3, 2, 3, 4, 5, 6]);
    }
}
