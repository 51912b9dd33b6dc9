//! Turns readings of our port, and its events, into one list of changes.

use core::time::Duration;

use super::{LinkState, PortState};
use crate::event::LocalChange;
use crate::time::Instant;

/// An event this soon after a reading that showed its change is not reported again.
const EVENT_LAG: Duration = Duration::from_secs(2);

pub(crate) type Changes = heapless::Vec<LocalChange, 6>;

#[derive(Debug, Default)]
pub(crate) struct LocalPort {
    state: PortState,
    has_been_read: bool,
    /// What a port that is not active says of its LIDs and keys means little, so
    /// those are compared with this.
    last_active: Option<PortState>,
    /// Changes that a reading showed, whose events have yet to come, and until when they may.
    expected: heapless::Vec<(LocalChange, Instant), 6>,
}

impl LocalPort {
    pub(crate) fn state(&self) -> &PortState {
        &self.state
    }

    pub(crate) fn has_been_read(&self) -> bool {
        self.has_been_read
    }

    /// Takes a reading, and the event that prompted it, if one did.
    pub(crate) fn update(
        &mut self,
        now: Instant,
        new: &PortState,
        event: Option<LocalChange>,
    ) -> Changes {
        let mut changes = self.differences(new);
        self.expected
            .retain(|(change, until)| now < *until && !changes.contains(change));
        for &change in &changes {
            // There is room for each kind that a reading can show.
            let _ = self.expected.push((change, now + EVENT_LAG));
        }
        if let Some(event) = event {
            match self
                .expected
                .iter()
                .position(|&(change, _)| change == event)
            {
                Some(at) => _ = self.expected.swap_remove(at),
                // It was over before the reading, or is of a kind that no reading shows.
                None => _ = changes.insert(0, event),
            }
        }

        self.has_been_read = true;
        self.state.clone_from(new);
        if new.link == LinkState::Active {
            self.last_active = Some(new.clone());
        }
        changes
    }

    fn differences(&self, new: &PortState) -> Changes {
        let is_active = new.link == LinkState::Active;
        let link_changed =
            self.has_been_read && is_active != (self.state.link == LinkState::Active);
        let old = self
            .last_active
            .as_ref()
            .filter(|_| is_active)
            .unwrap_or(new);
        let tests = [
            (
                link_changed,
                if is_active {
                    LocalChange::Active
                } else {
                    LocalChange::Down
                },
            ),
            (old.lid != new.lid, LocalChange::Lid),
            (
                (old.sm_lid, old.sm_sl) != (new.sm_lid, new.sm_sl),
                LocalChange::Sm,
            ),
            (old.partitions != new.partitions, LocalChange::Pkey),
            (old.gid != new.gid, LocalChange::Gid),
        ];
        tests
            .into_iter()
            .filter_map(|(differs, change)| differs.then_some(change))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use LocalChange::{Active, Down, Reregister, Sm};

    use super::*;
    use crate::id::Lid;

    const NOW: Instant = Instant::ZERO;

    fn active(sm_lid: u32) -> PortState {
        PortState {
            link: LinkState::Active,
            sm_lid: Lid(sm_lid),
            ..PortState::default()
        }
    }

    fn started() -> LocalPort {
        let mut port = LocalPort::default();
        assert_eq!(port.update(NOW, &active(1), None), []);
        port
    }

    #[test]
    fn a_change_is_reported_once_whether_its_reading_or_its_event_comes_first() {
        let mut port = started();
        assert_eq!(port.update(NOW, &active(2), None), [Sm]);
        assert_eq!(port.update(NOW, &active(2), Some(Sm)), []);
        assert_eq!(port.update(NOW, &active(3), Some(Sm)), [Sm]);
        assert_eq!(port.update(NOW, &active(3), None), []);
    }

    #[test]
    fn a_bounce_between_two_readings_is_reported_from_its_events() {
        let mut port = started();
        for event in [Down, Reregister, Active] {
            assert_eq!(port.update(NOW, &active(1), Some(event)), [event]);
        }
    }

    #[test]
    fn a_port_that_goes_down_has_not_also_changed_its_sm() {
        let mut port = started();
        assert_eq!(port.update(NOW, &PortState::default(), None), [Down]);
        assert_eq!(port.update(NOW, &active(1), None), [Active]);
    }
}
