//! The library's reader.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use ibwatch_client::{Error, Guid, Interest, Kind, Message, Options, State, Target, Watcher};
use ibwatch_lab::TIMEOUT;
use sa_core::event::{EventKind, GapCause};

use crate::proxy::{Fault, Proxy};
use crate::scripted::{RING, ScriptedAgent, port};

fn open(address: SocketAddr) -> Watcher {
    Watcher::open_dpu(address.into(), Options::default()).unwrap()
}

fn synced(address: SocketAddr) -> Watcher {
    let watcher = open(address);
    watcher.register(Interest::everything()).unwrap();
    assert_eq!(events_until(&watcher, "synced"), "subscribed, synced");
    watcher
}

/// The events, in brief, up to the first that is `last`.
fn events_until(watcher: &Watcher, last: &str) -> String {
    let mut events = Vec::new();
    while events.last().is_none_or(|event| event != last) {
        let message = watcher.wait(Some(TIMEOUT)).unwrap();
        let Some(event) = message
            .unwrap_or_else(|| panic!("only {events:?}"))
            .into_event()
        else {
            continue;
        };
        events.push(match (&event.kind, event.kind.peer()) {
            (Kind::Gap { cause, .. }, _) => format!("gap {cause}"),
            (Kind::Lost { count, .. }, _) => format!("lost {count}"),
            (kind, Some(peer)) => format!("{} {}", kind.name(), peer.guid.0),
            (kind, None) => kind.name().to_owned(),
        });
    }
    events.join(", ")
}

fn state(watcher: &Watcher, guid: u64) -> State {
    watcher.state(&Target::Guid(Guid(guid)))
}

#[test]
fn past_events_keep_their_time_and_go_to_the_first_registration_that_wants_events() {
    let agent = ScriptedAgent::start(&[2, 3]);
    agent.script().record(EventKind::PortDown(port(2)));
    let mut options = Options::default();
    options.names.insert(Guid(2), "renamed".into());
    let watcher = Watcher::open_dpu(agent.address.into(), options).unwrap();
    assert_eq!(watcher.nodes(TIMEOUT).unwrap().len(), 2);

    watcher.register(Interest::all_ports()).unwrap();
    assert_eq!(events_until(&watcher, "subscribed"), "subscribed");
    let death = watcher
        .wait(Some(TIMEOUT))
        .unwrap()
        .and_then(Message::into_event)
        .unwrap();
    assert_eq!(
        death.time,
        SystemTime::UNIX_EPOCH + Duration::from_secs(1000)
    );
    assert_eq!(
        death.kind.peer().unwrap().name.as_ref().unwrap().as_str(),
        "renamed"
    );
    assert_eq!(events_until(&watcher, "synced"), "synced");
}

#[test]
fn a_past_death_is_no_verdict_while_the_reader_has_not_caught_up() {
    let agent = ScriptedAgent::start(&[2]);
    agent.script().record(EventKind::PortDown(port(2)));
    agent.script().record(EventKind::Gap(GapCause::SaSilent));
    let proxy = Proxy::to(agent.address);
    let watcher = open(proxy.address);
    proxy.stay_cut(true);
    // That is after the death, and before the gap.
    proxy.plan(&[(410, Fault::Cut)]);
    watcher.register(Interest::everything()).unwrap();
    assert_eq!(
        events_until(&watcher, "port_down 2"),
        "subscribed, port_down 2"
    );
    assert_eq!(state(&watcher, 2), State::Unknown);
    assert_eq!(events_until(&watcher, "gap agent_lost"), "gap agent_lost");
}

#[test]
fn cuts_and_corruption_cause_no_loss_no_repeat_and_no_gap() {
    let agent = ScriptedAgent::start(&[2, 3, 4, 5, 6, 7]);
    let proxy = Proxy::to(agent.address);
    let watcher = synced(proxy.address);
    for (guids, fault) in [(2..5, Fault::Cut), (5..8, Fault::Flip)] {
        let (before, last) = (proxy.connections(), format!("port_down {}", guids.end - 1));
        let script = agent.script();
        proxy.plan(&[(100, fault)]);
        guids
            .clone()
            .for_each(|guid| script.record(EventKind::PortDown(port(guid))));
        drop(script);
        let expected: Vec<_> = guids.map(|guid| format!("port_down {guid}")).collect();
        assert_eq!(events_until(&watcher, &last), expected.join(", "));
        assert_eq!(proxy.connections(), before + 1);
    }
}

