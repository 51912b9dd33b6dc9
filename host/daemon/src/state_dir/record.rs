//! What the lock file holds. It is rewritten in place, which needs no free space.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// The first line is the reserved sequence number in decimal. Version 1 has nothing else.
const DIGITS: usize = 20;
/// Little-endian numbers of 64 bits follow it.
const NUMBERS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// No sequence number above this has been used.
    pub(crate) reserved_seq: u64,
    /// No incident id above this has been used.
    pub(crate) last_incident_id: u64,
    pub(crate) hole: Option<Hole>,
    /// Whether the last daemon stopped in good order.
    pub(crate) is_closed: bool,
}

/// The events that the journal has refused, and that no `not_stored` accounts for yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    /// The last sequence number that the journal had. Once it has a higher one, this is out of date.
    pub(crate) after: u64,
    /// At least one.
    pub(crate) events: u64,
    /// The time of the first, in microseconds since 1970.
    pub(crate) since_us: i64,
}

impl Record {
    /// What is missing or unreadable counts as zero.
    pub(super) fn read(file: &File) -> Self {
        let mut bytes = [0; DIGITS + 1 + 8 * NUMBERS];
        let _ = file.read_at(&mut bytes, 0);
        let (line, rest) = bytes.split_at(DIGITS + 1);
        let reserved = str::from_utf8(line).ok();
        let reserved = reserved.and_then(|line| line.trim_end_matches('\0').trim().parse().ok());
        let Some(reserved @ 0i64..) = reserved else {
            return Self::default();
        };
        let (numbers, _) = rest.as_chunks();
        let [last_incident_id, after, events, since_us, is_closed]: [_; NUMBERS] =
            std::array::from_fn(|at| u64::from_le_bytes(numbers[at]));
        Self {
            reserved_seq: reserved as u64,
            last_incident_id,
            hole: (events > 0).then_some(Hole {
                after,
                events,
                since_us: since_us as i64,
            }),
            is_closed: is_closed != 0,
        }
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let [after, events, since_us] = self.hole.map_or([0; 3], |hole| {
            [hole.after, hole.events, hole.since_us as u64]
        });
        let is_closed = self.is_closed.into();
        let numbers: [_; NUMBERS] = [self.last_incident_id, after, events, since_us, is_closed];
        let mut bytes = format!("{:0DIGITS$}\n", self.reserved_seq).into_bytes();
        bytes.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
        bytes
    }
}
