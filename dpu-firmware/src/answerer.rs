//! Passes the readers' questions to the core, and its answers back.

use sa_core::driver::Link;
use sa_core::limits::MAX_QUESTIONS;
use sa_core::memory::Memory;
use sa_core::port::LinkState;
use sa_core::time::Instant;
use sa_core::{Client, Reachability, Ticket};

use crate::journal::{CableTable, Journal, Key};
use crate::question::Question;

#[derive(Debug, Default)]
pub(crate) struct Answerer {
    /// The questions that the core has.
    in_flight: heapless::Vec<(Ticket, Key), MAX_QUESTIONS>,
}

impl Answerer {
    /// Call it after the pump, so that acknowledgements have gone and events are in the journal.
    pub(crate) fn run<L: Link, const E: usize, const P: usize>(
        &mut self,
        now: Instant,
        client: &mut Client<impl Memory, impl Memory>,
        link: &mut L,
        journal: &Journal<E, P, impl CableTable>,
    ) -> Result<(), L::Error> {
        journal.with(|inner| inner.questions.handle_time(now));
        // Read at the first answer. No datagram is taken here, so it is later than all of them.
        let mut membership = None;
        loop {
            let (key, answer) = if let Some((ticket, answer)) = client.poll_answer() {
                let at = self.in_flight.iter().position(|(open, _)| *open == ticket);
                let Some(at) = at else { continue };
                (self.in_flight.swap_remove(at).1, answer)
            } else if !self.in_flight.is_full()
                && let Some((key, question, deadline)) =
                    journal.with(|inner| inner.questions.start_next())
            {
                let ticket = question.question().and_then(|question| {
                    match question {
                        Question::Path { to, pkey } => {
                            client.ask_path(now, to, pkey, deadline - now)
                        }
                        Question::Cable(cable) => client.ask_cable(now, cable, deadline - now),
                    }
                    .ok()
                });
                match ticket.map(|ticket| self.in_flight.push((ticket, key))) {
                    Some(Ok(())) => continue,
                    _ => (key, Reachability::Unknown),
                }
            } else {
                return membership.transpose().map(drop);
            };
            let mut sees_everything =
                client.is_synced() && client.local_port().partitions.sees_everything();
            // Unknown answers use no request budget, so they must not cost a read of the port.
            if answer != Reachability::Unknown {
                let is_full_member = membership.get_or_insert_with(|| is_full_member(link));
                sees_everything &= matches!(is_full_member, Ok(true));
            }
            journal.with(|inner| {
                let next_event = inner.next();
                inner
                    .questions
                    .answer(key, answer, sees_everything, next_event);
            });
        }
    }
}

/// The SA acts on a change of our partitions before the port raises its event, so the core's
/// last reading is not enough.
fn is_full_member<L: Link>(link: &mut L) -> Result<bool, L::Error> {
    let port = link.port_state()?;
    Ok(port.link == LinkState::Active && port.partitions.sees_everything())
}
