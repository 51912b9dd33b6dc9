//! The order and the pace of a sweep's events do not change the final incidents.

use std::collections::BTreeSet;

use fastrand::Rng;
use ibwatch_client::event::{Cable, IncidentKind};
use ibwatch_client::{Guid, Kind, NodeType};
use ibwatch_insight::{Flaps, Insight, Threshold};

use crate::{AGGREGATION_NODE, Rig};

/// What has failed so far, and which cables have been reported down.
#[derive(Default)]
struct Damage {
    failed: BTreeSet<Guid>,
    pulled: BTreeSet<Cable>,
    unreachable: BTreeSet<Guid>,
    reported: BTreeSet<Cable>,
}

fn fabric() -> Rig {
    let mut rig = Rig::new(3, 4);
    let [near, far] = ["near", "far"].map(|name| rig.add(name, NodeType::Switch));
    for port in [40, 41] {
        rig.connect((rig.guid("leaf3"), port), (near, port));
    }
    rig.connect((near, 42), (far, 42));
    rig.attach("store1 HCA-1", far, 1);
    rig.attach("store1 HCA-2", near, 1);
    rig.attach("localhost HCA-1", rig.guid("leaf1"), 9);
    rig.attach(AGGREGATION_NODE, rig.guid("leaf2"), 32);
    rig
}

impl Damage {
    /// Breaks a few more things. Returns the events of a quick sweep, and the cables between the
    /// newly lost nodes, which only a slow sweep reports.
    fn add(&mut self, rig: &Rig, rng: &mut Rng) -> (Vec<Kind>, Vec<Kind>) {
        for _ in 0..rng.usize(1..=4) {
            let cable = rng.choice(&rig.cables).unwrap();
            match rng.u8(0..5) {
                0 | 1 => _ = self.pulled.insert(cable.clone()),
                2 => _ = self.failed.insert(cable.switch_guid),
                3 => _ = self.failed.insert(cable.peer_guid),
                _ => {
                    let host = rng.u8(1..3);
                    let rails = (0..4).map(|rail| rig.guid(&format!("gpu{host} mlx5_{rail}")));
                    self.failed.extend(rails);
                }
            }
        }
        let reached = self.reach(rig);
        let all = rig.peers.iter().map(|peer| peer.guid);
        let lost: Vec<_> = all
            .filter(|guid| !reached.contains(guid) && self.unreachable.insert(*guid))
            .collect();
        let mut events = rig.deaths(&lost);
        events.retain(|kind| kind.peer().is_some());
        let mut internal = Vec::new();
        for cable in &rig.cables {
            let ends = cable.ends().map(|(guid, _)| guid);
            let live_ends = ends.iter().filter(|end| reached.contains(end)).count();
            if live_ends == 1 || (live_ends == 2 && self.pulled.contains(cable)) {
                let is_new = self.reported.insert(cable.clone());
                events.extend(is_new.then(|| Kind::CableDown(cable.clone())));
            } else if ends.iter().all(|end| lost.contains(end)) && !self.reported.contains(cable) {
                internal.push(Kind::CableDown(cable.clone()));
            }
        }
        (events, internal)
    }

    /// The nodes that a subnet manager on `leaf0` reaches. Its own port and switch never fail.
    fn reach(&self, rig: &Rig) -> BTreeSet<Guid> {
        let mut reached = BTreeSet::from(["leaf0", "gpu0 mlx5_0"].map(|name| rig.guid(name)));
        let mut queue = vec![rig.guid("leaf0")];
        while let Some(node) = queue.pop() {
            for cable in rig.cables.iter().filter(|it| !self.pulled.contains(it)) {
                let [a, b] = cable.ends().map(|(guid, _)| guid);
                for (near, far) in [(a, b), (b, a)] {
                    if near == node && !self.failed.contains(&far) && reached.insert(far) {
                        queue.push(far);
                    }
                }
            }
        }
        reached
    }
}

/// Applies the events in a random order, at random times within `millis`.
fn sweep(rig: &mut Rig, mut events: Vec<Kind>, millis: u64, rng: &mut Rng) {
    rng.shuffle(&mut events);
    let mut times: Vec<_> = events.iter().map(|_| rng.u64(0..=millis)).collect();
    times.sort_unstable();
    let mut now = 0;
    for (kind, time) in events.into_iter().zip(times) {
        rig.advance(time - now);
        rig.apply(kind);
        now = time;
    }
}

fn open_incidents(rig: &Rig) -> BTreeSet<String> {
    let open = rig.insight.open_incidents();
    open.map(|it| format!("{} {:?} {:?}", it.summary, it.hosts, it.guids))
        .collect()
}

