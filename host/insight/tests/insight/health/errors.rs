//! Rising error counters.

use ibwatch_client::event::ErrorCounter;
use serde_json::{Value, json};

use super::*;

const EVENT: [&str; 1] = ["cable_errors gpu1 mlx5_0"];

impl Rig {
    /// Lets `seconds` pass, and gives a reading of the switch's end of gpu1's first cable.
    fn read(&mut self, seconds: u64, fields: Value) -> Vec<String> {
        let events = self.run(seconds * 1000);
        let mut reading = json!(self.cable("leaf0", "gpu1 mlx5_0"));
        let common = json!({"event": "cable_counters", "end": "switch", "window_seconds": seconds,
            "totals": {"SymbolErrorCounter": 60_000}});
        for fields in [common, fields] {
            let fields = fields.as_object().unwrap().clone();
            reading.as_object_mut().unwrap().extend(fields);
        }
        self.apply_json(reading);
        events
    }

    fn rise(&mut self, seconds: u64, count: u64) -> Vec<String> {
        self.read(seconds, json!({"rise": {"SymbolErrorCounter": count}}))
    }
}

#[test]
fn a_rise_is_reported_once_and_its_problem_closes_after_a_quiet_window() {
    let mut rig = Rig::sound(4, 2);
    rig.rise(0, 0);
    rig.rise(60, 0);
    assert_eq!(
        (rig.run(MINUTE).len(), rig.verdict("")),
        (0, Verdict::Healthy)
    );
    rig.rise(60, 5000);
    let line = "errors: cable errors: leaf0 port 2 to gpu1 mlx5_0: \
        SymbolErrorCounter +5000 in 60s, counted by leaf0";
    let judged = Health::judge(&rig.roster, &Expectations::default(), rig.time());
    assert_eq!(summaries(&judged.report(&[])), [line]);
    assert_eq!(rig.run(3000), EVENT);
    for _ in 0..100 {
        assert_eq!(rig.rise(60, 5000), [""; 0]);
    }
    rig.run(59 * MINUTE);
    assert_eq!(rig.problems(), [line]);
    let link = rig.health().links(&targets("gpu1 mlx5_0")).next().unwrap();
    assert_eq!(link.counters[0].totals[ErrorCounter::SymbolError], 60_000);
    rig.run(2 * MINUTE);
    assert_eq!(
        (rig.verdict(""), rig.insight.due_at()),
        (Verdict::Healthy, None)
    );
}

#[test]
fn slow_rises_are_added_up_over_the_window() {
    for (seconds, count, expected) in [(60, 1, 0), (60, 3, 1), (7200, 200, 0), (7200, 300, 1)] {
        let mut rig = Rig::sound(4, 2);
        let events: Vec<_> = (0..300).flat_map(|_| rig.rise(seconds, count)).collect();
        assert_eq!(events.len(), expected, "{count} in {seconds} s");
    }
}

#[test]
fn the_thresholds_can_be_configured() {
    let mut rig = Rig::unjudged(4, 2);
    let mut expectations = Expectations::default();
    expectations.errors.limits[ErrorCounter::SymbolError] = 5000;
    rig.start(expectations);
    rig.rise(60, 5000);
    assert_eq!(rig.rise(60, 1), [""; 0]);
    assert_eq!(rig.run(3000), EVENT);
}

#[test]
fn rises_around_a_loss_of_link_raise_nothing() {
    let mut rig = Rig::sound(4, 2);
    let host = ["gpu1 mlx5_0", "gpu1 mlx5_1"].map(|it| rig.guid(it));
    rig.rise(10, 900);
    let mut events = rig.run(500);
    rig.kill(&host);
    events.extend(rig.run(2 * MINUTE));
    rig.revive(&host);
    rig.read_rates();
    events.extend(rig.rise(10, 900));
    events.extend(rig.rise(10, 1));
    events.extend(rig.rise(10, 900));
    assert_eq!((events.len(), rig.verdict("")), (0, Verdict::Healthy));
    assert_eq!(rig.run(3000), EVENT);
}

#[test]
fn a_restart_a_gap_and_a_stuck_counter_are_no_quiet_time() {
    let mut rig = Rig::sound(4, 2);
    rig.rise(60, 5000);
    assert_eq!(rig.run(50 * MINUTE), EVENT);
    assert_eq!(rig.start(Expectations::default()), [""; 0]);
    rig.gap();
    rig.run(100 * MINUTE);
    rig.apply_json(json!({"event": "synced", "ports": 1, "changes": 0, "blind_seconds": 6000}));
    rig.run(50 * MINUTE);
    rig.read(60, json!({"stuck": {"SymbolErrorCounter": 65_535}}));
    rig.run(500 * MINUTE);
    assert_eq!(rig.verdict(""), Verdict::Problem);
    rig.rise(60, 0);
    assert_eq!(rig.run(61 * MINUTE), [""; 0]);
    assert_eq!(rig.verdict(""), Verdict::Healthy);
}

#[test]
fn a_reader_with_expectations_takes_errors_from_a_source_that_judges() {
    let mut rig = Rig::sound(4, 2);
    let own = expecting_rails("", 2);
    rig.rise(60, 5000);
    assert_eq!(rig.run(3000), EVENT);
    assert_eq!(rig.refined(&own).state, Verdict::Problem);
    rig.run(61 * MINUTE);
    assert_eq!(rig.refined(&own).state, Verdict::Healthy);
}

#[test]
fn a_loss_of_link_that_is_reported_late_closes_only_the_problem_that_it_explains() {
    for (delay, verdict) in [(10_000, Verdict::Healthy), (MINUTE, Verdict::Problem)] {
        let mut rig = Rig::sound(4, 2);
        let rail = [rig.guid("gpu1 mlx5_0")];
        rig.rise(60, 5000);
        assert_eq!(rig.run(delay), EVENT);
        rig.kill(&rail);
        rig.run(2 * MINUTE);
        rig.revive(&rail);
        rig.read_rates();
        rig.run(MINUTE);
        assert_eq!(rig.verdict(""), verdict, "after {delay} ms");
    }
}

#[test]
fn the_time_for_which_a_cable_is_down_is_no_quiet_time() {
    let mut rig = Rig::sound(4, 2);
    let rail = [rig.guid("gpu1 mlx5_0")];
    rig.rise(60, 5000);
    assert_eq!(rig.run(20 * MINUTE), EVENT);
    rig.kill(&rail);
    rig.run(500 * MINUTE);
    rig.revive(&rail);
    rig.read_rates();
    rig.run(39 * MINUTE);
    assert!(matches!(&rig.problems()[..], [only] if only.starts_with("errors")));
    rig.run(2 * MINUTE);
    assert_eq!(rig.verdict(""), Verdict::Healthy);
}

#[test]
fn a_counter_that_was_stuck_at_first_sight_is_counted_and_is_no_problem() {
    let mut rig = Rig::sound(4, 2);
    rig.read(0, json!({"stuck": {"SymbolErrorCounter": 65_535}}));
    rig.run(MINUTE);
    for (targets, count) in [("", 1), ("gpu1", 1), ("leaf0", 1), ("gpu2", 0)] {
        let report = rig.report(targets);
        assert_eq!(
            (report.state, report.stuck_cables),
            (Verdict::Healthy, count)
        );
    }
    rig.rise(60, 0);
    assert_eq!(rig.report("").stuck_cables, 0);
}
