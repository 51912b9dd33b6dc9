//! Callers' questions about paths, put to the watcher of every subnet.

use std::sync::mpsc;

use sa_core::driver::Link;
use sa_core::id::Pkey;
use sa_core::time::Instant;
use sa_core::{Destination, Ticket};

use super::local_ports::LocalPorts;
use super::port_driver::PortDriver;
use crate::{Reachability, Target};

/// One call of `reachable`.
pub(super) struct PathQuery {
    ports: Vec<Port>,
    pkey: Option<Pkey>,
    deadline: Instant,
    reply: mpsc::Sender<Vec<Reachability>>,
    /// Empty until there are watchers.
    askers: Vec<Asker>,
}

struct Port {
    destination: Option<Destination>,
    answers: Vec<Reachability>,
}

/// One watcher's progress through the ports.
struct Asker {
    driver: usize,
    next: usize,
    open: Vec<(Ticket, usize)>,
}

impl PathQuery {
    pub(super) fn new(
        targets: &[Target],
        pkey: Option<Pkey>,
        deadline: Instant,
        reply: mpsc::Sender<Vec<Reachability>>,
    ) -> Self {
        let port = |target: &Target| Port {
            destination: match *target {
                Target::Guid(guid) => Some(Destination::Guid(guid)),
                Target::Gid(gid) => Some(Destination::Gid(gid)),
                Target::Lid(lid) => Some(Destination::Lid(lid)),
                _ => None,
            },
            answers: Vec::new(),
        };
        Self {
            ports: targets.iter().map(port).collect(),
            pkey,
            deadline,
            reply,
            askers: Vec::new(),
        }
    }

    fn ask<L: Link>(&mut self, now: Instant, drivers: &mut [PortDriver<L>], watchers: &[usize]) {
        if self.askers.is_empty() {
            self.askers.extend(watchers.iter().map(|&driver| Asker {
                driver,
                next: 0,
                open: Vec::new(),
            }));
        }
        for asker in &mut self.askers {
            let driver = &mut drivers[asker.driver];
            while let Some(port) = self.ports.get(asker.next) {
                if let Some(to) = port.destination {
                    let timeout = self.deadline - now;
                    let Ok(ticket) = driver.client.ask_path(now, to, self.pkey, timeout) else {
                        break;
                    };
                    asker.open.push((ticket, asker.next));
                    driver.is_due = true;
                }
                asker.next += 1;
            }
        }
    }

    fn hear(&mut self, driver: usize, ticket: Ticket, answer: Reachability) {
        for asker in self
            .askers
            .iter_mut()
            .filter(|asker| asker.driver == driver)
        {
            if let Some(at) = asker.open.iter().position(|(open, _)| *open == ticket) {
                let (_, index) = asker.open.swap_remove(at);
                self.ports[index].answers.push(answer);
            }
        }
    }

    /// A port is reachable as soon as one subnet has it, and unreachable once none has.
    fn verdict(&self, port: &Port) -> Option<Reachability> {
        let verdict = Reachability::of_any(port.answers.iter().copied());
        let all_heard = port.answers.len() >= self.askers.len().max(1);
        (all_heard || verdict == Reachability::Reachable).then_some(verdict)
    }

    /// Replies if there is nothing more to wait for, and says whether it did.
    fn finish(&self, now: Instant) -> bool {
        let verdicts = self.ports.iter().map(|port| self.verdict(port));
        let done = now >= self.deadline || verdicts.clone().rev().all(|verdict| verdict.is_some());
        if done {
            let _ = (self.reply).send(verdicts.map(Option::unwrap_or_default).collect());
        }
        done
    }
}

/// The queries that are open, oldest first.
#[derive(Default)]
pub(super) struct PathQueries(Vec<PathQuery>);

impl PathQueries {
    pub(super) fn push(&mut self, query: PathQuery) {
        self.0.push(query);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.iter().map(|query| query.deadline).min()
    }

    /// Collects answers, replies, and asks as much as the clients have room for.
    pub(super) fn advance<L: Link>(&mut self, now: Instant, ports: &mut LocalPorts<L>) {
        for (index, driver) in ports.drivers.iter_mut().enumerate() {
            while let Some((ticket, answer)) = driver.client.poll_answer() {
                let answer = match answer {
                    sa_core::Reachability::Reachable => Reachability::Reachable,
                    sa_core::Reachability::Unreachable => Reachability::Unreachable,
                    sa_core::Reachability::Unknown => Reachability::Unknown,
                };
                (self.0.iter_mut()).for_each(|query| query.hear(index, ticket, answer));
            }
        }
        self.0.retain(|query| !query.finish(now));
        if !self.0.is_empty() && ports.is_elected(now) {
            let watchers: Vec<_> = ports.watchers().collect();
            (self.0.iter_mut()).for_each(|query| query.ask(now, &mut ports.drivers, &watchers));
        }
    }
}
