//! The table of cables. A switch has one row of text: JSON would take ten times the memory.

use std::collections::BTreeSet;
use std::fmt::Write;

use ibwatch_client::event::{Cable, Rates};
use ibwatch_client::{Guid, Roster, State};
use rusqlite::Connection;

use super::database::Journal;
use super::notes::note;
use super::roster::PortRows;
use crate::error::Result;
use crate::survey::counts_for;

impl Journal {
    pub(super) fn restore_cables(&self, roster: &mut Roster) -> Result<()> {
        let texts = match self.is_current()? {
            true => self.rows("SELECT lines FROM cables", [], |row| row.get(0))?,
            false => Vec::from_iter(self.note(note::CABLES)?),
        };
        // A line that cannot be parsed is skipped, and the SA reports its cable again.
        let lines = texts.iter().flat_map(|text: &String| text.lines());
        roster.restore_cables(lines.filter_map(parse));
        Ok(())
    }
}

pub(super) fn save_cables(
    db: &Connection,
    roster: &Roster,
    switches: PortRows<'_>,
) -> rusqlite::Result<()> {
    let mut guids = BTreeSet::new();
    match switches {
        PortRows::All => {
            db.execute("DELETE FROM cables", [])?;
            let cables = roster.views().flat_map(|(_, view)| view.cables());
            guids.extend(cables.map(|(cable, _)| cable.switch_guid));
        }
        PortRows::Only(keys) => guids.extend(keys.iter().map(|(_, guid)| *guid)),
    }
    for switch in guids {
        db.prepare_cached("REPLACE INTO cables VALUES (?, ?)")?
            .execute((switch.0 as i64, lines_of(roster, switch)))?;
    }
    Ok(())
}

fn lines_of(roster: &Roster, switch: Guid) -> String {
    let mut text = String::new();
    for (origin, view) in roster.views() {
        let rows = view.cable_rows_of(switch);
        for (cable, state, rates) in rows.filter(|(cable, ..)| counts_for(roster, origin, cable)) {
            let [(a, a_port), (b, b_port)] = cable.ends();
            // Writing to a `String` cannot fail.
            let _ = write!(text, "{a} {a_port} {b} {b_port} {state}");
            for rate in [rates.active, rates.enabled, rates.best] {
                let _ = match rate {
                    Some(rate) => write!(text, " {rate}"),
                    None => write!(text, " -"),
                };
            }
            text.push('\n');
        }
    }
    text
}

/// A line of version 1 has no rates.
fn parse(line: &str) -> Option<(Cable, State, Rates)> {
    let mut words = line.split(' ');
    let mut end = || Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?));
    let cable = Cable::new(end()?, end()?);
    let state = match words.next()? {
        "up" => State::Up,
        "down" => State::Down,
        _ => State::Unknown,
    };
    let (mut rates, mut rate) = (Rates::default(), || words.next()?.parse().ok());
    (rates.active, rates.enabled, rates.best) = (rate(), rate(), rate());
    Some((cable, state, rates))
}
