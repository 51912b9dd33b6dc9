//! The source's rates, readings and mutes.

use super::*;
use crate::sequencer::readings::{BURST, INTERVAL};

fn reading(total: u32) -> String {
    let fields = format!(r#""end":"peer","totals":{{"PortRcvErrors":{total}}},"window_seconds":1"#);
    let row = cable("up").replace("cable_state", "cable_counters");
    row.replace(r#""state":"up""#, &fields)
}

fn mute(kind: &str, target: &str, year: u32) -> String {
    format!(r#""event":"{kind}","target":"{target}","until":"{year}-01-01T00:00:00Z""#)
}

#[test]
fn a_row_with_another_rate_is_passed_on_and_remembered() {
    let at_rate = |rate| format!(r#"{},"rate":"{rate}""#, cable("up"));
    let rows = [
        at_rate("4xHDR"),
        at_rate("4xHDR"),
        cable("up"),
        at_rate("1xHDR"),
    ];
    let mut sequencer = synced();
    assert_eq!(
        admit(&mut sequencer, 1, &rows.each_ref().map(String::as_str)).len(),
        2
    );
    let mut options = Options::default();
    restarted(&sequencer, 40).fill_options(&mut options);
    let rates = options.remembered_rates[0];
    assert_eq!(
        [rates.active, rates.best],
        ["1xHDR", "4xHDR"].map(|rate| rate.parse().ok())
    );
}

#[test]
fn readings_that_repeat_are_dropped_and_a_flood_leaves_the_newest() {
    let mut sequencer = synced();
    let repeated = [0, 1, 1].map(reading);
    let repeated = repeated.each_ref().map(String::as_str);
    assert_eq!(admit(&mut sequencer, 1, &repeated).len(), 1);

    let template = admit(&mut sequencer, 1, &[&reading(2)]).remove(0);
    let mut now = at(100);
    for total in 3..=2 * u64::from(BURST) {
        let mut event = template.clone();
        if let Kind::CableCounters(reading) = &mut event.kind {
            reading.totals[ibwatch_client::event::ErrorCounter::PortRcvErrors] = total;
        }
        sequencer.admit(event, now);
    }
    assert!(sequencer.take_events().len() <= BURST as usize + 1);
    now.instant += INTERVAL;
    sequencer.release_readings(now);
    let output = serde_json::to_value(sequencer.take_events()).unwrap();
    assert_eq!(output[0]["totals"]["PortRcvErrors"], 2 * BURST);
}

#[test]
fn a_source_ends_its_own_mutes_after_a_restart_and_never_ours() {
    let mut sequencer = synced();
    let own = admit(&mut synced(), 1, &[&mute("muted", "ours", 2031)]).remove(0);
    sequencer.emit(own, at(100));
    admit(
        &mut sequencer,
        1,
        &[&mute("muted", "theirs", 2030), &mute("muted", "ours", 2030)],
    );

    let mut sequencer = restarted(&sequencer, 40);
    assert_eq!(sequencer.roster().mutes().count(), 2);
    sequencer.take_events();
    let mut options = Options::default();
    sequencer.fill_options(&mut options);
    assert_eq!(options.remembered_findings.len(), 2);
    let ends = ["theirs", "ours"].map(|target| mute("unmuted", target, 2030));
    assert_eq!(admit(&mut sequencer, 1, &[&ends[0], &ends[1]]).len(), 1);
    assert!(
        sequencer
            .roster()
            .mutes()
            .map(|mute| mute.target.as_str())
            .eq(["ours"])
    );
}
