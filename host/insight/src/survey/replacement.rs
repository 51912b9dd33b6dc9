//! Cables whose ports are in use again, and the adapters that have been replaced.

use ibwatch_client::{Name, State};

use super::{Ends, Link, Port, Survey};
use crate::Rail;

impl Survey {
    /// The live link that has taken the place of a cable that is gone: the one to which its end port
    /// has been moved, or else the one on its switch port.
    pub(crate) fn find_successor(&self, gone: &Ends) -> Option<usize> {
        if self.find_link(gone).is_some() {
            return None;
        }
        let [(switch, switch_port), (peer, _)] = *gone;
        let is_live = |at: &usize| self.links[*at].state == State::Up;
        let moved = self.port(peer).and_then(|port| Some(port.link? as usize));
        moved
            .filter(is_live)
            .or_else(|| self.find_live_link((self.find(switch)? as u32, switch_port)))
    }

    fn find_live_link(&self, switch_end: (u32, u8)) -> Option<usize> {
        let from = self.links.partition_point(|it| it.ends()[0] < switch_end);
        let same_port = self.links[from..].iter();
        let mut same_port = same_port.take_while(|it| it.ends()[0] == switch_end);
        Some(from + same_port.position(|link| link.state == State::Up)?)
    }

    /// Drops each dead cable of which another now uses a port, and marks the replaced adapters.
    pub(super) fn drop_superseded_links(&mut self) {
        // The port numbers that live cables use on each node, as a set of 256 bits.
        let mut in_use = vec![[0_u64; 4]; self.ports.len()];
        let bit = |port: u8| (usize::from(port / 64), 1 << (port % 64));
        let mut cable_counts = vec![0_u32; self.ports.len()];
        for link in &self.links {
            cable_counts[link.nodes()[1]] += 1;
            for (node, port) in link.ends().into_iter().filter(|_| link.state == State::Up) {
                in_use[node as usize][bit(port).0] |= bit(port).1;
            }
        }
        let is_in_use =
            |(node, port): (u32, u8)| in_use[node as usize][bit(port).0] & bit(port).1 != 0;
        let is_superseded =
            |link: &Link| link.state == State::Down && link.ends().into_iter().any(is_in_use);

        let mut successors = vec![None; self.ports.len()];
        for old in self.links.iter().filter(|link| is_superseded(link)) {
            let Some(new) = self.find_live_link(old.ends()[0]).map(|at| &self.links[at]) else {
                continue;
            };
            let [was, is] = [old, new].map(|link| link.nodes()[1]);
            let (before, after) = (&self.ports[was], &self.ports[is]);
            let is_successor = match cable_counts[is] {
                1 => may_be_same_host(before, after),
                // It has been on another switch port, so it may only have been moved.
                _ => old.port_numbers == new.port_numbers && is_same_rail(before, after),
            };
            let is_adapter = !before.is_switch && !after.is_switch;
            if is_successor && is_adapter && (before.state, after.state) == (State::Down, State::Up)
            {
                successors[was] = Some(after.guid);
            }
        }
        self.links.retain(|link| !is_superseded(link));
        // One that has been on a further switch port since is simply down there.
        for link in &self.links {
            successors[link.nodes()[1]] = None;
        }
        for (port, successor) in self.ports.iter_mut().zip(successors) {
            port.is_replaced = successor.is_some();
            let replacement = successor.map(|successor| (port.guid, successor));
            self.replacements.extend(replacement);
        }
    }
}

/// The hosts that a port's names give, without their domains.
fn hosts_of(port: &Port) -> impl Iterator<Item = &str> {
    let names = port.name.iter().chain(&port.other_name);
    let owners = names.filter_map(|name| Rail::of(Name::parse(name).owner()?));
    owners.map(|rail| Name::without_domain(rail.host))
}

/// An adapter that still has its factory name does not yet replace one that names its host.
fn may_be_same_host(before: &Port, after: &Port) -> bool {
    let is_kept = |host: &str| hosts_of(after).any(|it| it.eq_ignore_ascii_case(host));
    hosts_of(before).next().is_none() || hosts_of(before).any(is_kept)
}

fn is_same_rail(before: &Port, after: &Port) -> bool {
    hosts_of(before).next().is_some() && before.name == after.name
}
