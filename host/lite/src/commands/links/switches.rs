//! The labels of switches, and the order in which people expect them.

use ibwatch_client::{Guid, compact};
use ibwatch_insight::{Health, Rail, Survey, switch_label};

/// The label of an end port. `name` is for one that only the plan has.
pub(super) fn label(survey: &Survey, guid: Guid, name: Option<&str>) -> String {
    match (survey.port(guid), name) {
        (Some(port), _) => port.label(),
        (None, Some(name)) if Rail::of(name).is_some() => name.into(),
        (None, _) => guid.to_string(),
    }
}

/// Every switch of the fabric or of a missing cable, with its label, by label.
/// `leaf2` comes before `leaf10`.
pub(super) struct Switches {
    pub(super) labels: Vec<String>,
    /// By GUID, each with its index in `labels`.
    ranks: Vec<(Guid, usize)>,
}

impl Switches {
    pub(super) fn of(health: &Health) -> Self {
        let switches = health.survey().ports().filter(|port| port.is_switch);
        let mut switches: Vec<_> = switches.map(|port| (port.guid, port.label())).collect();
        for link in health.missing_links() {
            let cable = &link.cable;
            let ends = [
                (cable.switch_guid, &cable.switch_name),
                (cable.peer_guid, &cable.peer_name),
            ];
            for &(guid, name) in &ends[..=usize::from(link.is_between_switches)] {
                if let Err(at) = switches.binary_search_by_key(&guid, |switch| switch.0) {
                    let label = name.as_deref().and_then(switch_label);
                    switches.insert(at, (guid, label.unwrap_or_else(|| guid.to_string())));
                }
            }
        }
        let keys = switches.iter().map(|(_, label)| natural_key(label));
        let mut order: Vec<_> = keys.zip(0..).collect();
        compact::sort_by(&mut order, Ord::cmp);

        let mut ranks: Vec<_> = switches.iter().map(|(guid, _)| (*guid, 0)).collect();
        let mut labels = Vec::new();
        for (rank, (key, at)) in order.iter().enumerate() {
            let (guid, label) = &switches[*at];
            let neighbours = [rank.wrapping_sub(1), rank + 1].map(|rank| order.get(rank));
            labels.push(
                match neighbours.into_iter().flatten().any(|it| it.0 == *key) {
                    true => format!("{label} {guid}"),
                    false => label.clone(),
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
