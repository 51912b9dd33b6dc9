//! The rates and error counters of cables: changing them, and what Debian's tools say of them.

use std::collections::BTreeMap;

use crate::{Lab, Signal, eventually, succeed};

/// A node's GUID and the number of one of its ports. An adapter's GUID is its port's.
pub type PortId = (u64, u8);

impl Lab {
    /// Makes both ends of a cable enable only this many lanes: 1, 2, 4, 8 or 12. Each sends trap
    /// 144, and the link stays up. It returns once the master SM has swept.
    pub fn set_width(&self, node: &str, port: u8, lanes: u8) {
        // With 1x beside it, so that the ends have a width in common while only one is changed.
        let bits = [1, 4, 8, 12, 2].iter().position(|&known| known == lanes);
        let enabled = 1 | 1 << bits.expect("a width has 1, 2, 4, 8 or 12 lanes");
        self.set_both_ends(node, port, "width", enabled);
    }

    /// Makes both ends of a cable enable speeds up to `FDR`, `EDR` or `HDR`, likewise. The cable
    /// must have been [declared](crate::Topology::set_rate) with one of those.
    pub fn set_speed(&self, node: &str, port: u8, speed: &str) {
        let nth = ["FDR", "EDR", "HDR"].iter().position(|&name| name == speed);
        let enabled = (2 << nth.expect("the speed is FDR, EDR or HDR")) - 1;
        self.set_both_ends(node, port, "espeed", enabled);
    }

    fn set_both_ends(&self, node: &str, port: u8, field: &str, value: u8) {
        let mut cables = self.topology().node(node).cables.iter();
        let cable = cables.find(|cable| cable.port == port);
        let cable = cable.unwrap_or_else(|| panic!("{node} has no cable in port {port}"));
        let ends = [(node, port), (&cable.peer, cable.peer_port)];
        let run = |program, before: &[&str], after: &[&str]| {
            ends.map(|(node, port)| {
                let end = [self.lid(node).to_string(), port.to_string()];
                let mut command = self.tool(self.first_adapter(), program);
                let text = succeed(command.args(before).args(end).args(after));
                let rates = text.lines().filter(|line| line.starts_with("Link"));
                rates.collect::<String>()
            })
        };
        let read = || run("smpquery", &["portinfo"], &[]);
        // OpenSM's own Sets undo a change that it has seen at one end only, or not yet at all.
        let master = self.master();
        eventually("OpenSM leaves the new rate alone", || {
            self.signal_sm(&master, Signal::STOP);
            run("ibportstate", &[], &[field, &value.to_string()]);
            let wanted = read();
            self.signal_sm(&master, Signal::CONT);
            self.sweep();
            read() == wanted
        });
    }

    /// Sets a counter of PortCounters, such as `SymbolErrorCounter`.
    pub fn set_errors(&self, node: &str, port: u8, counter: &str, value: u64) {
        self.set_counter(node, port, &format!("PortCounters.{counter}"), value);
    }

    /// Runs `iblinkinfo` at a node. For each end that has a link it gives the other end, and the
    /// rate as in `4xHDR`. FDR10 is given as QDR, which is all that the SA can tell of it.
    pub fn iblinkinfo(&self, node: &str) -> BTreeMap<PortId, (PortId, String)> {
        let text = succeed(self.tool(node, "iblinkinfo").arg("--line"));
        let links = text.lines().filter(|line| line.contains("LinkUp)==>"));
        links
            .map(|line| read_link(line).unwrap_or_else(|| panic!("iblinkinfo wrote `{line}`")))
            .collect()
    }

    /// Runs `ibqueryerrors` at a node, and gives each port's counters that are not zero.
    pub fn ibqueryerrors(&self, node: &str) -> BTreeMap<PortId, BTreeMap<String, u64>> {
        // It exits with 1 if it has found errors.
        let output = self.tool(node, "ibqueryerrors").output();
        let output = output.expect("cannot run ibqueryerrors");
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            text.contains("## Summary"),
            "ibqueryerrors failed: {output:?}"
        );
        text.lines().filter_map(read_errors).collect()
    }
}

fn guid(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// Reads `GUID "name" LID PORT[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> GUID LID PORT[  ] "name"`.
fn read_link(line: &str) -> Option<(PortId, (PortId, String))> {
    let (near, rest) = line.split_once("] ==(")?;
    let (link, far) = rest.split_once(")==>")?;
    let end = |text: &str| {
        let mut words = text.split_whitespace();
        Some((guid(words.next()?)?, words.next_back()?.parse().ok()?))
    };
    let mut words = link.split_whitespace();
    let width = words.next()?.to_lowercase();
    let speed = match words.next()? {
        "2.5" => "SDR",
        "5.0" => "DDR",
        "10.0" => "QDR",
        "14.0625" => "FDR",
        "25.78125" => "EDR",
        "53.125" => "HDR",
        _ => return None,
    };
    let far = end(far.split_once('[')?.0)?;
    Some((end(near.rsplit_once('[')?.0)?, (far, width + speed)))
}

/// Reads `GUID 0x200001 port 3: [SymbolErrorCounter == 500] [PortRcvErrors == 2]`.
fn read_errors(line: &str) -> Option<(PortId, BTreeMap<String, u64>)> {
    let (place, counters) = line.trim().strip_prefix("GUID ")?.split_once(':')?;
    let (node, port) = place.split_once(" port ")?;
    let counter = |text: &str| {
        let (name, value) = text.split_once(" == ")?;
        Some((name.into(), value.split([' ', ']']).next()?.parse().ok()?))
    };
    let counters = counters.split('[').filter_map(counter).collect();
    Some(((guid(node)?, port.parse().ok()?), counters))
}
