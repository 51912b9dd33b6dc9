//! One record for each partition that our port is in.

use crate::id::Pkey;

/// Our port's place in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Partition {
    /// The key, with our membership bit.
    pub pkey: Pkey,
    /// Where it stands in the P_Key table.
    pub index: u16,
}

/// The partitions of a P_Key table, in table order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Partitions(heapless::Vec<Partition, { Self::MAX }>);

impl Partitions {
    /// The most partitions kept. Later ones are left out, but never the default partition.
    pub const MAX: usize = 128;

    /// Reads a whole P_Key table. Unused entries may stand anywhere in it, and
    /// where both memberships of a partition do, the full one counts.
    pub fn from_table(table: impl IntoIterator<Item = Pkey>) -> Self {
        let mut records = heapless::Vec::<Partition, { Self::MAX }>::new();
        for (index, pkey) in (0..=u16::MAX)
            .zip(table)
            .filter(|(_, pkey)| pkey.partition() != 0)
        {
            let record = Partition { pkey, index };
            if let Some(known) = records
                .iter_mut()
                .find(|known| known.pkey.same_partition(pkey))
            {
                if pkey.is_full() && !known.pkey.is_full() {
                    *known = record;
                }
            } else if records.push(record).is_err() && pkey.same_partition(Pkey::DEFAULT) {
                records[Self::MAX - 1] = record;
            }
        }
        Self(records)
    }

    /// The records.
    pub fn as_slice(&self) -> &[Partition] {
        &self.0
    }

    /// Our record of the partition that `pkey` names, whatever the membership of either.
    pub fn find(&self, pkey: Pkey) -> Option<Partition> {
        self.0
            .iter()
            .copied()
            .find(|known| known.pkey.same_partition(pkey))
    }

    /// The default partition, whose index the queue pair must use.
    pub fn management(&self) -> Option<Partition> {
        self.find(Pkey::DEFAULT)
    }

    /// Whether ours is a full member of the default partition. The SA shows such a member
    /// every port of that partition.
    pub fn sees_everything(&self) -> bool {
        self.management()
            .is_some_and(|default| default.pkey.is_full())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(keys: &[u16]) -> Partitions {
        Partitions::from_table(keys.iter().copied().map(Pkey))
    }

    #[test]
    fn the_scan_goes_past_holes() {
        let partitions = table(&[0, 0x8001, 0x8000, 0, 0x7fff]);
        let expected = [
            Partition {
                pkey: Pkey(0x8001),
                index: 1,
            },
            Partition {
                pkey: Pkey(0x7fff),
                index: 4,
            },
        ];
        assert_eq!(partitions.as_slice(), expected);
        assert!(!partitions.sees_everything());
    }

    #[test]
    fn full_membership_is_preferred_wherever_it_stands() {
        for (keys, index) in [([0x7fff, 0xffff], 1), ([0xffff, 0x7fff], 0)] {
            assert_eq!(
                table(&keys).as_slice(),
                [Partition {
                    pkey: Pkey::DEFAULT,
                    index
                }]
            );
        }
    }

    #[test]
    fn a_limited_key_finds_a_full_members_record() {
        assert_eq!(
            table(&[0xffff, 0x8002]).find(Pkey(0x0002)).map(|p| p.index),
            Some(1)
        );
    }

    #[test]
    fn an_overlong_table_keeps_the_default_partition() {
        let partitions = Partitions::from_table((1..=200).chain([0xffff]).map(Pkey));
        assert_eq!(partitions.as_slice().len(), Partitions::MAX);
        assert_eq!(partitions.management().map(|p| p.index), Some(200));
    }
}
