//! Detects sweeps of the SM whose Reports may not all have reached us.
//!
//! OpenSM reports a death before it reroutes (`do_sweep` in `osm_state_mgr.c`), so the Reports
//! of a dead switch are sent over that switch. Other managers limit their queue of Reports.
//!
//! The SM's ActCount shows a sweep even if no Report arrives. In OpenSM it counts the subnet
//! management packets sent (`qp0_mads_sent` in `osm_sa_sminfo_record.c`), and no SA traffic: one
//! for each switch in a periodic light sweep, and a dozen or more for each port in a heavy one.
//! Another manager may count anything, so what the count does at rest is learnt.

use core::mem::{replace, take};

use crate::limits::AUDIT_INTERVAL;
use crate::time::Instant;

/// This many Reports about ports between two audits are a burst.
const BURST: u32 = 8;
/// A rise of the count between two audits is a jump if it is more than this many idle rises.
const JUMP_FACTOR: u32 = 3;
/// No sweep of a subnet with a switch sends fewer packets.
const MIN_JUMP: u32 = 16;
/// This many audits span a light sweep at OpenSM's default interval of 10 s.
const SHORT_WINDOW: u32 = 3;
/// This many span one at an interval of a minute.
const LONG_WINDOW: u32 = 16;
/// After this many jumps in a row with no other sign of a change, they count as idle.
const MAX_UNEXPLAINED: u32 = 8;

/// What the roster knows at an audit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RosterSummary {
    pub(crate) ports_up: u32,
    /// The rows of the node table, if that is how the roster is reconciled.
    pub(crate) table_rows: Option<u32>,
    pub(crate) sees_everything: bool,
}

impl RosterSummary {
    /// The smallest rise whose packets, with their responses, are five times those of a fetch.
    /// The tables take less than one MAD for each port, and a Get takes two.
    fn min_jump(self) -> u32 {
        let packets = match self.table_rows {
            Some(rows) => rows.saturating_mul(2),
            None => self.ports_up.saturating_mul(5),
        };
        packets.max(MIN_JUMP)
    }

    /// Whether [`min_jump`](Self::min_jump) is known to be more than a light sweep.
    fn covers_subnet(self) -> bool {
        self.table_rows.is_some() && self.sees_everything
    }
}

#[derive(Debug, Default)]
pub(crate) struct SweepDetector {
    /// The last count, and when it was read.
    last: Option<(u32, Instant)>,
    /// The rise that the last audit showed, which the next one judges.
    last_rise: u32,
    /// The lowest rise ever: what a count that runs like a clock adds between two audits.
    steady_rise: Option<u32>,
    /// The highest rise at rest, which includes periodic work such as a light sweep.
    idle_rise: Option<u32>,
    /// Whether periodic work has turned out to be rarer than [`SHORT_WINDOW`].
    has_long_window: bool,
    /// The latest audits in a row that were well below `idle_rise`, and their highest rise.
    quiet: Streak,
    /// The latest jumps in a row with no other sign of a change, and the lowest of them.
    unexplained: Streak,
    audits_since_jump: u32,
    /// Since the last audit: the Reports about ports, and whether a switch reported a link.
    port_reports: u32,
    has_link_report: bool,
    /// At the last audit, unless that was the one before the first fetch.
    ports_up: Option<u32>,
    /// Whether Reports have shown a sweep that [`take_reported`](Self::take_reported) has not.
    is_reported: bool,
    has_just_jumped: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Streak {
    length: u32,
    rise: u32,
}

impl Streak {
    /// Adds a rise, keeps the one that `choose` picks, and returns the new length.
    fn add(&mut self, rise: u32, choose: fn(u32, u32) -> u32) -> u32 {
        self.rise = match self.length {
            0 => rise,
            _ => choose(self.rise, rise),
        };
        self.length += 1;
        self.length
    }
}

impl SweepDetector {
    /// Forgets the count after a gap, which ends with a fetch of its own. What was learnt is kept.
    pub(crate) fn reset(&mut self) {
        *self = Self {
            steady_rise: self.steady_rise,
            idle_rise: self.idle_rise,
            has_long_window: self.has_long_window,
            ..Self::default()
        };
    }

