//! The store under faults, on a virtual clock.

mod health;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use ibwatch_client::event::{Incident, IncidentKind, IncidentState};
use ibwatch_client::{Guid, Origin, State};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::history::{History, Query};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);
const LIMITS: Retention = Retention {
    max_age: Duration::from_secs(100),
    max_bytes: 1 << 30,
};

/// A daemon without threads. Dropping it is a crash.
struct Daemon {
    store: Store,
    sequencer: Sequencer,
    now: Now,
    /// Each event that it has served, and whether it was stored at once.
    served: Vec<(Event, bool)>,
}

impl Daemon {
    fn start(dir: &TempDir, time: SystemTime, is_full: bool) -> Self {
        let (store, saved, _) = Store::open(dir.path(), Logger::new(drop)).unwrap();
        let instant = Instant::now();
        let mut daemon = Self {
            store,
            sequencer: Sequencer::new(saved),
            now: Now { instant, time },
            served: Vec::new(),
        };
        daemon.store.journal.refuse_writes(is_full);
        daemon.sequencer.unsaved();
        daemon.sequencer.start(daemon.now);
        daemon.emit(json!({"event": "synced", "ports": 0, "changes": 0, "blind_seconds": 0}));
        daemon
    }

    fn emit(&mut self, mut fields: Value) {
        let envelope =
            json!({"v": 1, "seq": 0, "time": "2030-01-01T00:00:00Z", "device": "d", "port": 1});
        let envelope = envelope.as_object().unwrap().clone();
        fields.as_object_mut().unwrap().extend(envelope);
        let mut event: Event = serde_json::from_value(fields).unwrap();
        event.time = self.now.time;
        self.sequencer.admit(event, self.now);
        self.flush();
    }

    fn change(&mut self, port: u64, state: State) {
        let (kind, gid) = (format!("port_{state}"), format!("fe80::{port:x}"));
        let guid = Guid(port).to_string();
        self.emit(json!({"event": kind, "source": "report", "gid": gid, "guid": guid}));
    }

    fn report(&mut self, id: u64, state: IncidentState) {
        let mut incident = Incident::new(id, IncidentKind::Host, "down".into());
        incident.state = state;
        self.emit(serde_json::to_value(Kind::Incident(incident.into())).unwrap());
    }

    fn flush(&mut self) {
        self.store.make_all_due(self.now);
        let Batch { entries, is_stored } = self.store.save(&mut self.sequencer, self.now);
        let events = entries.into_iter().map(|entry| (entry.event, is_stored));
        self.served.extend(events);
    }

    fn run_for(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now.instant += SECOND;
            self.now.time += SECOND;
            self.store.mark_alive(self.now);
            self.flush();
            while self.store.expire(LIMITS, self.now) {}
        }
    }

    fn stop(&mut self) {
        self.sequencer.stop(self.now);
        self.flush();
        self.store.close(self.sequencer.last_seq());
    }
}

fn stored(dir: &TempDir) -> Vec<Event> {
    let mut events = Vec::new();
    let history = History::open(dir.path()).unwrap();
    let read = history.read(&Query::default(), 0, |event| {
        events.push(event);
        Ok::<_, Error>(())
    });
    read.map(|_| events).unwrap()
}

fn stored_ports(dir: &TempDir) -> Vec<u64> {
    let events = stored(dir);
    let peers = events.iter().filter_map(|event| event.kind.peer());
    peers.map(|peer| peer.guid.0).collect()
}

#[test]
fn a_clock_that_is_wrong_for_a_while_deletes_nothing_early_and_keeps_nothing_late() {
    let right = SystemTime::now();
    for wrong in [right + 100 * DAY, right - 100 * DAY, SystemTime::UNIX_EPOCH] {
        for (first, second) in [(right, wrong), (wrong, right)] {
            for restarts in [false, true] {
                let dir = TempDir::new().unwrap();
                let mut daemon = Daemon::start(&dir, first, false);
                daemon.change(1, State::Down);
                daemon.run_for(40);
                daemon.now.time = second;
                if restarts {
                    drop(daemon);
                    daemon = Daemon::start(&dir, second, false);
                    let gap = &daemon.served[0].0;
                    assert!(gap.kind.name() == "gap" && gap.time <= second);
                }
                daemon.change(2, State::Down);
                daemon.run_for(40);
                daemon.now.time = right;
                daemon.change(3, State::Down);
                daemon.run_for(5);
                assert_eq!(stored_ports(&dir), [1, 2, 3]);
                // A crash loses up to ten seconds of the journal's clock.
                daemon.run_for(30);
                assert_eq!(stored_ports(&dir), [2, 3]);
                daemon.run_for(40);
                assert_eq!(stored_ports(&dir), [3]);
            }
        }
    }
}

#[test]
fn a_jump_of_both_clocks_deletes_nothing() {
    let dir = TempDir::new().unwrap();
    let mut daemon = Daemon::start(&dir, SystemTime::now(), false);
    daemon.change(1, State::Down);
    daemon.change(2, State::Down);
    daemon.now.instant += 100 * DAY;
    daemon.now.time += 100 * DAY;
    daemon.run_for(5);
    assert_eq!(stored_ports(&dir), [1, 2]);
}

