use core::fmt;
use core::str::FromStr;

use super::{ParseError, number};

/// A port's address within its subnet: 16 bits on InfiniBand, 32 on Omni-Path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Lid(pub u32);

impl Lid {
    /// The highest unicast LID that InfiniBand has.
    pub const MAX_UNICAST: Self = Self(0xbfff);

    /// `None` for zero, the permissive LIDs and Omni-Path's multicast range.
    pub const fn assigned(self) -> Option<Self> {
        match self.0 {
            0 | 0xffff | 0xf000_0000.. => None,
            _ => Some(self),
        }
    }

    /// Whether this is an Omni-Path LID that a 16-bit header cannot carry.
    pub const fn is_extended(self) -> bool {
        self.0 > Self::MAX_UNICAST.0 && self.assigned().is_some()
    }
}

impl From<u16> for Lid {
    fn from(lid: u16) -> Self {
        Self(lid.into())
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Lid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        number(text)
            .map(Self)
            .and_then(Self::assigned)
            .ok_or(ParseError::Lid)
    }
}

/// A partition key: the low 15 bits name a partition, and the top bit marks full membership.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Pkey(pub u16);

impl Pkey {
    /// Full membership of the default partition, in which the SA is reached.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition, without the membership bit. Zero marks an unused table entry.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether this is a full member's key. Two limited members cannot communicate.
    pub const fn is_full(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Whether both keys name one partition, whatever their membership.
    pub const fn same_partition(self, other: Self) -> bool {
        self.partition() == other.partition()
    }
}

impl fmt::Display for Pkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

impl FromStr for Pkey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let key = number(text).map(Self);
        key.filter(|key| key.partition() != 0)
            .ok_or(ParseError::Pkey)
    }
}

/// The secret that makes the SA trust a request. Zero, the default, asks for no trust.
///
/// It has no `Display`, and its `Debug` hides the value.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SmKey(pub(crate) u64);

impl SmKey {
    /// Wraps the key that the subnet manager was configured with.
    pub const fn new(key: u64) -> Self {
        Self(key)
    }
}

impl fmt::Debug for SmKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SmKey(..)")
    }
}

impl FromStr for SmKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        number(text).map(Self).ok_or(ParseError::SmKey)
    }
}

#[cfg(test)]
mod tests {
    use std::format;

    use super::*;

    #[test]
    fn unassigned_and_malformed_lids_are_refused() {
        assert_eq!("9".parse(), Ok(Lid(9)));
        assert_eq!("0x12345".parse(), Ok(Lid(0x12345)));
        for text in ["0", "65535", "0xffffffff", "0x100000000", "-1", "+1", ""] {
            assert_eq!(text.parse::<Lid>(), Err(ParseError::Lid), "{text}");
        }
    }

    #[test]
    fn full_and_limited_keys_name_the_same_partition() {
        assert!(Pkey(0x8001).same_partition(Pkey(0x0001)));
        assert!(!Pkey(0x8001).same_partition(Pkey(0x8002)));
        assert_eq!("0x8000".parse::<Pkey>(), Err(ParseError::Pkey));
    }

    #[test]
    fn a_key_is_never_printed() {
        assert_eq!(
            format!("{:?}", "0x1234".parse::<SmKey>().unwrap()),
            "SmKey(..)"
        );
    }
}
