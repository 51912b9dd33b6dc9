//! Lists of targets, in an argument or in `--targets-file`.

use std::path::Path;

use ibwatch_client::Target;

use super::host_list::HostList;
use super::input::{for_each_line, unquoted, without_comment};
use crate::failure::{Failure, Result};

/// The targets of these arguments.
pub fn parse_targets(arguments: &[String]) -> Result<Vec<Target>> {
    let mut list = TargetList::default();
    for argument in arguments {
        list.add_argument(argument)?;
    }
    list.expand()
}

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
    const MAX: usize = 200_000;

    /// Refuses more targets than one command or configuration may have.
    pub fn check_count(count: usize) -> Result<()> {
        if count > Self::MAX {
            return Err(Failure::bad_input(format!(
                "too many targets: there are more than {}",
                Self::MAX
            )));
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
                parse(&hosts.first())?;
                (hosts.count(), Item::Hosts(hosts))
            }
            None => (1, Item::One(parse(text)?)),
        };
        Self::check_count(self.count + count)?;
        self.count += count;
        self.items.push(item);
        Ok(())
    }

    /// Adds comma-separated targets. There must be at least one: an empty list would mean every port.
    pub(crate) fn add_argument(&mut self, argument: &str) -> Result<()> {
        let before = self.count;
        self.add_separated(argument)?;
        if self.count == before {
            return Err(Failure::bad_input(format!(
                "bad target '{argument}': it is empty"
            )));
        }
        Ok(())
    }

    pub(crate) fn add_file(&mut self, path: &Path) -> Result<()> {
        let before = self.count;
        for_each_line(path, |line| self.add_separated(without_comment(line)))?;
        if self.count == before {
            return Err(Failure::bad_input(format!(
                "{} holds no target",
                path.display()
            )));
        }
        Ok(())
    }

    fn add_separated(&mut self, list: &str) -> Result<()> {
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
                        targets.push(parse(&name)?);
                    }
                }
            }
        }
        Ok(targets)
    }
}

fn parse(text: &str) -> Result<Target> {
    text.parse().map_err(Failure::bad_input)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_targets(argument: &str) -> Result<Vec<Target>> {
        super::parse_targets(&[argument.into()])
    }

    #[test]
    fn the_limit_is_for_all_arguments_together() {
        let message = super::parse_targets(&vec!["n[1-16000]".into(); 13])
            .unwrap_err()
            .message;
        assert!(message.contains("more than 200000"), "{message}");
    }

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
