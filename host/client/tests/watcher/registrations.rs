//! What each registration brings, and what it costs the SA.

use ibwatch_client::Error;
use ibwatch_client::sa_core::wire::Status;
use ibwatch_client::sim::Faults;

use ibwatch_client::sa_core::id::Description;

use super::*;

in_both_dialects! {
    fn a_later_registration_hears_of_a_listed_port_that_has_died_already(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        let (live, dead) = (rig.port("gpu002"), rig.kill("gpu003"));
        rig.expect("port_down");
        let interest = Interest::ports(&[live.gid, dead.gid]).unwrap();
        rig.watcher.register(interest.with_context(7)).unwrap();
        let events = rig.settle();
        assert_eq!(deaths(&events), [dead.guid]);
        assert_eq!(events.last().unwrap().contexts, [7]);

        rig.watcher.register(Interest::all_groups()).unwrap();
        assert_eq!(deaths(&rig.settle()), []);
    }

    fn a_host_that_is_named_after_it_came_up_is_told(dialect) {
        let rig = Rig::new(dialect).watching(Interest::targets(&[target("late")]).unwrap());
        let rename = |host, name: &str| {
            let port = rig.port(host).guid;
            rig.apply(Action::Rename(port, Description::new(name.as_bytes())));
            port
        };
        rename("gpu002", "other mlx5_0");
        let port = rename("gpu003", "late mlx5_0");
        let events = rig.until("port_state");
        assert_eq!(names(&events), ["port_state"]);
        assert_eq!(events[0].kind.peer().unwrap().guid, port);
        assert_eq!(rig.state("late"), State::Up);
    }

    fn start_up_is_subscribed_then_synced_and_a_death_comes_with_its_name(dialect) {
        let rig = Rig::new(dialect);
        rig.watcher.register(Interest::all_ports()).unwrap();
        assert_eq!(names(&rig.settle()), ["subscribed", "synced"]);

        let victim = rig.kill("gpu003");
        let event = rig.next().into_event().unwrap();
        let peer = event.kind.peer().unwrap();
        assert_eq!((event.seq, event.simulated, event.kind.trap()), (3, true, Some(65)));
        assert_eq!((peer.gid, peer.lid), (victim.gid, Some(victim.lid)));
        assert_eq!(peer.name, Some(victim.name.into()));
        assert_eq!(rig.state("gpu003"), State::Down);
    }

    fn listed_ports_bring_only_their_own_events_and_need_no_table(dialect) {
        let rig = Rig::new(dialect);
        let peer = rig.port("gpu003");
        let rig = rig.watching(Interest::ports(&[peer.gid]).unwrap());
        rig.kill("gpu002");
        rig.kill("gpu003");
        assert_eq!(deaths(&rig.until("port_down")), [peer.guid]);
        assert_eq!(rig.fabric.counters().node_tables, 0);
        assert_eq!(rig.watcher.state(&Target::Guid(rig.port("gpu002").guid)), State::Unknown);
    }

    fn a_listed_port_that_is_dead_already_is_told(dialect) {
        let rig = Rig::new(dialect);
        let dead = rig.kill("gpu003");
        rig.watcher.register(Interest::ports(&[dead.gid]).unwrap()).unwrap();
        assert_eq!(deaths(&rig.settle()), [dead.guid]);
    }

    fn a_name_or_a_lid_selects_its_ports(dialect) {
        let rig = Rig::new(dialect);
        let targets = [target("GPU003"), Target::Lid(rig.port("gpu004").lid)];
        let rig = rig.watching(Interest::targets(&targets).unwrap());
        let [_, third, fourth] = ["gpu002", "gpu003", "gpu004"].map(|name| rig.kill(name).guid);
        assert_eq!(deaths(&rig.until("port_down")), [third]);
        assert_eq!(deaths(&rig.until("port_down")), [fourth]);
    }

    fn listed_groups_bring_only_their_own_events(dialect) {
        let rig = Rig::new(dialect).watching(Interest::groups(&[mgid(2)]).unwrap());
        rig.apply(Action::CreateGroup(mgid(1)));
        rig.apply(Action::CreateGroup(mgid(2)));
        assert_eq!(rig.expect("group_created").kind.mgid(), Some(mgid(2)));

        rig.watcher.register(Interest::all_groups()).unwrap();
        rig.settle();
        rig.apply(Action::DeleteGroup(mgid(1)));
        assert_eq!(rig.expect("group_deleted").kind.mgid(), Some(mgid(1)));
    }

    fn overlapping_registrations_share_a_subscription_until_the_last_leaves(dialect) {
        let rig = Rig::new(dialect);
        let all = rig.watcher.register(Interest::all_ports().with_context(1)).unwrap();
        let one = rig.watcher.register(Interest::trap(65).with_context(2)).unwrap();
        rig.settle();
        assert_eq!(rig.subscribed(), [64, 65]);

        rig.kill("gpu003");
        let event = rig.expect("port_down");
        assert_eq!(event.contexts, [1, 2]);
        assert_eq!(event.notice.unwrap().trap(), Some(65));

        rig.watcher.unregister(all).unwrap();
        eventually("only trap 65 is left", || rig.subscribed() == [65]);
        let victim = rig.kill("gpu004");
        let events = rig.until("port_down");
        assert_eq!(deaths(&events), [victim.guid]);
        assert_eq!(events.last().unwrap().contexts, [2]);

        rig.watcher.unregister(one).unwrap();
        eventually("nothing is left", || rig.subscribed().is_empty());
        assert!(matches!(rig.watcher.unregister(one), Err(Error::UnknownRegistration)));
    }

    fn a_port_that_died_while_nobody_was_registered_is_not_remembered_as_up(dialect) {
        let rig = Rig::new(dialect);
        let first = rig.watcher.register(Interest::all_ports()).unwrap();
        rig.settle();
        rig.watcher.unregister(first).unwrap();
        eventually("nothing is left", || rig.subscribed().is_empty());
        rig.kill("gpu003");
        let rig = rig.watching(Interest::all_ports());
        assert_eq!([rig.state("gpu002"), rig.state("gpu003")], [State::Up, State::Unknown]);
    }

    fn an_unknown_trap_comes_as_a_notice_with_its_context(dialect) {
        let rig = Rig::new(dialect).watching(Interest::trap(999).with_context(7));
        rig.apply(Action::Trap(rig.port("gpu003").guid, 999, vec![0xab, 0xcd]));
        let event = rig.expect("notice");
        assert_eq!((event.kind.trap(), event.contexts), (Some(999), vec![7]));
        assert!(event.notice.unwrap().details().starts_with(&[0xab, 0xcd]));
    }

    fn srp_targets_are_found_and_no_port_event_comes_with_them(dialect) {
        let rig = Rig::on(fabric(dialect, |config| config.storage = 2), |_| {});
        let late = rig.kill("store02");
        rig.watcher.register(Interest::srp_targets()).unwrap();
        assert_eq!(rig.expect("srp_target").kind.peer().unwrap().gid, rig.port("store01").gid);
        rig.apply(Action::Revive(late.guid));
        let events = rig.until("srp_target");
        assert_eq!(events.last().unwrap().kind.peer().unwrap().gid, late.gid);
        assert!(!names(&events).contains(&"port_up"));
    }

    fn a_refusal_reaches_the_caller_with_its_context(dialect) {
        let rig = Rig::new(dialect);
        let mut faults = Faults::default();
        faults.refuse = Some(Status::DENIED);
        rig.apply(Action::SetFaults(faults));
        rig.watcher.register(Interest::trap(65).with_context(7)).unwrap();
        let event = rig.expect("subscription_refused");
        assert!(matches!(event.kind, Kind::SubscriptionRefused { trap: 65, status: Status::DENIED, .. }));
        assert_eq!(event.contexts, [7]);
        assert!(!rig.watcher.status().unwrap().subscribed);
    }

    fn a_snapshot_has_every_port_and_comes_before_synced(dialect) {
        let rig = Rig::new(dialect);
        rig.watcher.register_with_snapshot(Interest::all_ports()).unwrap();
        let rows = vec!["port_state"; rig.fabric.ports().len()];
        let events = rig.settle();
        assert_eq!(names(&events), [&["subscribed"], &rows[..], &["synced"]].concat());
        assert!(events.iter().map(|event| event.seq).eq(1..=events.len() as u64));
    }

    fn a_late_snapshot_has_the_present_state_of_its_own_ports(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        let dead = rig.kill("gpu003");
        rig.expect("port_down");
        rig.watcher.register_with_snapshot(Interest::ports(&[dead.gid]).unwrap()).unwrap();
        let events = rig.settle();
        let [Event { kind: Kind::PortState(row), .. }] = &events[..] else { panic!("{events:?}") };
        assert_eq!((row.peer.gid, row.state), (dead.gid, State::Down));
    }

    fn lists_that_together_pass_the_limit_are_refused(dialect) {
        let rig = Rig::new(dialect);
        let full: Vec<_> = (1..=Interest::MAX_GROUPS as u64).map(mgid).collect();
        rig.watcher.register(Interest::groups(&full).unwrap()).unwrap();
        rig.watcher.register(Interest::groups(&[mgid(1)]).unwrap()).unwrap();
        let error = rig.watcher.register(Interest::groups(&[mgid(999)]).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "at most 256 groups can be listed, not 257");
    }
}
