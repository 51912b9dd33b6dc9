//! Counts how often each cable has gone down, leaving out reboots and dead switches.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use ibwatch_client::event::Cable;
use ibwatch_client::{Event, Guid, Kind, State};

use crate::Survey;

/// The time that separates a reboot from a bounce: no machine reboots faster, and a link that only
/// bounces is back sooner. The ports of a rebooting host go down within this time of each other,
/// and the last events that the reboot causes come within this time of its end.
const REBOOT_TIME: Duration = Duration::from_secs(30);
/// How long before a node's `port_down` its cables may be reported down.
const CABLE_LEAD_TIME: Duration = Duration::from_secs(10);
/// The most records that a live watch keeps. Beyond it the oldest are dropped, which can only lower
/// a count.
const MAX_RECORDS: usize = 65_536;

type Ends = [(Guid, u8); 2];
/// From a node's death to its return, if it has returned.
type Outage = (SystemTime, Option<SystemTime>);

/// When a cable counts as flapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    /// How often it must have gone down; zero for never.
    pub count: u32,
    /// Within how long.
    pub window: Duration,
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
        let outages = self.outages();
        let unrelated = unrelated_outages(&outages, survey, now);
        let is_in_unrelated_outage = |ends: &Ends, time: SystemTime| {
            ends.iter()
                .filter_map(|(guid, _)| unrelated.get(guid))
                .any(|list| {
                    let begun = list.partition_point(|(start, _)| *start <= time + CABLE_LEAD_TIME);
                    list[..begun]
                        .last()
                        .is_some_and(|(_, end)| end.is_none_or(|end| time <= end + REBOOT_TIME))
                })
        };
        let cable_of = |guid| {
            Some(
                survey
                    .cable(survey.link_of(&survey.ports[survey.find(guid)?])?)
                    .ends(),
            )
        };

        let mut tallies: BTreeMap<_, _> = self
            .stuck
            .iter()
            .map(|ends| (*ends, Tally::default()))
            .collect();
        let mut had_gap = false;
        for &(time, record) in self.records.iter().filter(|(time, _)| *time >= since) {
            had_gap |= matches!(record, Record::Gap);
            let ends = match record {
                Record::Died(guid) => cable_of(guid),
                Record::Down(ends) | Record::Bounced { ends, .. } => Some(ends),
                Record::Returned(_) | Record::Gap => None,
            };
            let Some(ends) = ends.filter(|ends| !is_in_unrelated_outage(ends, time)) else {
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
                    .collect(),
                last: tally.last,
            })
        };
        let mut flaps: Vec<_> = tallies.into_iter().filter_map(flap).collect();
        flaps.sort_by_key(|flap| Reverse((flap.count, flap.last)));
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

    /// A `flapping` for each cable that has reached the threshold since it was last below it.
    pub(crate) fn newly_flapping(
        &mut self,
        survey: &Survey,
        now: SystemTime,
        threshold: Threshold,
    ) -> Vec<Kind> {
        if threshold.count == 0 {
            return Vec::new();
        }
        let since = now
            .checked_sub(threshold.window)
            .unwrap_or(SystemTime::UNIX_EPOCH);
        let mut flaps = self.rank(survey, since, now);
        flaps.retain(|flap| flap.count >= threshold.count);
        let all = flaps.iter().map(|flap| flap.cable.ends()).collect();
        let reported = std::mem::replace(&mut self.flapping, all);
        flaps
            .into_iter()
            .filter(|flap| !reported.contains(&flap.cable.ends()))
            .map(|flap| {
                Kind::flapping(
                    flap.cable,
                    flap.count,
                    !flap.doubts.is_empty(),
                    threshold.window,
                )
            })
            .collect()
    }

    fn outages(&self) -> BTreeMap<Guid, Vec<Outage>> {
        let mut outages: BTreeMap<_, Vec<Outage>> = BTreeMap::new();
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

/// The outages that do not count against a cable: those of a switch or a rebooting host, and those
/// too recent to classify.
fn unrelated_outages(
    outages: &BTreeMap<Guid, Vec<Outage>>,
    survey: &Survey,
    now: SystemTime,
) -> BTreeMap<Guid, Vec<Outage>> {
    let is_unrelated = |guid: Guid, (start, end): Outage| {
        let Some(port) = survey
            .find(guid)
            .map(|at| &survey.ports[at])
            .filter(|port| !port.is_switch)
        else {
            return true;
        };
        let died_together = |other: Guid| {
            let list = outages.get(&other).map_or(&[][..], Vec::as_slice);
            let next = list.get(list.partition_point(|(begun, _)| *begun + REBOOT_TIME < start));
            next.is_some_and(|(begun, _)| *begun <= start + REBOOT_TIME)
        };
        let (mut also_died, mut survived) = (0, 0);
        for other in survey
            .host_ports(port)
            .map(|at| &survey.ports[at])
            .filter(|other| other.guid != guid)
        {
            match died_together(other.guid) {
                true => also_died += 1,
                false => survived += usize::from(other.state != State::Down),
            }
        }
        let is_long = end.unwrap_or(now) >= start + REBOOT_TIME;
        (end.is_none() && !is_long) || also_died > survived || (survived == 0 && is_long)
    };
    let of_node = |(&guid, list): (&Guid, &Vec<Outage>)| {
        let mut list = list.clone();
        list.retain(|outage| is_unrelated(guid, *outage));
        (guid, list)
    };
    outages.iter().map(of_node).collect()
}
