//! The outages that do not count against a cable: those of a switch or a rebooting host, and those
//! too recent to classify.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use ibwatch_client::{Guid, State};

use crate::survey::Ends;
use crate::{SWEEP_TIME, Survey};

/// The time that separates a reboot from a bounce: no machine reboots faster, and a link that only
/// bounces is back sooner. The ports of a rebooting host go down within this time of each other,
/// and the last events that the reboot causes come within this time of its end.
const REBOOT_TIME: Duration = Duration::from_secs(30);

/// From a node's death to its return, if it has returned.
pub(super) type Outage = (SystemTime, Option<SystemTime>);

/// For each node, in order, the periods in which its cables' failures do not count.
#[derive(Default)]
pub(super) struct UnrelatedOutages(HashMap<Guid, Vec<Outage>>);

impl UnrelatedOutages {
    pub(super) fn find(
        outages: &HashMap<Guid, Vec<Outage>>,
        survey: &Survey,
        now: SystemTime,
    ) -> Self {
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
                let next =
                    list.get(list.partition_point(|(begun, _)| *begun + REBOOT_TIME < start));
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
            let (mut periods, mut previous_end) = (Vec::new(), SystemTime::UNIX_EPOCH);
            for &(start, end) in list {
                if is_unrelated(guid, (start, end)) {
                    // A slow sweep drops a node's cables before the node.
                    let first_cable = start.checked_sub(SWEEP_TIME).unwrap_or(start);
                    periods.push((
                        first_cable.max(previous_end),
                        end.map(|end| end + REBOOT_TIME),
                    ));
                }
                previous_end = end.unwrap_or(start);
            }
            (guid, periods)
        };
        Self(outages.iter().map(of_node).collect())
    }

    /// Whether a node at either end of a cable had such an outage at `time`.
    pub(super) fn cover(&self, ends: &Ends, time: SystemTime) -> bool {
        let mut nodes = ends.iter().filter_map(|(guid, _)| self.0.get(guid));
        nodes.any(|periods| {
            let begun = &periods[..periods.partition_point(|(start, _)| *start <= time)];
            begun
                .last()
                .is_some_and(|(_, end)| end.is_none_or(|end| time <= end))
        })
    }
}
