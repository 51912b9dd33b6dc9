//! Ports that come and go under ever new GUIDs.

use std::collections::BTreeSet;

use ibwatch_client::{Roster, Target};
use ibwatch_daemon::History;
use ibwatch_e2e::daemon::{Home, Upstream};
use ibwatch_lab::eventually;

#[test]
#[ignore = "slow: it fills the largest roster"]
fn ever_new_guids_evict_old_ones_from_the_roster_and_the_journal() {
    let home = Home::configured("metrics.per_port = false\njournal.max_age = '1h'");
    let (mut upstream, daemon) = Upstream::start(&home, 1);
    let mut client = home.connect().live();
    let last = Roster::MAX_PORTS as u32 + 1000;
    // In steps, so that the daemon never falls far enough behind to count as hung.
    for first in (2..=last).step_by(2000) {
        upstream.change("port_down", first..=last.min(first + 1999));
        upstream.emit([r#""event":"lost","count":1"#]);
        while !client.text().unwrap().contains(r#""event":"lost""#) {}
    }
    let down = daemon.metric(r#"ports{state="down"}"#).unwrap() as usize;
    assert!(
        (Roster::MAX_PORTS - 1000..Roster::MAX_PORTS).contains(&down),
        "{down}"
    );
    assert_eq!(daemon.metric(r#"ports{state="up"}"#), Some(1.0));
    daemon.stop();

    // Once the events have expired, only the ports of the roster keep their names.
    std::fs::write(home.path("ibwatch.toml"), "journal.max_age = '1s'").unwrap();
    let _restarted = Upstream::start(&home, 1);
    let history = History::open(&home.path("state")).unwrap();
    let names: [Target; 2] = ["node1", "node2"].map(|name| name.parse().unwrap());
    eventually("an evicted port's name is deleted", || {
        history.guids(&names).unwrap() == BTreeSet::from([ibwatch_client::Guid(1)])
    });
}
