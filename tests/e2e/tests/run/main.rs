//! `ibwatch run`: as a wrapper, on a terminal, and beside a fabric.

mod peers;
mod terminal;
mod wrapper;

use std::fs;

use ibwatch_lab::Process;

/// The number that follows `label` on the next line that has it.
fn expect_id(process: &mut Process, label: &str) -> u32 {
    let line = process.expect_line(label);
    line.rsplit(label).next().unwrap().trim().parse().unwrap()
}

/// The letter of a process's state, or `None` if it has ended.
fn state_of(id: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let state = stat.rsplit_once(") ")?.1.chars().next();
    state.filter(|state| !matches!(state, 'Z' | 'X'))
}
