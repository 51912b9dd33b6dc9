//! The fault simulation of suspects, with counters that work, stick, are reset and are late.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use ibwatch_sim::Action;
use sa_core::event::{Cable, Event, EventKind, Evidence};
use sa_core::filter::Filter;
use sa_core::id::Guid;
use sa_core::limits::SUSPICION_TIME;
use sa_core::time::Instant;
use sa_core::wire::Dialect;

use crate::early_warning::{peer, probing, with_early_warning};
use crate::rig::{Rig, seconds};
use crate::topology::CABLES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Port(Guid),
    Cable(Cable),
}

/// The open suspicions, and how many there have been of ports by silence, by counter, and of cables.
#[derive(Debug, Default)]
struct Suspicions {
    open: HashMap<Subject, Instant>,
    counts: [usize; 3],
}

impl Suspicions {
    fn follow(&mut self, now: Instant, event: &Event) {
        use EventKind::*;
        let subject = match &event.kind {
            PortSuspect { port, .. } | PortCleared { port, .. } => Subject::Port(port.gid.guid()),
            PortDown(port) | PortUnknown(port, _) => Subject::Port(port.gid.guid()),
            CableSuspect(cable) | CableCleared(cable, _) | CableDown(cable) => {
                Subject::Cable(*cable)
            }
            Gap(_) => return assert!(self.open.is_empty(), "a gap leaves no suspects"),
            _ => return,
        };
        let was_open = self.open.remove(&subject).is_some();
        let kind = match (&event.kind, event.evidence) {
            (PortSuspect { .. }, Some(Evidence::Silence)) => 0,
            (PortSuspect { .. }, Some(Evidence::Counter)) => 1,
            (CableSuspect(_), Some(Evidence::Counter)) => 2,
            (PortSuspect { .. } | CableSuspect(_), _) => panic!("wrong evidence: {event:?}"),
            (PortCleared { .. } | CableCleared(..), _) => return assert!(was_open, "{event:?}"),
            _ => return,
        };
        assert!(!was_open, "suspected twice: {event:?}");
        self.open.insert(subject, now);
        self.counts[kind] += 1;
    }

    fn run(&mut self, rig: &mut Rig, time: Duration) {
        rig.run_until(rig.now + time, |rig| {
            let now = rig.now;
            rig.take().iter().for_each(|event| self.follow(now, event));
            let is_timely = |&since: &Instant| now - since <= SUSPICION_TIME;
            assert!(self.open.values().all(is_timely), "{self:?} at {now:?}");
        });
    }
}

#[test]
fn under_faults_every_suspect_is_confirmed_or_cleared_in_time() {
    let mut suspicions = Suspicions::default();
    for seed in 0..90 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let dialect = [Dialect::OmniPath, Dialect::InfiniBand][usize::from(seed % 3 > 0)];
        let fabric = Rig::new(dialect, |config| (config.rails, config.seed) = (2, seed));
        let listed = [peer(&fabric, 3), peer(&fabric, 4)];
        let filter = Filter::new(CABLES.interest, &listed, &[]);
        let mut rig = probing(fabric, &filter, |probing| {
            probing.heartbeat = rng.bool().then_some(seconds(2.0))
        });
        for _ in 0..20 {
            disturb(&rig, &mut rng);
            let pause = rng.f64() * rng.choice([0.01, 1.0, 12.0]).unwrap();
            suspicions.run(&mut rig, seconds(pause));
        }
        suspicions.run(&mut rig, SUSPICION_TIME * 2);
        suspicions.open.clear();
    }
    let counts = suspicions.counts;
    assert!(
        counts.iter().all(|&count| count > 30),
        "{counts:?} prove little"
    );
}

/// However its counter fails, a host's cable is suspected in time, and no other port for long.
#[test]
fn a_pulled_host_is_suspected_whatever_its_counter_does() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut rig = with_early_warning(Dialect::InfiniBand);
        let mut suspicions = Suspicions::default();
        for _ in 0..4 {
            let (port, value) = (rng.u8(1..=8), rng.choice([0, 1, 9, 255]).unwrap());
            rig.apply(Action::SetLinkDowned(rig.guid("leaf02"), port, value));
            suspicions.run(
                &mut rig,
                seconds(rng.choice([0.0, 0.0, 0.0, 301.0]).unwrap()),
            );
        }
        let port = rng.u8(1..=8);
        pull(&rig, port, &mut rng);
        suspicions.run(&mut rig, seconds(0.02));
        let open = Vec::from_iter(suspicions.open.keys().copied());
        assert_eq!(open, [Subject::Port(peer(&rig, port))]);
    }
}

/// Pulls a cable from `leaf02`, whose counter may then be stuck, reset or late.
fn pull(rig: &Rig, port: u8, rng: &mut Rng) {
    let leaf = rig.guid("leaf02");
    let set = |value| Action::SetLinkDowned(leaf, port, value);
    rig.apply(Action::Unplug(leaf, port));
    match rng.u8(..6) {
        0 => rig.apply(set(0)),
        1 => rig.apply(set(255)),
        2 => {
            rig.apply(set(0));
            let delay = seconds(rng.f64() * rng.choice([0.01, 0.5]).unwrap());
            rig.fabric.schedule(delay, set(rng.u8(1..))).unwrap();
        }
        _ => {}
    }
}

fn disturb(rig: &Rig, rng: &mut Rng) {
    let (leaf, port, uplink) = (rig.guid("leaf02"), rng.u8(2..=8), rng.u8(9..=10));
    match rng.u8(..18) {
        0..=3 => pull(rig, port, rng),
        4 | 5 => rig.apply(Action::Plug(leaf, port)),
        6 | 7 => rig.apply(Action::SetMute(peer(rig, port), rng.bool())),
        8 => pull(rig, uplink, rng),
        9 | 10 => rig.apply(Action::Plug(leaf, uplink)),
        11 => rig.apply(Action::SetLinkDowned(leaf, rng.u8(1..=10), rng.u8(..4))),
        12 if rng.u8(..3) == 0 => rig.kill("leaf02"),
        12 | 13 => rig.revive("leaf02"),
        14 => rig.apply(Action::RestartSm(seconds(rng.f64() * 3.0))),
        15 => rig.apply(Action::QpError(rig.guid("gpu001"))),
        _ => rig.set_faults(|faults| {
            (faults.loss, faults.duplicate) = (rng.f64() / 5.0, rng.f64() / 5.0);
            (faults.reorder, faults.reorder_delay) = (rng.f64() / 2.0, seconds(rng.f64() / 10.0));
        }),
    }
}
