//! The whole client, on a simulated fabric whose datagrams may be damaged.
//!
//! The input is a series of actions: by the fabric, by the network and by the client's caller.
//! Whatever they are, the client must not panic or spin, its roster must match the fabric once they
//! are over, and it must shut down in time. With `FUZZ_SHOW` set, the actions and events are
//! printed.

mod world;

use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fmt};

use ibwatch_sim::{Action, Faults};
use sa_core::driver::Signal;
use sa_core::event::{Capabilities, ErrorCounter, LocalChange, State};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Description, Gid, Guid, Lid, Pkey};
use sa_core::limits::SHUTDOWN_TIME;
use sa_core::port::PortState;
use sa_core::rate::Rate;
use sa_core::traps::{Topic, Traps};
use sa_core::wire::Status;
use sa_core::{Destination, Probing};

use self::world::World;
use crate::Choices;

const ALIAS: Guid = Guid(0xa11a5);
const TRAPS: [u16; 14] = [
    64, 65, 66, 67, 68, 128, 129, 144, 145, 256, 257, 258, 259, 2048,
];

fn show(what: impl fmt::Debug) {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| env::var_os("FUZZ_SHOW").is_some());
    if *IS_WANTED {
        eprintln!("{what:?}");
    }
}

/// Runs the actions that `input` encodes.
pub fn run(input: &[u8]) {
    datagrams(input);
}

/// Runs the actions that `input` encodes, and returns the datagrams that the SA sent.
pub(crate) fn datagrams(input: &[u8]) -> Vec<Vec<u8>> {
    let choices = &mut Choices(input);
    let mut world = World::new(choices);
    while !choices.is_empty() {
        match choices.byte() % 8 {
            0 | 1 => world.wait(span(choices)),
            2 | 3 => {
                let action = fabric_action(&world, choices);
                show(&action);
                // Some name a cable that the node does not have.
                world.fabric.apply(action).ok();
            }
            4 => apply_sm_action(&world, choices),
            5 => world.tamper(choices),
            _ => call_client(&mut world, choices),
        }
    }
    check_recovery(&mut world);
    check_shutdown(&mut world);
    world.received()
}

/// Short sequences of random actions, for the fuzzer to mutate.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |nth: u8| {
        let mut input = vec![nth; 20 + 4 * usize::from(nth)];
        fastrand::Rng::with_seed(nth.into()).fill(&mut input[1..]);
        input
    };
    (0..32).map(seed).collect()
}

fn span(choices: &mut Choices<'_>) -> Duration {
    let micros = [
        0, 25, 50, 100, 1000, 30_000, 250_000, 1_000_000, 2_500_000, 6_000_000,
    ];
    Duration::from_micros(choices.one_of(&micros))
}

/// On Omni-Path, some of these are valid MGIDs in both byte orders.
fn group(choices: &mut Choices<'_>) -> Gid {
    let halves = [
        (0xff12, 1),
        (0xff12, 0x15ff),
        (0xff15, 0x12ff),
        (0xff12, 0x12ff),
    ];
    let (high, low) = choices.one_of(&halves);
    Gid::new(high << 48, Guid(low))
}

fn rate(choices: &mut Choices<'_>) -> Rate {
    let rates = ["1xSDR", "4xQDR", "2xHDR", "4xHDR", "4xXDR"];
    choices.one_of(&rates).parse().unwrap()
}

fn fabric_action(world: &World, choices: &mut Choices<'_>) -> Action {
    let node = choices.one_of(&world.guids);
    // Every port stays in the default partition, without which it could not reach the SA.
    let tables: [&[u16]; 4] = [
        &[0xffff],
        &[0x7fff],
        &[0x8001, 0, 0x7fff],
        &[0x7fff, 0x0001],
    ];
    let bytes = |choices: &mut Choices<'_>| {
        (0..choices.byte() % 16)
            .map(|_| choices.byte())
            .collect::<Vec<_>>()
    };
    match choices.byte() % 19 {
        0 | 1 => Action::Kill(node),
        2 | 3 => Action::Revive(node),
        4 => Action::Unplug(node, 1 + choices.byte() % 6),
        5 => Action::Plug(node, 1 + choices.byte() % 6),
        6 => Action::Rename(node, Description::new(&bytes(choices))),
        7 => Action::SetCapabilities(
            node,
            Capabilities::from_bits_retain(u32::from(choices.byte()) << 19),
        ),
        8 => Action::SetPartitions(
            node,
            choices.one_of(&tables).iter().copied().map(Pkey).collect(),
        ),
        9 => Action::ChangeLid(node),
        10 if choices.flag() => Action::AddAlias(node, ALIAS),
        10 => Action::RemoveAlias(node, ALIAS),
        // Leave out traps 64 to 67, which only the SM raises.
        11 => Action::Trap(node, choices.one_of(&TRAPS[4..]), bytes(choices)),
        12 => Action::VendorNotice(node, bytes(choices)),
        13 => Action::CreateGroupOf(group(choices), node),
        14 => Action::DeleteGroup(group(choices)),
        15 => Action::QpError(node),
        16 => Action::SetRate(node, 1 + choices.byte() % 6, rate(choices)),
        17 => Action::SetEnabledRate(node, 1 + choices.byte() % 6, rate(choices)),
        _ => {
            let (port, counter) = (1 + choices.byte() % 6, choices.one_of(ErrorCounter::ALL));
            Action::SetErrors(node, port, counter, choices.byte().into())
        }
    }
}

