//! When the answers to `ask` prove a death. These run on virtual time, with no thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use sa_core::driver::{Input, Link};
use sa_core::id::{Guid, Lid, Pkey};
use sa_core::port::{Address, LinkState, PortState};
use sa_core::time::Instant;
use sa_core::wire::MadBuf;

use crate::Reachability::{Reachable, Unreachable};
use crate::hub::Hub;
use crate::sim::{self, Action, Config, Fabric, SimLink};
use crate::source::{Answers, Demand, LocalPorts};
use crate::{Node, Options, Origin, Peer, State, Target};

/// A link that raises no events, and whose port forgets its address while it is down.
struct QuietLink(SimLink);

impl Link for QuietLink {
    type Error = sim::Error;

    fn port_state(&mut self) -> Result<PortState, sim::Error> {
        let mut port = self.0.port_state()?;
        if port.link != LinkState::Active {
            (port.lid, port.sm_lid) = (Lid(0), Lid(0));
        }
        Ok(port)
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, sim::Error> {
        loop {
            match self.0.receive(buf)? {
                Some(Input::Signal(_)) => {}
                input => return Ok(input),
            }
        }
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), sim::Error> {
        self.0.send(to, mad)
    }
}

struct Host {
    fabric: Fabric,
    ports: LocalPorts<QuietLink>,
    now: Instant,
}

fn fabric(subnets: u32) -> Fabric {
    let mut config = Config::default();
    config.subnets = subnets;
    Fabric::new(&config).unwrap()
}

fn origin(nth: usize) -> Origin {
    let device = format!("sim{nth}").as_str().into();
    Origin { device, port: 1 }
}

impl Host {
    fn watching(fabric: &Fabric, options: Options) -> Self {
        let (now, (_, feed)) = (Instant::from_micros(1), Hub::new().unwrap());
        let mut ports = LocalPorts::new(options, feed, 0, true);
        for (nth, port) in fabric.local_ports().iter().enumerate() {
            let link = QuietLink(fabric.attach(port.guid).unwrap());
            ports.attach(now, origin(nth), link, None);
        }
        let demand = Demand {
            all_ports: true,
            ..Demand::default()
        };
        ports.set_demand(now, Arc::new(demand));
        let fabric = fabric.clone();
        let mut host = Self { fabric, ports, now };
        host.run(Duration::from_millis(5500));
        host
    }

    fn run(&mut self, length: Duration) {
        let end = self.now + length;
        while self.now < end {
            self.fabric.advance(self.now);
            (0..self.ports.drivers.len()).for_each(|index| self.ports.set_readable(index));
            self.ports.serve(self.now, |_, _, error| panic!("{error}"));
            self.ports.advance(self.now);
            let next = self.ports.poll_at(self.now).unwrap();
            self.now = next.min(self.fabric.poll_at()).clamp(self.now, end);
        }
    }

    fn ask(&mut self, guids: &[Guid]) -> Answers {
        let (reply, answers) = mpsc::channel();
        let targets: Vec<_> = guids.iter().copied().map(Target::Guid).collect();
        let timeout = Duration::from_millis(100);
        self.ports.ask(&targets, None, self.now + timeout, reply);
        self.run(timeout);
        answers.try_recv().unwrap()
    }
}

fn peer(fabric: &Fabric, subnet: usize) -> Guid {
    let subnet = fabric.subnet(subnet).unwrap();
    subnet.port_named("gpu003").unwrap().guid
}

/// A fabric of two subnets, in which the host's second port has had this done to it.
fn with_second_port(action: fn(Guid) -> Action) -> Fabric {
    let fabric = fabric(2);
    let action = action(fabric.local_ports()[1].guid);
    fabric.subnet(1).unwrap().apply(action).unwrap();
    fabric
}

#[test]
fn a_denial_by_full_members_of_every_subnet_proves_a_death() {
    let fabric = fabric(2);
    let mut host = Host::watching(&fabric, Options::default());
    let answers = host.ask(&[peer(&fabric, 0), peer(&fabric, 1), Guid(0x77)]);
    let states = vec![Reachable, Reachable, Unreachable];
    assert_eq!(answers, Answers::new(states, true));
}

#[test]
fn a_change_of_membership_that_has_raised_no_event_is_noticed() {
    let fabric = fabric(1);
    let mut host = Host::watching(&fabric, Options::default());
    for port in [peer(&fabric, 0), fabric.local_ports()[0].guid] {
        let limited = Action::SetPartitions(port, vec![Pkey(0x7fff)]);
        fabric.apply(limited).unwrap();
    }
    let answers = host.ask(&[peer(&fabric, 0)]);
    assert_eq!(answers, Answers::new(vec![Unreachable], false));
}

#[test]
fn a_spare_port_hides_nothing_unless_an_earlier_run_saw_it_on_another_subnet() {
    let fabric = with_second_port(|port| Action::Unplug(port, 1));
    let mut options = Options::default();
    let answers = Host::watching(&fabric, options.clone()).ask(&[Guid(0x77)]);
    assert_eq!(answers, Answers::new(vec![Unreachable], true));

    let fabric = with_second_port(|port| Action::Unplug(port, 1));
    let own = Node::new(Peer::new(fabric.local_ports()[1].gid), State::Up);
    options.remembered.insert(origin(1), vec![own]);
    let answers = Host::watching(&fabric, options).ask(&[peer(&fabric, 1)]);
    assert_eq!(answers, Answers::new(vec![Unreachable], false));
}

#[test]
fn a_port_that_has_a_link_but_cannot_ask_leaves_its_subnet_out_of_sight() {
    let fabric = with_second_port(|port| Action::SetPartitions(port, vec![Pkey(0x8001)]));
    let answers = Host::watching(&fabric, Options::default()).ask(&[peer(&fabric, 1)]);
    assert_eq!(answers, Answers::new(vec![Unreachable], false));
}
