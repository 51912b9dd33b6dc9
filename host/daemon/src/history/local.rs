//! The reads of a journal on which all queries of the history are built.

use super::protocol::{Filter, NotStored, Summary};
use crate::error::{Error, Result};
use crate::journal::{Journal, Line, Page, note};
use crate::state_dir::Hole;

/// How many sequence numbers are searched before the index of times is consulted again. A clock
/// that was wrong leaves a few events of a period far from the others.
const FIRST_STRIDE: u64 = 4096;
/// A period with at most this many events is read run by run, however they are scattered.
const SMALL_PERIOD: usize = 16_384;
/// Events at most this far apart belong to one run.
const MAX_RUN_GAP: u64 = 64;
/// Each run takes one query for each port and kind of the filter.
const MAX_RUN_QUERIES: usize = 100_000;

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
        has_rates: true,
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
    if let Some(runs) = runs_of(journal, filter)? {
        for page in runs {
            if !scan_page(journal, filter, page, &mut take)? {
                break;
            }
        }
        return Ok(());
    }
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

/// The stretches of the journal that hold the filter's period, if they are few and short.
fn runs_of(journal: &Journal, filter: &Filter) -> Result<Option<Vec<Page>>> {
    let whole = page_of(filter);
    // The index of times cannot narrow a search that is short already, as those of `--follow` are.
    if filter.since_us.is_none() || whole.through.saturating_sub(whole.after) <= FIRST_STRIDE {
        return Ok(None);
    }
    let Some(numbers) = journal.numbers_by_time(whole, SMALL_PERIOD)? else {
        return Ok(None);
    };
    let runs = numbers.chunk_by(|a, b| b - a <= MAX_RUN_GAP);
    let runs: Vec<_> = runs
        .map(|run| Page {
            after: run[0] - 1,
            through: run[run.len() - 1],
            ..whole
        })
        .collect();
    let queries = runs.len() * (filter.guids.len() + filter.kinds.len());
    Ok((queries <= MAX_RUN_QUERIES).then_some(runs))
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