#[test]
fn a_slow_sweep_gives_the_same_final_incidents_and_flaps_as_a_quick_one() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let (mut quick, mut slow, mut damage) = (fabric(), fabric(), Damage::default());
        // The second failure meets the incidents of the first.
        for _ in 0..2 {
            let (events, mut internal) = damage.add(&quick, &mut rng);
            internal.retain(|_| rng.bool());
            sweep(&mut quick, events.clone(), 0, &mut rng);
            let millis = rng.u64(1000..30_000);
            sweep(&mut slow, [events, internal].concat(), millis, &mut rng);
            let lines = [quick.reported(), slow.reported()].concat();
            assert_eq!(open_incidents(&slow), open_incidents(&quick), "seed {seed}");
            let claims_repair = |line: &&String| line.contains("again") || line.contains("retired");
            assert_eq!(lines.iter().find(claims_repair), None, "seed {seed}");
            let blamed = |rig: &Rig| BTreeSet::from_iter(rig.ranking());
            assert_eq!(blamed(&slow), blamed(&quick), "seed {seed}");
            quick.advance(60_000);
            slow.synced();
            assert_eq!(slow.reported(), [""; 0], "seed {seed}");
        }

        let open = slow.insight.open_incidents().cloned().collect();
        let last_id = slow.insight.last_id();
        slow.insight = Insight::resume(Threshold::default(), open, last_id, Flaps::default());
        slow.synced();
        assert_eq!(slow.reported(), [""; 0], "restart, seed {seed}");

        let cables = slow.cables.iter().cloned().map(Kind::CableUp);
        let deaths = slow.deaths(&Vec::from_iter(damage.unreachable));
        let ports = deaths.into_iter().filter_map(|kind| match kind {
            Kind::PortDown(change) => Some(Kind::PortUp(change)),
            _ => None,
        });
        let repairs = cables.chain(ports).collect();
        sweep(&mut slow, repairs, 20_000, &mut rng);
        slow.reported();
        assert_eq!(open_incidents(&slow), BTreeSet::new(), "seed {seed}");
    }
}

/// Four chassis of 40 leaf chips and 20 spine chips, under 160 edge switches with 20 uplinks and 16
/// hosts each.
fn directors() -> Rig {
    let mut rig = Rig::new(0, 0);
    let mut chips = Vec::new();
    for chassis in ["a", "b", "c", "d"] {
        let mut add = |card: String| {
            let name = format!("MF0;big-{chassis}:MCS8500/{card}");
            rig.add(&name, NodeType::Switch)
        };
        let spines: Vec<_> = (1..=20).map(|n| add(format!("S{n:02}/U1"))).collect();
        let leaves = (0..40).map(|n| add(format!("L{:02}/U{}", n / 2 + 1, n % 2 + 1)));
        for (leaf, spine_port) in leaves.collect::<Vec<_>>().into_iter().zip(1..) {
            for (&spine, port) in spines.iter().zip(21..) {
                rig.connect((leaf, port), (spine, spine_port));
            }
            chips.push(leaf);
        }
    }
    for number in 0..160 {
        let edge = rig.add(&format!("edge{number}"), NodeType::Switch);
        for uplink in 0..20 {
            let chip = chips[uplink * 8 + number % 8];
            rig.connect((edge, 21 + uplink as u8), (chip, 1 + (number / 8) as u8));
        }
        for port in 1..=16 {
            rig.attach(&format!("n{number}-{port} HCA-1"), edge, port);
        }
    }
    rig
}

#[test]
fn a_directors_dead_line_card_leaves_only_its_two_switch_incidents_and_no_flaps() {
    let mut rig = directors();
    let card = ["U1", "U2"].map(|chip| rig.guid(&format!("MF0;big-a:MCS8500/L02/{chip}")));
    let (ports, mut cables): (Vec<_>, _) =
        (rig.deaths(&card).into_iter()).partition(|kind| kind.peer().is_some());
    let mut rng = Rng::with_seed(1);
    let to_edges = cables.split_off(40);
    // The cables to the spine chips go long before the rest.
    sweep(&mut rig, cables, 500, &mut rng);
    rig.advance(15_000);
    let kinds = rig.insight.open_incidents().map(|it| it.kind.clone());
    assert_eq!(Vec::from_iter(kinds), vec![IncidentKind::Cable; 40]);
    sweep(&mut rig, [to_edges, ports].concat(), 500, &mut rng);

    let lines = rig.reported();
    let first = "1 cable open: cable down: big-a/L02/U1 port 21 to big-a/S01/U1 port 3";
    assert_eq!(lines[0], first);
    let absorbed = lines
        .iter()
        .filter(|it| it.contains("now part of incident"));
    assert_eq!(absorbed.count(), 40);
    let open = rig.insight.open_incidents().map(|it| it.summary.as_str());
    assert_eq!(
        Vec::from_iter(open),
        [
            "switch big-a/L02/U1 down: no host lost a port",
            "switch big-a/L02/U2 down: no host lost a port"
        ]
    );
    assert_eq!(rig.ranking(), [""; 0]);
}
