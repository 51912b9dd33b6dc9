//! Hosts with several ports, and ports that fail.

use ibwatch_client::Reachability::Reachable;
use ibwatch_client::event::{GapCause, LocalChange};
use ibwatch_client::sa_core::event::Stall;
use ibwatch_client::{DiagnosticKind, Error, Node, Origin, Peer, Pkey, Role};

use super::*;

fn two_ports(dialect: Dialect) -> Fabric {
    fabric(dialect, |config| {
        (config.rails, config.local_ports) = (2, 2)
    })
}

fn roles(rig: &Rig) -> Vec<Role> {
    let status = rig.watcher.settled_status(TIMEOUT).unwrap();
    status.ports.into_iter().map(|port| port.role).collect()
}

/// The local ports from which the SA holds subscriptions, by index.
fn subscribers(rig: &Rig) -> Vec<usize> {
    let (local, subscriptions) = (rig.fabric.local_ports(), rig.fabric.subscriptions());
    let subscribes = |nth: &usize| subscriptions.iter().any(|one| one.port == local[*nth].guid);
    (0..local.len()).filter(subscribes).collect()
}

in_both_dialects! {
    fn a_standby_takes_over_with_no_false_event(dialect) {
        let rig = Rig::on(two_ports(dialect), |_| {}).watching(Interest::all_ports());
        eventually("one stands by", || roles(&rig) == [Role::Watching, Role::Standby]);
        assert_eq!(subscribers(&rig), [0]);

        let first = rig.fabric.local_ports()[0];
        rig.apply(Action::Unplug(first.guid, 1));
        let mut events = rig.until("synced");
        assert_eq!(names(&events[..3]), ["local_port", "gap", "subscribed"]);
        assert_eq!(events.last().unwrap().origin.device, "sim1");

        let victim = rig.kill("gpu003");
        while !deaths(&events).contains(&victim.guid) {
            events.extend(rig.until("port_down"));
        }
        assert_eq!(deaths(&events), [first.guid, victim.guid]);
        assert!(!names(&events).contains(&"port_up"));
        assert_eq!(rig.state("gpu004"), State::Up);

        rig.apply(Action::Plug(first.guid, 1));
        eventually("it stands by", || roles(&rig) == [Role::Standby, Role::Watching]);
        eventually("it has unsubscribed", || subscribers(&rig) == [1]);
    }

    fn a_full_member_watches_rather_than_a_limited_one(dialect) {
        let fabric = two_ports(dialect);
        let first = fabric.local_ports()[0].guid;
        let rig = Rig::on(fabric, |_| {}).watching(Interest::all_ports());
        rig.apply(Action::SetPartitions(first, vec![Pkey(0x7fff)]));
        eventually("it is relieved", || roles(&rig) == [Role::Standby, Role::Watching]);
        assert_eq!(deaths(&rig.settle()), []);
        eventually("it has unsubscribed", || subscribers(&rig) == [1]);
    }

    fn with_all_ports_each_tells_of_a_death_but_nodes_lists_it_once(dialect) {
        let rig = Rig::on(two_ports(dialect), |options| options.all_ports = true);
        let rig = rig.watching(Interest::all_ports());
        assert_eq!(subscribers(&rig), [0, 1]);
        rig.kill("gpu003");
        assert_ne!(rig.expect("port_down").origin, rig.expect("port_down").origin);
        assert_eq!(rig.watcher.nodes(TIMEOUT).unwrap().len(), rig.fabric.ports().len());
    }

    fn a_gap_on_one_subnet_leaves_the_other_known(dialect) {
        let rig = Rig::on(fabric(dialect, |config| config.subnets = 2), |_| {});
        let rig = rig.watching(Interest::all_ports());
        eventually("both watch", || roles(&rig) == [Role::Watching, Role::Watching]);
        rig.settle();
        let second = rig.fabric.subnet(1).unwrap();
        let peers = [&rig.fabric, &second].map(|subnet| Target::Guid(subnet.port_named("gpu003").unwrap().guid));
        let states = || peers.each_ref().map(|peer| rig.watcher.state(peer));
        assert_eq!(states(), [State::Up; 2]);
        assert_eq!(rig.watcher.reachable_all(&peers, None, TIMEOUT).unwrap(), [Reachable; 2]);

        rig.apply(Action::Unplug(rig.fabric.local_ports()[0].guid, 1));
        assert_eq!(rig.expect("gap").origin.device, "sim0");
        assert_eq!(states(), [State::Unknown, State::Up]);
        assert!(!rig.watcher.status().unwrap().synced);
    }

    fn a_listed_port_is_not_dead_for_being_on_another_subnet(dialect) {
        let rig = Rig::on(fabric(dialect, |config| config.subnets = 2), |_| {});
        let second = rig.fabric.subnet(1).unwrap();
        let live = [&rig.fabric, &second].map(|subnet| subnet.port_named("gpu003").unwrap().guid);
        let listed = [live[0], live[1], Guid(0x77)].map(Target::Guid);
        let states = || listed.each_ref().map(|port| rig.watcher.state(port));
        rig.watcher.register(Interest::targets(&listed).unwrap()).unwrap();
        eventually("both watch", || roles(&rig) == [Role::Watching, Role::Watching]);
        eventually("all are judged", || states() == [State::Up, State::Up, State::Down]);
        assert_eq!(deaths(&rig.settle()), [Guid(0x77)]);

        rig.apply(Action::Unplug(rig.fabric.local_ports()[0].guid, 1));
        assert_eq!(deaths(&rig.until("gap")), []);
        assert_eq!(states(), [State::Unknown, State::Up, State::Unknown]);
        second.apply(Action::Kill(live[1])).unwrap();
        assert_eq!(deaths(&rig.until("port_down")), [live[1]]);
    }

    fn a_listed_port_is_unknown_while_a_subnet_that_may_have_it_is_silent(dialect) {
        let rig = Rig::on(fabric(dialect, |config| config.subnets = 2), |_| {});
        let listed = [rig.port("gpu003").guid, Guid(0x77)].map(Target::Guid);
        rig.apply(Action::PauseSm);
        rig.watcher.register(Interest::targets(&listed).unwrap()).unwrap();
        assert_eq!(deaths(&rig.until("synced")), []);
        assert_eq!(listed.each_ref().map(|port| rig.watcher.state(port)), [State::Unknown; 2]);

        rig.apply(Action::ResumeSm);
        assert_eq!(deaths(&rig.until("port_down")), [Guid(0x77)]);
        assert_eq!(rig.watcher.state(&listed[0]), State::Up);
    }

    fn a_port_that_no_subnet_has_is_in_the_snapshot_and_down_before_the_last_synced(dialect) {
        let rig = Rig::on(fabric(dialect, |config| config.subnets = 2), |_| {});
        let nowhere = Interest::targets(&[Target::Guid(Guid(0x77))]).unwrap();
        rig.watcher.register_with_snapshot(nowhere).unwrap();
        let events = rig.settle();
        let mut names = names(&events);
        assert_eq!(names.pop(), Some("synced"));
        names.retain(|name| name.starts_with("port_"));
        assert_eq!(names, ["port_down", "port_state"]);
    }

    fn a_listed_port_is_unknown_once_its_watcher_is_recabled_into_a_watched_subnet(dialect) {
        let rig = Rig::on(fabric(dialect, |config| (config.subnets, config.rails) = (2, 2)), |_| {});
        let listed = [Target::Guid(rig.port("gpu003").guid)];
        let rig = rig.watching(Interest::targets(&listed).unwrap());
        eventually("both watch", || roles(&rig) == [Role::Watching, Role::Watching]);

        let (own, second) = (rig.port("gpu001").guid, rig.fabric.subnet(1).unwrap());
        let mut ports = second.ports().into_iter();
        let free = ports.rfind(|port| port.name.bytes().starts_with(b"gpu001")).unwrap().guid;
        rig.apply(Action::Unplug(own, 1));
        rig.apply(Action::SetGuid(own, Guid(0x99)));
        second.apply(Action::SetGuid(free, own)).unwrap();
        // The port is opened again by its GUID, and so on the second subnet.
        rig.apply(Action::FailDevice(Guid(0x99)));
        assert_eq!(deaths(&rig.until("port_unknown")), []);
        eventually("it stands by", || roles(&rig) == [Role::Standby, Role::Watching]);
        assert_eq!(deaths(&rig.settle()), []);
        assert_eq!(rig.watcher.state(&listed[0]), State::Unknown);
    }

    fn a_saved_roster_follows_its_port_to_another_name_but_not_to_another_subnet(dialect) {
        for is_recabled in [false, true] {
            let fabric = fabric(dialect, |config| config.subnets = 2);
            let (own, second) = (fabric.local_ports()[0], fabric.subnet(1).unwrap());
            let victim = fabric.port_named("gpu003").unwrap().guid;
            let mut saved = if is_recabled { second.ports() } else { fabric.ports() };
            saved.push(own);
            let row = |port: &PortView| {
                let mut peer = Peer::new(port.gid);
                peer.lid = Some(port.lid);
                Node::new(peer, State::Up)
            };
            fabric.apply(Action::Kill(victim)).unwrap();
            let rig = Rig::on(fabric, |options| {
                options.device = Some("sim0".into());
                let name = Origin { device: "sim7".into(), port: 1 };
                options.remembered.insert(name, saved.iter().map(row).collect());
            });
            eventually("the SM has swept", || !rig.port("gpu003").up);
            rig.watcher.register(Interest::all_ports()).unwrap();
            let events = rig.settle();
            let unknown = names(&events).iter().filter(|name| **name == "port_unknown").count();
            match is_recabled {
                true => assert_eq!((deaths(&events), unknown), (vec![], second.ports().len())),
                false => assert_eq!((deaths(&events), unknown), (vec![victim], 0)),
            }
        }
    }

    fn nodes_gives_the_subnets_that_answer_and_says_that_one_did_not(dialect) {
        let rig = Rig::on(fabric(dialect, |config| config.subnets = 2), |_| {});
        let rig = rig.watching(Interest::all_ports());
        eventually("both watch", || roles(&rig) == [Role::Watching, Role::Watching]);
        rig.settle();
        rig.apply(Action::Unplug(rig.fabric.local_ports()[0].guid, 1));
        rig.diagnostic();

        let error = rig.watcher.nodes(Duration::ZERO).unwrap_err();
        assert_eq!(error.to_string(), "the list is incomplete: sim0 port 1: the port is down");
        let Error::Incomplete { nodes, .. } = error else { unreachable!() };
        let up = nodes.iter().filter(|node| node.state == State::Up).count();
        assert_eq!(up, rig.fabric.subnet(1).unwrap().ports().len());
    }

    fn a_port_that_is_down_at_the_start_is_waited_for(dialect) {
        let fabric = fabric(dialect, |_| {});
        let local = fabric.local_ports()[0].guid;
        fabric.apply(Action::Unplug(local, 1)).unwrap();
        let rig = Rig::on(fabric, |_| {});
        rig.watcher.register(Interest::all_ports()).unwrap();
        assert_eq!(rig.diagnostic().kind, DiagnosticKind::Stalled(Stall::PortDown));
        assert_eq!(roles(&rig), [Role::Waiting]);

        rig.apply(Action::Plug(local, 1));
        assert_eq!(deaths(&rig.until("synced")), []);
        assert_eq!(rig.state("gpu003"), State::Up);
    }

    fn the_roster_outlives_a_failed_device(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        rig.apply(Action::FailDevice(rig.port("gpu001").guid));
        let victim = rig.kill("gpu003");
        assert_eq!(rig.diagnostic().kind, DiagnosticKind::Unusable);
        let events = rig.until("synced");
        assert!(matches!(events[0].kind, Kind::LocalPort { change: LocalChange::Fatal, .. }));
        assert!(events.iter().any(|event| matches!(event.kind, Kind::Gap { cause: GapCause::DeviceLost, .. })));
        assert_eq!(deaths(&events), [victim.guid]);
        assert_eq!(roles(&rig), [Role::Watching]);
    }

    fn a_death_during_a_restart_of_the_sm_is_told_once_when_it_is_back(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        let victim = rig.port("gpu003").guid;
        rig.apply(Action::StopSm);
        rig.apply(Action::Kill(victim));
        rig.expect("gap");
        assert_eq!(rig.state("gpu002"), State::Unknown);
        rig.apply(Action::StartSm);
        assert_eq!(deaths(&rig.until("synced")), [victim]);
        assert_eq!([rig.state("gpu002"), rig.state("gpu003")], [State::Up, State::Down]);
    }

    fn the_status_has_the_sm_the_census_and_the_counters(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        rig.kill("gpu003");
        rig.expect("port_down");
        let port = || rig.watcher.status().unwrap().ports.remove(0);
        eventually("it is counted", || port().census.is_some_and(|census| census.ours == 2));
        let port = port();
        assert_eq!(port.manager.unwrap().guid, rig.fabric.manager().guid);
        assert_eq!(port.state.unwrap().lid, rig.port("gpu001").lid);
        assert!(port.subscribed && port.synced && port.stats.reports >= 1);
    }
}
