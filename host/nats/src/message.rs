//! The messages, which are a released format: fields may be added, and readers ignore new ones.

use std::time::Duration;

use ibwatch_client::{Event, Node, Origin, Text};
use serde::{Deserialize, Serialize};

/// The least time between two pulses of one watcher, and the usual one.
pub(crate) const PULSE_EVERY: Duration = Duration::from_secs(1);

/// A message on `events`: a stretch of one watcher's journal, which may be empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch<E = Event> {
    /// The `seq` of the batch before. If it is not, events are missing.
    pub(crate) after: u64,
    /// Where the journal stands after this batch.
    pub(crate) seq: u64,
    pub(crate) events: Vec<E>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pulse: Option<Pulse>,
}

/// A watcher's word that it is alive, and has published all that it knew a moment ago.
///
/// It writes each one only after the server has stored the one before. That orders the watchers'
/// knowledge by the stream alone, with no clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pulse {
    /// Whether its roster agrees with the SA.
    pub(crate) synced: bool,
    /// The place in the stream of its newest state, if it has one that readers may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) state_at: Option<u64>,
    /// Whether the SA shows it every port, so that one which it lacks is down.
    #[serde(default)]
    pub(crate) full_member: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) simulated: bool,
    /// Why it is not synced, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trouble: Option<Text>,
}

/// A message on `state`: some of the ports as they stood at `seq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part<P = Node> {
    pub(crate) seq: u64,
    /// From 1 to `parts`.
    pub(crate) part: usize,
    pub(crate) parts: usize,
    #[serde(flatten)]
    pub(crate) origin: Origin,
    pub(crate) synced: bool,
    /// The watcher's last `subscribed`, unless a gap has opened since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) subscribed: Option<Event>,
    pub(crate) ports: Vec<P>,
}

/// Divides items into runs whose JSON takes at most `room` bytes. A larger item is alone in its run.
pub(crate) fn runs<T>(mut items: &[T], room: usize, size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut runs = Vec::new();
    while !items.is_empty() {
        let mut used = 0;
        let fits = |item: &&T| {
            used += size(item) + ",".len();
            used <= room
        };
        let (run, rest) = items.split_at(items.iter().take_while(fits).count().max(1));
        runs.push(run);
        items = rest;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_keep_every_item_in_order_and_within_the_room() {
        let sizes = [4, 4, 4, 20, 1, 7, 9];
        let expected: [&[usize]; 5] = [&[4, 4], &[4], &[20], &[1, 7], &[9]];
        assert_eq!(runs(&sizes, 10, |size| *size), expected);
    }

    #[test]
    fn the_messages_of_the_manual_are_read_and_written_back_the_same() {
        let manual = include_str!("../../../docs/cluster.md");
        let examples = |start| manual.lines().filter(move |line| line.starts_with(start));
        let batches = examples(r#"{"after""#).map(|line| {
            let batch: Batch = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&batch).unwrap(), line);
        });
        let parts = examples(r#"{"seq""#).map(|line| {
            let part: Part = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&part).unwrap(), line);
        });
        assert_eq!((batches.count(), parts.count()), (2, 1));
    }

    #[test]
    fn fields_of_a_newer_version_are_ignored() {
        let json = r#"{"after":1,"seq":1,"events":[],"new":[1],"pulse":{"synced":true,"new":{}}}"#;
        let batch: Batch = serde_json::from_str(json).unwrap();
        assert!(batch.pulse.unwrap().synced);
    }
}
