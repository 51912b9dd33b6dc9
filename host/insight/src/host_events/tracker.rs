//! Decides which changes of a host's rails are reported, and when.

use std::collections::BTreeMap;
use std::time::Instant;

use ibwatch_client::event::HostChange;
use ibwatch_client::{Event, Kind, Origin, Roster, Text};

use crate::{MAX_WAIT, QUIET_TIME};

/// One host, as it was last judged.
#[derive(Debug)]
pub(super) struct Judged {
    /// Its name in the survey, which is the same by whichever target it was found.
    pub(super) key: Text,
    pub(super) rails: HostChange,
    pub(super) is_dead: bool,
    pub(super) is_muted: bool,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum HostState {
    #[default]
    Up,
    Degraded,
    Down,
}

#[derive(Debug, Default)]
struct Tracked {
    reported: HostState,
    pending: Option<Pending>,
}

/// A change that the same sweep may yet add to.
#[derive(Clone, Copy, Debug)]
struct Pending {
    /// How many rails are up, and how many are down.
    counts: (u32, u32),
    first: Instant,
    last: Instant,
}

impl Pending {
    fn due_at(self) -> Instant {
        (self.last + QUIET_TIME).min(self.first + MAX_WAIT)
    }
}

/// The hosts that have been reported down or degraded, or are about to be.
#[derive(Debug, Default)]
pub(super) struct Tracker(BTreeMap<Text, Tracked>);

impl Tracker {
    /// The events that are due. `hosts` has each host at most once.
    pub(super) fn update(&mut self, now: Instant, hosts: Vec<Judged>) -> Vec<Event> {
        let (mut absent, mut events) = (std::mem::take(&mut self.0), Vec::new());
        for host in hosts {
            let mut tracked = absent.remove(&host.key).unwrap_or_default();
            let news = tracked.update(now, &host);
            if tracked.reported != HostState::Up || tracked.pending.is_some() {
                self.0.insert(host.key.clone(), tracked);
            }
            events.extend(news.map(|state| event(state, host)));
        }
        // A host that boots has its adapters' factory names for a while.
        for (key, Tracked { reported, .. }) in absent {
            if reported != HostState::Up && self.0.len() < Roster::MAX_PORTS {
                let pending = None;
                self.0.insert(key, Tracked { reported, pending });
            }
        }
        events
    }

    /// When the next pending change is to be reported.
    pub(super) fn due_at(&self) -> Option<Instant> {
        let pending = self.0.values().filter_map(|tracked| tracked.pending);
        pending.map(Pending::due_at).min()
    }
}

impl Tracked {
    /// The state to report now, if there is one.
    fn update(&mut self, now: Instant, host: &Judged) -> Option<HostState> {
        let earlier = self.pending.take();
        let state = self.state_of(host).filter(|it| *it != self.reported)?;
        let counts = (host.rails.up, host.rails.down);
        let unchanged = earlier.filter(|earlier| earlier.counts == counts);
        let pending = unchanged.unwrap_or(Pending {
            counts,
            first: earlier.map_or(now, |earlier| earlier.first),
            last: now,
        });
        if state != HostState::Down && now < pending.due_at() {
            self.pending = Some(pending);
            return None;
        }
        self.reported = state;
        Some(state)
    }

    /// `None` if the answer depends on a rail that is unknown.
    fn state_of(&self, host: &Judged) -> Option<HostState> {
        let HostChange {
            rails, up, down, ..
        } = host.rails;
        if host.is_dead {
            Some(HostState::Down)
        } else if down > 0 && (up > 0 || self.reported != HostState::Down) {
            Some(HostState::Degraded)
        } else {
            (up > 0 && up == rails).then_some(HostState::Up)
        }
    }
}

fn event(state: HostState, host: Judged) -> Event {
    let kind = match state {
        HostState::Up => Kind::HostUp,
        HostState::Degraded => Kind::HostDegraded,
        HostState::Down => Kind::HostDown,
    };
    let mut event = Event::new(host.origin, kind(host.rails.into()));
    event.muted = host.is_muted;
    event
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each step is a time in milliseconds, and a host's rails: `U`p, `D`own or `?`. An empty one
    /// is a host that no port is named for. Returns each event with its time.
    fn play(steps: &[(u64, &str)]) -> String {
        let (start, mut tracker, mut told) = (Instant::now(), Tracker::default(), Vec::new());
        for &(millis, states) in steps {
            let mut rails = HostChange::default();
            let count = |state| states.matches(state).count() as u32;
            (rails.rails, rails.up, rails.down) = (states.len() as u32, count('U'), count('D'));
            let host = Judged {
                key: "a".into(),
                is_dead: rails.down == rails.rails,
                rails,
                is_muted: false,
                origin: Origin {
                    device: "mlx5_0".into(),
                    port: 1,
                },
            };
            let hosts = Vec::from_iter((!states.is_empty()).then_some(host));
            for event in tracker.update(start + Duration::from_millis(millis), hosts) {
                told.push(format!("{} at {millis}", event.kind.name()));
            }
        }
        assert_eq!(tracker.due_at(), None);
        told.join(", ")
    }

    #[test]
    fn a_death_is_one_event_at_once_and_a_return_is_one_after_a_second() {
        let death = [(0, "UUU"), (1, "DUU"), (900, "DDU"), (1800, "DDD")];
        let life = [(5000, "DDD"), (6000, "UDD"), (6001, "UUU"), (7000, "UUU")];
        assert_eq!(
            play(&[&death[..], &life, &[(7001, "UUU")]].concat()),
            "host_down at 1800, host_up at 7001"
        );
    }

    #[test]
    fn a_lost_rail_is_reported_once_it_has_lasted_a_second() {
        assert_eq!(play(&[(0, "DU"), (999, "DU"), (999, "UU")]), "");
        assert_eq!(
            play(&[
                (0, "DUU"),
                (1000, "DUU"),
                (2000, "DDU"),
                (3000, "DDU"),
                (3001, "DDD")
            ]),
            "host_degraded at 1000, host_down at 3001"
        );
    }

    #[test]
    fn a_second_rail_that_flaps_delays_the_event_for_ten_seconds_at_most() {
        let steps = (0..=20).map(|n| (n * 500, ["DUU", "DDU"][n as usize % 2]));
        assert_eq!(play(&Vec::from_iter(steps)), "host_degraded at 10000");
    }

    #[test]
    fn an_unknown_rail_is_neither_a_loss_nor_a_return() {
        assert_eq!(play(&[(0, "U?"), (2000, "??"), (4000, "??")]), "");
        assert_eq!(play(&[(0, "DU"), (500, "??"), (2000, "??")]), "");
        for states in ["??", "D?", "U?"] {
            let steps = [(0, "DD"), (1, states), (2000, states), (3000, "DD")];
            assert_eq!(play(&steps), "host_down at 0");
        }
        assert_eq!(play(&[(0, "D?"), (1000, "D?")]), "host_degraded at 1000");
    }

    #[test]
    fn a_host_that_boots_under_another_name_is_up_once_it_has_its_own() {
        assert_eq!(
            play(&[(0, "DD"), (1, ""), (5000, "U"), (5500, "UU"), (6500, "UU")]),
            "host_down at 0, host_up at 6500"
        );
    }
}
