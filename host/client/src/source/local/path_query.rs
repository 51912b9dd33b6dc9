//! Callers' questions about paths, put to the watcher of every subnet.

use std::sync::mpsc;

use sa_core::driver::Link;
use sa_core::id::Pkey;
use sa_core::subnet::{self, Coverage};
use sa_core::time::Instant;
use sa_core::{Destination, Ticket};

use super::local_ports::LocalPorts;
use super::port_driver::PortDriver;
use crate::source::Answers;
use crate::{Reachability, Target};

/// One call of `ask`.
pub(super) struct PathQuery {
    questions: Vec<Question>,
    pkey: Option<Pkey>,
    deadline: Instant,
    reply: mpsc::Sender<Answers>,
    /// Empty until there are watchers.
    askers: Vec<Asker>,
    /// Whether some asker has been a limited member at any time since the query began.
    was_limited: bool,
}

struct Question {
    destination: Option<Destination>,
    answers: Vec<Reachability>,
}

/// One watcher's progress through the questions.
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
        reply: mpsc::Sender<Answers>,
    ) -> Self {
        let question = |target: &Target| Question {
            destination: target.destination(),
            answers: Vec::new(),
        };
        Self {
            questions: targets.iter().map(question).collect(),
            pkey,
            deadline,
            reply,
            askers: Vec::new(),
            was_limited: false,
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Asks as much as the clients have room for.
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
            self.was_limited |= !driver.client.local_port().partitions.sees_everything();
            while let Some(question) = self.questions.get(asker.next) {
                if let Some(to) = question.destination {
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

    fn handle_answer(&mut self, driver: usize, ticket: Ticket, answer: Reachability) {
        if let Some(asker) = self.askers.iter_mut().find(|asker| asker.driver == driver)
            && let Some(at) = asker.open.iter().position(|(open, _)| *open == ticket)
        {
            let (_, index) = asker.open.swap_remove(at);
            self.questions[index].answers.push(answer);
        }
    }

    /// A port is reachable as soon as one subnet has it, and unreachable once none has.
    fn result(&self, question: &Question) -> Option<Reachability> {
        let result = Reachability::of_any(question.answers.iter().copied());
        let is_complete = question.answers.len() >= self.askers.len().max(1);
        (is_complete || result == Reachability::Reachable).then_some(result)
    }

    /// The reply, if there is nothing more to wait for.
    fn finish<L: Link>(&self, now: Instant, ports: &mut LocalPorts<L>) -> Option<Answers> {
        let can_wait = now < self.deadline;
        let results = self.questions.iter().map(|question| self.result(question));
        if can_wait && results.clone().rev().any(|result| result.is_none()) {
            return None;
        }
        let states: Vec<_> = results.map(Option::unwrap_or_default).collect();
        let mut has_fresh_readings = true;
        if states.contains(&Reachability::Unreachable) {
            if can_wait && ports.coverage() == Coverage::Pending {
                return None;
            }
            // Our membership may have changed just before the SA answered, with no event yet.
            for asker in &self.askers {
                has_fresh_readings &= ports.drivers[asker.driver].read_port(now);
            }
        }
        let denied = self.questions.iter().zip(&states);
        let mut denied = denied
            .filter(|(_, state)| **state == Reachability::Unreachable)
            .filter_map(|(question, _)| question.destination);
        let sees_everything = has_fresh_readings
            && !self.was_limited
            && ports
                .watchers()
                .eq(self.askers.iter().map(|one| one.driver))
            && ports.coverage() == Coverage::Complete
            && denied
                .all(|to| subnet::denial_proves_death(&ports.seats, &ports.drivers, to, self.pkey));
        Some(Answers::new(states, sees_everything))
    }
}

impl<L: Link> LocalPorts<L> {
    /// Collects answers, replies to the queries that are complete, and asks more.
    pub(super) fn advance_queries(&mut self, now: Instant) {
        for (index, driver) in self.drivers.iter_mut().enumerate() {
            while let Some((ticket, answer)) = driver.client.poll_answer() {
                for query in &mut self.queries {
                    query.handle_answer(index, ticket, answer.into());
                }
            }
        }
        for mut query in std::mem::take(&mut self.queries) {
            if let Some(answers) = query.finish(now, self) {
                let _caller_may_be_gone = query.reply.send(answers);
                continue;
            }
            if self.is_elected(now) || !query.askers.is_empty() {
                let watchers: Vec<_> = self.watchers().collect();
                query.ask(now, &mut self.drivers, &watchers);
            }
            self.queries.push(query);
        }
    }
}
