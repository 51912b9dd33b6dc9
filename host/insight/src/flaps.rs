//! Counts how often each cable has gone down, leaving out reboots and dead switches.

mod outages;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use ibwatch_client::compact::{self, CollectTree};
use ibwatch_client::event::Cable;
use ibwatch_client::{Event, Guid, Kind, State};

use crate::survey::Ends;
use crate::{SWEEP_TIME, Survey};
use outages::{Outage, UnrelatedOutages};

/// The most records that a live watch keeps. Beyond it the oldest are dropped, which can only lower
/// a count.
const MAX_RECORDS: usize = 65_536;

/// When a cable counts as flapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    /// How often it must have gone down; zero for never.
    pub count: u32,
    /// Within how long.
    pub window: Duration,
}

impl Threshold {
    /// The start of the window that ends at `now`.
    fn start(self, now: SystemTime) -> SystemTime {
        let start = now.checked_sub(self.window);
        start.unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

impl Default for Threshold {
    fn default() -> Self {
        Self {
            count: 5,
            window: Duration::from_secs(3600),
        }
    }
}

/// Why a count is only a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The switch's counter is at 255, and counts no more.
    CounterStuck,
    /// Something else has reset the counter.
    CounterReset,
    /// For a part of the time, nobody was watching.
    Gap,
}

impl Doubt {
    /// The word that stands for it in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CounterStuck => "counter_stuck",
            Self::CounterReset => "counter_reset",
            Self::Gap => "gap",
        }
    }
}

/// One cable's failures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flap {
    /// The cable.
    pub cable: Cable,
    /// How often it went down.
    pub count: u32,
    /// Why it may have been more often.
    pub doubts: BTreeSet<Doubt>,
    /// When it last went down.
    pub last: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug)]
enum Record {
    Died(Guid),
    Returned(Guid),
    Down(Ends),
    Bounced {
        ends: Ends,
        count: u8,
        was_reset: bool,
    },
    Gap,
}

/// Three independent counts of the same failures. Each can miss some and none overcounts, so the
/// largest is used.
#[derive(Default)]
struct Tally {
    port_deaths: u32,
    cable_downs: u32,
    counter_rise: u32,
    was_reset: bool,
    last: Option<SystemTime>,
}

/// The failures of links, gathered from events.
#[derive(Debug, Default)]
pub struct Flaps {
    records: VecDeque<(SystemTime, Record)>,
    stuck: BTreeSet<Ends>,
    flapping: BTreeSet<Ends>,
}

impl Flaps {
    /// The kinds of event that [`observe`](Self::observe) reads.
    pub const KINDS: [&str; 6] = [
        "port_down",
        "port_up",
        "cable_down",
        "cable_bounced",
        "flapping",
        "gap",
    ];
    /// How far before a period its events must begin, to classify the outages at its start.
    pub const LOOK_BACK: Duration = Duration::from_secs(3600);
    /// How far after a period its events must end, to classify the outages at its end.
    pub const LOOK_AHEAD: Duration = SWEEP_TIME;

    /// Records an event.
    pub fn observe(&mut self, event: &Event) {
        let record = match &event.kind {
            Kind::PortDown(change) => Record::Died(change.peer.guid),
            Kind::PortUp(change) => Record::Returned(change.peer.guid),
            Kind::CableDown(cable) => Record::Down(cable.ends()),
            &Kind::CableBounced {
                ref cable,
                count,
                at_least,
                counter,
                ..
            } => {
                let ends = cable.ends();
                match counter {
                    u8::MAX => _ = self.stuck.insert(ends),
                    _ if at_least => _ = self.stuck.remove(&ends),
                    _ => {}
                }
                Record::Bounced {
                    ends,
                    count,
                    was_reset: at_least && counter != u8::MAX,
                }
            }
            Kind::Flapping { cable, .. } => {
                self.flapping.insert(cable.ends());
                return;
            }
            Kind::Gap { .. } => Record::Gap,
            _ => return,
        };
        self.records.push_back((event.time, record));
    }

    /// The cables that have gone down since `since`, the worst first, and then those whose
    /// counters are stuck. `now` is when the events end.
    pub fn rank(&self, survey: &Survey, since: SystemTime, now: SystemTime) -> Vec<Flap> {
        self.rank_until(survey, since, None, now)
    }

    /// Like [`rank`](Self::rank), but events after `until` only help to classify the earlier ones.
    pub fn rank_until(
        &self,
        survey: &Survey,
        since: SystemTime,
        until: Option<SystemTime>,
        now: SystemTime,
    ) -> Vec<Flap> {
        let unrelated = UnrelatedOutages::find(&self.outages(), survey, now);
        self.count(survey, since, until, &unrelated)
    }

