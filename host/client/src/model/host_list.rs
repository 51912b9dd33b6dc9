//! Host lists as Slurm and pdsh write them: `gpu[001-004,006]`.

use crate::{Interest, Target, TargetError};

/// The names in a list that Slurm has written, such as `gpu[1-2,4],login1`. Unlike targets, they
/// may be plain numbers.
pub fn expand_hosts(list: &str) -> Result<Vec<String>, TargetError> {
    let mut in_range = false;
    let separates = |c: char| {
        in_range = c == '[' || (in_range && c != ']');
        c == ',' && !in_range
    };
    let mut names = Vec::new();
    for item in list.split(separates).filter(|item| !item.is_empty()) {
        match HostList::parse(item)? {
            Some(hosts) => names.append(&mut hosts.names()),
            None => names.push(item.into()),
        }
    }
    Ok(names)
}

/// A host list that is within the limits, so that expanding it is cheap.
#[derive(Debug)]
pub(crate) struct HostList {
    /// Each pair of brackets, with the text before it.
    parts: Vec<(String, Vec<Range>)>,
    suffix: String,
    count: usize,
}

#[derive(Debug)]
struct Range {
    first: u64,
    last: u64,
    /// Numbers are padded with zeros to this many digits.
    width: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Mistake {
    #[error("a range is written like [001-004,006]")]
    Syntax,
    #[error("too many names: at most {} can be listed", Interest::MAX_PORTS)]
    TooMany,
    #[error("a name has at most {} bytes", Target::MAX_NAME)]
    TooLong,
    #[error("a number in it is too large")]
    Overflow,
}

impl HostList {
    /// `None` if `pattern` has no numbers in brackets, and so stands for itself.
    pub(crate) fn parse(pattern: &str) -> Result<Option<Self>, TargetError> {
        Self::read(pattern).map_err(|mistake| TargetError::new(pattern, mistake.into()))
    }

    fn read(mut rest: &str) -> Result<Option<Self>, Mistake> {
        let (mut parts, mut count, mut longest) = (Vec::new(), 1, 0);
        while let Some((before, inside, after)) = first_brackets(rest)? {
            let (mut ranges, mut numbers, mut digits) = (Vec::new(), 0, 0);
            for text in inside.split(',') {
                let range = Range::read(text)?;
                numbers += (range.last - range.first) as usize + 1;
                if numbers * count > Interest::MAX_PORTS {
                    return Err(Mistake::TooMany);
                }
                digits = digits.max(range.width).max(range.last.to_string().len());
                ranges.push(range);
            }
            (count, longest) = (count * numbers, longest + before.len() + digits);
            if longest > Target::MAX_NAME {
                return Err(Mistake::TooLong);
            }
            parts.push((before.to_owned(), ranges));
            rest = after;
        }
        if parts.is_empty() {
            return Ok(None);
        }
        if longest + rest.len() > Target::MAX_NAME {
            return Err(Mistake::TooLong);
        }
        Ok(Some(Self {
            parts,
            suffix: rest.to_owned(),
            count,
        }))
    }

    /// How many names it stands for.
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn first(&self) -> String {
        let mut name = String::new();
        for (before, ranges) in &self.parts {
            name += before;
            name += &ranges[0].show(ranges[0].first);
        }
        name + &self.suffix
    }

    /// The last brackets vary fastest.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names = vec![String::new()];
        for (before, ranges) in &self.parts {
            for start in std::mem::take(&mut names) {
                for range in ranges {
                    for number in range.first..=range.last {
                        names.push([start.as_str(), before, &range.show(number)].concat());
                    }
                }
            }
        }
        names.iter_mut().for_each(|name| *name += &self.suffix);
        names
    }
}

impl Range {
    fn read(text: &str) -> Result<Self, Mistake> {
        let number = |digits: &str| match digits.bytes().all(|byte| byte.is_ascii_digit()) {
            true if !digits.is_empty() => Ok(digits.parse().unwrap_or(u64::MAX)),
            _ => Err(Mistake::Syntax),
        };
        let (from, to) = text.split_once('-').unwrap_or((text, text));
        let (first, last, width) = (number(from)?, number(to)?, from.len());
        match last.checked_sub(first) {
            None => Err(Mistake::Syntax),
            Some(steps) if steps >= Interest::MAX_PORTS as u64 => Err(Mistake::TooMany),
            Some(_) if width > Target::MAX_NAME => Err(Mistake::TooLong),
            Some(_) if last == u64::MAX => Err(Mistake::Overflow),
            Some(_) => Ok(Self { first, last, width }),
        }
    }

