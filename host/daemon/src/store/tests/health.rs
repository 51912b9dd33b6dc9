//! Rates, problems and mutes in the journal.

use super::*;

impl Daemon {
    /// A daemon with a cable at 4x NDR from each of the switches 1 and 2 to the port 3.
    fn with_cables(dir: &TempDir) -> Self {
        let mut daemon = Self::start(dir, SystemTime::now(), false);
        (1..=3).for_each(|port| daemon.change(port, State::Up));
        (1..=2).for_each(|switch| daemon.set_rate(switch, "4xNDR"));
        daemon.run_for(2);
        daemon
    }

    fn set_rate(&mut self, switch: u64, rate: &str) {
        self.emit(json!({
            "event": "cable_state", "switch_guid": Guid(switch).to_string(), "switch_port": 1,
            "peer_guid": "0x3", "peer_port": switch, "state": "up",
            "rate": rate, "enabled_rate": "4xXDR",
        }));
    }

    fn set_problem(&mut self, key: &str, is_open: bool) {
        self.emit(json!({
            "event": "problem_state", "kind": "degraded", "summary": "slow", "key": key,
            "since": "2029-01-01T00:00:00Z", "guids": [], "hosts": [], "open": is_open,
        }));
    }

    fn set_mute(&mut self, kind: &str, target: &str) {
        self.emit(json!({"event": kind, "target": target, "until": "2031-01-01T00:00:00Z"}));
    }

    fn health(&self) -> Vec<Kind> {
        let roster = self.sequencer.roster();
        let rows = roster.views().flat_map(|(_, view)| view.rows());
        let cables = rows.filter(|row| row.cable().is_some());
        cables.chain(roster.findings()).collect()
    }
}

#[test]
fn rates_problems_and_mutes_survive_a_crash_and_a_full_disk() {
    for is_full in [false, true] {
        let dir = TempDir::new().unwrap();
        let mut daemon = Daemon::with_cables(&dir);
        daemon.set_problem("over", true);
        daemon.set_mute("muted", "gpu1");
        daemon.store.journal.refuse_writes(is_full);
        daemon.set_rate(1, "1xNDR");
        daemon.set_problem("open", true);
        daemon.set_problem("over", false);
        daemon.set_mute("muted", "gpu2");
        daemon.set_mute("unmuted", "gpu1");
        daemon.store.journal.refuse_writes(false);
        daemon.run_for(2);
        let before = daemon.health();
        assert_eq!(before.len(), 4);
        let narrow = serde_json::to_value(&before[0]).unwrap();
        assert_eq!([&narrow["rate"], &narrow["best_rate"]], ["1xNDR", "4xNDR"]);
        drop(daemon);
        assert_eq!(
            Daemon::start(&dir, SystemTime::now(), false).health(),
            before
        );
        assert!(stored(&dir).iter().all(|event| !event.kind.is_row()));
    }
}

#[test]
fn a_rate_rewrites_only_the_cables_of_its_switch() {
    let dir = TempDir::new().unwrap();
    let mut daemon = Daemon::with_cables(&dir);
    let db = rusqlite::Connection::open(daemon.store.journal.path()).unwrap();
    db.execute("UPDATE cables SET lines = 'untouched'", [])
        .unwrap();
    daemon.set_rate(1, "1xNDR");
    daemon.run_for(2);
    let sql = "SELECT group_concat(switch) FROM cables WHERE lines = 'untouched'";
    assert_eq!(db.query_row(sql, [], |row| row.get(0)), Ok("2".to_owned()));
}
