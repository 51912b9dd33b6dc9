//! The agent on the simulated fabric.

use dpu_firmware::News;
use ibwatch_sim::{Action, Config, Fabric, Scenario};
use sa_core::event::{Event, EventKind};
use sa_core::time::Instant;
use sa_core::wire::Dialect;

use crate::rig::Rig;
use crate::{Reader, cable_rows, events};

#[test]
fn a_reader_gets_exactly_the_cores_events_and_cables_in_either_dialect() {
    for dialect in [Dialect::InfiniBand, Dialect::OmniPath] {
        let mut rig = Rig::on(Scenario::TOUR.build(dialect, 1));
        rig.agent.warn_early(Instant::ZERO);
        rig.run_for(30.0);
        let news = rig.take(0);
        let (mut expected, mut cables) = (Vec::<Event>::new(), Vec::new());
        for event in rig.observed {
            match event.kind {
                EventKind::CableRow(cable, is_up) => cables.push((cable, is_up)),
                EventKind::PortRow(..) | EventKind::Stalled(_) => {}
                _ => expected.push(event),
            }
        }
        let has = |wanted: fn(&EventKind) -> bool| expected.iter().any(|event| wanted(&event.kind));
        assert!(has(|kind| matches!(kind, EventKind::PortDown(_))));
        assert!(has(|kind| matches!(kind, EventKind::CableDown(_))));
        assert!(!cables.is_empty());
        assert_eq!((events(&news), cable_rows(&news)), (expected, cables));
    }
}

#[test]
fn a_quiet_fabric_gives_a_heartbeat_each_second() {
    let mut rig = Rig::on(Fabric::new(&Config::default()).unwrap());
    rig.run_for(20.0);
    let is_healthy = |news: &&News| {
        matches!(news, News::Heartbeat(status)
            if status.synced && status.complete && status.has_cables && status.answers_questions)
    };
    assert_eq!(rig.take(0).iter().filter(is_healthy).count(), 20);
}

#[test]
fn every_row_follows_a_new_subnet_prefix_for_old_and_new_readers() {
    const PREFIX: u64 = 0xfec0 << 48;
    let mut rig = Rig::synced();
    rig.apply(Action::Kill(rig.guid("gpu003")));
    rig.run_for(1.0);
    rig.apply(Action::RestartSmWithPrefix(PREFIX));
    rig.run_for(30.0);
    assert!(rig.agent.client().is_synced());
    for news in [rig.take(0), Reader::connected().read(rig.journal)] {
        let prefix = |news: &News| match news {
            News::Row(port, _) => Some(port.gid.prefix()),
            _ => None,
        };
        let prefixes: Vec<_> = news.iter().filter_map(prefix).collect();
        assert_eq!(prefixes, vec![PREFIX; rig.fabric.ports().len()]);
    }
}
