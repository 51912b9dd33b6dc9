//! The cables to replace, for `ibwatch flaps`: those that flap, have errors, or run below their rate.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ibwatch_client::event::{Cable, CableEnd, ErrorCounts, ProblemKind, Rate};
use ibwatch_client::{Guid, Kind, Roster};
use ibwatch_insight::Flap;
use serde::{Deserialize, Serialize};

use super::events::{History, Query};
use crate::error::{Error, Result};
use crate::survey;

type Ends = [(Guid, u8); 2];

/// What the journal has against one cable.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CableRecord {
    /// The cable, and how often it went down in the period, which may be never.
    pub flap: Flap,
    /// How far its error counters rose in the period, at both ends together.
    pub errors: ErrorCounts,
    /// What it was last known to run at. `None` while it is down.
    pub rate: Option<Rate>,
    /// What it should run at, if it is degraded.
    pub expected_rate: Option<Rate>,
}

/// A cable's last known rate, as the socket carries it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RateRow {
    #[serde(flatten)]
    pub(crate) cable: Cable,
    rate: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expected_rate: Option<String>,
}

/// Every cable whose rate is known.
pub(super) fn rate_rows(roster: &Roster) -> impl Iterator<Item = RateRow> {
    let degraded = roster
        .problems()
        .filter(|it| it.kind == ProblemKind::Degraded);
    let expected = degraded.filter_map(|it| Some((it.cable.as_ref()?.ends(), it.expected_rate?)));
    let expected: BTreeMap<_, _> = expected.collect();
    survey::last_known_cable_rows(roster).filter_map(move |(cable, _, rates)| {
        Some(RateRow {
            rate: rates.active?.to_string(),
            expected_rate: expected.get(&cable.ends()).map(Rate::to_string),
            cable,
        })
    })
}

/// Two independent sums of the same rises, for each end. The journal may lack some readings, and
/// `cable_errors` has only what crossed a threshold, so the larger counts.
#[derive(Default)]
struct Rises {
    read: [ErrorCounts; 2],
    reported: [ErrorCounts; 2],
}

impl Rises {
    fn total(&self) -> ErrorCounts {
        let mut total = ErrorCounts::default();
        for (mut read, reported) in self.read.into_iter().zip(self.reported) {
            for (counter, count) in reported.nonzero() {
                read[counter] = read[counter].max(count);
            }
            add(&mut total, &read);
        }
        total
    }

    fn has_crossed_threshold(&self) -> bool {
        self.reported.iter().any(|counts| !counts.is_zero())
    }
}

fn add(sum: &mut ErrorCounts, more: &ErrorCounts) {
    for (counter, count) in more.nonzero() {
        sum[counter] = sum[counter].saturating_add(count);
    }
}

impl History {
    /// The cables of [`flaps`](Self::flaps), then the others whose errors crossed a threshold in the
    /// period, worst first, and then the others that are degraded now.
    #[doc(hidden)]
    pub fn cable_records(&self, query: &Query) -> Result<Vec<CableRecord>> {
        let mut flaps = self.flaps(query)?;
        let rises = self.rises(query)?;
        let rates = self.backend.rates()?.into_iter();
        let rates: BTreeMap<_, _> = rates.map(|row| (row.cable.ends(), row)).collect();

        let erroring = rises.iter().filter(|(_, it)| it.has_crossed_threshold());
        let degraded = rates.iter().filter(|(_, row)| row.expected_rate.is_some());
        let degraded = degraded.map(|(ends, _)| *ends);
        let mut others: BTreeSet<_> = erroring.map(|(ends, _)| *ends).chain(degraded).collect();
        for flap in &flaps {
            others.remove(&flap.cable.ends());
        }
        let guids = self.guids(&query.targets)?;
        others.retain(|ends| {
            query.targets.is_empty() || ends.iter().any(|end| guids.contains(&end.0))
        });
        let flapping = flaps.len();
        if !others.is_empty() {
            let (survey, doubt) = (self.backend.survey()?, self.gap_doubt(query)?);
            flaps.extend(others.into_iter().map(|ends| {
                let mut cable = Cable::new(ends[0], ends[1]);
                [cable.switch_name, cable.peer_name] =
                    ends.map(|(guid, _)| survey.port(guid)?.name.clone());
                Flap {
                    cable,
                    count: 0,
                    doubts: doubt.into_iter().collect(),
                    last: None,
                }
            }));
        }

        let record = |flap: Flap| {
            let ends = flap.cable.ends();
            let row = rates.get(&ends);
            CableRecord {
                errors: rises.get(&ends).map(Rises::total).unwrap_or_default(),
                rate: row.and_then(|row| row.rate.parse().ok()),
                expected_rate: row.and_then(|row| row.expected_rate.as_ref()?.parse().ok()),
                flap,
            }
        };
        let mut records: Vec<_> = flaps.into_iter().map(record).collect();
        records[flapping..].sort_by_key(|it| Reverse(it.errors.nonzero().map(|it| it.1).max()));
        Ok(records)
    }

    fn rises(&self, query: &Query) -> Result<BTreeMap<Ends, Rises>> {
        let query = Query {
            since: query.since,
            until: query.until,
            kinds: ["cable_counters", "cable_errors"].map(String::from).into(),
            ..Query::default()
        };
        let mut all: BTreeMap<_, Rises> = BTreeMap::new();
        let index = |end: &CableEnd| usize::from(*end == CableEnd::Peer);
        self.read(&query, 0, |event| {
            match &event.kind {
                Kind::CableCounters(it) if !it.rise.is_zero() => {
                    let rises = all.entry(it.cable.ends()).or_default();
                    add(&mut rises.read[index(&it.end)], &it.rise);
                }
                Kind::CableErrors(it) => {
                    let rises = all.entry(it.cable.ends()).or_default();
                    add(&mut rises.reported[index(&it.end)], &it.counters);
                }
                _ => {}
            }
            Ok::<_, Error>(())
        })?;
        Ok(all)
    }
}
