use core::fmt;
use core::net::Ipv6Addr;
use core::str::FromStr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{ParseError, digits, strip_hex_prefix};

/// The permanent identity of a port or node.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Guid(pub u64);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl FromStr for Guid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let value = match strip_hex_prefix(text) {
            Some(hex) if hex.len() <= 16 => digits(hex, 16),
            None if text.len() == 16 => digits(text, 16),
            None if text.len() == 19 => text.split(':').try_fold(0, |value, group| {
                (group.len() == 4).then_some(value << 16 | digits(group, 16)?)
            }),
            _ => None,
        };
        match value {
            None | Some(0) => Err(ParseError::Guid),
            Some(value) => Ok(Self(value as u64)),
        }
    }
}

/// A subnet prefix and a port GUID, or the address of a multicast group (an MGID).
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    KnownLayout,
    Immutable,
    Unaligned,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Gid(pub [u8; 16]);

/// Why a GID is not valid as a port's GID or as an MGID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum GidError {
    /// It is an MGID, where a port's GID was expected.
    #[error("it is a multicast GID, not a port's")]
    Multicast,
    /// Its GUID is zero, which no port's is.
    #[error("its GUID, the lower half, is zero")]
    ZeroGuid,
    /// It is not an MGID, where one was expected.
    #[error("a multicast GID begins with ff")]
    NotMulticast,
    /// The flags, the upper half of an MGID's second byte, are invalid.
    #[error("its multicast flags are {0:x}, not 0 or 1")]
    Flags(u8),
    /// The scope, the lower half of an MGID's second byte, is invalid.
    #[error("its multicast scope is {0:x}, not 2, 5, 8 or e")]
    Scope(u8),
}

impl Gid {
    /// All zeros: a wildcard in requests.
    pub const ZERO: Self = Self([0; 16]);
    /// `fe80::`, the default subnet prefix.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID of port `guid` on the subnet with `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The subnet prefix: the upper 64 bits.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The GUID: the lower 64 bits.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether this is an MGID.
    pub const fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }

    /// Checks that a port could have this GID.
    pub fn check_port(self) -> Result<(), GidError> {
        if self.is_multicast() {
            Err(GidError::Multicast)
        } else if self.guid().0 == 0 {
            Err(GidError::ZeroGuid)
        } else {
            Ok(())
        }
    }

    /// Checks that a multicast group could have this GID.
    pub fn check_group(self) -> Result<(), GidError> {
        match (self.0[1] >> 4, self.0[1] & 0xf) {
            _ if !self.is_multicast() => Err(GidError::NotMulticast),
            (flags @ 2.., _) => Err(GidError::Flags(flags)),
            (_, 0x2 | 0x5 | 0x8 | 0xe) => Ok(()),
            (_, scope) => Err(GidError::Scope(scope)),
        }
    }

    pub(crate) const fn reversed(self) -> Self {
        Self(u128::from_be_bytes(self.0).to_le_bytes())
    }
}

/// Compressed like an IPv6 address; `{:#}` writes all eight groups in full.
impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = Ipv6Addr::from(self.0);
        if !f.alternate() {
            return address.fmt(f);
        }
        let [first, rest @ ..] = address.segments();
        write!(f, "{first:04x}")?;
        rest.iter().try_for_each(|group| write!(f, ":{group:04x}"))
    }
}

impl FromStr for Gid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = strip_hex_prefix(text).unwrap_or(text);
        let bytes = match digits(text, 16) {
            Some(value) if text.len() == 32 => Some(value.to_be_bytes()),
            _ => text.parse().ok().map(|address: Ipv6Addr| address.octets()),
        };
        bytes.map(Self).ok_or(ParseError::Gid)
    }
}

#[cfg(test)]
mod tests {
    use std::format;

    use super::*;

    const GUID: Guid = Guid(0x0c42_a103_0079_989c);

    #[test]
    fn a_guid_is_read_in_every_form_that_tools_print() {
        for text in [
            "0x0c42a1030079989c",
            "0XC42A1030079989C",
            "0c42a1030079989c",
            "0c42:A103:0079:989c",
        ] {
            assert_eq!(text.parse(), Ok(GUID), "{text}");
        }
        assert_eq!(format!("{GUID}"), "0x0c42a1030079989c");
    }

    #[test]
    fn a_malformed_guid_is_refused() {
        for text in [
            "",
            "0x",
            "0x0",
            "0x+1",
            "c42a1030079989c",
            "0x10c42a1030079989c",
            "0c42:a103:079:0989c",
        ] {
            assert_eq!(text.parse::<Guid>(), Err(ParseError::Guid), "{text}");
        }
    }

    #[test]
    fn a_gid_is_read_compressed_expanded_or_bare() {
        let gid = Gid::new(Gid::DEFAULT_PREFIX, GUID);
        for text in [
            "fe80::c42:a103:79:989c",
            "0xFE80:0000:0000:0000:0C42:A103:0079:989C",
            "fe800000000000000c42a1030079989c",
            "0xfe800000000000000c42a1030079989c",
        ] {
            assert_eq!(text.parse(), Ok(gid), "{text}");
        }
        assert_eq!(format!("{gid}"), "fe80::c42:a103:79:989c");
        assert_eq!(
            format!("{gid:#}"),
            "fe80:0000:0000:0000:0c42:a103:0079:989c"
        );
        assert_eq!("fe80:::1".parse::<Gid>(), Err(ParseError::Gid));
    }

    #[test]
    fn each_invalid_gid_gives_its_own_error() {
        let gid = |text: &str| text.parse::<Gid>().unwrap();
        assert_eq!(gid("fe80::1").check_port(), Ok(()));
        assert_eq!(gid("fe80::").check_port(), Err(GidError::ZeroGuid));
        assert_eq!(gid("ff12::1").check_port(), Err(GidError::Multicast));
        assert_eq!(gid("ff0e::1").check_group(), Ok(()));
        assert_eq!(gid("fe80::1").check_group(), Err(GidError::NotMulticast));
        assert_eq!(gid("ff22::1").check_group(), Err(GidError::Flags(2)));
        assert_eq!(gid("ff13::1").check_group(), Err(GidError::Scope(3)));
    }
}
