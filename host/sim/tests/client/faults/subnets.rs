//! Seeded faults on a host with several subnets, whose first port is recabled now and then.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ibwatch_sim::{Action, Config, PortView};
use sa_core::event::{EventKind, Port, State};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Guid, Pkey};
use sa_core::subnet::{SavedRoster, choose_saved};
use sa_core::wire::Dialect;

use super::schedule::fabric_faults;
use crate::host::{Host, NOWHERE};

const SUBNETS: usize = 4;

#[derive(Debug)]
enum Step {
    Do(usize, Action),
    SetPlugged(usize, bool),
    SetMembership(usize, Pkey),
    Recable(usize),
    /// The program starts again with its saved rosters, under one another's names.
    Restart,
}

struct Run {
    host: Host,
    client: sa_core::Config,
    /// `None` watches every port.
    listed: Option<Vec<Guid>>,
    /// Whether a port has been recabled, or unknown ports have been restored.
    may_stay_unknown: bool,
    deaths_of_nowhere: usize,
    is_verbose: bool,
}

/// Runs the schedule of `seed`, and checks the properties.
pub(super) fn check(seed: u64, is_verbose: bool) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let mut config = Config::default();
    config.dialect = [Dialect::InfiniBand, Dialect::OmniPath][seed as usize % 2];
    (config.seed, config.subnets, config.hosts) = (rng.u64(..), SUBNETS as u32, 6);
    let mut client = sa_core::Config::default();
    (client.seed, client.reconcile_every) = (rng.u64(..), Duration::from_secs(25));

    let ports = rng.usize(1..=2);
    let host = Host::new(&config, ports);
    let listed = rng.bool().then(|| {
        let peers = (0..ports).flat_map(|subnet| peers(&host, subnet));
        let peers = peers.filter(|_| rng.bool()).map(|port| port.guid);
        peers.chain([NOWHERE]).collect()
    });
    let recables = rng.bool();
    let steps = steps(&mut rng, &host, recables);
    let mut run = Run {
        host,
        client,
        listed,
        may_stay_unknown: false,
        deaths_of_nowhere: 0,
        is_verbose,
    };
    run.host.set_plugged(ports - 1, recables || rng.bool());
    run.start();
    // No client can know of a subnet that it leaves before it has seen it.
    run.host.wait(if recables { 5.0 } else { 0.0 });

    let start = run.host.rig.now;
    for (at, step) in steps {
        run.host.run_until(run.host.rig.now.max(start + at));
        run.check_no_false_death()?;
        if is_verbose {
            println!("{:11.6} do {step:?}", at.as_secs_f64());
        }
        run.take_step(step);
    }
    for port in 0..ports {
        run.take_step(Step::SetPlugged(port, true));
        run.take_step(Step::SetMembership(port, Pkey::DEFAULT));
    }
    run.host.wait(70.0);
    run.check_no_false_death()?;
    run.check_convergence()
}

/// Every port of a subnet but the host's own.
fn peers(host: &Host, subnet: usize) -> Vec<PortView> {
    let own = host.guid(subnet, "gpu001");
    let mut ports = host.fabric(subnet).ports();
    ports.retain(|port| port.guid != own);
    ports
}

fn steps(rng: &mut Rng, host: &Host, recables: bool) -> Vec<(Duration, Step)> {
    let mut steps = Vec::new();
    for subnet in 0..SUBNETS {
        let faults = fabric_faults(rng.fork(), peers(host, subnet)).into_iter();
        steps.extend(faults.map(|(at, action)| (at, Step::Do(subnet, action))));
    }
    let mut at = Duration::ZERO;
    for _ in 0..rng.u8(1..10) {
        let longest = rng.choice([100, 2_000, 15_000]).unwrap();
        at += Duration::from_millis(rng.u64(..longest));
        let port = rng.usize(..host.subnets.len());
        let step = match rng.u8(..8) {
            0..=2 if recables => Step::Recable(rng.choice([0, 2, 3]).unwrap()),
            3 => Step::Restart,
            4 => Step::SetMembership(port, Pkey(rng.choice([0x7fff, 0xffff]).unwrap())),
            _ => Step::SetPlugged(port, rng.bool()),
        };
        steps.push((at, step));
    }
    steps.sort_by_key(|(at, _)| *at);
    steps
}

