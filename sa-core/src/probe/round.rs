//! One questioning of a switch's end ports.
//!
//! Silence alone proves little: we, our link or the route could be at fault. So each wave of
//! questions ends with one to a *witness*, a port known to answer, and the clock runs only
//! from the witness's answer. And no port is blamed while any switch on the way is silent too.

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
const WITNESS_PATIENCE: Duration = Duration::from_millis(50);
/// After this long the SM will be there first, and the round ends with no verdict.
const LIFETIME: Duration = Duration::from_millis(500);
/// More than the ports of any switch so far. A larger one's round would prove nothing.
const MAX_PEERS: usize = 160;

#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    guid: Guid,
    lid: Lid,
    /// Its socket on the switch.
    socket: u8,
    is_switch: bool,
    has_answered: bool,
    is_to_be_asked: bool,
}

impl Peer {
    pub(super) fn new(guid: Guid, lid: Lid, socket: u8, is_switch: bool) -> Self {
        // Neighbouring switches matter only once some end port has been silent.
        Self {
            guid,
            lid,
            socket,
            is_switch,
            has_answered: false,
            is_to_be_asked: !is_switch,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Sending,
    /// For the answer with this TID, until this time.
    AwaitingWitness(u64, Instant),
    /// For the others, until this time.
    Waiting(Instant),
}

#[derive(Debug)]
pub(super) struct Round {
    pub(super) switch: Guid,
    peers: heapless::Vec<Peer, MAX_PEERS>,
    /// At first the switch itself; then the first end port to answer, which is quicker.
    witness: (Guid, Lid),
    stage: Stage,
    ends_at: Instant,
    wave_began: Instant,
    witnessed: u32,
    /// The longest that an end port or a witness has taken to answer.
    slowest: Duration,
    floor: Duration,
    /// Whether another end port must answer before any is blamed.
    needs_neighbour: bool,
}

/// How a round ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    NothingToTell,
    /// The [silent](Round::silent) ports are to blame.
    Suspects,
}

impl Round {
    /// `None` if there is no end port to ask.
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
            ends_at: now + LIFETIME,
            wave_began: now,
            witnessed: 0,
            slowest: Duration::ZERO,
            floor,
            needs_neighbour: false,
        })
    }

    /// For a round that asks all of a switch's end ports: if there are several and none
    /// answers, they are likelier to be of a kind that never does than to have died together.
    pub(super) fn among_neighbours(self) -> Self {
        Self {
            needs_neighbour: self.silent().count() > 1,
            ..self
        }
    }

    pub(super) fn is_sending(&self) -> bool {
        self.stage == Stage::Sending
    }

    /// Whom to ask next, under `tid`, while the round [`is_sending`](Self::is_sending).
    pub(super) fn next_to_ask(&mut self, now: Instant, tid: u64) -> (Guid, Lid) {
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.is_to_be_asked) {
            peer.is_to_be_asked = false;
            return (peer.guid, peer.lid);
        }
        self.stage = Stage::AwaitingWitness(tid, now + WITNESS_PATIENCE);
        self.witness
    }

    pub(super) fn handle_answer(&mut self, now: Instant, tid: u64, is_from: impl Fn(Lid) -> bool) {
        let took = now - self.wave_began;
        if let Some(peer) = self
            .peers
            .iter_mut()
            .find(|peer| !peer.has_answered && is_from(peer.lid))
        {
            (peer.has_answered, peer.is_to_be_asked) = (true, false);
            if !peer.is_switch {
                self.slowest = self.slowest.max(took);
                if self.witness.0 == self.switch {
                    self.witness = (peer.guid, peer.lid);
                }
            }
        }
        if matches!(self.stage, Stage::AwaitingWitness(awaited, _) if awaited == tid) {
            // Later waves only wait for slow switches or a late trap, and need not hurry.
            let wait = self
                .floor
                .max(self.slowest)
                .saturating_mul(1 << self.witnessed.saturating_sub(WAVES - 1).min(8));
            self.stage = Stage::Waiting(now + wait);
            self.witnessed += 1;
        }
    }

    /// `Some` when the round is over.
    pub(super) fn advance(&mut self, tick: &mut Tick) -> Option<Verdict> {
        if self.silent().next().is_none() || tick.due(self.ends_at) {
            return Some(Verdict::NothingToTell);
        }
        let (Stage::AwaitingWitness(_, until) | Stage::Waiting(until)) = self.stage else {
            return None;
        };
        if !tick.due(until) {
            return None;
        }
        let route_is_sound = self
            .peers
            .iter()
            .all(|peer| peer.has_answered || !peer.is_switch);
        let several = self.silent().count() > 1;
        let waves = if several { WAVES_FOR_SEVERAL } else { WAVES };
        if self.witnessed >= waves && route_is_sound && self.stage == Stage::Waiting(until) {
            let is_alone = self.needs_neighbour && self.witness.0 == self.switch;
            return Some(if is_alone {
                Verdict::NothingToTell
            } else {
                Verdict::Suspects
            });
        }
        for peer in &mut self.peers {
            peer.is_to_be_asked = !peer.has_answered;
        }
        (self.stage, self.wave_began) = (Stage::Sending, tick.now);
        None
    }

    /// The end ports that have not answered, each with its socket on the switch.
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
                    port: peer.socket,
                },
            )
        })
    }
}
