//! Lists of targets, in an argument or in `--targets-file`.

use std::path::Path;

use ibwatch_client::Target;

use super::host_list;
use super::input::{for_each_line, unquoted, without_comment};
use crate::failure::{Failure, Result};

/// A few ranges could otherwise fill the memory. It is four times the largest subnet.
const MAX_TARGETS: usize = 200_000;

/// Comma-separated targets. There must be at least one: an empty list would mean every port.
pub fn parse_targets(list: &str) -> Result<Vec<Target>> {
    let targets = split(list)?;
    if targets.is_empty() {
        return Err(Failure::bad_input(format!(
            "bad target '{list}': it is empty"
        )));
    }
    Ok(targets)
}

pub(crate) fn read_targets(path: &Path) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for_each_line(path, |line| {
        targets.extend(split(without_comment(line))?);
        check_count(&targets)
    })?;
    if targets.is_empty() {
        return Err(Failure::bad_input(format!(
            "{} holds no target",
            path.display()
        )));
    }
    Ok(targets)
}

fn split(list: &str) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    let (mut quoted, mut in_range) = (false, false);
    let separates = |c: char| {
        quoted ^= c == '"';
        in_range = c == '[' || (in_range && (c.is_ascii_digit() || matches!(c, ',' | '-')));
        !quoted && !in_range && matches!(c, ',' | '\t' | '\r' | '\n')
    };
    for item in list.split(separates).map(|item| unquoted(item.trim())) {
        // Blanks belong to a description, but they do separate identifiers.
        let identifier = |word: &str| {
            word.parse()
                .ok()
                .filter(|target| !matches!(target, Target::Name(_)))
        };
        match item
            .split_whitespace()
            .map(identifier)
            .collect::<Option<Vec<_>>>()
        {
            Some(identifiers) => targets.extend(identifiers),
            None => targets.extend(parse_target(item)?),
        }
        check_count(&targets)?;
    }
    Ok(targets)
}

/// One target, or those of one host list.
pub fn parse_target(text: &str) -> Result<Vec<Target>> {
    let names = host_list::expand(text)?.into_iter();
    names
        .map(|name| name.parse().map_err(Failure::bad_input))
        .collect()
}

fn check_count(targets: &[Target]) -> Result<()> {
    if targets.len() > MAX_TARGETS {
        return Err(Failure::bad_input(format!(
            "there are more than {MAX_TARGETS} targets"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_and_tabs_separate_all_targets_but_blanks_only_identifiers() {
        let targets =
            parse_targets("0x1 lid:2, gpu017 mlx5_2\t\"rack 1, top\",,MF0;leaf12:MQM8700/U1,")
                .unwrap();
        let shown: Vec<_> = targets.iter().map(Target::to_string).collect();
        assert_eq!(
            shown,
            [
                "0x0000000000000001",
                "lid:2",
                "gpu017 mlx5_2",
                "rack 1, top",
                "MF0;leaf12:MQM8700/U1"
            ]
        );
    }

    #[test]
    fn a_schedulers_lists_of_hosts_are_read() {
        for list in ["gpu[1-2,4],login1", "gpu1\ngpu2\r\ngpu4\nlogin1\n"] {
            let targets = parse_targets(list).unwrap();
            let shown: Vec<_> = targets.iter().map(Target::to_string).collect();
            assert_eq!(shown, ["gpu1", "gpu2", "gpu4", "login1"]);
        }
        assert!(parse_targets(&"n[1-16000],".repeat(13)).is_err());
    }

    #[test]
    fn an_empty_argument_does_not_select_everything() {
        for list in ["", " ", ","] {
            assert!(parse_targets(list).is_err(), "{list:?}");
        }
    }
}