    /// Takes a Report of trap 64 or 65. Says whether it shows a sweep that may have lost others.
    #[inline]
    pub(crate) fn handle_port_report(&mut self, is_switch_death: bool) -> bool {
        self.port_reports = self.port_reports.wrapping_add(1);
        let shows_sweep = is_switch_death || self.port_reports == BURST;
        self.is_reported |= shows_sweep;
        shows_sweep
    }

    /// Takes a Report of trap 128.
    pub(crate) fn handle_link_report(&mut self) {
        self.has_link_report = true;
    }

    /// Whether a switch's death or a burst has been reported since the last call.
    pub(crate) fn take_reported(&mut self) -> bool {
        take(&mut self.is_reported)
    }

    /// Whether the latest count showed a jump, so that a sweep may still be going on.
    pub(crate) fn has_just_jumped(&self) -> bool {
        self.has_just_jumped
    }

    /// Takes an audit that gave no count.
    pub(crate) fn skip_audit(&mut self) {
        self.port_reports = 0;
    }

    /// Takes an audit's ActCount. Says whether the audit before it showed a jump.
    ///
    /// The verdict is one audit late because the count rises while the SM discovers the subnet,
    /// and the SA drops dead ports only after that.
    pub(crate) fn handle_count(&mut self, now: Instant, count: u32, roster: RosterSummary) -> bool {
        let has_port_reports = take(&mut self.port_reports) > 0;
        let has_reports = take(&mut self.has_link_report) || has_port_reports;
        let Some((last_count, last_at)) = self.last.replace((count, now)) else {
            return false;
        };
        let were_up = self.ports_up.replace(roster.ports_up);
        let has_change = has_reports || were_up.is_some_and(|up| up != roster.ports_up);
        let rise = count.saturating_sub(last_count);
        let judged = replace(&mut self.last_rise, rise);
        // An audit that follows a late answer comes early, and shows too little.
        if !has_reports && now - last_at >= AUDIT_INTERVAL / 2 {
            self.steady_rise = Some(self.steady_rise.map_or(rise, |steady| steady.min(rise)));
        }
        let at_rest = self.idle_rise.max(self.steady_rise).unwrap_or(0);
        let limit = at_rest.saturating_mul(JUMP_FACTOR).max(roster.min_jump());
        let is_jump = judged > limit;
        self.has_just_jumped = rise > limit && self.idle_rise.is_some();

        if roster.covers_subnet() {
            self.idle_rise.get_or_insert(0);
        }
        if has_port_reports {
            self.limit_idle_rise(judged.saturating_add(rise));
        }
        self.lower_idle_rise(rise, has_change);
        self.raise_idle_rise(is_jump.then_some(judged), has_change);
        is_jump
    }

    /// Takes the packets of a sweep that Reports have proved. Another like it must be a jump, even
    /// if an audit cuts it in half.
    fn limit_idle_rise(&mut self, sweep: u32) {
        let limit = sweep / (2 * JUMP_FACTOR + 1);
        self.idle_rise = Some(self.idle_rise.map_or(limit, |idle| idle.min(limit)));
    }

    /// Takes the idle rise from the first window with no change, and from any much quieter one.
    fn lower_idle_rise(&mut self, rise: u32, has_change: bool) {
        let window = match self.has_long_window {
            true => LONG_WINDOW,
            false => SHORT_WINDOW,
        };
        if !self.idle_rise.map_or(!has_change, |idle| rise <= idle / 2) {
            self.quiet = Streak::default();
        } else if self.quiet.add(rise, u32::max) >= window {
            self.idle_rise = Some(take(&mut self.quiet).rise);
        }
    }

    /// Ends a series of fetches that find nothing: those caused by rare light sweeps, or by each
    /// other if the count includes SA traffic.
    fn raise_idle_rise(&mut self, jump: Option<u32>, has_change: bool) {
        self.audits_since_jump = self.audits_since_jump.saturating_add(1);
        if has_change || self.audits_since_jump > LONG_WINDOW {
            self.unexplained = Streak::default();
        }
        let Some(jump) = jump else { return };
        self.audits_since_jump = 0;
        if self.unexplained.add(jump, u32::min) >= MAX_UNEXPLAINED {
            self.idle_rise = Some(take(&mut self.unexplained).rise);
            (self.has_long_window, self.quiet) = (true, Streak::default());
        }
    }
}
