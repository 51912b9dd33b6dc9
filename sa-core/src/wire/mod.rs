//! The wire formats of management datagrams (MADs).
//!
//! [`Header`], [`ib`] and [`opa`] are layouts and nothing else. [`Mad`],
//! [`Notice`] and the records are checked values that hide the [`Dialect`].
//! Everything is big-endian and nothing is aligned.

mod code;
mod header;
pub mod ib;
mod mad;
mod notice;
pub mod opa;
pub mod performance;
mod port_record;
mod record;
mod redact;
pub(crate) mod request;

pub use code::{Attribute, Method, NodeType, Status};
pub use header::{Header, Rmpp, RmppFlags, RmppType};
pub(crate) use mad::pad_refusal;
pub use mad::{Mad, MadBuf};
pub use notice::Notice;
#[doc(hidden)]
pub use port_record::{PortRecord, SpeedFields};
pub use record::{GroupRecord, InformInfo, InformRecord, LinkRecord, NodeRecord, SmRecord};
pub use redact::redact;

/// The Q_Key of all general management traffic.
pub const QKEY: u32 = 0x8001_0000;
/// The queue pair on which every port takes general management traffic.
pub const MANAGEMENT_QPN: u32 = 1;
/// The management class of the Subnet Administrator.
pub const SA_CLASS: u8 = 0x03;

/// The two families of fabric, which differ in layouts but not in procedure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Dialect {
    /// MADs of exactly 256 bytes, and 16-bit LIDs.
    #[default]
    InfiniBand,
    /// MADs of up to 2,048 bytes, and 32-bit LIDs. Also called STL.
    OmniPath,
}

impl Dialect {
    /// The longest MAD.
    pub const fn max_len(self) -> usize {
        match self {
            Self::InfiniBand => 256,
            Self::OmniPath => 2048,
        }
    }

    /// The base version and the SA's class version.
    pub const fn versions(self) -> (u8, u8) {
        match self {
            Self::InfiniBand => (1, 2),
            Self::OmniPath => (0x80, 0x80),
        }
    }
}

/// Why bytes could not be parsed as an SA datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// There are too few bytes.
    #[error("{what} needs {need} bytes, but there are {have}")]
    Short {
        /// The structure being read.
        what: &'static str,
        /// Its size.
        need: usize,
        /// The number of bytes received.
        have: usize,
    },
    /// There are more bytes than the longest MAD of their dialect has.
    #[error("a MAD of this base version has at most {max} bytes, but there are {have}")]
    Long {
        /// The limit.
        max: usize,
        /// The number of bytes received.
        have: usize,
    },
    /// The MAD is of another management class.
    #[error("management class {0:#04x} is not the Subnet Administrator's (0x03)")]
    Class(u8),
    /// The MAD is in neither dialect.
    #[error(
        "base version {base:#x} with class version {class:#x} is neither InfiniBand's nor Omni-Path's"
    )]
    Version {
        /// The base version.
        base: u8,
        /// The class version.
        class: u8,
    },
}

/// Views the start of `bytes` as the layout `T`, whose name for errors is `what`.
pub fn view<'a, T>(what: &'static str, bytes: &'a [u8]) -> Result<&'a T, Error>
where
    T: zerocopy::FromBytes + zerocopy::KnownLayout + zerocopy::Immutable + zerocopy::Unaligned,
{
    match T::ref_from_prefix(bytes) {
        Ok((layout, _)) => Ok(layout),
        Err(_) => Err(Error::Short {
            what,
            need: size_of::<T>(),
            have: bytes.len(),
        }),
    }
}

/// Declares wire structures, and checks the size of each.
///
/// The fields carry the specification's names, so only the packed ones have a comment.
macro_rules! layouts {
    ($($(#[$meta:meta])* struct $name:ident: $size:literal { $($(#[$doc:meta])* $vis:vis $field:ident: $type:ty,)+ })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::KnownLayout, zerocopy::Immutable, zerocopy::Unaligned)]
        #[repr(C)]
        #[allow(missing_docs)]
        pub struct $name { $($(#[$doc])* $vis $field: $type,)+ }

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        const _: () = assert!(size_of::<$name>() == $size);
    )+};
}
use layouts;
