//! Fabric identifiers and addresses, with their text forms.

mod description;
mod gid;
mod number;

pub use description::{Description, Escaped};
pub use gid::{Gid, GidError, Guid};
pub use number::{Lid, Pkey, SmKey};

/// Why an identifier could not be parsed.
///
/// The message never repeats the text, which may be a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ParseError {
    /// Not a [`Guid`].
    #[error(
        "a GUID is 0x and up to 16 hex digits, 16 bare hex digits, or four groups of four, and is not zero"
    )]
    Guid,
    /// Not a [`Gid`].
    #[error("a GID is written like an IPv6 address, or as 32 hex digits")]
    Gid,
    /// Not a [`Lid`].
    #[error("a LID is a unicast address from 1 up, in decimal or with 0x")]
    Lid,
    /// Not a [`Pkey`].
    #[error("a P_Key is a 16-bit number, in decimal or with 0x, other than 0 and 0x8000")]
    Pkey,
    /// Not an [`SmKey`].
    #[error("a key is a 64-bit number, in decimal or with 0x")]
    SmKey,
}

fn strip_hex_prefix(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// Unlike `from_str_radix` alone, refuses a sign.
fn digits(text: &str, radix: u32) -> Option<u128> {
    let plain = text.chars().all(|c| c.is_digit(radix));
    plain.then(|| u128::from_str_radix(text, radix).ok())?
}

/// Decimal, or hex after `0x`.
fn number<T: TryFrom<u128>>(text: &str) -> Option<T> {
    let value = match strip_hex_prefix(text) {
        Some(hex) => digits(hex, 16),
        None => digits(text, 10),
    };
    value?.try_into().ok()
}

/// Makes `Debug` print the same text as `Display`.
macro_rules! debug_as_display {
    ($($name:ty),+) => {$(
        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )+};
}
debug_as_display!(Gid, Guid, Pkey, Description);
