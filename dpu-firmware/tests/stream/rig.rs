//! An agent and its readers on the simulated fabric, with no thread.

use std::time::Duration;

use dpu_firmware::{Agent, Cables, Journal, News, Question};
use ibwatch_sim::{Action, Config, Fabric, SimLink};
use sa_core::event::Event;
use sa_core::id::Guid;
use sa_core::memory::{Growing, Memory, Tables};
use sa_core::time::Instant;
use sa_core::traps::{Topic, Traps};

use crate::{Reader, journal_with_cables};

pub(crate) const RING: usize = 64;

pub(crate) struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

pub(crate) struct Rig {
    pub(crate) fabric: Fabric,
    pub(crate) journal: &'static Journal<RING, 256, Cables<1024, 8>>,
    pub(crate) agent: Agent<'static, Heap, RING, 256, Cables<1024, 8>, Heap>,
    /// The core's own events.
    pub(crate) observed: Vec<Event>,
    /// Each reader, and what it has received.
    pub(crate) readers: Vec<(Reader, Vec<News>)>,
    link: SimLink,
    now: Instant,
}

impl Rig {
    /// An agent with two readers. It has yet to run.
    pub(crate) fn on(fabric: Fabric) -> Self {
        let journal = &*Box::leak(Box::new(journal_with_cables()));
        let traps = Traps::from_topics([Topic::AllTraps, Topic::Vendor]).unwrap();
        let now = Instant::ZERO;
        Self {
            agent: Agent::new(
                now,
                Default::default(),
                Tables::default().extended(),
                &traps,
                journal,
            ),
            link: fabric.attach(fabric.local_ports()[0].guid).unwrap(),
            readers: (0..2).map(|_| (Reader::connected(), Vec::new())).collect(),
            observed: Vec::new(),
            fabric,
            journal,
            now,
        }
    }

    /// The default fabric, once the agent has synced. The readers' news so far is dropped.
    pub(crate) fn synced() -> Self {
        let mut rig = Self::on(Fabric::new(&Config::default()).unwrap());
        rig.run_for(5.0);
        assert!(rig.agent.client().is_synced());
        rig.readers.iter_mut().for_each(|(_, news)| news.clear());
        rig
    }

    pub(crate) fn run_for(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while self.now < end {
            self.fabric.advance(self.now);
            let observe = |event: &Event| self.observed.push(event.clone());
            self.agent
                .run(self.now, Duration::ZERO, &mut self.link, observe)
                .unwrap();
            for (reader, news) in &mut self.readers {
                news.extend(reader.read(self.journal));
            }
            let next = self.agent.poll_at().min(self.fabric.poll_at());
            self.now = next.clamp(self.now + Duration::from_micros(1), end);
        }
    }

    pub(crate) fn ask(&mut self, reader: usize, id: u32, question: Question, seconds: u64) {
        let frame = question.encode(id, Duration::from_secs(seconds));
        self.readers[reader].0.session.handle_input(&frame).unwrap();
    }

    pub(crate) fn take(&mut self, reader: usize) -> Vec<News> {
        std::mem::take(&mut self.readers[reader].1)
    }

    pub(crate) fn guid(&self, name: &str) -> Guid {
        self.fabric.port_named(name).unwrap().guid
    }

    pub(crate) fn apply(&self, action: Action) {
        self.fabric.apply(action).unwrap();
    }
}