    fn count(
        &self,
        survey: &Survey,
        since: SystemTime,
        until: Option<SystemTime>,
        unrelated: &UnrelatedOutages,
    ) -> Vec<Flap> {
        let cable_of = |guid| Some(survey.ends(survey.link_of(survey.port(guid)?)?));
        // An aggregation node is inside its switch, and has no cable.
        let is_internal = |ends: &Ends| {
            let peer = survey.port(ends[1].0);
            peer.is_some_and(|peer| peer.is_aggregation_node)
        };
        let is_in_period = |time| since <= time && until.is_none_or(|until| time <= until);

        let mut tallies: BTreeMap<_, _> = self
            .stuck
            .iter()
            .filter(|ends| !is_internal(ends))
            .map(|ends| (*ends, Tally::default()))
            .collect_tree();
        let mut had_gap = false;
        for &(time, record) in self.records.iter().filter(|(time, _)| is_in_period(*time)) {
            had_gap |= matches!(record, Record::Gap);
            let ends = match record {
                Record::Died(guid) => cable_of(guid),
                Record::Down(ends) | Record::Bounced { ends, .. } => Some(ends),
                Record::Returned(_) | Record::Gap => None,
            };
            let Some(ends) = ends.filter(|ends| !is_internal(ends) && !unrelated.cover(ends, time))
            else {
                continue;
            };
            let tally = tallies.entry(ends).or_default();
            match record {
                Record::Bounced {
                    count, was_reset, ..
                } => {
                    tally.counter_rise += u32::from(count);
                    tally.was_reset |= was_reset;
                    if count == 0 {
                        continue;
                    }
                }
                Record::Died(_) => tally.port_deaths += 1,
                _ => tally.cable_downs += 1,
            }
            tally.last = Some(time);
        }

        let flap = |(ends, tally): (Ends, Tally)| {
            let count = tally
                .counter_rise
                .max(tally.port_deaths)
                .max(tally.cable_downs);
            let is_stuck = self.stuck.contains(&ends);
            let doubts = [
                (is_stuck, Doubt::CounterStuck),
                (tally.was_reset, Doubt::CounterReset),
                (had_gap, Doubt::Gap),
            ];
            let mut cable = Cable::new(ends[0], ends[1]);
            [cable.switch_name, cable.peer_name] =
                ends.map(|(guid, _)| survey.ports[survey.find(guid)?].name.clone());
            (count > 0 || is_stuck).then(|| Flap {
                cable,
                count,
                doubts: doubts
                    .into_iter()
                    .filter_map(|(holds, doubt)| holds.then_some(doubt))
                    .collect_tree(),
                last: tally.last,
            })
        };
        let mut flaps: Vec<_> = tallies.into_iter().filter_map(flap).collect();
        compact::sort_by_key(&mut flaps, |flap| Reverse((flap.count, flap.last)));
        flaps
    }

    /// Drops what a count over `window` no longer needs.
    pub(crate) fn trim(&mut self, now: SystemTime, window: Duration) {
        let is_old = |(time, _): &(SystemTime, Record)| *time + window + Self::LOOK_BACK < now;
        while self.records.len() >= MAX_RECORDS || self.records.front().is_some_and(is_old) {
            self.records.pop_front();
        }
        while self.stuck.len() > MAX_RECORDS {
            self.stuck.pop_first();
        }
    }

    /// Takes a cable for one that has been reported as flapping.
    pub(crate) fn resume_flapping(&mut self, ends: Ends) {
        self.flapping.insert(ends);
    }

    /// The cables that have been reported as flapping, and are still at the threshold.
    pub(crate) fn review(
        &mut self,
        survey: &Survey,
        now: SystemTime,
        threshold: Threshold,
    ) -> &BTreeSet<Ends> {
        if !self.flapping.is_empty() {
            // Every failure counts here, or one that is too recent to classify would lower a count
            // for a moment, and its cable would be reported again.
            let unrelated = UnrelatedOutages::default();
            let all = self.count(survey, threshold.start(now), None, &unrelated);
            let has_reached = |flap: &Flap| threshold.count > 0 && flap.count >= threshold.count;
            let all = all.into_iter().filter(has_reached);
            let still = all.map(|flap| flap.cable.ends());
            self.flapping = still.filter(|it| self.flapping.contains(it)).collect_tree();
        }
        &self.flapping
    }

    /// A `flapping` for each cable that has reached the threshold since it was last below it, and
    /// whether another cable must be looked at again after [`SWEEP_TIME`].
    pub(crate) fn newly_flapping(
        &mut self,
        survey: &Survey,
        now: SystemTime,
        threshold: Threshold,
    ) -> (Vec<Kind>, bool) {
        if threshold.count == 0 {
            return (Vec::new(), false);
        }
        let since = threshold.start(now);
        let has_reached = |flap: &Flap| flap.count >= threshold.count;
        self.review(survey, now, threshold);
        // The death of a switch at the cable's end may yet be reported, and explain the last failure.
        let must_wait = |flap: &Flap| {
            let link = survey.link_between(&flap.cable.ends());
            flap.count == threshold.count
                && link.is_some_and(|link| link.state != State::Up)
                && flap.last.is_some_and(|last| now < last + SWEEP_TIME)
        };
        let mut flaps = self.rank(survey, since, now);
        flaps.retain(|flap| has_reached(flap) && !self.flapping.contains(&flap.cable.ends()));
        let (waiting, flaps): (Vec<_>, Vec<_>) = flaps.into_iter().partition(must_wait);
        self.flapping
            .extend(flaps.iter().map(|flap| flap.cable.ends()));
        let event = |flap: Flap| {
            let at_least = !flap.doubts.is_empty();
            Kind::flapping(flap.cable, flap.count, at_least, threshold.window)
        };
        (flaps.into_iter().map(event).collect(), !waiting.is_empty())
    }

    fn outages(&self) -> HashMap<Guid, Vec<Outage>> {
        let mut outages: HashMap<_, Vec<Outage>> = HashMap::new();
        for &(time, record) in &self.records {
            let (Record::Died(guid) | Record::Returned(guid)) = record else {
                continue;
            };
            let list = outages.entry(guid).or_insert_with(|| Vec::with_capacity(1));
            match (record, list.last_mut()) {
                (Record::Returned(_), Some((_, end))) => _ = end.get_or_insert(time),
                // It died before the first record.
                (Record::Returned(_), None) => list.push((SystemTime::UNIX_EPOCH, Some(time))),
                // A second local port has reported the same death.
                (_, Some((_, None))) => {}
                _ => list.push((time, None)),
            }
        }
        outages
    }
}
