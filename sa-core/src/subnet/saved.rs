//! Which of an earlier run's rosters belongs to a local port.

use crate::event::State;

/// What matters of one saved roster, for one local port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SavedRoster {
    /// The local port's own state in it; `None` if it lacks that port.
    pub own_state: Option<State>,
    /// Whether it was saved under the name that the local port has now.
    pub has_same_name: bool,
}

/// The roster to [restore](crate::Client::restore) to a local port, if any.
///
/// It must list the port itself: device names move between boots, so a name only breaks a tie.
/// The port may still have been recabled since, which the client finds out from the SA.
pub fn choose_saved<K>(rosters: impl IntoIterator<Item = (K, SavedRoster)>) -> Option<K> {
    let listing = rosters
        .into_iter()
        .filter(|(_, saved)| saved.own_state.is_some());
    listing
        .min_by_key(|(_, saved)| (saved.own_state != Some(State::Up), !saved.has_same_name))
        .map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(rosters: &[(Option<State>, bool)]) -> Option<usize> {
        let saved = |&(own_state, has_same_name)| SavedRoster {
            own_state,
            has_same_name,
        };
        choose_saved(rosters.iter().map(saved).enumerate())
    }

    #[test]
    fn the_ports_own_row_decides_and_its_name_only_breaks_a_tie() {
        let (up, down) = (Some(State::Up), Some(State::Down));
        assert_eq!(choose(&[(None, true)]), None);
        assert_eq!(choose(&[(None, true), (down, false)]), Some(1));
        assert_eq!(choose(&[(down, true), (up, false)]), Some(1));
        assert_eq!(choose(&[(up, false), (up, true)]), Some(1));
    }
}
