//! `--node-name-map`, in the format of infiniband-diags.

use std::collections::HashMap;
use std::path::Path;

use ibwatch_client::{Guid, Target};

use super::input::{for_each_line, unquoted, without_comment};
use crate::failure::{Failure, Result};

/// Names by node GUID. Where a GUID is repeated, its first name counts.
pub(crate) fn read_names(path: &Path) -> Result<HashMap<Guid, String>> {
    let mut names = HashMap::new();
    for_each_line(path, |line| {
        let (guid, name) = entry(line)?;
        names.entry(guid).or_insert_with(|| name.to_owned());
        Ok(())
    })?;
    Ok(names)
}

fn entry(line: &str) -> Result<(Guid, &str)> {
    let bad = |cause: &dyn std::fmt::Display| {
        Failure::bad_input(cause)
            .hint(r#"a line is a node GUID and a name: 0x0c42a1030079989c "leaf12""#)
    };
    let (guid, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let guid = unquoted(guid).parse().map_err(|error| bad(&error))?;
    let name = match rest.trim_start().strip_prefix('"') {
        Some(quoted) => {
            quoted
                .split_once('"')
                .ok_or_else(|| bad(&"the name's quote is not closed"))?
                .0
        }
        None => unquoted(without_comment(rest)),
    };
    match name.trim() {
        "" => Err(bad(&"the name is missing")),
        name if name.len() > Target::MAX_NAME => Err(bad(&format_args!(
            "a name has at most {} bytes",
            Target::MAX_NAME
        ))),
        name => Ok((guid, name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_be_quoted_and_followed_by_a_comment() {
        for (line, name) in [
            ("0x1f \"leaf #2\" # spare", "leaf #2"),
            ("0X1F\t\tleaf 2 # spare", "leaf 2"),
            ("000000000000001f  leaf#2", "leaf#2"),
        ] {
            assert_eq!(entry(line).unwrap(), (Guid(31), name));
        }
    }

    #[test]
    fn a_bad_line_says_what_is_wrong() {
        for (line, cause) in [
            ("0x1f", "missing"),
            ("0x1f # x", "missing"),
            ("0x1f \"a", "not closed"),
            ("leaf 0x1f", "a GUID is"),
        ] {
            assert!(entry(line).unwrap_err().message.contains(cause), "{line}");
        }
    }
}
