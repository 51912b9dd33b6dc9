//! The daemon's end of the `history` request. The work and the size of each answer are bounded.

use super::cables::rate_rows;
use super::local;
use super::protocol::{Answer, Filter, Request};
use crate::error::{Error, Result};
use crate::journal::{Journal, Line};
use crate::snapshot::Published;
use crate::survey;

/// The most events, aliases, ports or cables in a page.
const MAX_ITEMS: usize = 4096;
/// The most incidents in a page. Each can list 500 ports and 500 hosts.
const MAX_INCIDENTS: usize = 32;
/// A page of events or spans ends once it has this many bytes.
const MAX_BYTES: usize = 1 << 20;
/// How many sequence numbers are searched for one page of events.
const WINDOW: u64 = 65_536;

/// Returns the events to send first, and the reply.
pub(crate) fn answer(
    request: Request,
    journal: &Journal,
    published: &Published,
) -> Result<(Vec<Line>, Answer)> {
    let roster = || published.get().roster;
    let answer = match request {
        Request::Events(filter) => return events(journal, filter),
        Request::Summary => {
            let hole = |_| published.read(|now| now.counts.hole);
            Answer::Summary(local::summary(journal, hole)?)
        }
        Request::Spans(filter) => {
            let (mut spans, mut bytes) = (journal.spans(filter)?, 0);
            spans.retain(|span| {
                let has_room = bytes < MAX_BYTES;
                if has_room {
                    bytes += serde_json::to_vec(span).map_or(0, |json| json.len());
                }
                has_room
            });
            Answer::Spans { spans }
        }
        Request::Aliases { after } => Answer::Aliases {
            aliases: journal.aliases(after.as_ref(), MAX_ITEMS as u32)?,
        },
        Request::Ports { after } => {
            let (roster, after) = (roster(), after.map(|guid| guid.0));
            let ports = page(survey::last_known_ports(&roster), after, |node| {
                node.peer.guid
            });
            Answer::Ports { ports }
        }
        Request::Cables { after } => {
            let (roster, after) = (roster(), after.map(|cable| cable.ends()));
            let cables = page(survey::last_known_cables(&roster), after, |(cable, _)| {
                cable.ends()
            });
            Answer::Cables { cables }
        }
        Request::Rates { after } => {
            let (roster, after) = (roster(), after.map(|cable| cable.ends()));
            let rates = page(rate_rows(&roster), after, |row| row.cable.ends());
            Answer::Rates { rates }
        }
        Request::Incidents { after } => {
            let roster = roster();
            let later = roster.incidents().filter(|open| Some(open.id) > after);
            let incidents = later.take(MAX_INCIDENTS).cloned().collect();
            Answer::Incidents { incidents }
        }
    };
    Ok((Vec::new(), answer))
}

fn events(journal: &Journal, mut filter: Filter) -> Result<(Vec<Line>, Answer)> {
    if let Some(first) = journal.first_of(local::page_of(&filter))? {
        filter.after = first - 1;
        filter.through = filter.through.min(first.saturating_add(WINDOW - 1));
    }
    let (mut lines, mut bytes, mut through) = (Vec::new(), 0, filter.through);
    local::scan(journal, &filter, |line| {
        bytes += line.json.len();
        let is_full = bytes >= MAX_BYTES || lines.len() + 1 == MAX_ITEMS;
        if is_full {
            through = line.seq;
        }
        lines.push(line);
        Ok::<_, Error>(!is_full)
    })?;
    Ok((lines, Answer::Events { through }))
}

/// The items with the lowest keys above `after`, in order.
fn page<T, K: Ord>(items: impl Iterator<Item = T>, after: Option<K>, key: fn(&T) -> K) -> Vec<T> {
    let mut lowest = std::collections::BTreeMap::new();
    for item in items.filter(|item| Some(key(item)) > after) {
        lowest.insert(key(&item), item);
        if lowest.len() > MAX_ITEMS {
            lowest.pop_last();
        }
    }
    lowest.into_values().collect()
}