#[test]
fn retention_deletes_closed_incidents_and_keeps_open_ones() {
    let (dir, start) = (TempDir::new().unwrap(), SystemTime::UNIX_EPOCH + DAY);
    let mut daemon = Daemon::start(&dir, start, false);
    daemon.report(1, IncidentState::Open);
    daemon.report(2, IncidentState::Open);
    daemon.report(2, IncidentState::Closed);
    daemon.change(1, State::Down);
    daemon.run_for(110);
    let history = History::open(dir.path()).unwrap();
    let episodes = history.incidents(&Query::default()).unwrap();
    let rows = episodes.iter().map(|it| (it.incident.id, it.opened));
    assert_eq!(rows.collect::<Vec<_>>(), [(1, Some(start))]);
}

#[test]
fn an_outage_that_outgrows_the_spill_file_and_the_memory_leaves_no_incident_open() {
    let dir = TempDir::new().unwrap();
    let mut daemon = Daemon::start(&dir, SystemTime::now(), false);
    daemon.report(1, IncidentState::Open);
    daemon.store.journal.refuse_writes(true);
    let large =
        json!({"event": "gap", "cause": "sa_silent", "padding": vec!["x".repeat(50); 2000]});
    (0..50).for_each(|_| daemon.emit(large.clone()));
    daemon.report(1, IncidentState::Closed);
    daemon.emit(json!({"event": "synced", "ports": 0, "changes": 0, "blind_seconds": 0}));
    daemon.store.journal.refuse_writes(false);
    daemon.run_for(1);

    let last = stored(&dir).pop().unwrap();
    assert!(matches!(last.kind, Kind::NotStored { count: 52, .. }));
    let history = History::open(dir.path()).unwrap();
    let episodes = history.incidents(&Query::default()).unwrap();
    assert_eq!(episodes[0].closed, Some(last.time));
    assert_eq!(history.gaps_open_at(last.time + SECOND).unwrap(), []);
    assert!(dir.path().join("spill").metadata().unwrap().len() <= 1 << 20);
}

/// What clients have been told.
#[derive(Default)]
struct Seen {
    ports: BTreeMap<Guid, State>,
    open: BTreeSet<u64>,
    last_id: u64,
    events: Vec<(Event, bool)>,
}

impl Seen {
    fn assert_agrees(&self, roster: &Roster, seed: u64) {
        let origin = Origin {
            device: "d".into(),
            port: 1,
        };
        let ports: BTreeMap<_, _> = roster.view(&origin).unwrap().states().collect();
        let open: BTreeSet<_> = roster.incidents().map(|incident| incident.id).collect();
        assert_eq!(
            (&ports, &open, roster.last_incident_id()),
            (&self.ports, &self.open, self.last_id),
            "seed {seed}"
        );
    }
}

#[test]
fn full_disks_stops_and_crashes_contradict_nothing_that_was_served() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (dir, mut seen) = (TempDir::new().unwrap(), Seen::default());
        let mut daemon = Daemon::start(&dir, SystemTime::now(), false);
        let mut is_full = false;
        for _ in 0..60 {
            daemon.now.time += SECOND;
            match rng.u8(..10) {
                0 | 1 => {
                    is_full = !is_full;
                    daemon.store.journal.refuse_writes(is_full);
                }
                2 => {
                    if rng.bool() {
                        daemon.stop();
                    }
                    seen.events.append(&mut daemon.served);
                    let time = daemon.now.time;
                    drop(daemon);
                    daemon = Daemon::start(&dir, time, is_full);
                    seen.assert_agrees(daemon.sequencer.roster(), seed);
                }
                3 | 4 => {
                    seen.last_id += 1;
                    seen.open.insert(seen.last_id);
                    daemon.report(seen.last_id, IncidentState::Open);
                }
                5 | 6 if !seen.open.is_empty() => {
                    let id = *rng.choice(&seen.open).unwrap();
                    seen.open.remove(&id);
                    daemon.report(id, IncidentState::Closed);
                }
                _ => {
                    let (port, state) = (rng.u64(1..5), [State::Up, State::Down][rng.usize(..2)]);
                    seen.ports.insert(Guid(port), state);
                    daemon.change(port, state);
                }
            }
            let last = daemon.served.last().unwrap();
            let behind = History::open(dir.path()).unwrap().behind().unwrap();
            let has_refused = behind.is_some_and(|behind| behind.events.is_some());
            assert_eq!(has_refused, !last.1, "seed {seed}");
        }
        daemon.store.journal.refuse_writes(false);
        daemon.flush();
        seen.events.append(&mut daemon.served);
        seen.assert_agrees(&daemon.store.journal.roster().unwrap(), seed);

        assert!(seen.events.is_sorted_by(|a, b| a.0.seq < b.0.seq));
        let counts = stored(&dir).into_iter().map(|event| match event.kind {
            Kind::NotStored { count, .. } => count as usize,
            _ => 0,
        });
        let refused = seen.events.iter().filter(|(_, is_stored)| !is_stored);
        assert_eq!(counts.sum::<usize>(), refused.count(), "seed {seed}");

        let history = History::open(dir.path()).unwrap();
        let episodes = history.incidents(&Query::default()).unwrap();
        let rows = episodes.iter().map(|episode| {
            assert!(episode.opened.is_some(), "seed {seed}");
            (episode.incident.id, episode.closed.is_none())
        });
        let expected = (1..=seen.last_id).map(|id| (id, seen.open.contains(&id)));
        assert!(rows.eq(expected), "seed {seed}");
    }
}