fn apply_sm_action(world: &World, choices: &mut Choices<'_>) {
    let action = match choices.byte() % 10 {
        0 => Action::RestartSm(span(choices)),
        1 => Action::RestartSmWithDatabase(span(choices)),
        2 => Action::FailOver(span(choices)),
        3 => Action::HandOver,
        4 => Action::PauseSm,
        5 => Action::ResumeSm,
        6 => Action::ForgetSubscriptions,
        _ => {
            let mut faults = Faults::default();
            let bits = choices.byte();
            let chance = |bit: u8| f64::from(bits >> bit & 1) * 0.4;
            (faults.loss, faults.duplicate, faults.reorder) = (chance(0), chance(1), chance(2));
            (faults.busy, faults.cut_table) = (chance(3), chance(4));
            faults.refuse = (bits >> 5 == 7).then_some(Status::DENIED);
            (faults.delay, faults.reorder_delay) = (span(choices) / 4, span(choices) / 2);
            Action::SetFaults(faults)
        }
    };
    show(&action);
    world.apply(action);
}

fn call_client(world: &mut World, choices: &mut Choices<'_>) {
    let (now, guids) = (world.now, &world.guids);
    let [first, second] = &mut world.endpoints;
    let (endpoint, other) = if choices.byte() < 224 {
        (first, second)
    } else {
        (second, first)
    };
    let (client, call) = (&mut endpoint.client, choices.byte() % 10);
    show((
        "call",
        call,
        client.local_port().gid,
        &choices.0[..choices.0.len().min(4)],
    ));
    match call {
        0 => {
            let bits = u16::from_be_bytes([choices.byte(), choices.byte()]);
            let topics = TRAPS
                .map(Topic::Trap)
                .into_iter()
                .chain([Topic::Vendor, Topic::AllTraps]);
            let chosen = (0..).zip(topics).filter(|(bit, _)| bits >> bit & 1 != 0);
            client.set_traps(
                now,
                &Traps::from_topics(chosen.map(|(_, topic)| topic)).unwrap(),
            );
        }
        1 | 2 => {
            let interest = Interest::from_bits_truncate(choices.byte().into());
            let known = [&guids[..], &[ALIAS]].concat();
            let ports: Vec<_> = (0..choices.byte() % 6)
                .map(|_| choices.one_of(&known))
                .collect();
            let groups: Vec<_> = (0..choices.byte() % 3).map(|_| group(choices)).collect();
            // A small roster refuses a long list.
            client
                .set_filter(now, &Filter::new(interest, &ports, &groups))
                .ok();
        }
        3 if choices.flag() => {
            let [switch, peer] = [(); 2].map(|()| sa_core::event::End {
                guid: choices.one_of(guids),
                port: choices.byte() % 12,
            });
            let cable = sa_core::event::Cable { switch, peer };
            client.ask_cable(now, cable, span(choices)).ok();
        }
        3 => {
            let to = [
                Destination::Guid(choices.one_of(guids)),
                Destination::Lid(Lid(choices.byte().into())),
            ];
            let pkey = choices.one_of(&[None, Some(Pkey(1))]);
            client
                .ask_path(now, choices.one_of(&to), pkey, span(choices))
                .ok();
        }
        4 => client.take_over(now, &mut other.client),
        5 if choices.flag() => client.stand_by(now),
        5 => client.resume(now),
        6 => endpoint.reader.is_blocked ^= true,
        7 => {
            let mut probing = Probing::default();
            (probing.early_warning, probing.only_listed) = (choices.flag(), choices.flag());
            probing.heartbeat = choices.flag().then(|| span(choices));
            probing.counters = choices.flag().then(|| span(choices));
            client.set_probing(now, probing);
        }
        8 => client.handle_signal(now, Signal::Port(LocalChange::Fatal), &PortState::default()),
        _ => {
            let port = client.local_port().clone();
            client.handle_signal(now, Signal::Overrun, &port);
        }
    }
}

/// Repairs everything, kills the last host, and checks that the first client's roster converges.
fn check_recovery(world: &mut World) {
    show("the faults are over");
    world.stop_tampering();
    world.apply(Action::SetFaults(Faults::default()));
    for &node in &world.guids {
        world.apply(Action::Revive(node));
        world.apply(Action::SetPartitions(node, vec![Pkey::DEFAULT]));
        for port in 1..=6 {
            world.fabric.apply(Action::Plug(node, port)).ok();
        }
    }
    world.apply(Action::Kill(world.victim));
    world.apply(Action::StartSm);
    let (now, client) = (world.now, &mut world.endpoints[0].client);
    let mut probing = Probing::default();
    probing.counters = Some(Duration::from_secs(5));
    client.set_probing(now, probing);
    client.set_traps(now, &Traps::standard());
    let everything = Filter::new(Interest::all() - Interest::SRP_TARGETS, &[], &[]);
    client.set_filter(now, &everything).unwrap();
    client.resume(now);
    world.wait(Duration::from_secs(5) + world::RECONCILE_EVERY + Duration::from_secs(15));

    let client = &world.endpoints[0].client;
    assert!(client.is_synced(), "{client:?}");
    for port in world.fabric.ports() {
        match client.port(port.guid) {
            Some((_, state)) => assert_eq!(state == State::Up, port.up, "{port:?}"),
            None => assert!(!port.up || world.has_small_tables, "{port:?} is missing"),
        }
    }
}

fn check_shutdown(world: &mut World) {
    let now = world.now;
    world
        .endpoints
        .iter_mut()
        .for_each(|endpoint| endpoint.client.shut_down(now));
    world.wait(SHUTDOWN_TIME);
    for endpoint in &world.endpoints {
        assert!(endpoint.client.is_closed() && !endpoint.client.holds_subscriptions());
    }
}
