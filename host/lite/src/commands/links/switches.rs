//! The labels of switches, and the order in which people expect them.

use ibwatch_client::{Guid, compact};
use ibwatch_insight::Survey;

/// The label of a port or switch.
pub(super) fn label(survey: &Survey, guid: Guid) -> String {
    survey
        .port(guid)
        .map_or_else(|| guid.to_string(), |port| port.label())
}

/// Every switch with its label, by label. `leaf2` comes before `leaf10`.
pub(super) struct Switches {
    pub(super) labels: Vec<String>,
    /// By GUID, each with its index in `labels`.
    ranks: Vec<(Guid, usize)>,
}

impl Switches {
    pub(super) fn of(survey: &Survey) -> Self {
        let switches: Vec<_> = survey.ports().filter(|port| port.is_switch).collect();
        let keys = switches.iter().map(|port| natural_key(&port.label()));
        let mut order: Vec<_> = keys.zip(0..).collect();
        compact::sort_by(&mut order, Ord::cmp);

        let mut ranks: Vec<_> = switches.iter().map(|port| (port.guid, 0)).collect();
        let mut labels = Vec::new();
        for (rank, (key, at)) in order.iter().enumerate() {
            let port = switches[*at];
            let neighbours = [rank.wrapping_sub(1), rank + 1].map(|rank| order.get(rank));
            labels.push(
                match neighbours.into_iter().flatten().any(|it| it.0 == *key) {
                    true => format!("{} {}", port.label(), port.guid),
                    false => port.label(),
                },
            );
            ranks[*at].1 = rank;
        }
        Self { labels, ranks }
    }

    /// A switch's index in `labels`.
    pub(super) fn rank(&self, guid: Guid) -> Option<usize> {
        let at = self.ranks.binary_search_by_key(&guid, |switch| switch.0);
        Some(self.ranks[at.ok()?].1)
    }
}

/// `label` with the length of each number before it, unless it is a GUID.
fn natural_key(label: &str) -> String {
    if label.starts_with("0x") {
        return label.into();
    }
    let (mut key, mut rest) = (String::new(), label);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (text, number) = rest.split_at(start);
        let digits = number.bytes().take_while(u8::is_ascii_digit).count();
        key += &format!("{text}{digits:03}{}", &number[..digits]);
        rest = &number[digits..];
    }
    key + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_labels_sort_by_their_value() {
        let sorted = [
            "0x0a",
            "0x10",
            "leaf2",
            "leaf10",
            "r2-leaf10",
            "r10-leaf2",
            "spine",
        ];
        assert!(sorted.map(natural_key).is_sorted());
    }
}
