//! Lines of text as editors and shells save them.

use std::io::{self, BufRead};

use crate::failure::Failure;

/// Why a line could not be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadLine {
    #[error("the line is longer than the limit of {0} characters")]
    TooLong(usize),
    #[error("the line holds binary data, not text")]
    Binary,
    /// No line follows this error.
    #[error("cannot read further: {0}")]
    Io(#[from] io::Error),
}

impl From<BadLine> for Failure {
    fn from(error: BadLine) -> Self {
        Self::bad_input(error)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    /// UTF-8, or Latin-1 in a line that is not valid as that.
    Bytes,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// Without a byte order mark, UTF-16 shows in the zero half of an ASCII character.
    fn detect(start: &[u8]) -> Self {
        match start {
            [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => Self::Utf16Be,
            _ => Self::Bytes,
        }
    }
}

/// Yields trimmed lines with their numbers, leaving out blank ones and `#` comments.
///
/// A line ends with LF, CRLF or CR, and is yielded without waiting for the next.
pub(crate) struct Lines<R> {
    /// `None` once nothing more will be read.
    input: Option<R>,
    max_len: usize,
    encoding: Option<Encoding>,
    number: u64,
    after_cr: bool,
    /// The rest of an over-long line has yet to be skipped.
    skipping: bool,
    verbatim: bool,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(input: R, max_len: usize) -> Self {
        Self {
            input: Some(input),
            max_len,
            encoding: None,
            number: 0,
            after_cr: false,
            skipping: false,
            verbatim: false,
        }
    }

    /// Keeps blanks, blank lines and comments, for a format with its own rules for them.
    pub(crate) fn verbatim(self) -> Self {
        Self {
            verbatim: true,
            ..self
        }
    }

    /// The next byte, or the next 16 bits of UTF-16.
    fn unit(&mut self) -> io::Result<Option<u16>> {
        let Some(input) = &mut self.input else {
            return Ok(None);
        };
        let encoding = match self.encoding {
            Some(known) => known,
            None => *self.encoding.insert(Encoding::detect(input.fill_buf()?)),
        };
        let mut byte = || io::Read::bytes(&mut *input).next().transpose();
        let Some(first) = byte()? else {
            self.input = None;
            return Ok(None);
        };
        Ok(match encoding {
            Encoding::Bytes => Some(first.into()),
            Encoding::Utf16Le => byte()?.map(|second| u16::from_le_bytes([first, second])),
            Encoding::Utf16Be => byte()?.map(|second| u16::from_be_bytes([first, second])),
        })
    }

    /// The next unit of this line.
    fn unit_of_line(&mut self) -> io::Result<Option<u16>> {
        const LF: u16 = b'\n' as u16;
        const CR: u16 = b'\r' as u16;
        let mut unit = self.unit()?;
        if self.after_cr && unit == Some(LF) {
            unit = self.unit()?;
        }
        self.after_cr = unit == Some(CR);
        Ok(unit.filter(|&unit| unit != LF && unit != CR))
    }

    fn line(&mut self) -> Result<String, BadLine> {
        while self.skipping {
            self.skipping = self.unit_of_line()?.is_some();
        }
        let mut units = Vec::new();
        while let Some(unit) = self.unit_of_line()? {
            if units.len() < self.max_len {
                units.push(unit);
            } else if units.contains(&0) {
                // A device such as /dev/zero would never end the line.
                self.input = None;
                return Err(BadLine::Binary);
            } else {
                self.skipping = true;
                return Err(BadLine::TooLong(self.max_len));
            }
        }
        let text = if self.encoding == Some(Encoding::Bytes) {
            String::from_utf8(units.iter().map(|&unit| unit as u8).collect())
                .unwrap_or_else(|_| String::from_utf16_lossy(&units))
        } else {
            String::from_utf16_lossy(&units)
        };
        // Joined files leave byte order marks in the middle, and DOS ends a file with Ctrl-Z.
        let text = text.trim_matches(|c: char| {
            (c.is_whitespace() && !self.verbatim) || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a')
        });
        if text.contains('\0') {
            return Err(BadLine::Binary);
        }
        Ok(text.to_owned())
    }
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = (u64, Result<String, BadLine>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.input.is_some() {
            self.number += 1;
            let line = self.line();
            match &line {
                Ok(text) if !self.verbatim && (text.is_empty() || text.starts_with('#')) => {
                    continue;
                }
                Err(BadLine::Io(_)) => self.input = None,
                _ => {}
            }
            return Some((self.number, line));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(input: impl BufRead) -> Vec<String> {
        let show = |(number, line): (u64, Result<String, BadLine>)| {
            format!(
                "{number} {}",
                line.unwrap_or_else(|error| error.to_string())
            )
        };
        Lines::new(input, 16).map(show).collect()
    }

    #[test]
    fn every_encoding_and_line_ending_gives_the_same_lines() {
        for mark in ["", "\u{feff}"] {
            for end in ["\n", "\r\n", "\r"] {
                let text = format!("{mark}# note{end}\tcafé 1 {end}{end}  # more{end}last");
                let utf16 =
                    |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
                for bytes in [
                    text.clone().into_bytes(),
                    utf16(u16::to_le_bytes),
                    utf16(u16::to_be_bytes),
                ] {
                    assert_eq!(read(&bytes[..]), ["2 café 1", "5 last"], "{bytes:x?}");
                }
            }
        }
    }

    #[test]
    fn a_line_that_is_not_utf8_is_latin1() {
        assert_eq!(read(&b"caf\xe9\n"[..]), ["1 café"]);
    }

    #[test]
    fn lines_after_a_bad_one_keep_their_numbers() {
        assert_eq!(
            read(&b"seventeen letters and more\r\nab\0c\r\nsixteen letters!"[..]),
            [
                "1 the line is longer than the limit of 16 characters",
                "2 the line holds binary data, not text",
                "3 sixteen letters!"
            ]
        );
    }

    #[test]
    fn endless_zeros_are_refused_at_once() {
        assert_eq!(
            read(io::BufReader::new(io::repeat(0))),
            ["1 the line holds binary data, not text"]
        );
    }
}
