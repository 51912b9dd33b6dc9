//! Host lists as Slurm and pdsh write them: `gpu[001-004,006]`.

use ibwatch_client::Interest;

use crate::failure::{Failure, Result};

/// The names that `pattern` stands for. Without numbers in brackets, it stands for itself.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>> {
    let bad = |cause: &str| Failure::bad_input(format!("bad target '{pattern}': {cause}"));
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, ranges, after)) = first_brackets(rest) {
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (from, to) = match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(from), Ok(to)) if from <= to => (from, to),
                _ => return Err(bad("a range is written like [001-004,006]")),
            };
            let count = (numbers.len() + (to - from) as usize + 1).saturating_mul(names.len());
            if count > Interest::MAX_PORTS {
                return Err(bad(&format!(
                    "at most {} can be listed",
                    Interest::MAX_PORTS
                )));
            }
            let width = first.len();
            numbers.extend((from..=to).map(|number| format!("{before}{number:0width$}")));
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}")))
            .collect();
        rest = after;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// The text before, in and after the first brackets, if they hold numbers.
fn first_brackets(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('[')?;
    let (ranges, after) = rest.split_once(']')?;
    let is_ranges = ranges
        .chars()
        .all(|c| c.is_ascii_digit() || matches!(c, ',' | '-'));
    // A description may have `[2]` as a word of its own.
    (is_ranges && !before.contains(' ')).then_some((before, ranges, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        let names = |pattern| expand(pattern).unwrap().join(",");
        assert_eq!(names("gpu[008-010,12]"), "gpu008,gpu009,gpu010,gpu12");
        assert_eq!(names("r[1-2]n[9-10]"), "r1n9,r1n10,r2n9,r2n10");
        assert_eq!(names("gpu[1-2] mlx5_0"), "gpu1 mlx5_0,gpu2 mlx5_0");
        for name in ["gpu1", "switch [2]", "leaf[old]"] {
            assert_eq!(names(name), name);
        }
    }

    #[test]
    fn a_bad_or_endless_range_is_refused() {
        for (pattern, cause) in [
            ("gpu[4-1]", "a range is"),
            ("gpu[]", "a range is"),
            ("gpu[1-]", "a range is"),
            ("gpu[0-4294967295]", "at most 16384"),
            ("r[1-200]n[1-200]", "at most 16384"),
        ] {
            let message = expand(pattern).unwrap_err().message;
            assert!(message.contains(cause), "{pattern}: {message}");
        }
    }
}
