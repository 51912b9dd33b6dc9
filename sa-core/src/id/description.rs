use core::fmt::{self, Write};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A node description: 64 bytes that the node's own root user chooses.
///
/// It is not an identity, and need not be text. `Display` writes it [`Escaped`].
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Description([u8; 64]);

impl Description {
    /// The description of a node that has none.
    pub const EMPTY: Self = Self([0; 64]);

    /// Keeps the bytes before the first NUL, up to 64, without leading and trailing whitespace.
    pub fn new(bytes: &[u8]) -> Self {
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        let mut description = Self::EMPTY;
        for (to, from) in description.0.iter_mut().zip(text.trim_ascii()) {
            *to = *from;
        }
        description
    }

    /// The untrusted bytes, up to the first NUL.
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Whether it describes the SHARP aggregation node inside a switch, which appears as an adapter.
    pub fn is_aggregation_node(&self) -> bool {
        self.bytes().ends_with(b"Aggregation Node")
    }

    /// `None` when there is no text.
    pub fn non_empty(self) -> Option<Self> {
        (self.0[0] != 0).then_some(self)
    }
}

impl Default for Description {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.bytes()).fmt(f)
    }
}

/// Displays untrusted bytes as one line of text, with no terminal control sequences.
///
/// Control characters, line separators, invisible and direction-changing
/// characters and bad UTF-8 become `\x1b` or `\u{202e}`. Escaping twice changes
/// nothing more, so text may be escaped wherever it enters a program.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    '\0'..='\x1f' | '\x7f' => write!(f, "\\x{:02x}", u32::from(c))?,
                    '\u{80}'..='\u{9f}'
                    | '\u{61c}'
                    | '\u{200b}'..='\u{200f}'
                    | '\u{2028}'..='\u{202e}'
                    | '\u{2060}'..='\u{2069}'
                    | '\u{feff}' => write!(f, "{}", c.escape_unicode())?,
                    _ => f.write_char(c)?,
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn padding_and_what_follows_a_nul_are_dropped() {
        assert_eq!(
            Description::new(b"gpu017 mlx5_2  \0old").to_string(),
            "gpu017 mlx5_2"
        );
        assert_eq!(Description::new(&[b'x'; 70]).bytes().len(), 64);
        assert_eq!(Description::new(b"  ").non_empty(), None);
    }

    #[test]
    fn terminal_control_sequences_are_escaped() {
        let hostile = Description::new(b"a\x1b[2J\n\xff\xc2\x9b\xe2\x80\xae\xc3\xa9");
        let text = hostile.to_string();
        assert_eq!(text, r"a\x1b[2J\x0a\xff\u{9b}\u{202e}é");
        assert_eq!(Escaped(text.as_bytes()).to_string(), text);
    }
}
