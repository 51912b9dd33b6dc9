//! Integers as C's `strtoull` reads them with base 0, which is how infiniband-diags reads its files.

/// The number at the start of `text`, and what follows it. It is hex after `0x` and octal after `0`.
/// `None` if there is no number, or it is negative or too large.
pub(super) fn leading_integer(text: &str) -> Option<(u64, &str)> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', next, ..] if next.is_ascii_hexdigit() => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let len = digits.chars().take_while(|c| c.is_digit(radix)).count();
    let value = u64::from_str_radix(&digits[..len], radix).ok()?;
    Some((value, &digits[len..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_gives_the_base_and_the_rest_is_left() {
        for (text, read) in [
            ("50ms", Some((50, "ms"))),
            ("+0X1f", Some((31, ""))),
            ("0x00000000000000001f", Some((31, ""))),
            ("010", Some((8, ""))),
            ("09", Some((0, "9"))),
            ("0xg", Some((0, "xg"))),
            ("?", None),
            ("-1", None),
            ("18446744073709551616", None),
        ] {
            assert_eq!(leading_integer(text), read, "{text}");
        }
    }
}
