//! Callers' questions about paths, put to the watcher of every subnet.

use std::sync::mpsc;

use sa_core::driver::Link;
use sa_core::id::Pkey;
use sa_core::time::Instant;
use sa_core::{Destination, Ticket};

use super::crew::Crew;
use super::station::Station;
use crate::{Reachability, Target};

/// One call of `reachable`.
pub(super) struct Inquiry {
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
    station: usize,
    next: usize,
    open: Vec<(Ticket, usize)>,
}

impl Inquiry {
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

    fn ask<L: Link>(&mut self, now: Instant, stations: &mut [Station<L>], watchers: &[usize]) {
        if self.askers.is_empty() {
            self.askers.extend(watchers.iter().map(|&station| Asker {
                station,
                next: 0,
                open: Vec::new(),
            }));
        }
        for asker in &mut self.askers {
            let station = &mut stations[asker.station];
            while let Some(port) = self.ports.get(asker.next) {
                if let Some(to) = port.destination {
                    let timeout = self.deadline - now;
                    let Ok(ticket) = station.client.ask_path(now, to, self.pkey, timeout) else {
                        break;
                    };
                    asker.open.push((ticket, asker.next));
                    station.is_due = true;
                }
                asker.next += 1;
            }
        }
    }

    fn hear(&mut self, station: usize, ticket: Ticket, answer: Reachability) {
        for asker in self
            .askers
            .iter_mut()
            .filter(|asker| asker.station == station)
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

/// The inquiries that are open, oldest first.
#[derive(Default)]
pub(super) struct Inquiries(Vec<Inquiry>);

impl Inquiries {
    pub(super) fn push(&mut self, inquiry: Inquiry) {
        self.0.push(inquiry);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.iter().map(|inquiry| inquiry.deadline).min()
    }

    /// Collects answers, replies, and asks as much as the clients have room for.
    pub(super) fn advance<L: Link>(&mut self, now: Instant, crew: &mut Crew<L>) {
        for (index, station) in crew.stations.iter_mut().enumerate() {
            while let Some((ticket, answer)) = station.client.poll_answer() {
                let answer = match answer {
                    sa_core::Reachability::Reachable => Reachability::Reachable,
                    sa_core::Reachability::Unreachable => Reachability::Unreachable,
                    sa_core::Reachability::Unknown => Reachability::Unknown,
                };
                (self.0.iter_mut()).for_each(|inquiry| inquiry.hear(index, ticket, answer));
            }
        }
        self.0.retain(|inquiry| !inquiry.finish(now));
        if !self.0.is_empty() && crew.is_elected(now) {
            let watchers: Vec<_> = crew.watchers().collect();
            (self.0.iter_mut()).for_each(|inquiry| inquiry.ask(now, &mut crew.stations, &watchers));
        }
    }
}
