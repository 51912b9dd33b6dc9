//! One round of probes to a switch's end ports.
//!
//! Silence alone proves little: this host, its link or the route could be at fault. So each *wave*
//! (one probe to every silent port) ends with a probe to a *witness*, a port known to answer, and
//! the timeout starts only when the witness has answered. No port is suspected while a neighbouring
//! switch is silent too.

use core::time::Duration;

use crate::event::End;
use crate::id::{Guid, Lid};
use crate::schedule::{Tick, backoff};
use crate::time::Instant;

/// How many witnessed waves a port must miss.
const WAVES: u32 = 3;
/// Several ports that fall silent together more likely share a broken route. These longer
/// waves leave time for the trap from the far end of an uplink, which a busy SM sends late.
const WAVES_FOR_SEVERAL: u32 = 6;
/// With no trap to suggest a failure, or with probes known to be lost, a port must miss more.
const WAVES_IN_DOUBT: u32 = 8;
/// The waits after the third wave double from the first of these to the second, at the least.
const LATER_WAITS: (Duration, Duration) = (Duration::from_millis(4), Duration::from_millis(16));
/// How long a wave waits at least for its witness, before it is sent again.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(50);
/// After this long and its waits, the SM's own report will come first, so the round ends.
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
    /// Waiting for the witness's response to the probe with this stamp, until this time.
    AwaitingWitness(Instant, Instant),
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
    /// The stamp of the first wave's last probe.
    first_wave_end: Option<Instant>,
    needed_waves: u32,
    has_lost_probes: bool,
    witnessed_waves: u32,
    /// How long the ports are given after the witness. An end port's slower answer lengthens it.
    wait: Duration,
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
        wait: Duration,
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
            deadline: now + ROUND_TIMEOUT + wait * WAVES_IN_DOUBT,
            first_wave_end: None,
            needed_waves: WAVES,
            has_lost_probes: false,
            witnessed_waves: 0,
            wait,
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

    /// For a round that no trap has caused.
    pub(super) fn require_more_waves(self) -> Self {
        Self {
            needed_waves: WAVES_IN_DOUBT,
            ..self
        }
    }

    /// Whether a port that is alive has missed a probe.
    pub(super) fn has_lost_probes(&self) -> bool {
        self.has_lost_probes
    }

    pub(super) fn is_sending(&self) -> bool {
        self.stage == Stage::Sending
    }

    /// The port to probe next, under `stamp`, while the round [`is_sending`](Self::is_sending).
    pub(super) fn next_target(&mut self, stamp: Instant) -> (Guid, Lid) {
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.needs_probe) {
            peer.needs_probe = false;
            return (peer.guid, peer.lid);
        }
        self.first_wave_end.get_or_insert(stamp);
        self.stage = Stage::AwaitingWitness(stamp, stamp + WITNESS_TIMEOUT.max(self.wait));
        self.witness
    }

    pub(super) fn handle_answer(
        &mut self,
        now: Instant,
        stamp: Instant,
        is_from: impl Fn(Lid) -> bool,
    ) {
        if let Some(peer) = self
            .peers
            .iter_mut()
            .find(|peer| !peer.has_answered && is_from(peer.lid))
        {
            (peer.has_answered, peer.needs_probe) = (true, false);
            if !peer.is_switch {
                self.wait = self.wait.max(now - stamp);
                self.has_lost_probes |= self.first_wave_end.is_some_and(|end| stamp > end);
                if self.witness.0 == self.switch {
                    self.witness = (peer.guid, peer.lid);
                    // The switch may be slow or mute, and is no longer needed.
                    if let Stage::AwaitingWitness(_, until) = &mut self.stage {
                        *until = (*until).min(now + self.wait);
                    }
                }
            }
        }
        if matches!(self.stage, Stage::AwaitingWitness(awaited, _) if awaited == stamp) {
            // Later waves only wait for slow switches or a late trap, so their timeouts double.
            let later = self.witnessed_waves.checked_sub(WAVES);
            let least = later.map(|nth| backoff(LATER_WAITS.0, nth, LATER_WAITS.1));
            self.stage = Stage::Waiting(now + self.wait.max(least.unwrap_or_default()));
            self.witnessed_waves += 1;
        }
    }

    /// `Some` when the round is over. It suspects no port while it `is_held`.
    pub(super) fn advance(&mut self, tick: &mut Tick, is_held: bool) -> Option<Verdict> {
        if self.silent().next().is_none() || tick.due(self.deadline) {
            return Some(Verdict::NoSuspects);
        }
        let (Stage::AwaitingWitness(_, until) | Stage::Waiting(until)) = self.stage else {
            return None;
        };
        if !tick.due(until) {
            return None;
        }
        // A witness that was chosen for its answer has missed this wave.
        self.has_lost_probes |= matches!(self.stage, Stage::AwaitingWitness(stamp, _)
            if Some(stamp) > self.first_wave_end && self.witness.0 != self.switch);
        let all_switches_answered = self
            .peers
            .iter()
            .all(|peer| peer.has_answered || !peer.is_switch);
        let several = self.silent().count() > 1;
        let waves = match (self.has_lost_probes, several) {
            (true, _) => WAVES_IN_DOUBT,
            (false, true) => WAVES_FOR_SEVERAL,
            (false, false) => WAVES,
        };
        if self.witnessed_waves >= waves.max(self.needed_waves)
            && !is_held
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
        self.stage = Stage::Sending;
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
