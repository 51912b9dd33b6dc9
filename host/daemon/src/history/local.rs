//! The reads of a journal on which all queries of the history are built.

use std::collections::BTreeSet;

use super::protocol::{Filter, Summary};
use crate::error::{Error, Result};
use crate::journal::{Journal, Line, Page, note};

pub(super) fn summary(journal: &Journal) -> Result<Summary> {
    let oldest = match journal.expired()? {
        0 => None,
        expired => journal.first_after(expired)?,
    };
    Ok(Summary {
        last_seq: journal.last_seq()?,
        simulated: journal.note(note::SIMULATED)?.unwrap_or(false),
        trimmed_before_us: oldest.map(|(_, time)| time),
    })
}

/// Gives `take` the events of `filter` in order, until it returns `false`.
pub(super) fn scan<E: From<Error>>(
    journal: &Journal,
    filter: &Filter,
    mut take: impl FnMut(Line) -> Result<bool, E>,
) -> Result<(), E> {
    let mut page = Page::between(filter.after, filter.through);
    page.times.0 = filter.since_us.unwrap_or(i64::MIN);
    page.times.1 = filter.until_us.unwrap_or(i64::MAX);
    if filter.guids.is_empty() && filter.kinds.is_empty() {
        loop {
            let lines = journal.events(page)?;
            let Some(last) = lines.last() else {
                return Ok(());
            };
            page.after = last.seq;
            for line in lines {
                if !take(line)? {
                    return Ok(());
                }
            }
        }
    }
    for seq in look_up(journal, filter, page)? {
        if let Some(line) = journal.event(seq, page)?
            && !take(line)?
        {
            break;
        }
    }
    Ok(())
}

/// The sequence numbers that the indexes give for the filter's ports and kinds.
fn look_up(journal: &Journal, filter: &Filter, page: Page) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    for guid in BTreeSet::from_iter(filter.guids.iter().map(|guid| guid.0)) {
        found.extend(journal.about(guid, page)?);
    }
    for kind in BTreeSet::from_iter(&filter.kinds) {
        found.extend(journal.of_kind(kind, page)?);
    }
    found.sort_unstable();
    found.dedup();
    Ok(found)
}