impl Run {
    fn start(&mut self) {
        let filter = match &self.listed {
            Some(ports) => Filter::new(Interest::empty(), ports, &[]),
            None => Filter::EVERYTHING,
        };
        self.host.start(&self.client, &filter);
    }

    fn take_step(&mut self, step: Step) {
        let host = &mut self.host;
        match step {
            Step::Do(subnet, action) => host.apply(subnet, action),
            Step::SetPlugged(port, is_plugged) => host.set_plugged(port, is_plugged),
            Step::SetMembership(port, pkey) => {
                host.apply_to_port(port, |own| Action::SetPartitions(own, vec![pkey]));
            }
            Step::Recable(to) if to != host.subnets[0] => {
                host.recable(0, to);
                self.may_stay_unknown = true;
            }
            Step::Restart if self.listed.is_none() => self.restart(),
            Step::Recable(_) | Step::Restart => {}
        }
    }

    fn restart(&mut self) {
        let clients = self.host.rig.watchers.iter().map(|one| &one.client);
        if !clients.clone().all(|client| client.is_synced()) {
            return;
        }
        let rosters = clients.map(|client| client.ports().collect());
        let saved: Vec<Vec<(Port, State)>> = rosters.rev().collect();
        self.may_stay_unknown |= saved.iter().flatten().any(|row| row.1 == State::Unknown);
        self.client.seed += 2;
        self.start();
        for port in 0..saved.len() {
            let own = self.host.guid(self.host.subnets[port], "gpu001");
            let chosen = choose_saved(saved.iter().enumerate().map(|(name, rows)| {
                let own_row = rows.iter().find(|(row, _)| row.gid.guid() == own);
                let roster = SavedRoster {
                    own_state: own_row.map(|(_, state)| *state),
                    has_same_name: name == port,
                };
                (rows, roster)
            }));
            for &(row, state) in chosen.into_iter().flatten() {
                self.host.rig.watchers[port].client.restore(row, state);
            }
        }
    }

    /// No port is called down that has never died, whichever subnet it is on.
    fn check_no_false_death(&mut self) -> Result<(), String> {
        let peers = (0..SUBNETS).flat_map(|subnet| peers(&self.host, subnet));
        let deaths: BTreeMap<_, _> = peers.map(|port| (port.guid, port.deaths)).collect();
        for (port, event) in self.host.events.drain(..) {
            if self.is_verbose {
                match super::properties::row(&event) {
                    Some((guid, row)) => println!("  port {port}: {guid} {row:?}"),
                    None => println!("  port {port}: {:?}", event.kind),
                }
            }
            if let EventKind::PortDown(dead) = event.kind {
                let guid = dead.gid.guid();
                self.deaths_of_nowhere += usize::from(guid == NOWHERE);
                if deaths.get(&guid) == Some(&0) {
                    return Err(format!("port {port} called {guid} dead"));
                }
            }
        }
        Ok(())
    }

    /// Live ports are up, those left behind are unknown, and one that is nowhere has died once.
    fn check_convergence(&self) -> Result<(), String> {
        let watchers = &self.host.rig.watchers;
        if !watchers.iter().all(|watcher| watcher.client.is_synced()) {
            return Err("not synced".into());
        }
        if self.deaths_of_nowhere != usize::from(self.listed.is_some()) {
            return Err(format!("{NOWHERE} died {} times", self.deaths_of_nowhere));
        }
        for subnet in 0..SUBNETS {
            let mut peers = peers(&self.host, subnet);
            peers.retain(|port| {
                self.listed
                    .as_ref()
                    .is_none_or(|all| all.contains(&port.guid))
            });
            for port in peers {
                let states = watchers.iter().filter_map(|one| one.state(port.guid));
                let states: Vec<_> = states.collect();
                let (is_up, is_down) = (states.contains(&State::Up), states.contains(&State::Down));
                let is_right = match (self.host.subnets.contains(&subnet), port.up) {
                    (true, true) => is_up && !is_down,
                    // A short list may not show which subnet we are on after our link was down.
                    (true, false) if self.may_stay_unknown || self.listed.is_some() => !is_up,
                    (true, false) => is_down || states.is_empty(),
                    (false, _) => !is_up && (!is_down || port.deaths > 0),
                };
                if !is_right {
                    return Err(format!("{port:?} on subnet {subnet} is {states:?}"));
                }
            }
        }
        Ok(())
    }
}
