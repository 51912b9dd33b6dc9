//! The names of streams and subjects.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A change that old readers could not ignore would take new subjects.
const ROOT: &str = "ibwatch.v1";
const STREAM_PREFIX: &str = "ibwatch-";
const MAX_NAME: usize = 64;

/// The name by which watchers and readers agree on a subnet. The fabric's own prefix would not
/// do, since nearly every subnet keeps the default.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet(String);

impl Subnet {
    pub(crate) fn of_stream(stream: &str) -> Option<Self> {
        stream.strip_prefix(STREAM_PREFIX)?.parse().ok()
    }

    pub(crate) fn stream(&self) -> String {
        format!("{STREAM_PREFIX}{self}")
    }

    /// Every subject of its stream.
    pub(crate) fn everything(&self) -> String {
        format!("{ROOT}.{self}.>")
    }

    /// The subject of a watcher's batches; `*` stands for any watcher.
    pub(crate) fn events(&self, watcher: &str) -> String {
        format!("{ROOT}.{self}.events.{watcher}")
    }

    /// The subject of a watcher's states.
    pub(crate) fn state(&self, watcher: &str) -> String {
        format!("{ROOT}.{self}.state.{watcher}")
    }

    /// Where a watcher takes questions. It is outside the stream, which must not store them.
    pub(crate) fn questions(&self, watcher: &str) -> String {
        format!("ibwatch.ask.v1.{self}.{watcher}")
    }

    /// Every subject of one watcher.
    pub(crate) fn all_of(&self, watcher: &str) -> String {
        format!("{ROOT}.{self}.*.{watcher}")
    }

    pub(crate) fn list(subnets: &[Self]) -> String {
        let names: Vec<_> = subnets.iter().map(|subnet| subnet.0.as_str()).collect();
        names.join(", ")
    }
}

impl FromStr for Subnet {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        (is_token(name).then(|| Self(name.into()))).ok_or(Error::BadSubnet)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A watcher's name: its host's for people, and its journal's, within which `seq` has meaning.
pub(crate) fn watcher_name(host: &str, journal: &str) -> String {
    let part = |text: &str, most| -> String {
        let plain = text.chars().take_while(|c| *c != '.');
        plain.filter(|c| is_plain(*c)).take(most).collect()
    };
    format!("{}-{}", part(host, MAX_NAME - 9), part(journal, 8))
}

/// The watcher that a subject names.
pub(crate) fn watcher_in(subject: &str) -> Option<&str> {
    subject.rsplit('.').next().filter(|name| is_token(name))
}

fn is_token(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_plain)
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_would_change_the_meaning_of_a_subject_is_refused() {
        for name in ["", "a.b", "*", ">", "a b", "é", "a/b", &"x".repeat(65)] {
            assert!(name.parse::<Subnet>().is_err(), "{name}");
        }
        let subnet: Subnet = "rail_0-A".parse().unwrap();
        assert_eq!(Subnet::of_stream(&subnet.stream()), Some(subnet));
    }

    #[test]
    fn any_host_has_a_name_that_readers_accept() {
        assert_eq!(
            watcher_name("admin1.example.org", "0123456789abcdef"),
            "admin1-01234567"
        );
        for host in ["", "* >", &"h".repeat(300)] {
            assert!(is_token(&watcher_name(host, "0123456789abcdef")), "{host}");
        }
    }
}
