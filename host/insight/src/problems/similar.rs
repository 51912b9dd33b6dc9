//! What a cable should run at, to judge by similar ones: those from the same switch to the same
//! model of peer.
//!
//! The SA's records name no model. Peers are taken for one model if they share the vendor's part of
//! their GUIDs, the pattern of their names, and the adapter's name within the host. That cannot tell
//! an older adapter or a split cable from a fault, so only two cases count:
//!
//! - A cable has one lane, and a quarter or more of the similar ones have more.
//! - Three quarters or more of the similar cables are faster, and so are most of the peer's own.

use std::cell::OnceCell;

use ibwatch_client::event::{Rate, Width};
use ibwatch_client::{Name, State};

use super::pattern;
use crate::Survey;
use crate::survey::Link;

/// Fewer cables than this do not show what is usual among them.
const MIN_GROUP: usize = 4;

#[derive(PartialEq)]
struct Model<'a> {
    is_switch: bool,
    vendor: u64,
    pattern: String,
    device: Option<&'a str>,
}

pub(super) struct Similar<'a> {
    survey: &'a Survey,
    /// The links at each port.
    links: &'a [Vec<usize>],
    /// The highest rate at each port.
    fastest: Vec<Option<Rate>>,
    models: Vec<OnceCell<Model<'a>>>,
    /// The rates of the whole fabric that have more than one lane.
    wide: OnceCell<Tally>,
}

/// Of some cables, those that have a better rate than the one that is being judged.
#[derive(Default)]
struct Tally {
    total: usize,
    better: usize,
    /// How many have each better rate.
    counts: Vec<(Rate, usize)>,
}

impl Tally {
    /// The commonest of the better rates, if at least so many quarters of the cables have one.
    fn usual(&self, quarters: usize) -> Option<Rate> {
        let counts = self.counts.iter();
        let (rate, _) = counts.max_by_key(|(rate, count)| (*count, rate.mbps()))?;
        (4 * self.better >= quarters * self.total).then_some(*rate)
    }
}

impl<'a> Similar<'a> {
    pub(super) fn new(survey: &'a Survey, links: &'a [Vec<usize>]) -> Self {
        let fastest = |links: &Vec<usize>| {
            let rates = links.iter().filter_map(|&at| survey.links[at].rates.active);
            rates.max_by_key(|rate| rate.mbps())
        };
        Self {
            survey,
            links,
            fastest: links.iter().map(fastest).collect(),
            models: links.iter().map(|_| OnceCell::new()).collect(),
            wide: OnceCell::new(),
        }
    }

    /// The rate that similar cables have, if `link` is below it for no reason that we can see.
    pub(super) fn expected(&self, link: &Link) -> Option<Rate> {
        let rate = link.rates.active?;
        let [switch, peer] = link.nodes();
        let is_between_switches = self.survey.ports[peer].is_switch;
        if rate.width == Width::X1 {
            let reverse = || self.wider(peer, switch, rate);
            let expected = self.wider(switch, peer, rate);
            return expected.or_else(|| is_between_switches.then(reverse).flatten());
        }
        let expected = self.faster(switch, peer, rate)?;
        let is_peer_faster = match is_between_switches {
            true => self.faster(peer, switch, rate).is_some(),
            false => {
                let rails = self.survey.host_ports(&self.survey.ports[peer]);
                let mut links = rails.flat_map(|at| &self.links[at]).copied();
                let rails = self.tally(&mut links, &|other| rate.is_below(other));
                rails.usual(2).is_some()
            }
        };
        is_peer_faster.then_some(expected)
    }

    /// For a cable of one lane. If too few are similar, its width is compared with the switch's
    /// other cables, and then with the fabric's.
    fn wider(&self, switch: usize, peer: usize, rate: Rate) -> Option<Rate> {
        let is_wider = |other: Rate| other.width > Width::X1;
        let similar = self.tally(&mut self.links_to_model(switch, peer), &is_wider);
        if similar.better > 0 || similar.total >= MIN_GROUP {
            return similar.usual(1);
        }
        let usual = match self.tally(&mut self.links[switch].iter().copied(), &is_wider) {
            others if others.better > 0 || others.total >= MIN_GROUP => others.usual(1),
            _ => {
                let all = || self.tally(&mut (0..self.survey.links.len()), &is_wider);
                self.wide.get_or_init(all).usual(1)
            }
        };
        Some(Rate::new(usual?.width, rate.speed))
    }

    fn faster(&self, switch: usize, peer: usize, rate: Rate) -> Option<Rate> {
        self.fastest[switch].filter(|fastest| rate.is_below(*fastest))?;
        let is_faster = |other| rate.is_below(other);
        let similar = self.tally(&mut self.links_to_model(switch, peer), &is_faster);
        // The two halves of a split port have two lanes each.
        let has_two_lanes = |other: Rate| other.width == Width::X2;
        let halves = || self.tally(&mut self.links[switch].iter().copied(), &has_two_lanes);
        let usual = similar.usual(3)?;
        (!has_two_lanes(rate) || halves().better < 2).then_some(usual)
    }

    /// The links from `switch` to the model of `peer`.
    fn links_to_model(&self, switch: usize, peer: usize) -> impl Iterator<Item = usize> {
        let model = self.model(peer);
        self.links[switch].iter().copied().filter(move |&at| {
            let nodes = self.survey.links[at].nodes();
            self.model(nodes[usize::from(nodes[0] == switch)]) == model
        })
    }

    /// A cable whose rate has not been read counts as no better, so half a table shows too little
    /// and never too much.
    fn tally(
        &self,
        links: &mut dyn Iterator<Item = usize>,
        is_better: &dyn Fn(Rate) -> bool,
    ) -> Tally {
        let mut tally = Tally::default();
        for link in links.map(|at| &self.survey.links[at]) {
            if link.state != State::Up || self.survey.is_internal(link) {
                continue;
            }
            tally.total += 1;
            if let Some(rate) = link.rates.active.filter(|rate| is_better(*rate)) {
                tally.better += 1;
                match tally.counts.iter_mut().find(|(it, _)| *it == rate) {
                    Some((_, count)) => *count += 1,
                    None => tally.counts.push((rate, 1)),
                }
            }
        }
        tally
    }

    fn model(&self, at: usize) -> &Model<'a> {
        let port = &self.survey.ports[at];
        self.models[at].get_or_init(|| {
            let name = port.name.as_deref().unwrap_or_default();
            let (pattern, device) = match Name::parse(name) {
                Name::Host { host, rail, .. } => (pattern(host), rail),
                // Its numbers are the model's.
                Name::Factory => (name.into(), None),
                _ => (pattern(name), None),
            };
            Model {
                is_switch: port.is_switch,
                vendor: port.guid.0 >> 40,
                pattern,
                device,
            }
        })
    }
}
