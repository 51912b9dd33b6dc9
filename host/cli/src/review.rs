//! What `incidents` and `flaps` share: a period of the journal, and notes on what is missing from it.

use std::time::SystemTime;

use ibwatch_client::Kind;
use ibwatch_daemon::{Behind, History, Query};
use ibwatch_lite::describe::{joined, local_time};
use ibwatch_lite::failure::{Failure, note};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::args::ReviewArgs;
use crate::error::Result;

pub(crate) struct Review {
    pub(crate) history: History,
    pub(crate) query: Query,
    pub(crate) simulated: bool,
    zone: TimeZone,
}

impl Review {
    pub(crate) fn open(args: &ReviewArgs) -> Result<Self> {
        let now = ZonedDateTime::now();
        let (since, until) = args.period.load(&now)?;
        let query = Query {
            since,
            until,
            targets: args.targets.load()?,
            kinds: Vec::new(),
        };
        let history = args.journal.load()?.history()?;
        let review = Self {
            simulated: history.is_simulated()?,
            history,
            query,
            zone: now.time_zone().clone(),
        };
        review.note_limits()?;
        Ok(review)
    }

    pub(crate) fn local(&self, time: SystemTime) -> String {
        local_time(&self.zone, time)
    }

    /// Why a running daemon cannot say what is wrong now, if it cannot.
    pub(crate) fn blindness(&self) -> Result<Option<String>> {
        let history = &self.history;
        // The journal's gaps are then out of date, and a note has said why.
        if history.unwatched_since()?.is_some() || history.behind()?.is_some() {
            return Ok(None);
        }
        let gaps = history.open_gaps()?;
        let gaps = gaps.iter().filter_map(|gap| {
            let Kind::Gap { cause, .. } = &gap.kind else {
                return None;
            };
            let (origin, since) = (&gap.origin, self.local(gap.time));
            Some(format!("{origin} is in a gap since {since} ({cause})"))
        });
        Ok(match joined(gaps, "; ") {
            gaps if !gaps.is_empty() => Some(gaps),
            _ => (!history.has_synced()?).then(|| "it has not yet synced with an SA".into()),
        })
    }

    /// Notes what the journal lacks, so that an empty list is not mistaken for a healthy fabric.
    fn note_limits(&self) -> Result<()> {
        let Self { history, query, .. } = self;
        if self.simulated {
            note("this journal is of a simulated fabric");
        }
        if let Some(oldest) = history
            .trimmed_before()?
            .filter(|oldest| query.since < Some(*oldest))
        {
            note(format_args!(
                "the journal no longer holds events from before {}",
                self.local(oldest)
            ));
        }
        let behind = history.behind()?;
        let behind = behind.filter(|behind| query.until.is_none_or(|until| behind.since < until));
        if let Some(behind) = behind {
            note_behind(behind, &self.local(behind.since));
        }
        if let Some(last) = history
            .unwatched_since()?
            .filter(|last| query.until.is_none_or(|until| *last < until))
        {
            note(format_args!(
                "no daemon is running, and nothing is known of the time since {}",
                self.local(last)
            ));
        } else if behind.is_none() && history.has_holes(query)? {
            note("events of this period may be missing; `ibwatch log --event gap` shows when");
        }
        for target in history.unmatched(&query.targets)? {
            Failure::cannot_tell(format!("no port in the journal matches '{target}'")).warn();
        }
        Ok(())
    }
}

/// `since` is the local time of `behind.since`.
pub(crate) fn note_behind(behind: Behind, since: &str) {
    let what = match behind.events {
        Some(1) => "1 event could not be stored".into(),
        Some(count) => format!("{count} events could not be stored"),
        None => "its daemon has not written to it".to_string(),
    };
    note(format_args!(
        "the journal is behind: {what} since {since}; look at its disk and at the daemon's log"
    ));
}

/// A time in the format of the events' JSON.
pub(crate) fn stamp(time: SystemTime) -> String {
    format!("{:.6}", Timestamp::try_from(time).unwrap_or_default())
}
