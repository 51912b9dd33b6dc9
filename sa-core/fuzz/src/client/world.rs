//! Two clients on a small fabric, and the network between them and the SA.

use std::collections::VecDeque;
use std::time::Duration;

use ibwatch_sim::{Action, Config, Error, Fabric, SimLink};
use sa_core::Client;
use sa_core::driver::{Input, Link, Pump, Sink};
use sa_core::event::{Event, EventKind};
use sa_core::filter::Filter;
use sa_core::id::Guid;
use sa_core::memory::{Memory, Table, Tables};
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::traps::Traps;
use sa_core::wire::MadBuf;

use super::show;
use crate::{Choices, DIALECTS};

pub(super) const RECONCILE_EVERY: Duration = Duration::from_secs(10);

/// Tables of a fixed size, as firmware has.
pub(super) struct Fixed;

impl Memory for Fixed {
    type Table<T: Copy + Default + 'static> = Entries<T>;
}

#[derive(Default)]
pub(super) struct Entries<T>(Vec<T>);

impl<T: Copy + Default> Entries<T> {
    fn new(len: usize) -> Self {
        Self(vec![T::default(); len])
    }
}

impl<T> Table<T> for Entries<T> {
    fn slots(&self) -> &[T] {
        &self.0
    }

    fn slots_mut(&mut self) -> &mut [T] {
        &mut self.0
    }

    fn grow(&mut self, _len: usize) {}
}

#[derive(Default)]
pub(super) struct Reader {
    pub is_blocked: bool,
    deaths: Vec<Guid>,
}

impl Sink for Reader {
    fn has_room(&self) -> bool {
        !self.is_blocked
    }

    fn push(&mut self, event: Event) {
        show(&event.kind);
        if let EventKind::PortDown(port) = event.kind {
            self.deaths.push(port.gid.guid());
        }
    }
}

struct Network {
    link: SimLink,
    received: Vec<(Address, Vec<u8>)>,
    replayed: VecDeque<(Address, Vec<u8>)>,
    /// For each of the next datagrams, the choices that damage it.
    damage: VecDeque<Option<[u8; 9]>>,
}

impl Link for Network {
    type Error = Error;

    fn port_state(&mut self) -> Result<PortState, Error> {
        self.link.port_state()
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, Error> {
        let (from, mut mad) = match self.replayed.pop_front() {
            Some(old) => old,
            None => match self.link.receive(buf)? {
                Some(Input::Datagram(from)) => {
                    self.received.push((from, buf.to_vec()));
                    (from, buf.to_vec())
                }
                other => return Ok(other),
            },
        };
        if let Some(Some(damage)) = self.damage.pop_front() {
            show((format_args!("damage to {:02x?}", mad.get(..20)), damage));
            Choices(&damage).damage(&mut mad);
        }
        buf.set(&mad);
        Ok(Some(Input::Datagram(from)))
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), Error> {
        self.link.send(to, mad)
    }
}

pub(super) struct Endpoint {
    pub client: Client<Fixed, Fixed>,
    pub reader: Reader,
    network: Network,
    pump: Pump,
}

pub(super) struct World {
    pub fabric: Fabric,
    pub now: Instant,
    pub guids: Vec<Guid>,
    pub victim: Guid,
    /// The first watches, and the second stands by.
    pub endpoints: [Endpoint; 2],
    /// Whether the roster may have had no room for a port.
    pub has_small_tables: bool,
    /// Whether a datagram may have been damaged or replayed, so that a false death is possible.
    is_tampered_with: bool,
}

impl World {
    pub(super) fn new(choices: &mut Choices<'_>) -> Self {
        let mut config = Config::default();
        config.dialect = choices.one_of(&DIALECTS);
        let bits = choices.byte();
        let bit = |nth: u8| bits >> nth & 1 != 0;
        (
            config.hosts,
            config.rails,
            config.local_ports,
            config.storage,
        ) = (3, 2, 2, 1);
        (config.seed, config.reregister, config.extended_lids) = (bits.into(), bit(1), bit(2));
        config.receives = bit(3).then_some(8);
        show(&config);
        let fabric = Fabric::new(&config).unwrap();
        let (now, has_small_tables) = (Instant::ZERO, bit(4));
        fabric.advance(now);

        let mut endpoints = [0, 1].map(|nth| {
            let size = if has_small_tables { 4 } else { 256 };
            let tables = Tables::new(Entries::new(size), Entries::new(size));
            let mut config = sa_core::Config::default();
            (config.seed, config.reconcile_every) = (nth as u64, RECONCILE_EVERY);
            let tables = tables
                .with_cables(Entries::new(size))
                .extended()
                .with_rates(Entries::new(size), Entries::new(size))
                .with_counters(Entries::new(size), Entries::new(size));
            let mut client = Client::new(config, tables);
            client.set_traps(now, &Traps::standard());
            client.set_filter(now, &Filter::EVERYTHING).unwrap();
            let network = Network {
                link: fabric.attach(fabric.local_ports()[nth].guid).unwrap(),
                received: Vec::new(),
                replayed: VecDeque::new(),
                damage: VecDeque::new(),
            };
            Endpoint {
                client,
                reader: Reader::default(),
                network,
                pump: Pump::new(),
            }
        });
        endpoints[1].client.stand_by(now);
        Self {
            now,
            guids: fabric.ports().iter().map(|port| port.guid).collect(),
            victim: fabric.port_named("gpu003").unwrap().guid,
            fabric,
            endpoints,
            has_small_tables,
            is_tampered_with: false,
        }
    }

    pub(super) fn apply(&self, action: Action) {
        self.fabric.apply(action).unwrap();
    }

    /// Plans to damage a coming datagram, or to deliver an old one again.
    pub(super) fn tamper(&mut self, choices: &mut Choices<'_>) {
        self.is_tampered_with = true;
        let network = &mut self.endpoints[0].network;
        if choices.flag() {
            network
                .damage
                .extend((0..choices.byte() % 24).map(|_| None));
            network
                .damage
                .push_back(Some([(); 9].map(|()| choices.byte())));
        } else {
            let old = network.received.iter().rev().nth(choices.byte().into());
            network.replayed.extend(old.cloned());
        }
    }

    pub(super) fn stop_tampering(&mut self) {
        for endpoint in &mut self.endpoints {
            endpoint.network.damage.clear();
            endpoint.reader.is_blocked = false;
        }
    }

    pub(super) fn wait(&mut self, span: Duration) {
        show(("wait", span));
        let (end, mut spins) = (self.now + span, 0);
        loop {
            let mut next = Instant::from_micros(u64::MAX);
            for Endpoint {
                client,
                reader,
                network,
                pump,
            } in &mut self.endpoints
            {
                pump.run(self.now, client, network, reader).unwrap();
                while client.poll_answer().is_some() {}
                next = next.min(pump.poll_at(client));
                for guid in reader.deaths.drain(..) {
                    let never_died = self.fabric.port(guid).is_some_and(|port| port.deaths == 0);
                    assert!(
                        self.is_tampered_with || !never_died,
                        "{guid} was reported down but never died"
                    );
                }
            }
            next = next.min(self.fabric.poll_at());
            spins = if next <= self.now { spins + 1 } else { 0 };
            assert!(spins < 100, "a busy loop");
            self.now = next.clamp(self.now, end);
            self.fabric.advance(self.now);
            if next > end {
                return;
            }
        }
    }

    pub(super) fn received(self) -> Vec<Vec<u8>> {
        let [first, _] = self.endpoints;
        first
            .network
            .received
            .into_iter()
            .map(|(_, mad)| mad)
            .collect()
    }
}
