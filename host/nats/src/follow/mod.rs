//! Makes one stream of events out of several watchers'. No threads, no I/O, and time is passed in.
//!
//! The reader keeps a [`Mirror`] of each watcher, and passes on the events of one, its *source*,
//! for as long as that is alive and synced. Then it takes another, and tells the difference.
//!
//! The other may be behind: it may hold a port to be down whose death and return were told long
//! ago, or be about to publish them. So it is not taken before it has shown that it has *caught
//! up*, by sending [`PROOF`] pulses since anything was last told. The first of these may have been
//! written at any time. The second was written after the first was stored, and so after all that
//! was told had happened. The third follows a whole second later, which is the time that a Report
//! has to reach that watcher's journal.

mod mirror;
mod story;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use ibwatch_client::event::GapCause;
use ibwatch_client::{Diagnostic, DiagnosticKind, Kind};

pub(crate) use self::mirror::{Loader, Mirror};
pub(crate) use self::story::Story;
use crate::message::{Batch, Pulse};

/// A watcher that has sent nothing for this long is dead.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
const PROOF: usize = 3;
/// How many watchers of a subnet are kept track of.
const MAX_WATCHERS: usize = 16;

#[derive(Debug, Default)]
struct Watcher {
    mirror: Option<Mirror>,
    pulse: Pulse,
    /// When it last showed life, not counting what was stored before we connected.
    heard: Option<Duration>,
    /// How many events had been told when each of its last pulses came, oldest first.
    told_before: [u64; PROOF],
    /// When its state may next be fetched.
    load_at: Duration,
}

impl Watcher {
    fn is_synced(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.synced)
    }

    fn is_alive(&self, now: Duration) -> bool {
        self.heard.is_some_and(|heard| now < heard + TIMEOUT)
    }

    fn can_see(&self, now: Duration) -> bool {
        self.is_alive(now) && self.is_synced()
    }
}

/// Times count from the reader's start. After any `handle_*`, drain the story's updates.
#[derive(Debug)]
pub(crate) struct Follower {
    pub(crate) story: Story,
    watchers: BTreeMap<String, Watcher>,
    /// The watcher on whose word the story rests.
    source: Option<String>,
    /// Whether the story agrees with the source's mirror, so that its changes can be passed on.
    in_step: bool,
    /// Counts the times that a watcher's word was told.
    told: u64,
    /// When the present connection was made, or else why there is none.
    connection: Result<Duration, Option<Diagnostic>>,
}

impl Follower {
    pub(crate) fn new(story: Story) -> Self {
        Self {
            story,
            watchers: BTreeMap::new(),
            source: None,
            in_step: false,
            told: 0,
            connection: Err(None),
        }
    }

    pub(crate) fn handle_connected(&mut self, now: Duration) {
        self.connection = Ok(now);
    }

    pub(crate) fn handle_disconnected(&mut self, why: Diagnostic) {
        if !matches!(&self.connection, Err(Some(old)) if *old == why) {
            self.story.warn(why.clone());
        }
        self.connection = Err(Some(why));
    }

    /// Takes the stream's next batch; `is_live` unless it was stored before we connected.
    ///
    /// If it gives a place in the stream, [load](Loader) that watcher's messages from there up to
    /// this batch, and pass the outcome to [`handle_state`](Self::handle_state).
    pub(crate) fn handle_batch(
        &mut self,
        now: Duration,
        name: &str,
        batch: Batch,
        is_live: bool,
    ) -> Option<u64> {
        self.admit(now, name)?;
        self.check_chain(name, &batch);
        // In a storm the pulses queue behind the events, which show life as well. Only a
        // pulse revives a watcher, since its events may be an old backlog.
        let watcher = self.watchers.get_mut(name)?;
        if is_live && watcher.is_alive(now) {
            watcher.heard = Some(now);
        }
        for event in batch.events {
            let is_source = self.source.as_deref() == Some(name);
            let Some(mirror) = self.mirror(name) else {
                break;
            };
            match event.kind {
                _ if !mirror.apply(&event) => {}
                Kind::Gap { .. } | Kind::Synced { .. } | Kind::Retired { .. } => self.decide(now),
                _ if is_source => self.told += u64::from(self.story.pass_on(event, self.in_step)),
                _ => {}
            }
        }
        let watcher = self.watchers.get_mut(name)?;
        if let Some(mirror) = &mut watcher.mirror {
            mirror.seq = mirror.seq.max(batch.seq);
        }
        if let Some(pulse) = batch.pulse {
            watcher.told_before.rotate_left(1);
            watcher.told_before[PROOF - 1] = self.told;
            watcher.heard = is_live.then_some(now).or(watcher.heard);
            watcher.pulse = pulse;
            let is_due = is_live && watcher.mirror.is_none() && now >= watcher.load_at;
            if let Some(place) = watcher.pulse.state_at.filter(|_| is_due) {
                return Some(place);
            }
        }
        self.decide(now);
        None
    }