    fn show(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }
}

/// The text before, in and after the first brackets, if they are meant to hold numbers.
/// A description may have others: `switch [2]`, `leaf[old]`, `rack[2b]`, `leaf[1/2]`.
fn first_brackets(text: &str) -> Result<Option<(&str, &str, &str)>, Mistake> {
    let Some(at) = text.find([' ', '[', ']']) else {
        return Ok(None);
    };
    let (before, rest) = (&text[..at], &text[at + 1..]);
    let is_word = |text: &str| {
        text.contains(char::is_alphabetic) && !text.contains(|c: char| !c.is_alphanumeric())
    };
    let has_other_punctuation =
        |text: &str| text.contains(|c: char| c.is_ascii_punctuation() && !",-.;[".contains(c));
    let begins_with_number = !rest.trim_start().starts_with(char::is_alphabetic);
    match (text.as_bytes()[at], rest.split_once(']')) {
        (b']', _) if !before.ends_with(char::is_alphabetic) => Err(Mistake::Syntax),
        (b'[', Some((inside, _))) if is_word(inside) || has_other_punctuation(inside) => Ok(None),
        (b'[', Some((inside, after))) if begins_with_number => Ok(Some((before, inside, after))),
        (b'[', None) if begins_with_number => Err(Mistake::Syntax),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        for (pattern, names) in [
            ("gpu[008-010,12]", "gpu008,gpu009,gpu010,gpu12"),
            ("r[1-2]n[9-10]", "r1n9,r1n10,r2n9,r2n10"),
            ("gpu[1-2] mlx5_0", "gpu1 mlx5_0,gpu2 mlx5_0"),
            ("n[99999999999]", "n99999999999"),
        ] {
            let hosts = HostList::parse(pattern).unwrap().unwrap();
            assert_eq!(hosts.names().join(","), names);
            assert_eq!(hosts.count(), hosts.names().len());
            assert_eq!(hosts.first(), hosts.names()[0]);
        }
    }

    #[test]
    fn slurms_lists_are_split_outside_their_brackets() {
        let names = expand_hosts("gpu[1-2,4],login1,[08-09]").unwrap();
        assert_eq!(names, ["gpu1", "gpu2", "gpu4", "login1", "08", "09"]);
    }

    #[test]
    fn other_brackets_belong_to_a_description() {
        for name in [
            "gpu1",
            "switch [2]",
            "leaf[old]",
            "sw[rack 1]",
            "rack[2b]",
            "leaf[1/2]",
            "a]b",
        ] {
            assert!(HostList::parse(name).unwrap().is_none(), "{name}");
        }
    }

    #[test]
    fn a_list_may_reach_its_limits() {
        let pattern = format!("{}[1-16384]", "n".repeat(250));
        let names = HostList::parse(&pattern).unwrap().unwrap().names();
        assert_eq!((names.len(), names[16_383].len()), (16_384, 255));
    }

    #[test]
    fn a_bad_or_endless_range_is_refused() {
        for (pattern, cause) in [
            ("gpu[4-1]", "a range is"),
            ("gpu[]", "a range is"),
            ("gpu[1-]", "a range is"),
            ("gpu[1-4", "a range is"),
            ("gpu[", "a range is"),
            ("gpu1-4]", "a range is"),
            ("gpu[1-4]]", "a range is"),
            ("gpu[[1-4]]", "a range is"),
            ("gpu[1-[2]]", "a range is"),
            ("r[1-2]n[1-4", "a range is"),
            ("gpu[1..4]", "a range is"),
            ("gpu[1 - 4]", "a range is"),
            ("gpu[1-4x]", "a range is"),
            ("gpu[1–4]", "a range is"),
            ("gpu[0-16384]", "too many"),
            ("gpu[1-99999999999]", "too many"),
            ("gpu[0-999999999999999999999999]", "too many"),
            ("r[1-200]n[1-200]", "at most 16384"),
            ("gpu[999999999999999999999999]", "too large"),
            (&format!("g[{}1-2]", "0".repeat(70_000)), "at most 255"),
            (&format!("g[1-16000]{}", "é".repeat(50_000)), "at most 255"),
            (&format!("g[1-16000]{}", "[1]".repeat(2000)), "at most 255"),
            (&format!("{}[9-10]", "n".repeat(254)), "at most 255"),
        ] {
            let message = HostList::parse(pattern).unwrap_err().to_string();
            assert!(message.contains(cause) && message.len() < 1500, "{message}");
        }
    }
}
