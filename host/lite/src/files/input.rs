//! Reading a file that a user wrote, whole or line by line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::lines::Lines;
use crate::failure::{Failure, Result};

/// The size limit of a list or settings file: room to name the largest subnet in UTF-16.
const MAX_BYTES: usize = 16 << 20;
/// That of a file which is parsed as a whole: room for 150,000 GUIDs.
const MAX_DOCUMENT_BYTES: usize = 4 << 20;
/// Each line takes time, however short it is.
const MAX_LINES: usize = 1_000_000;
/// How many lines of one file get a warning of their own.
const MAX_WARNINGS: u64 = 20;

/// A file, or standard input for `-`.
pub(crate) struct Input {
    pub(crate) name: String,
    /// The size of a regular file. Reading anything else may block.
    pub(crate) size: Option<u64>,
    pub(crate) reader: Box<dyn Read>,
}

impl Input {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self {
                name: "standard input".into(),
                size: None,
                reader: Box::new(io::stdin()),
            });
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
        let regular = file.metadata().ok().filter(|about| about.is_file());
        Ok(Self {
            name,
            size: regular.map(|about| about.len()),
            reader: Box::new(file),
        })
    }
}

pub(crate) fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::bad_input(format!("cannot read {name}: {error}"))
}

pub(super) fn too_large(name: &str, max_bytes: usize) -> Failure {
    let limit = max_bytes >> 20;
    Failure::bad_input(format!("{name} is larger than the limit of {limit} MiB"))
        .hint("check that this is the file that you meant")
}

/// A file's name for messages, and its bytes.
fn read_bytes(path: &Path, max_bytes: usize) -> Result<(String, Vec<u8>)> {
    let Input { name, size, reader } = Input::open(path)?;
    if size > Some(max_bytes as u64) {
        return Err(too_large(&name, max_bytes));
    }

    let mut bytes = Vec::new();
    reader
        .take(max_bytes as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(&name, &error))?;
    if bytes.len() > max_bytes {
        return Err(too_large(&name, max_bytes));
    }
    let count = |end| bytes.iter().filter(|&&byte| byte == end).count();
    if count(b'\n').max(count(b'\r')) > MAX_LINES {
        return Err(Failure::bad_input(format!(
            "{name} has more than the limit of {MAX_LINES} lines"
        )));
    }
    Ok((name, bytes))
}

/// A file's name for messages, and its text, whatever its encoding and line endings were.
pub fn read_text(path: &Path) -> Result<(String, String)> {
    let (name, bytes) = read_bytes(path, MAX_DOCUMENT_BYTES)?;
    let mut text = String::new();
    for (number, line) in Lines::new(&bytes[..], MAX_BYTES).verbatim() {
        text += &line.map_err(|error| Failure::from(error).at_line(&name, number))?;
        text.push('\n');
    }
    Ok((name, text))
}

/// Passes each line that is neither blank nor a comment to `take`, and stops at the first
/// error, to which it adds the file's name and the line's number.
pub(super) fn for_each_line(path: &Path, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let (name, bytes) = read_bytes(path, MAX_BYTES)?;
    let lines = Lines::new(&bytes[..], MAX_BYTES);
    for (number, line) in lines {
        let taken = line.map_err(Failure::from).and_then(|line| take(&line));
        taken.map_err(|failure| failure.at_line(&name, number))?;
    }
    Ok(())
}

/// Like [`for_each_line`] for a file of infiniband-diags, which never stops at a bad line: the
/// error of `take` is a warning. Lines keep their indentation.
pub(super) fn for_each_line_or_warn(
    path: &Path,
    hint: &str,
    take: &mut dyn FnMut(&str) -> Result<(), &'static str>,
) -> Result<()> {
    let (name, bytes) = read_bytes(path, MAX_BYTES)?;
    let mut warnings = 0;
    for (number, line) in Lines::new(&bytes[..], MAX_BYTES).verbatim() {
        let line = line.map_err(|error| Failure::from(error).at_line(&name, number))?;
        if matches!(line.trim_start().chars().next(), None | Some('#')) {
            continue;
        }
        if let Err(cause) = take(&line) {
            warnings += 1;
            let warning = || Failure::bad_input(cause).at_line(&name, number);
            match warnings {
                1 => warning().hint(hint).warn(),
                ..=MAX_WARNINGS => warning().warn(),
                _ => {}
            }
        }
    }
    if warnings > MAX_WARNINGS {
        let more = warnings - MAX_WARNINGS;
        Failure::bad_input(format!("{name}: {more} more lines have mistakes")).warn();
    }
    Ok(())
}

/// `text` up to a `#` that begins a word. One inside a word belongs to a name.
pub(crate) fn without_comment(text: &str) -> &str {
    let begins_word = |at: &usize| {
        text[..*at]
            .chars()
            .next_back()
            .is_none_or(char::is_whitespace)
    };
    let comment = text.match_indices('#').map(|(at, _)| at).find(begins_word);
    text[..comment.unwrap_or(text.len())].trim()
}