    /// Takes the state that was asked for, or the news that the stream does not hold it whole.
    pub(crate) fn handle_state(&mut self, now: Duration, name: &str, mirror: Option<Mirror>) {
        if let Some(watcher) = self.watchers.get_mut(name) {
            watcher.load_at = if mirror.is_some() { now } else { now + TIMEOUT };
            watcher.mirror = mirror;
        }
        self.decide(now);
    }

    /// To be called several times a second.
    pub(crate) fn handle_tick(&mut self, now: Duration) {
        self.decide(now);
    }

    /// Whether any watcher has been heard, and if so whether only simulated ones have.
    pub(crate) fn is_simulated(&self) -> Option<bool> {
        let heard = self.watchers.values().filter(|one| one.heard.is_some());
        heard.map(|one| one.pulse.simulated).min()
    }

    /// Why there may be no watcher to follow.
    pub(crate) fn trouble(&self, now: Duration) -> Diagnostic {
        if let Err(Some(why)) = &self.connection {
            return why.clone();
        }
        let alive = self.watchers.iter().filter(|(_, one)| one.is_alive(now));
        let words = alive.map(|(name, one)| match &one.pulse.trouble {
            Some(trouble) => format!("{name} says: {trouble}"),
            None => format!("{name} is not synced"),
        });
        let message = match words.collect::<Vec<_>>().join("; ") {
            words if words.is_empty() => "no watcher of the subnet is alive".into(),
            words => format!("no watcher can see the subnet ({words})"),
        };
        let remedy = "look at `ibwatch daemon` on the hosts that publish it";
        Diagnostic::new(DiagnosticKind::Nats, message, remedy)
    }

    /// Makes sure that `name` is kept track of, unless there are too many that are alive.
    fn admit(&mut self, now: Duration, name: &str) -> Option<()> {
        if self.watchers.contains_key(name) {
            return Some(());
        }
        if self.watchers.len() == MAX_WATCHERS {
            let source = self.source.as_ref();
            (self.watchers).retain(|name, one| one.is_alive(now) || Some(name) == source);
        }
        (self.watchers.len() < MAX_WATCHERS)
            .then(|| _ = self.watchers.insert(name.into(), Watcher::default()))
    }

    /// Drops a mirror that `batch` does not follow on from.
    fn check_chain(&mut self, name: &str, batch: &Batch) {
        let Some(mirror) = self.mirror(name) else {
            return;
        };
        let missing = batch.after.saturating_sub(mirror.seq);
        let disagrees = |pulse: &Pulse| {
            let has_no_news = batch.events.is_empty();
            pulse.state_at.is_none()
                || has_no_news && (batch.seq, pulse.synced) != (mirror.seq, mirror.synced)
        };
        if missing == 0 && !batch.pulse.as_ref().is_some_and(disagrees) {
            return;
        }
        if let Some(watcher) = self.watchers.get_mut(name) {
            watcher.mirror = None;
        }
        if self.source.as_deref() == Some(name) {
            self.in_step = false;
            self.story.lose(missing);
        }
    }

    fn mirror(&mut self, name: &str) -> Option<&mut Mirror> {
        self.watchers.get_mut(name)?.mirror.as_mut()
    }

    /// Follows the source, takes another, waits for one to catch up, or tells of a gap.
    fn decide(&mut self, now: Duration) {
        // A simulation that is published under a real subnet's name must not speak for it.
        let is_real = self.is_simulated() == Some(false);
        let can_see = |one: &Watcher| one.can_see(now) && !(is_real && one.pulse.simulated);
        let source = (self.source.as_ref()).and_then(|name| self.watchers.get_key_value(name));
        self.in_step &= source.is_some_and(|(_, one)| one.is_synced());
        // When NATS has been away, the source is given time to return, so that no event is lost.
        let is_new_connection = (self.connection.as_ref()).is_ok_and(|at| now < *at + TIMEOUT);
        let is_awaited = self.in_step && is_new_connection;
        let has_caught_up = |(_, one): &(_, &Watcher)| {
            !is_awaited && can_see(one) && one.told_before[0] == self.told
        };
        let chosen = source.filter(|(_, one)| can_see(one));
        let chosen = chosen.or_else(|| self.watchers.iter().find(has_caught_up));

        if let Some((name, watcher)) = chosen
            && let Some(mirror) = &watcher.mirror
        {
            if self.source.as_ref() != Some(name) {
                (self.source, self.in_step) = (Some(name.clone()), false);
            }
            self.story
                .follow(now, name, mirror, &watcher.pulse, self.in_step);
            self.told += u64::from(!std::mem::replace(&mut self.in_step, true));
        } else if !self.watchers.values().any(can_see)
            && !self.story.is_in_gap()
            && (source.is_some() || now >= TIMEOUT)
        {
            let cause = match source.map(|(_, one)| (&one.mirror, &one.pulse)) {
                Some((Some(mirror), _)) if !mirror.synced => mirror.cause.clone(),
                Some((None, pulse)) if pulse.synced => Some(GapCause::Overflow),
                _ if self.connection.is_err() => Some(GapCause::NatsLost),
                _ => None,
            };
            if cause.is_none() {
                self.story.warn(self.trouble(now));
            }
            self.story
                .open_gap(now, cause.unwrap_or(GapCause::WatchersLost));
        }
    }
}
