//! Hex as people paste it.

use crate::failure::{Failure, Result};
use crate::files::without_comment;

/// Room for the longest MAD, written as `0x00, ` for each byte.
pub(super) const MAX_LINE: usize = 16 * 1024;

/// The bytes of one line. Error messages omit the digits, which may include a key.
pub(super) fn parse(line: &str) -> Result<Vec<u8>> {
    let mut digits = Vec::with_capacity(line.len());
    let separates = |c: char| c.is_whitespace() || matches!(c, ',' | ':' | '-' | '"');
    for word in without_comment(line).split(separates) {
        let bare = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"));
        if bare.is_some_and(|bare| bare.len() == 1) {
            digits.push(0);
        }
        for c in bare.unwrap_or(word).chars() {
            let digit = c.to_digit(16).ok_or_else(|| {
                Failure::bad_input(format!(
                    "'{c}' at byte {} is not a hex digit",
                    digits.len() / 2
                ))
            })?;
            digits.push(digit as u8);
        }
    }
    match digits.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|[high, low]| high << 4 | low).collect()),
        _ => Err(Failure::bad_input(format!(
            "{} hex digits do not make whole bytes",
            digits.len()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_bytes() {
        for line in [
            "01ab02cd",
            "0x01AB02CD",
            "01 ab\t02 cd # note",
            "0x1, 0xab, 0X02, 0xcd,",
            "01:ab:02:cd",
            "01-AB-02-CD",
            "01ab 02cd",
        ] {
            assert_eq!(parse(line).unwrap(), [1, 0xab, 2, 0xcd], "{line}");
        }
    }

    #[test]
    fn a_bad_line_says_what_is_wrong() {
        assert_eq!(
            parse("01 ab 0g").unwrap_err().message,
            "'g' at byte 2 is not a hex digit"
        );
        assert_eq!(
            parse("01a").unwrap_err().message,
            "3 hex digits do not make whole bytes"
        );
    }
}
