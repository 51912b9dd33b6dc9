//! Bounces that only a switch's counter shows.

use std::time::Duration;

use crate::site::Site;

const COUNTER: &str = "PortCounters.LinkDownedCounter";

#[test]
fn a_bounce_ranks_its_cable_first_and_a_stuck_or_reset_counter_is_a_lower_bound() {
    let site = Site::start();
    let (lab, leaf) = (&site.lab, &site.leaves()[0]);
    let uplinks = site.uplinks(leaf);
    let [bouncing, stuck, reset] = [0, 1, 2].map(|n| uplinks[n]);
    lab.set_counter(leaf, stuck.port, COUNTER, 255);
    lab.set_counter(leaf, reset.port, COUNTER, 200);
    // With no trap to prompt it, the counters are read after each whole table.
    let (_daemon, mut client) = site.daemon("--probe --reconcile 2s");

    // No event shows when a counter has first been read, so raise both until a rise is reported.
    for (cable, start) in [(reset, 200), (bouncing, 0)] {
        let is_reported = (1..=25).any(|step| {
            lab.set_counter(leaf, cable.port, COUNTER, start + step);
            let is_bounce = |event: &ibwatch_lab::Value| {
                event["event"] == "cable_bounced" && site.is_cable(event, leaf, cable)
            };
            client.within(Duration::from_secs(4), is_bounce).is_some()
        });
        assert!(is_reported);
    }
    lab.set_counter(leaf, reset.port, COUNTER, 1);
    client.expect(|event| event["at_least"] == true && event["counter"] == 1);
    lab.set_counter(leaf, bouncing.port, COUNTER, 100);
    client.expect(|event| event["event"] == "flapping" && site.is_cable(event, leaf, bouncing));

    let flaps = site.history("flaps --since 7d");
    assert_eq!(flaps.len(), 3);
    for (row, cable) in flaps.iter().zip([bouncing, reset, stuck]) {
        assert!(site.is_cable(row, leaf, cable), "{row}");
    }
    let doubts: Vec<_> = flaps.iter().map(|row| row["doubts"][0].as_str()).collect();
    assert_eq!(doubts, [None, Some("counter_reset"), Some("counter_stuck")]);
}
