//! The reads of a journal on which all queries of the history are built.

use super::protocol::{Filter, NotStored, Summary};
use crate::error::{Error, Result};
use crate::journal::{Journal, Line, Page, note};
use crate::state_dir::Hole;

/// How many sequence numbers are searched before the index of times is consulted again. A clock
/// that was wrong leaves a few events of a period far from the others.
const FIRST_STRIDE: u64 = 4096;

/// `hole` gives the journal's hole, from the number of its last event.
pub(super) fn summary(
    journal: &Journal,
    hole: impl FnOnce(u64) -> Option<Hole>,
) -> Result<Summary> {
    let oldest = match journal.expired()? {
        0 => None,
        expired => journal.first_after(expired)?,
    };
    let last_seq = journal.last_seq()?;
    Ok(Summary {
        last_seq,
        simulated: journal.note(note::SIMULATED)?.unwrap_or(false),
        trimmed_before_us: oldest.map(|(_, time)| time),
        has_spans: journal.is_current()?,
        not_stored: hole(last_seq).map(|hole| NotStored {
            count: hole.events,
            since_us: hole.since_us,
        }),
    })
}

/// The sequence numbers and the times of `filter`.
pub(super) fn page_of(filter: &Filter) -> Page {
    let mut page = Page::between(filter.after, filter.through);
    page.times.0 = filter.since_us.unwrap_or(i64::MIN);
    page.times.1 = filter.until_us.unwrap_or(i64::MAX);
    page
}

/// Gives `take` the events of `filter` in order, until it returns `false`.
pub(super) fn scan<E: From<Error>>(
    journal: &Journal,
    filter: &Filter,
    mut take: impl FnMut(Line) -> Result<bool, E>,
) -> Result<(), E> {
    let (mut rest, mut stride) = (page_of(filter), FIRST_STRIDE);
    while let Some(first) = journal.first_of(rest)? {
        let page = Page {
            after: first - 1,
            through: rest.through.min(first.saturating_add(stride)),
            ..rest
        };
        if !scan_page(journal, filter, page, &mut take)? {
            break;
        }
        (rest.after, stride) = (page.through, stride.saturating_mul(4));
    }
    Ok(())
}

/// Returns whether `take` wants more.
fn scan_page<E: From<Error>>(
    journal: &Journal,
    filter: &Filter,
    mut page: Page,
    mut take: impl FnMut(Line) -> Result<bool, E>,
) -> Result<bool, E> {
    if filter.guids.is_empty() && filter.kinds.is_empty() {
        loop {
            let lines = journal.events(page)?;
            let Some(last) = lines.last() else {
                return Ok(true);
            };
            page.after = last.seq;
            for line in lines {
                if !take(line)? {
                    return Ok(false);
                }
            }
        }
    }
    let guids = filter.guids.iter().map(|guid| guid.0);
    for seq in journal.look_up(guids, &filter.kinds, page)? {
        if let Some(line) = journal.event(seq, page)?
            && !take(line)?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
