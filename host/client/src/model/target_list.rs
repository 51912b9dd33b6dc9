//! Lists of targets, as people and schedulers write them.

use super::host_list::HostList;
use super::target::Cause;
use crate::{Target, TargetError};

type Result<T> = std::result::Result<T, TargetError>;

/// Targets that have been checked and counted. Host lists are not yet expanded.
#[derive(Debug, Default)]
pub struct TargetList {
    items: Vec<Item>,
    count: usize,
}

#[derive(Debug)]
enum Item {
    One(Target),
    Hosts(HostList),
}

impl TargetList {
    /// The most targets of one command or configuration: four times the largest subnet.
    pub(super) const MAX: usize = 200_000;

    /// Refuses more targets than one command or configuration may have.
    pub fn check_count(count: usize) -> Result<()> {
        if count > Self::MAX {
            return Err(TargetError::new("", Cause::TooMany));
        }
        Ok(())
    }

    /// How many targets [`expand`](Self::expand) gives.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds one target, or one host list.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let (count, item) = match HostList::parse(text)? {
            Some(hosts) => {
                // A mistake is reported now, while its line is known.
                hosts.first().parse::<Target>()?;
                (hosts.count(), Item::Hosts(hosts))
            }
            None => (1, Item::One(text.parse()?)),
        };
        Self::check_count(self.count + count)?;
        self.count += count;
        self.items.push(item);
        Ok(())
    }

    /// Adds comma-separated targets. There must be at least one: an empty list would mean every port.
    pub fn add_argument(&mut self, argument: &str) -> Result<()> {
        let before = self.count;
        self.add_separated(argument)?;
        if self.count == before {
            return Err(TargetError::new(argument, Cause::Empty));
        }
        Ok(())
    }

    /// Like [`add_argument`](Self::add_argument), but there may be none.
    pub fn add_separated(&mut self, list: &str) -> Result<()> {
        let (mut quoted, mut in_range) = (false, false);
        let separates = |c: char| {
            quoted ^= c == '"';
            in_range = c == '[' || (in_range && (c.is_ascii_digit() || matches!(c, ',' | '-')));
            !quoted && !in_range && matches!(c, ',' | '\t' | '\r' | '\n')
        };
        let is_identifier = |word: &str| !matches!(word.parse(), Ok(Target::Name(_)) | Err(_));
        let items = list.split(separates).filter(|item| !item.is_empty());
        for item in items.map(|item| unquoted(item.trim())) {
            // Blanks belong to a description, but they do separate identifiers.
            let mut words = item.split_whitespace();
            let has_blanks = item.is_empty() || item.contains(char::is_whitespace);
            match has_blanks && words.clone().take(Self::MAX + 1).all(is_identifier) {
                true => words.try_for_each(|word| self.add(word))?,
                false => self.add(item)?,
            }
        }
        Ok(())
    }

    /// Every target, in the order given.
    pub fn expand(&self) -> Result<Vec<Target>> {
        let mut targets = Vec::with_capacity(self.count);
        for item in &self.items {
            match item {
                Item::One(target) => targets.push(target.clone()),
                Item::Hosts(hosts) => {
                    for name in hosts.names() {
                        targets.push(name.parse()?);
                    }
                }
            }
        }
        Ok(targets)
    }
}

/// `text` without its surrounding quotes, if it has any.
pub fn unquoted(text: &str) -> &str {
    let inside = |(open, close)| text.strip_prefix(open)?.strip_suffix(close);
    [('"', '"'), ('\'', '\''), ('“', '”')]
        .into_iter()
        .find_map(inside)
        .unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_for_all_arguments_together() {
        let mut list = TargetList::default();
        let added = (0..13).try_for_each(|_| list.add_argument("n[1-16000]"));
        let message = added.unwrap_err().to_string();
        assert_eq!(message, "too many targets: there are more than 200000");
    }

    #[test]
    fn commas_and_tabs_separate_all_targets_but_blanks_only_identifiers() {
        let targets =
            Target::parse_list("0x1 lid:2, gpu017 mlx5_2\t\"rack 1, top\",,MF0;leaf12:MQM8700/U1,")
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
            let targets = Target::parse_list(list).unwrap();
            let shown: Vec<_> = targets.iter().map(Target::to_string).collect();
            assert_eq!(shown, ["gpu1", "gpu2", "gpu4", "login1"]);
        }
        assert!(Target::parse_list(&"n[1-16000],".repeat(13)).is_err());
    }

    #[test]
    fn an_empty_argument_does_not_select_everything() {
        for list in ["", " ", ","] {
            assert!(Target::parse_list(list).is_err(), "{list:?}");
        }
    }
}
