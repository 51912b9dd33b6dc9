//! `links --map`: a line for each switch, and a character for each port.

use ibwatch_client::State;
use ibwatch_client::event::ProblemKind;
use ibwatch_insight::{Health, Link};

use super::switches::Switches;
use crate::failure::Result;
use crate::output::{Output, Tone};

const LEGEND: [&str; 2] = [
    "o host   = switch   . no cable known   ? unknown   ! other problem",
    "X down   D degraded   E errors   F flapping   M miscabled   (lower case: muted)",
];
const NO_CABLE: (Tone, char) = (Tone::Quiet, '.');

/// Draws, in full, each switch that is at an end of one of `shown`.
pub(super) fn print(
    out: &mut Output,
    health: &Health,
    shown: &mut dyn Iterator<Item = Link>,
) -> Result<()> {
    let switches = Switches::of(health);
    let mut is_drawn = vec![false; switches.labels.len()];
    for (guid, _) in shown.flat_map(|link| link.cable.ends()) {
        if let Some(rank) = switches.rank(guid) {
            is_drawn[rank] = true;
        }
    }
    let mut lines = vec![Vec::new(); switches.labels.len()];
    for link in health.links(&[]) {
        for (guid, port) in link.cable.ends() {
            let rank = switches.rank(guid).filter(|&rank| is_drawn[rank]);
            if let Some((rank, at)) = rank.zip(usize::from(port).checked_sub(1)) {
                let line = &mut lines[rank];
                line.resize(line.len().max(at + 1), NO_CABLE);
                // Another cable may be on the port of a missing one.
                if !link.is_missing || line[at] == NO_CABLE {
                    line[at] = symbol(&link);
                }
            }
        }
    }

    let drawn = || {
        switches
            .labels
            .iter()
            .zip(&lines)
            .filter(|(_, line)| !line.is_empty())
    };
    let width = drawn()
        .map(|(label, _)| label.chars().count())
        .max()
        .unwrap_or(0)
        .max("SWITCH".len());
    let ports = drawn().map(|(_, line)| line.len()).max().unwrap_or(0);
    let heading = format!("{:width$}  {}", "SWITCH", ruler(ports));
    out.line(out.paint(Tone::Quiet, heading.trim_end()))?;
    for (label, line) in drawn() {
        let mut text = format!("{label:width$}  ");
        for run in line.chunk_by(|a, b| a.0 == b.0) {
            let symbols: String = run.iter().map(|(_, symbol)| symbol).collect();
            text += &out.paint(run[0].0, symbols).to_string();
        }
        out.line(text)?;
    }
    out.line("")?;
    LEGEND
        .iter()
        .try_for_each(|line| out.line(out.paint(Tone::Quiet, line)))
}

/// The numbers 1, 10, 20 and so on, each beginning above its port.
fn ruler(ports: usize) -> String {
    let mut ruler = String::new();
    for port in (1..=ports).filter(|port| *port == 1 || port % 10 == 0) {
        ruler = format!("{ruler:0$}{port}", port - 1);
    }
    ruler
}

fn symbol(link: &Link) -> (Tone, char) {
    let has = |kind| link.problems.contains(&kind);
    let letter = match link.state {
        State::Unknown => return (Tone::Doubtful, '?'),
        State::Down => 'X',
        State::Up if has(ProblemKind::Miscabled) => 'M',
        State::Up if has(ProblemKind::Degraded) => 'D',
        State::Up if has(ProblemKind::Errors) => 'E',
        State::Up if has(ProblemKind::Flapping) => 'F',
        State::Up if !link.problems.is_empty() => '!',
        State::Up if link.is_between_switches => return (Tone::Plain, '='),
        State::Up => return (Tone::Plain, 'o'),
    };
    match link.is_muted {
        true => (Tone::Quiet, letter.to_ascii_lowercase()),
        false => (Tone::Bad, letter),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_of_the_ruler_begins_above_its_port() {
        assert_eq!(ruler(0), "");
        assert_eq!(ruler(24), "1        10        20");
        assert_eq!(ruler(144).find("100"), Some(99));
    }
}
