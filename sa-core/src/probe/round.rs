//! One round of probes to a switch's end ports.
//!
//! Silence alone proves little: this host, its link or the route could be at fault. So each *wave*
//! (one probe to every silent port) ends with a probe to a *witness*, a port known to answer, and
//! the timeout starts only when the witness has answered. No port is suspected while a neighbouring
//! switch is silent too.

use core::time::Duration;

use crate::event::End;
use crate::id::{Guid, Lid};
use crate::schedule::Tick;
use crate::time::Instant;

/// How many witnessed waves a port must miss.
const WAVES: u32 = 3;
/// Several ports that fall silent together more likely share a broken route. These longer
/// waves leave time for the trap from the far end of an uplink, which a busy SM sends late.
const WAVES_FOR_SEVERAL: u32 = 6;
/// How long a wave waits for its witness, before it is sent again.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(50);
/// After this long the SM's own report will come first, so the round ends with no suspects.
const ROUND_TIMEOUT: Duration = Duration::from_millis(500);
/// More than the ports of any switch so far. A larger switch gets no round, since a partial one
/// would prove nothing.
const MAX_PEERS: usize = 160;

#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    guid: Guid,
    lid: Lid,
    /// The number of the switch port that it is connected to.
    switch_port: u8,
    is_switch: bool,
    has_answered: bool,
    needs_probe: bool,
}

impl Peer {
    pub(super) fn new(guid: Guid, lid: Lid, switch_port: u8, is_switch: bool) -> Self {
        // Neighbouring switches matter only once some end port has been silent.
        Self {
            guid,
            lid,
            switch_port,
            is_switch,
            has_answered: false,
            needs_probe: !is_switch,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Sending,
    /// Waiting for the witness's response with this TID, until this time.
    AwaitingWitness(u64, Instant),
    /// Waiting for the other ports' responses, until this time.
    Waiting(Instant),
}

#[derive(Debug)]
pub(super) struct Round {
    pub(super) switch: Guid,
    peers: heapless::Vec<Peer, MAX_PEERS>,
    /// At first the switch itself; then the first end port to answer, which is quicker.
    witness: (Guid, Lid),
    stage: Stage,
    deadline: Instant,
    wave_started_at: Instant,
    witnessed_waves: u32,
    /// The longest that an end port or a witness has taken to answer.
    slowest: Duration,
    floor: Duration,
    /// Whether another end port must answer before any is suspected.
    needs_neighbour: bool,
}

/// How a round ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    NoSuspects,
    /// The [silent](Round::silent) ports are suspected.
    Suspects,
}

impl Round {
    /// `None` if there is no end port to probe.
    pub(super) fn new(
        now: Instant,
        switch: (Guid, Lid),
        all: impl Iterator<Item = Peer>,
        floor: Duration,
    ) -> Option<Self> {
        let mut peers = heapless::Vec::<Peer, MAX_PEERS>::new();
        for peer in all {
            // Two switches may be joined by several cables.
            if peers.iter().all(|known| known.guid != peer.guid) {
                peers.push(peer).ok()?;
            }
        }
        peers.iter().any(|peer| !peer.is_switch).then_some(Self {
            switch: switch.0,
            peers,
            witness: switch,
            stage: Stage::Sending,
            deadline: now + ROUND_TIMEOUT,
            wave_started_at: now,
            witnessed_waves: 0,
            slowest: Duration::ZERO,
            floor,
            needs_neighbour: false,
        })
    }

    /// For a round that probes all of a switch's end ports. If there are several and none answers,
    /// none is suspected: they more likely never answer probes than all died together.
    pub(super) fn require_live_neighbour(self) -> Self {
        Self {
            needs_neighbour: self.silent().count() > 1,
            ..self
        }
    }

    pub(super) fn is_sending(&self) -> bool {
        self.stage == Stage::Sending
    }

    /// The port to probe next, under `tid`, while the round [`is_sending`](Self::is_sending).
    pub(super) fn next_target(&mut self, now: Instant, tid: u64) -> (Guid, Lid) {
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.needs_probe) {
            peer.needs_probe = false;
            return (peer.guid, peer.lid);
        }
        self.stage = Stage::AwaitingWitness(tid, now + WITNESS_TIMEOUT);
        self.witness
    }

    pub(super) fn handle_answer(&mut self, now: Instant, tid: u64, is_from: impl Fn(Lid) -> bool) {
        let took = now - self.wave_started_at;
        if let Some(peer) = self
            .peers
            .iter_mut()
            .find(|peer| !peer.has_answered && is_from(peer.lid))
        {
            (peer.has_answered, peer.needs_probe) = (true, false);
            if !peer.is_switch {
                self.slowest = self.slowest.max(took);
                if self.witness.0 == self.switch {
                    self.witness = (peer.guid, peer.lid);
                }
            }
        }
        if matches!(self.stage, Stage::AwaitingWitness(awaited, _) if awaited == tid) {
            // Later waves only wait for slow switches or a late trap, so their timeouts double.
            let wait = self
                .floor
                .max(self.slowest)
                .saturating_mul(1 << self.witnessed_waves.saturating_sub(WAVES - 1).min(8));
            self.stage = Stage::Waiting(now + wait);
            self.witnessed_waves += 1;
        }
    }

    /// `Some` when the round is over.
    pub(super) fn advance(&mut self, tick: &mut Tick) -> Option<Verdict> {
        if self.silent().next().is_none() || tick.due(self.deadline) {
            return Some(Verdict::NoSuspects);
        }
        let (Stage::AwaitingWitness(_, until) | Stage::Waiting(until)) = self.stage else {
            return None;
        };
        if !tick.due(until) {
            return None;
        }
        let all_switches_answered = self
            .peers
            .iter()
            .all(|peer| peer.has_answered || !peer.is_switch);
        let several = self.silent().count() > 1;
        let waves = if several { WAVES_FOR_SEVERAL } else { WAVES };
        if self.witnessed_waves >= waves
            && all_switches_answered
            && self.stage == Stage::Waiting(until)
        {
            let no_neighbour_answered = self.needs_neighbour && self.witness.0 == self.switch;
            return Some(if no_neighbour_answered {
                Verdict::NoSuspects
            } else {
                Verdict::Suspects
            });
        }
        for peer in &mut self.peers {
            peer.needs_probe = !peer.has_answered;
        }
        (self.stage, self.wave_started_at) = (Stage::Sending, tick.now);
        None
    }

    /// The end ports that have not answered, each with its switch port.
    pub(super) fn silent(&self) -> impl Iterator<Item = (Guid, End)> {
        let silent = self
            .peers
            .iter()
            .filter(|peer| !peer.has_answered && !peer.is_switch);
        silent.map(|peer| {
            (
                peer.guid,
                End {
                    guid: self.switch,
                    port: peer.switch_port,
                },
            )
        })
    }
}
