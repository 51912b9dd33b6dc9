//! The stream, from a journal through a session to a receiver.

mod agent;
mod cables;
mod extensions;
mod frames;
mod health;
mod questions;
mod resuming;
mod rig;
mod version_1;

use std::convert::Infallible;
use std::time::Duration;

use dpu_firmware::{CableTable, Cables, Identity, Journal, News, Receiver, Session};
use proptest::test_runner::{Config, RngSeed};
use sa_core::event::{Cable, End, Event, EventKind, Port};
use sa_core::id::{Gid, Guid};

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Takes one byte at a time, as a UART might, until it holds `limit`.
struct Wire {
    bytes: Vec<u8>,
    limit: usize,
}

impl embedded_io::ErrorType for Wire {
    type Error = Infallible;
}

impl embedded_io::WriteReady for Wire {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.bytes.len() < self.limit)
    }
}

impl embedded_io::Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.bytes.push(bytes[0]);
        Ok(1)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// Both ends of a connection.
#[derive(Default)]
struct Reader {
    session: Session,
    receiver: Receiver,
}

impl Reader {
    fn connected() -> Self {
        let mut reader = Self::default();
        reader.reconnect();
        reader
    }

    fn reconnect(&mut self) {
        self.session = Session::default();
        self.session.handle_input(&self.receiver.request()).unwrap();
    }

    fn bytes<const E: usize, const P: usize>(
        &mut self,
        journal: &Journal<E, P, impl CableTable>,
        limit: usize,
    ) -> Vec<u8> {
        let mut wire = Wire {
            bytes: Vec::new(),
            limit,
        };
        let Ok(_) = self.session.transmit(journal, &mut wire);
        wire.bytes
    }

    fn take(&mut self, bytes: &[u8]) -> Vec<News> {
        let news = bytes.iter().filter_map(|&byte| self.receiver.push(byte));
        news.map(Result::unwrap).collect()
    }

    fn read<const E: usize, const P: usize>(
        &mut self,
        journal: &Journal<E, P, impl CableTable>,
    ) -> Vec<News> {
        let bytes = self.bytes(journal, usize::MAX);
        self.take(&bytes)
    }
}

fn identity(boot: u64) -> Identity {
    Identity::new(boot, "mlx5_0", 1, Guid(0x0c42_a103_0079_0001))
}

fn journal<const E: usize, const P: usize>() -> Journal<E, P> {
    let journal = Journal::new();
    journal.begin(&identity(7));
    journal
}

fn journal_with_cables<const E: usize, const C: usize>() -> Journal<E, 256, Cables<C, 8>> {
    let journal = Journal::new();
    journal.begin(&identity(7));
    journal
}

/// The frames of a fixture, which has one to a line.
fn from_hex(text: &str) -> Vec<Vec<u8>> {
    let frame = |line: &str| {
        let byte = |at| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
        (0..line.len()).step_by(2).map(byte).collect()
    };
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(frame)
        .collect()
}

/// The cable from a port of switch 0x20 to port 2 of `peer`.
fn cable(port: u8, peer: u64) -> Cable {
    let end = |guid, port| End {
        guid: Guid(guid),
        port,
    };
    Cable {
        switch: end(0x20, port),
        peer: end(peer, 2),
    }
}

fn cable_rows(news: &[News]) -> Vec<(Cable, bool)> {
    let row = |news: &News| match news {
        News::Cable(cable, is_up) => Some((*cable, *is_up)),
        _ => None,
    };
    news.iter().filter_map(row).collect()
}

fn port(guid: u64) -> Port {
    Port::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)))
}

fn record<const E: usize, const P: usize>(
    journal: &Journal<E, P, impl CableTable>,
    kind: EventKind,
) {
    journal.record(Duration::ZERO, &kind.into());
}

fn events(news: &[News]) -> Vec<Event> {
    let event = |news: &News| match news {
        News::Event { event, .. } => Some(event.clone()),
        _ => None,
    };
    news.iter().filter_map(event).collect()
}

fn deaths(news: &[News]) -> Vec<u64> {
    let death = |event: Event| match event.kind {
        EventKind::PortDown(port) => Some(port.gid.guid().0),
        _ => None,
    };
    events(news).into_iter().filter_map(death).collect()
}
