//! Runs a schedule on the virtual clock.

use std::time::Duration;

use ibwatch_sim::{Action, Fabric};
use sa_core::time::Instant;

use crate::programs::Programs;
use crate::properties;
use crate::schedule::{ABSENT, ALIAS, Schedule, Step};
use crate::trace::Trace;

/// How long the paths may take to agree after the last step, beyond one `reconcile_every`. The core
/// takes up to 15 s, and an incident up to 30 s more if a larger one has just closed.
const GRACE: Duration = Duration::from_secs(50);
/// A run ends sooner if they agree at two checks in a row, this far apart.
const CHECK_EVERY: Duration = Duration::from_secs(4);

struct Run {
    fabric: Fabric,
    programs: Programs,
    trace: Trace,
    now: Duration,
    has_alias: bool,
}

pub(crate) fn run(schedule: &Schedule) -> Trace {
    let fabric = Fabric::new(&schedule.fabric).unwrap();
    fabric.advance(Instant::ZERO);
    let mut trace = Trace::new(schedule.clone());
    trace.record_state(Duration::ZERO, ABSENT, false);
    let mut run = Run {
        programs: Programs::start(&fabric, &mut trace),
        fabric,
        trace,
        now: Duration::ZERO,
        has_alias: false,
    };
    run.apply(&Step::Fabric(Action::AddAlias(schedule.alias_of, ALIAS)));
    for (at, step) in &schedule.steps {
        run.until(*at);
        run.apply(step);
    }
    let deadline = schedule.end() + schedule.reconcile_every + GRACE;
    let mut agreed = 0;
    while agreed < 2 && run.now < deadline {
        run.until(run.now + CHECK_EVERY);
        agreed = (agreed + 1) * u8::from(properties::paths_agree(&run.trace));
    }
    run.trace
}

impl Run {
    fn apply(&mut self, step: &Step) {
        match step {
            Step::Fabric(action) => {
                match action {
                    Action::AddAlias(..) => self.has_alias = true,
                    Action::RemoveAlias(..) => self.has_alias = false,
                    _ => {}
                }
                self.fabric.apply(action.clone()).unwrap();
            }
            _ => self.programs.apply(self.now, step, &mut self.trace),
        }
        self.record_fabric();
        self.programs.run(self.now, &mut self.trace);
    }

    /// Jumps from deadline to deadline.
    fn until(&mut self, end: Duration) {
        let mut spins = 0;
        while self.now < end {
            let fabric_at = self.fabric.poll_at() - Instant::ZERO;
            let next = fabric_at.min(self.programs.poll_at(self.now));
            spins = if next <= self.now { spins + 1 } else { 0 };
            assert!(spins < 1000, "a busy loop at {:?}", self.now);
            self.now = next.clamp(self.now, end);
            self.fabric.advance(Instant::ZERO + self.now);
            if fabric_at <= self.now {
                self.record_fabric();
            }
            self.programs.run(self.now, &mut self.trace);
        }
    }

    fn record_fabric(&mut self) {
        for port in self.fabric.ports() {
            self.trace.record_state(self.now, port.guid, port.up);
            if port.guid == self.trace.schedule.alias_of {
                let is_up = port.up && self.has_alias;
                self.trace.record_state(self.now, ALIAS, is_up);
            }
        }
    }
}