#[test]
fn an_overrun_is_reported_and_the_missed_changes_are_found() {
    let agent = ScriptedAgent::start(&[2, 3, 4]);
    let watcher = synced(agent.address);
    let script = agent.script();
    script.record(EventKind::PortDown(port(2)));
    script.record(EventKind::PortUp(port(9)));
    (0..RING).for_each(|_| script.record(EventKind::Lost { count: 7 }));
    drop(script);
    assert_eq!(
        events_until(&watcher, "synced").replace("lost 7, ", ""),
        "lost 2, gap overflow, subscribed, port_down 2, port_up 9, synced"
    );
    assert_eq!(
        [2, 3, 9].map(|guid| state(&watcher, guid)),
        [State::Down, State::Up, State::Up]
    );
}

#[test]
fn after_a_restart_of_an_agent_that_takes_no_questions_a_missing_port_is_unknown() {
    let agent = ScriptedAgent::start(&[2, 3, 5, 6]);
    let watcher = synced(agent.address);
    agent.script().boot(2, "mlx5_0", &[3, 4, 5, 6]);
    assert_eq!(
        events_until(&watcher, "synced"),
        "gap agent_restarted, subscribed, port_up 4, port_unknown 2, synced"
    );
}

#[test]
fn a_reader_goes_on_from_a_bookmark_and_knows_when_that_is_of_an_earlier_run() {
    let agent = ScriptedAgent::start(&[2, 3]);
    let first = synced(agent.address);
    agent.script().record(EventKind::PortDown(port(2)));
    let death = first.wait(Some(TIMEOUT)).unwrap().unwrap().into_event();
    let mut options = Options::default();
    options.bookmark = death.unwrap().bookmark;
    let resumed = || {
        let watcher = Watcher::open_dpu(agent.address.into(), options.clone()).unwrap();
        watcher.register(Interest::everything()).unwrap();
        events_until(&watcher, "synced")
    };
    agent.script().record(EventKind::PortDown(port(3)));
    assert_eq!(resumed(), "port_down 3, subscribed, synced");
    agent.script().boot(2, "mlx5_0", &[2, 3]);
    assert_eq!(resumed(), "gap agent_restarted, subscribed, synced");
}

#[test]
fn a_restart_on_another_port_gives_no_false_death() {
    let agent = ScriptedAgent::start(&[2, 3]);
    let watcher = synced(agent.address);
    agent.script().boot(2, "mlx5_1", &[4]);
    assert_eq!(
        events_until(&watcher, "synced"),
        "gap agent_restarted, subscribed, synced"
    );
    assert_eq!(
        [2, 4].map(|guid| state(&watcher, guid)),
        [State::Unknown, State::Up]
    );
}

#[test]
fn a_dead_agent_makes_peers_unknown_and_says_why() {
    let agent = ScriptedAgent::start(&[2]);
    let watcher = synced(agent.address);
    assert_eq!(state(&watcher, 2), State::Up);
    drop(agent);
    assert_eq!(events_until(&watcher, "gap agent_lost"), "gap agent_lost");
    assert_eq!(state(&watcher, 2), State::Unknown);
    let error = watcher.nodes(Duration::from_millis(50)).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("cannot read the DPU agent at 127.0.0.1:"),
        "{error}"
    );
    watcher.close();
    assert!(matches!(watcher.wait(None), Err(Error::Closed)));
}

#[test]
fn listed_ports_narrow_the_events_and_one_that_cannot_be_asked_for_is_unknown() {
    let agent = ScriptedAgent::start(&[2, 3]);
    agent.script().record(EventKind::PortDown(port(3)));
    let watcher = open(agent.address);
    watcher
        .register(Interest::ports(&[port(2).gid, port(8).gid]).unwrap())
        .unwrap();
    assert_eq!(
        events_until(&watcher, "synced"),
        "subscribed, port_unknown 8, synced"
    );
    watcher
        .register_with_snapshot(Interest::ports(&[port(3).gid]).unwrap())
        .unwrap();
    assert_eq!(
        events_until(&watcher, "synced"),
        "port_down 3, port_state 3, synced"
    );
}

#[test]
fn what_the_agent_lacks_is_warned_of() {
    let agent = ScriptedAgent::start(&[2]);
    let watcher = open(agent.address);
    watcher
        .register(Interest::trap(256).with_early_warning())
        .unwrap();
    let next_warning = || loop {
        let message = watcher.wait(Some(TIMEOUT)).unwrap().expect("no warning");
        if let Message::Diagnostic(warning) = message {
            break warning.message;
        }
    };
    assert_eq!(
        next_warning(),
        "the DPU agent does not subscribe to trap 256"
    );
    assert_eq!(
        next_warning(),
        "the DPU agent does not ask ports on a client's behalf"
    );
}
