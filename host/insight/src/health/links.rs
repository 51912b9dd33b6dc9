//! What `links` says.

use ibwatch_client::event::{Cable, CableCounters, ProblemKind, Rates};
use ibwatch_client::{State, Target};

use super::Health;

/// A cable, with all that is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Its ends, with their names.
    pub cable: Cable,
    /// Whether it is in service. It is down if either of its ends is.
    pub state: State,
    /// Its rates. In a gap they are the last known.
    pub rates: Rates,
    /// The last reading of each end that has ever counted an error.
    pub counters: Vec<CableCounters>,
    /// The kinds of its problems, muted or not.
    pub problems: Vec<ProblemKind>,
    /// Whether either of its ends is muted.
    pub is_muted: bool,
    /// Whether its peer is another switch.
    pub is_between_switches: bool,
}

impl Health {
    /// The cables with an end that `targets` name, or with no targets all, by switch GUID and port.
    pub fn links(&self, targets: &[Target]) -> impl Iterator<Item = Link> + use<'_> {
        let mut is_named = vec![targets.is_empty(); self.ports.len()];
        self.find(targets).all().for_each(|at| is_named[at] = true);
        let survey = &self.survey;
        let links = survey.links.iter().zip(&self.links);
        let links = links.filter(move |(link, _)| link.nodes().iter().any(|&at| is_named[at]));
        links.map(move |(link, facts)| {
            let (state, mut rates) = (survey.state_of(link), link.rates);
            if state == State::Down {
                (rates.active, rates.enabled) = (None, None);
            }
            Link {
                cable: survey.cable(link),
                state,
                rates,
                counters: facts.counters.clone(),
                problems: facts.kinds.clone(),
                is_muted: link.nodes().iter().any(|&at| self.ports[at].is_muted),
                is_between_switches: survey.ports[link.nodes()[1]].is_switch,
            }
        })
    }
}
