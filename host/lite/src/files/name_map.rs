//! The node-name-map, in the format of infiniband-diags.

use std::collections::HashMap;
use std::path::Path;

use ibwatch_client::plumbing::unquoted;
use ibwatch_client::{Guid, Target};

use super::input::{for_each_line_or_warn, without_comment};
use super::integer::leading_integer;
use super::system::system_file;
use crate::failure::Result;

const SYSTEM_FILE: &str = "rdma/ib-node-name-map";
const HINT: &str = r#"a line is a node GUID and a name: 0x0c42a1030079989c "leaf12""#;

type Names = HashMap<Guid, String>;

/// Names by node GUID. Where a GUID is repeated, its first name counts.
pub(crate) fn read_names(path: &Path) -> Result<Names> {
    let mut names = Names::new();
    for_each_line_or_warn(path, HINT, &mut |line| add(&mut names, line))?;
    Ok(names)
}

/// The names of the system's map, if there is one. Nobody asked for it, so it never causes an error.
pub(crate) fn read_system_names() -> Names {
    let Some(path) = system_file(SYSTEM_FILE).filter(|path| path.exists()) else {
        return Names::new();
    };
    read_names(&path).unwrap_or_else(|failure| {
        failure.hint("nodes keep their own descriptions").warn();
        Names::new()
    })
}

fn add(names: &mut Names, line: &str) -> Result<(), &'static str> {
    let line = line.trim();
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let guids = guids(unquoted(word));
    if guids == [None; 2] {
        return Err("skipped: it does not begin with a GUID other than 0");
    }
    let (name, is_closed) = name(rest.trim_start());
    if name.is_empty() {
        return Err("skipped: the name is missing");
    }
    if name.len() > Target::MAX_NAME {
        return Err("skipped: a name has at most 255 bytes");
    }
    for guid in guids.into_iter().flatten() {
        names.entry(guid).or_insert_with(|| name.to_owned());
    }
    match is_closed {
        true => Ok(()),
        false => Err("the quote is not closed, so the name ends with the line or at a #"),
    }
}

/// `word` as a number in C, and as a GUID is written in a target. Sixteen decimal digits can be
/// either, and then the node that has one of the two values gets the name.
fn guids(word: &str) -> [Option<Guid>; 2] {
    let as_target = word.parse().ok();
    let as_number = match leading_integer(word) {
        // Sixteen digits that begin with 0 are a padded GUID, not octal.
        _ if as_target.is_some() && word.starts_with('0') => None,
        Some((value @ 1.., "")) => Some(Guid(value)),
        _ => None,
    };
    [as_number, as_target]
}

/// The name at the start of `text`, and whether any quote that opens it is closed.
fn name(text: &str) -> (&str, bool) {
    if !text.starts_with('"') {
        return (unquoted(without_comment(text)).trim(), true);
    }
    // infiniband-diags skips every leading quote, and spreadsheets double them.
    let inside = text.trim_start_matches('"');
    let is_empty = text.starts_with("\"\"") && without_comment(inside).is_empty();
    match inside.split_once('"') {
        _ if is_empty => ("", true),
        Some((name, _)) => (name.trim(), true),
        None => (inside.split('#').next().unwrap_or_default().trim(), false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The name that `line` gives to `guid`, and its warning.
    fn read(line: &str, guid: u64) -> (Option<String>, &'static str) {
        let mut names = Names::new();
        let warning = add(&mut names, line).err().unwrap_or_default();
        (names.remove(&Guid(guid)), warning)
    }

    #[test]
    fn a_name_may_be_quoted_and_followed_by_a_comment() {
        for (line, name) in [
            ("0x1f \"leaf #2\" # spare", "leaf #2"),
            ("0X1F\t\tleaf 2 # spare", "leaf 2"),
            ("000000000000001f  leaf#2", "leaf#2"),
            ("  0x1f \"\"leaf\"\"", "leaf"),
        ] {
            assert_eq!(read(line, 31), (Some(name.into()), ""), "{line}");
        }
    }

    #[test]
    fn a_guid_may_be_any_number_of_c() {
        for (word, guid) in [
            ("31", 31),
            ("037", 31),
            ("+0x000000000000000001f", 31),
            ("883445011466262684", 883_445_011_466_262_684),
            ("2516799305421404", 2_516_799_305_421_404),
            ("2516799305421404", 0x2516_7993_0542_1404),
            ("0011750000712345", 0x0011_7500_0071_2345),
        ] {
            assert_eq!(read(&format!("{word} a"), guid), (Some("a".into()), ""));
        }
        assert_eq!(read("0000000000000010 a", 8).0, None);
    }

    #[test]
    fn an_unclosed_quote_is_taken_with_a_warning() {
        for line in ["0x1f \"leaf 2", "0x1f \"leaf 2 # spare"] {
            let (name, warning) = read(line, 31);
            assert_eq!(name.unwrap(), "leaf 2");
            assert!(warning.contains("not closed"));
        }
    }

    #[test]
    fn a_line_that_is_skipped_says_why() {
        for (line, cause) in [
            ("0x1f", "missing"),
            ("0x1f # x", "missing"),
            ("0x1f \"\"", "missing"),
            ("0x1f \"\" # x", "missing"),
            ("0x1f \" \"", "missing"),
            ("0x1f \"", "missing"),
            ("0x0 a", "GUID"),
            ("0x1fg a", "GUID"),
            ("leaf 0x1f", "GUID"),
            (&format!("0x1f {}", "n".repeat(256)), "255"),
        ] {
            let (name, warning) = read(line, 31);
            assert!(name.is_none() && warning.contains(cause), "{line}");
        }
    }
}
