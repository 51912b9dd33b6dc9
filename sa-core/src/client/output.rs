//! What comes out of the client: datagrams, events, answers and the next deadline.

use super::{Client, Role};
use crate::event::{Event, EventKind, GapCause};
use crate::memory::Memory;
use crate::port::Address;
use crate::question::{Reachability, Ticket};
use crate::schedule::earliest;
use crate::time::Instant;
use crate::wire::MadBuf;
use crate::wire::request::Sender;

impl<M: Memory, E: Memory> Client<M, E> {
    /// Writes the next datagram into `buf`, and says where it is to go.
    pub fn poll_transmit(&mut self, now: Instant, buf: &mut MadBuf) -> Option<Address> {
        if let Some(to) = self.replies.transmit(buf) {
            return Some(to);
        }
        let sa = self.sa?;
        if M::HAS_CABLES
            && let Some(to) = self.prober.transmit(now, self.port.state(), buf)
        {
            // Sending starts the wait for an answer.
            self.tick_soon();
            return Some(to);
        }
        let sender = Sender {
            port: self.port.state(),
            key: self.config.sm_key,
            sa_lid: sa.lid,
        };
        self.transactions.transmit(now, sender, buf).map(|()| sa)
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) and drain the client again.
    pub fn poll_at(&self) -> Option<Instant> {
        let probe_at = M::HAS_CABLES.then(|| self.prober.transmit_at()).flatten();
        let transmit_at = earliest(self.transactions.transmit_at(), probe_at);
        earliest(self.next_tick, self.sa.and(transmit_at))
    }

    /// Whether a verdict is waiting for [`handle_port_state`](Self::handle_port_state).
    pub fn wants_port_state(&self) -> bool {
        (self.roster.has_absent() && self.roster.is_located()) || !self.port.has_been_read()
    }

    /// The answer to one of the questions put by [`ask_path`](Self::ask_path) or
    /// [`ask_cable`](Self::ask_cable).
    pub fn poll_answer(&mut self) -> Option<(Ticket, Reachability)> {
        self.questions.poll_answer()
    }

    /// The next event.
    ///
    /// A caller that falls behind may leave events here. The client goes on acknowledging,
    /// merges each port's changes, and counts what else it drops. It then emits `Lost`
    /// if anything was, and a gap like any other.
    pub fn poll_event(&mut self) -> Option<Event> {
        if M::HAS_CABLES {
            // The gap that ends an overflow clears the suspects too.
            self.end_overflow();
            if let Some(cleared) = self.prober.poll_cleared(&self.roster) {
                return Some(cleared);
            }
        }
        let event = if self.has_queued_event() {
            self.outbox.pop()
        } else {
            self.poll_state()
        };
        if M::HAS_CABLES
            && let Some(event) = &event
        {
            self.check_return(event);
        }
        event
    }

    /// Queues `Lost` and a gap, if the outbox has overflowed and then drained. Says whether it did.
    fn end_overflow(&mut self) -> bool {
        let Some(overflow) = self.outbox.take_overflow() else {
            return false;
        };
        if overflow.lost > 0 {
            self.outbox.push(EventKind::Lost {
                count: overflow.lost,
            });
        }
        self.resync(self.now, overflow.gap.unwrap_or(GapCause::Overflow));
        self.tick_soon();
        true
    }

    /// Whether the outbox has an event to emit, which is then at its front.
    fn has_queued_event(&mut self) -> bool {
        loop {
            let Some(event) = self.outbox.front() else {
                if !self.end_overflow() {
                    return false;
                }
                continue;
            };
            if let EventKind::Gap(cause) = event.kind {
                if !self.continuity.report_gap(cause) {
                    self.outbox.pop();
                    continue;
                }
                self.stats.gaps += 1;
                self.subscriptions.repeat_confirmation();
                // For a slow reader the gap's round may be long past, and `Synced` would be stale.
                self.reconciler.need_fresh(self.now);
                self.tick_soon();
            }
            return true;
        }
    }

    /// The next state that differs from what was last reported, in the order that ends a gap.
    fn poll_state(&mut self) -> Option<Event> {
        if self.role != Role::Watching {
            return None;
        }
        if let Some(refusal) = self.subscriptions.poll_refusal() {
            return Some(refusal.into());
        }
        if let Some(sa) = self.sa
            && let Some(traps) = self.subscriptions.poll_confirmation()
        {
            self.continuity.report_subscribed();
            return Some(
                EventKind::Subscribed {
                    sm_lid: sa.lid,
                    traps,
                }
                .into(),
            );
        }
        // Only now, so that no row carries a state from before the gap.
        if self.roster.has_stale_gids && self.is_settled() {
            self.roster.refresh_gids();
        }
        if let Some(event) = self
            .roster
            .poll_event()
            .or_else(|| self.groups.poll_event().map(Event::from))
        {
            if event.notice.is_none() && !matches!(event.kind, EventKind::PortRow(..)) {
                self.continuity.count_change();
            }
            return Some(event);
        }
        if let Some(cable) = self.topology.poll_event() {
            if M::HAS_CABLES
                && let EventKind::CableDown(cable) = cable
            {
                self.prober.handle_cable_down(cable);
            }
            return Some(cable.into());
        }
        if M::HAS_CABLES
            && let Some(suspect) = self.prober.poll_suspect(&self.roster)
        {
            return Some(suspect);
        }
        if M::HAS_CABLES
            && let Some(reading) = self.poll_reading()
        {
            return Some(reading.into());
        }
        if let Some(target) = self.srp.poll_event() {
            self.tick_soon();
            return Some(target.into());
        }
        if self.continuity.is_synced_pending() && self.is_settled() {
            self.stall = None;
            // Probing may now begin.
            self.tick_soon();
            let synced = self.continuity.report_synced(self.now, self.roster.up());
            return Some(Event {
                is_restricted: self.is_restricted(),
                ..synced.into()
            });
        }
        None
    }

    /// Whether the present traps and filter are in force, and nothing is being asked of the SA.
    /// Unlike [`is_synced`](Self::is_synced), it is false from when either is widened.
    pub fn is_caught_up(&self) -> bool {
        self.role == Role::Watching && !self.continuity.is_synced_pending() && self.is_settled()
    }

    /// Whether the stall that was reported last still holds.
    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    fn has_topology(&self) -> bool {
        self.topology.is_settled() && (!M::HAS_CABLES || self.rates.schedule.is_settled())
    }

    fn is_settled(&self) -> bool {
        self.audit.has_baseline()
            && self.subscriptions.is_ready()
            && self.reconciler.is_settled(&self.roster, &self.transactions)
            && (self.has_topology() || self.is_restricted())
            && self.groups.is_settled(&self.transactions)
    }
}
