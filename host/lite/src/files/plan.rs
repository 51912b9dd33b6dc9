//! A plan of the cables: the output of `ibnetdiscover`, with or without `--grouping` or `--ports`.

mod line;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::mem::swap;
use std::path::Path;

use ibwatch_client::event::Cable;
use ibwatch_client::{Guid, Text};
use ibwatch_insight::{CablePlan, PlannedCable};
use sa_core::limits::MAX_CABLE_ENDS;

use self::line::{End, Line, WrittenRate};
use super::input::{Input, too_large};
use super::lines::Lines;
use crate::failure::{Failure, Result};

/// The plan of the largest subnet has about 30 MB, and twice that in UTF-16.
const MAX_BYTES: usize = 64 << 20;
const MAX_LINE: usize = 4096;
const HINT: &str = "a plan is what ibnetdiscover prints: ibnetdiscover > plan.txt";
const RATE_HINT: &str = "a rate is a width and a speed, as in 4xHDR; HDR100 is 2xHDR";

/// Reads a plan one line at a time. Text that is no part of it, such as a header, is skipped.
/// Rates that cannot be read are ignored, with one warning.
pub fn read_plan(path: &Path) -> Result<CablePlan> {
    let (plan, warning) = read_with_warning(path)?;
    warning.iter().for_each(Failure::warn);
    Ok(plan)
}

fn read_with_warning(path: &Path) -> Result<(CablePlan, Option<Failure>)> {
    let Input { name, size, reader } = Input::open(path)?;
    if size > Some(MAX_BYTES as u64) {
        return Err(too_large(&name, MAX_BYTES));
    }
    let mut limited = reader.take(MAX_BYTES as u64 + 1);
    let mut builder = Builder::default();
    let mut lines = Lines::new(BufReader::new(&mut limited), MAX_LINE);
    let read = lines.try_for_each(|(number, line)| {
        builder.line = number;
        let added = line.map_err(Failure::from).and_then(|it| builder.add(&it));
        added.map_err(|failure| failure.at_line(&name, number).hint(HINT))
    });
    if limited.limit() == 0 {
        return Err(too_large(&name, MAX_BYTES));
    }
    read?;
    let warning = builder.bad_rate.take().map(|(number, text)| {
        let message = format!("'{text}' is no rate, and is ignored, as are any others like it");
        Failure::bad_input(message)
            .at_line(&name, number)
            .hint(RATE_HINT)
    });
    let plan = builder.finish().map_err(|it| it.at(&name).hint(HINT))?;
    Ok((plan, warning))
}

#[derive(Default)]
struct Builder {
    /// The number of the line that is being read.
    line: u64,
    /// The first rate that could not be read, after the number of its line.
    bad_rate: Option<(u64, String)>,
    /// The node whose ports are being listed.
    node: Option<End>,
    /// The switches that have a section, and those that a cable leads to.
    described: Vec<Guid>,
    mentioned: Vec<Guid>,
    /// The switches whose port 0 has a GUID that is not the node's: the node's, then the port's.
    port_guids: HashMap<Guid, Guid>,
    cables: Vec<PlannedCable>,
    /// The index of the cable at each end.
    by_end: HashMap<(Guid, u8), usize>,
}

impl Builder {
    fn add(&mut self, text: &str) -> Result<()> {
        match Line::parse(text).map_err(Failure::bad_input)? {
            Line::Other => {}
            Line::SwitchGuids(node, port) if node == port => {}
            Line::SwitchGuids(node, port) => _ = self.port_guids.insert(node, port),
            Line::Node(node) => {
                self.described.extend(node.is_switch.then_some(node.guid));
                self.node = Some(node);
            }
            Line::Port {
                port,
                guid,
                far,
                rate,
            } => {
                let node = self.node.clone().ok_or_else(|| {
                    Failure::bad_input("this port comes before any Switch or Ca line")
                })?;
                let guid = match guid {
                    _ if node.is_switch => node.guid,
                    Some(guid) => guid,
                    None => return Err(Failure::bad_input("the port's own GUID is missing")),
                };
                self.mentioned.extend(far.is_switch.then_some(far.guid));
                self.add_cable(End { guid, port, ..node }, far, rate)?;
            }
            Line::Cable(near, far, rate) => self.add_cable(near, far, rate)?,
        }
        let rows = [
            self.by_end.len(),
            self.described.len(),
            self.mentioned.len(),
            self.port_guids.len(),
        ];
        match rows.iter().any(|&count| count > 2 * MAX_CABLE_ENDS) {
            true => Err(Failure::bad_input(format!(
                "a plan has at most {MAX_CABLE_ENDS} cables"
            ))),
            false => Ok(()),
        }
    }

    /// Each cable is listed at both of its ends, which must agree.
    fn add_cable(&mut self, near: End, far: End, rate: WrittenRate) -> Result<()> {
        let rate = rate.unwrap_or_else(|text| {
            self.bad_rate.get_or_insert((self.line, text));
            None
        });
        let order = |end: &End| (!end.is_switch, end.guid, end.port);
        let (switch, peer) = match order(&near) <= order(&far) {
            true => (near, far),
            false => (far, near),
        };
        // Two adapters that are cabled to each other have no switch port to watch.
        if !switch.is_switch {
            return Ok(());
        }
        let mut cable = Cable::new((switch.guid, switch.port), (peer.guid, peer.port));
        let ends = cable.ends();
        for end @ (guid, port) in ends {
            let earlier = self.by_end.get(&end).map(|&at| &self.cables[at].cable);
            match earlier {
                Some(earlier) if earlier.ends() == ends => return Ok(()),
                Some(earlier) => {
                    return Err(Failure::bad_input(format!(
                        "port {port} of {guid} already has another cable: {earlier}"
                    )));
                }
                None => {}
            }
        }
        for end in ends {
            self.by_end.insert(end, self.cables.len());
        }
        let text = |name: Option<String>| name.as_deref().map(Text::from);
        (cable.switch_name, cable.peer_name) = (text(switch.name), text(peer.name));
        self.cables.push(PlannedCable { cable, rate });
        Ok(())
    }

    fn finish(mut self) -> Result<CablePlan> {
        if self.cables.is_empty() {
            return Err(Failure::bad_input("it lists no cable of a switch"));
        }
        self.described.sort_unstable();
        let is_missing = |guid: &&Guid| self.described.binary_search(guid).is_err();
        if let Some(guid) = self.mentioned.iter().find(is_missing) {
            // Its cables would all be reported as not in the plan.
            return Err(Failure::bad_input(format!(
                "a cable leads to the switch {guid}, which has no section: the file may be cut short"
            )));
        }
        self.use_port_guids();
        Ok(CablePlan {
            cables: self.cables,
        })
    }

    /// A switch is listed by its node's GUID, and the SA's cables have that of its port 0.
    fn use_port_guids(&mut self) {
        let port_guid = |node| self.port_guids.get(&node).copied().unwrap_or(node);
        for PlannedCable { cable, .. } in &mut self.cables {
            let joins_switches = self.described.binary_search(&cable.peer_guid).is_ok();
            cable.switch_guid = port_guid(cable.switch_guid);
            if joins_switches {
                cable.peer_guid = port_guid(cable.peer_guid);
                if cable.ends()[0] > cable.ends()[1] {
                    swap(&mut cable.switch_guid, &mut cable.peer_guid);
                    swap(&mut cable.switch_port, &mut cable.peer_port);
                    swap(&mut cable.switch_name, &mut cable.peer_name);
                }
            }
        }
    }
}
