//! Chooses which of a subnet's watchers to follow. No threads, no I/O, and time is passed in.
//!
//! The reader keeps the state of each watcher, and passes on the events of one for as long as that
//! is alive and synced. Then it takes another, and passes on that one's state as a snapshot.
//!
//! The other may be behind: it may hold a port to be down whose death and return were reported
//! long ago, or be about to publish them. So it is not taken before it has shown that it has *caught
//! up*, by sending three pulses since anything was last passed on. The first of these may have been
//! written at any time. The second was written after the first was stored, and so after all that
//! was passed on had happened. The third follows a whole second later, which is the time that a
//! Report has to reach that watcher's journal.

mod mutes;
mod nats_health;
mod state;
#[cfg(test)]
mod tests;
mod watcher;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use ibwatch_client::event::GapCause;
use ibwatch_client::plumbing::{Envelope, Profile, Snapshot};
use ibwatch_client::source::Update;
use ibwatch_client::{Diagnostic, DiagnosticKind, Event, Guid, Kind, Options, Origin, State, Text};

use self::mutes::Mutes;
use self::nats_health::NatsHealth;
use self::state::follow_origin;
pub use self::state::{Loader, WatcherState};
use self::watcher::Watcher;
use crate::message::{Batch, PULSE_EVERY, Pulse};

/// A watcher that has sent nothing for this long is dead.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
/// How often to call [`Selector::handle_tick`].
pub(crate) const TICK: Duration = Duration::from_millis(250);
const PULSES_TO_CATCH_UP: usize = 3;
/// How many watchers of a subnet are kept track of.
const MAX_WATCHERS: usize = 16;

/// The facts about NATS and its watchers.
pub const PROFILE: Profile = Profile {
    name: "the watcher",
    kind: DiagnosticKind::Nats,
    trap_remedy: "choose the traps in the configuration of each publishing daemon",
    probe_remedy: "give the watchers --probe or --heartbeat, and their suspects are passed on",
    finds_incidents: true,
    first_pause: Duration::from_millis(750),
    max_silence: None,
    tick: Some(TICK),
};

/// The watcher that we currently follow.
#[derive(Debug)]
struct Followed {
    name: String,
    origin: Origin,
    /// The last event of its journal that has been passed on, or that its snapshot took in.
    seq: u64,
    /// Whether it has been synced ever since that snapshot, and no event has been missing.
    is_in_step: bool,
    /// When its last two pulses came while it was in step.
    pulses: [Duration; 2],
}

/// Makes one stream of updates out of several watchers' messages.
///
/// Times count from the reader's start. After any `handle_*`, drain [`updates`](Self::updates).
#[derive(Debug)]
pub struct Selector {
    /// What is to be sent to the replica.
    pub updates: Vec<Update>,
    watchers: BTreeMap<String, Watcher>,
    followed: Option<Followed>,
    mutes: Mutes,
    /// Whether the first snapshot is to have the mutes of every live watcher.
    awaits_all_mutes: bool,
    /// How many watchers have messages in the stream. Some may be dead.
    watchers_in_stream: u64,
    envelope: Envelope,
    /// Whether the reader wants anything yet. Until then no watcher is followed.
    is_wanted: bool,
    is_in_gap: bool,
    /// Counts the events and snapshots that have been passed on.
    passed: u64,
    /// Counts the events of all watchers, and so orders them as the stream does.
    received: u64,
    nats: NatsHealth,
    /// Until when a new reader waits for its first watcher before it reports a gap.
    first_watcher_by: Duration,
    /// When we last found that messages had expired unread.
    expired_at: Option<Duration>,
    /// By port GUID.
    names: HashMap<Guid, Text>,
}

impl Selector {
    /// Uses the `names` of `options`.
    pub fn new(options: &Options) -> Self {
        let names = options.names.iter();
        Self {
            updates: Vec::new(),
            watchers: BTreeMap::new(),
            followed: None,
            mutes: Mutes::default(),
            awaits_all_mutes: false,
            watchers_in_stream: 0,
            envelope: Envelope::default(),
            is_wanted: false,
            is_in_gap: false,
            passed: 0,
            received: 0,
            nats: NatsHealth::default(),
            first_watcher_by: TIMEOUT,
            expired_at: None,
            names: names
                .map(|(guid, name)| (*guid, name.as_str().into()))
                .collect(),
        }
    }

    /// The reader wants something, so a watcher is to be followed from now on.
    pub fn start(&mut self, now: Duration) {
        self.is_wanted = true;
        self.select(now);
    }

    /// The stream is being delivered.
    pub fn handle_connected(&mut self, now: Duration) {
        self.nats.connected_at = Some(now);
        if std::mem::take(&mut self.nats.is_lost) {
            self.nats.returned_at = Some(now);
        }
    }

    /// It no longer is.
    pub fn handle_disconnected(&mut self) {
        (self.nats.connected_at, self.nats.is_lost) = (None, true);
    }

    /// Messages that we had not read may be gone from the stream.
    pub fn handle_expired(&mut self, now: Duration) {
        self.expired_at = Some(now);
    }

    /// Says whether NATS may be unable to take or deliver messages. The next one ends the doubt.
    pub(crate) fn set_nats_in_doubt(&mut self, is_in_doubt: bool) {
        self.nats.is_in_doubt = is_in_doubt;
    }

    /// Says whether a server answers, and the stream may be replicated.
    pub(crate) fn set_can_fail_over(&mut self, can_fail_over: bool) {
        self.nats.can_fail_over = can_fail_over;
    }

    /// Whether a NATS cluster is still given time to replace a server.
    pub(crate) fn awaits_failover(&self, now: Duration) -> bool {
        self.nats.may_be_failing_over(now)
    }

    /// Takes the stream's next batch; `is_live` unless it was stored before we connected.
    ///
    /// If it gives a place in the stream, [load](Loader) that watcher's messages from there up to
    /// this batch, and pass the outcome to [`handle_state`](Self::handle_state).
    pub fn handle_batch(
        &mut self,
        now: Duration,
        name: &str,
        mut batch: Batch,
        is_live: bool,
    ) -> Option<u64> {
        if is_live {
            (self.nats.message_at, self.nats.is_in_doubt) = (now, false);
        }
        self.admit(now, name)?;
        batch.merge_rows();
        self.check_chain(name, &batch);
        // In a storm the pulses queue behind the events, which also show that it is alive. Only a
        // pulse revives a watcher, since its events may be an old backlog.
        let watcher = self.watchers.get_mut(name)?;
        if is_live && watcher.is_alive(now) {
            watcher.last_seen = Some(now);
        }
        for event in batch.events {
            self.received += 1;
            self.watchers
                .get_mut(name)?
                .apply(now, self.received, &event);
            let changes_sync = matches!(
                event.kind,
                Kind::Gap { .. } | Kind::Synced { .. } | Kind::Retired { .. }
            );
            if let Kind::Muted(mute) | Kind::Unmuted(mute) = &event.kind {
                self.handle_mute(name, mute, &event);
            }
            self.pass_on(name, event);
            if changes_sync {
                self.select(now);
            }
        }
        if let Some(followed) = self.followed.as_mut().filter(|one| one.name == name) {
            followed.seq = followed.seq.max(batch.seq);
            if followed.is_in_step && batch.pulse.is_some() {
                followed.pulses = [followed.pulses[1], now];
            }
        }
        let watcher = self.watchers.get_mut(name)?;
        if let Some(state) = &mut watcher.state {
            state.seq = state.seq.max(batch.seq);
        }
        if let Some(pulse) = batch.pulse {
            watcher.passed_before.rotate_left(1);
            watcher.passed_before[PULSES_TO_CATCH_UP - 1] = self.passed;
            watcher.last_seen = is_live.then_some(now).or(watcher.last_seen);
            if is_live && pulse.stuck != watcher.stuck {
                let warning = Diagnostic::stuck(DiagnosticKind::Nats, name, &pulse.stuck);
                self.updates.extend(warning.map(Update::Diagnostic));
                watcher.stuck.clone_from(&pulse.stuck);
            }
            watcher.pulse = pulse;
            let is_due = is_live && watcher.state.is_none() && now >= watcher.load_at;
            if let Some(place) = watcher.pulse.state_at.filter(|_| is_due) {
                return Some(place);
            }
        }
        self.select(now);
        None
    }

    /// Takes the state that was asked for, or `None` if the stream does not hold it whole.
    pub fn handle_state(&mut self, now: Duration, name: &str, state: Option<WatcherState>) {
        if let Some(watcher) = self.watchers.get_mut(name) {
            watcher.load_at = if state.is_some() { now } else { now + TIMEOUT };
            watcher.state = state;
        }
        self.handle_mutes_of(name);
        self.select(now);
    }

    /// To be called several times a second.
    pub fn handle_tick(&mut self, now: Duration) {
        // No watcher can be heard meanwhile, so each gets its whole time-out afterwards.
        if self.awaits_failover(now) {
            self.first_watcher_by = now + TIMEOUT;
            let alive = self.watchers.values_mut().filter(|one| one.is_alive(now));
            alive.for_each(|one| one.last_seen = Some(now));
        }
        self.expire_mutes(now);
        self.select(now);
    }

    /// The watcher that is followed, and so is to be asked, with its last pulse.
    pub fn followed(&self) -> Option<(&str, &Pulse)> {
        let (name, watcher) = self.watchers.get_key_value(&self.followed.as_ref()?.name)?;
        Some((name, &watcher.pulse))
    }

    /// Whether any watcher has been seen alive, and if so whether only simulated ones have.
    pub(crate) fn is_simulated(&self) -> Option<bool> {
        let seen = self.watchers.values().filter(|one| one.last_seen.is_some());
        seen.map(|one| one.pulse.simulated).min()
    }

    /// Why there may be no watcher to follow.
    pub(crate) fn trouble(&self, now: Duration) -> Diagnostic {
        if self.is_nats_at_fault(now) {
            return Diagnostic::new(
                DiagnosticKind::Nats,
                "NATS has not delivered the watchers' messages",
                "check that most of its servers run, and look in their logs",
            );
        }
        let alive = self.watchers.iter().filter(|(_, one)| one.is_alive(now));
        let reasons = alive.map(|(name, one)| match &one.pulse.trouble {
            Some(trouble) => format!("{name} says: {trouble}"),
            None => format!("{name} is not synced"),
        });
        let message = match reasons.collect::<Vec<_>>().join("; ") {
            reasons if reasons.is_empty() => "no watcher of the subnet is alive".into(),
            reasons => format!("no watcher can see the subnet ({reasons})"),
        };
        let remedy = "look at `ibwatch daemon` on the hosts that publish it";
        Diagnostic::new(DiagnosticKind::Nats, message, remedy)
    }

    /// Whether NATS has been delivering nothing, or not the state of a watcher that is synced.
    fn is_nats_at_fault(&self, now: Duration) -> bool {
        let lacks_state =
            |one: &Watcher| one.is_alive(now) && one.pulse.synced && one.state.is_none();
        !self.nats.delivers()
            || self.nats.has_just_returned(now)
            || self.watchers.values().any(lacks_state)
    }

    /// Makes sure that `name` is kept track of, unless there are too many that are alive.
    fn admit(&mut self, now: Duration, name: &str) -> Option<()> {
        if self.watchers.contains_key(name) {
            return Some(());
        }
        if self.watchers.len() == MAX_WATCHERS {
            let followed = self.followed.as_ref().map(|one| &one.name);
            self.watchers
                .retain(|name, one| one.is_alive(now) || Some(name) == followed);
        }
        let has_room = self.watchers.len() < MAX_WATCHERS;
        has_room.then(|| _ = self.watchers.insert(name.into(), Watcher::default()))
    }

    /// Drops a state that `batch` does not follow on from, and counts the events in between.
    fn check_chain(&mut self, name: &str, batch: &Batch) {
        let disagrees = |state: &mut WatcherState| {
            let pulse_disagrees = |pulse: &Pulse| {
                let differs = (batch.seq, pulse.synced) != (state.seq, state.is_synced());
                pulse.state_at.is_none() || batch.events.is_empty() && differs
            };
            batch.after > state.seq || batch.pulse.as_ref().is_some_and(pulse_disagrees)
        };
        let watcher = self.watchers.get_mut(name);
        let is_dropped = watcher
            .and_then(|one| one.state.take_if(disagrees))
            .is_some();
        if let Some(followed) = self.followed.as_mut().filter(|one| one.name == name) {
            followed.is_in_step &= !is_dropped;
            let missing = batch.after.saturating_sub(followed.seq);
            self.report_lost(missing);
        }
    }

    /// Passes on an event of the followed watcher.
    fn pass_on(&mut self, name: &str, mut event: Event) {
        let is_new = |one: &&mut Followed| one.name == name && event.seq > one.seq;
        let Some(followed) = self.followed.as_mut().filter(is_new) else {
            return;
        };
        followed.seq = event.seq;
        match event.kind {
            // Those of all watchers are merged.
            Kind::Muted(_) | Kind::Unmuted(_) => {}
            _ if !follow_origin(&mut followed.origin, &event) && !event.kind.is_finding() => {}
            // Another watcher may make a gap unnecessary, which `select` decides.
            Kind::Gap { .. } | Kind::Synced { .. } | Kind::Retired { .. } => {}
            // These are true of the watcher's host, and not of ours.
            Kind::LocalPort { .. } | Kind::NotStored { .. } | Kind::SrpTarget { .. } => {}
            _ => {
                rename(&self.names, &mut event);
                event.extra.extend(self.envelope.extra.clone());
                // Readings come all the time, and must not keep another watcher from catching up.
                self.passed += u64::from(!matches!(event.kind, Kind::CableCounters(_)));
                self.updates.push(Update::Event(event));
            }
        }
    }

    /// Stays with the followed watcher, takes another, waits for one to catch up, or opens a gap.
    fn select(&mut self, now: Duration) {
        if !self.is_wanted || self.may_lack_mutes(now) {
            return;
        }
        // A simulation that is published under a real subnet's name must not be followed.
        let is_real = self.is_simulated() == Some(false);
        let can_see = |one: &Watcher| {
            one.is_alive(now) && one.is_synced() && !(is_real && one.pulse.simulated)
        };
        let followed = self.followed.as_ref();
        let current = followed.and_then(|one| self.watchers.get_key_value(&one.name));
        let is_in_step = followed.is_some_and(|one| one.is_in_step)
            && current.is_some_and(|(_, one)| one.is_synced());
        // When NATS has been away, the watcher is given time to return, so that no event is lost.
        let is_awaited = is_in_step && self.nats.connected_at.is_some_and(|at| now < at + TIMEOUT);
        let has_caught_up = |(_, one): &(_, &Watcher)| {
            !is_awaited && can_see(one) && one.passed_before[0] == self.passed
        };
        let stays = current.filter(|(_, one)| can_see(one));
        let chosen = stays.or_else(|| self.watchers.iter().find(has_caught_up));
        let needs_snapshot = stays.is_none() || !is_in_step || self.is_in_gap;
        let chosen = chosen.map(|(name, _)| name.clone());
        let needs_gap = !self.is_in_gap
            && !self.watchers.values().any(can_see)
            && (current.is_some() || now >= self.first_watcher_by);

        if let Some(followed) = &mut self.followed {
            followed.is_in_step = is_in_step;
        }
        match chosen {
            Some(name) if needs_snapshot => self.follow(now, name),
            None if needs_gap => self.open_gap(now),
            _ => {}
        }
    }

    /// Passes on the state of a watcher that is alive and synced, and from now on its events.
    fn follow(&mut self, now: Duration, name: String) {
        let old = self.followed.as_ref().filter(|old| old.name != name);
        let is_other_journal = old.is_some();
        if let Some(old) = old {
            self.updates.push(Update::Diagnostic(Diagnostic::new(
                DiagnosticKind::Nats,
                format!(
                    "watcher {} is dead, behind or blind; now following {name}",
                    old.name
                ),
                "look at its daemon, unless it was stopped on purpose",
            )));
            if !self.is_in_gap {
                // The new watcher may have started too late to see what a third one saw.
                let others = self.watchers.iter().filter(|(name, _)| **name != old.name);
                let last = &self.watchers[&old.name];
                let hidden = others.map(|(_, other)| other.undone_changes(last, old.pulses));
                // Only the old watcher's next batches could have shown how many events expired.
                let has_expired = self.expired_at.is_some_and(|at| at >= old.pulses[0]);
                self.report_lost(hidden.fold(has_expired.into(), u64::max));
            }
        }
        let watcher = &self.watchers[&name];
        let Some(state) = &watcher.state else { return };
        self.envelope.simulated = watcher.pulse.simulated;
        self.envelope
            .extra
            .insert("watcher".into(), name.as_str().into());
        let mut snapshot = Snapshot::new(ibwatch_client::Roster::for_relay());
        let rows = state.roster.snapshot(watcher.pulse.simulated);
        let rows = rows.filter(|row| !matches!(row.kind, Kind::Muted(_)));
        for mut event in rows.filter(|row| !self.is_old_death(watcher, row)) {
            rename(&self.names, &mut event);
            event.simulated = watcher.pulse.simulated;
            if let Kind::Subscribed { .. } = event.kind {
                event = self
                    .envelope
                    .wrap(SystemTime::now(), &event.origin, event.kind);
            }
            snapshot.roster.apply(&event);
        }
        (snapshot.has_incidents, snapshot.is_other_journal) =
            (state.has_incidents, is_other_journal);
        snapshot.roster.restore_findings(self.mutes.rows());
        snapshot.judges_health = watcher.pulse.health;
        snapshot.envelope = self.envelope.clone();
        self.updates.push(Update::Snapshot(snapshot.into()));
        let (origin, seq) = (state.origin.clone(), state.seq);
        self.watchers.entry(name.clone()).or_default().was_followed = true;
        self.followed = Some(Followed {
            name,
            origin,
            seq,
            is_in_step: true,
            pulses: [now.saturating_sub(PULSE_EVERY), now],
        });
        (self.is_in_gap, self.passed) = (false, self.passed + 1);
    }

    /// Whether `row` holds a port down whose return `watcher` has missed, and we have passed on.
    /// Such a row is left out, so the replica asks the SA about the port.
    fn is_old_death(&self, watcher: &Watcher, row: &Event) -> bool {
        let Kind::PortState(node) = &row.kind else {
            return false;
        };
        let mut followed = self.watchers.values().filter(|other| other.was_followed);
        node.state == State::Down
            && followed.any(|other| other.saw_return_after(watcher, node.peer.guid))
    }

    fn open_gap(&mut self, now: Duration) {
        let followed = self.followed.as_ref();
        let watcher = followed.and_then(|one| self.watchers.get(&one.name));
        let cause = match watcher.map(|one| (&one.state, &one.pulse)) {
            Some((Some(state), _)) if !state.is_synced() => state.gap_cause(),
            Some((None, pulse)) if pulse.synced => Some(GapCause::Overflow),
            _ => None,
        };
        // A failed connection has a diagnostic of its own.
        if cause.is_none() && !self.nats.is_lost {
            self.updates.push(Update::Diagnostic(self.trouble(now)));
        }
        let cause = cause.unwrap_or(match self.is_nats_at_fault(now) {
            true => GapCause::NatsLost,
            false => GapCause::WatchersLost,
        });
        self.report(Kind::gap(cause.clone()));
        let silent_for = Duration::ZERO;
        self.updates.push(Update::LinkLost { cause, silent_for });
        self.is_in_gap = true;
    }

    fn report_lost(&mut self, count: u64) {
        if count > 0 {
            self.report(Kind::lost(count));
        }
    }

    fn report(&mut self, kind: Kind) {
        let nowhere = Origin {
            device: "nats".into(),
            port: 0,
        };
        let origin = self.followed.as_ref().map_or(&nowhere, |one| &one.origin);
        let event = self.envelope.wrap(SystemTime::now(), origin, kind);
        self.updates.push(Update::Event(event));
    }
}

fn rename(names: &HashMap<Guid, Text>, event: &mut Event) {
    let guid = match &event.kind {
        Kind::LinkChanged { guid, .. } => *guid,
        kind => kind.peer().map(|peer| peer.guid),
    };
    if let Some(name) = guid.and_then(|guid| names.get(&guid)) {
        event.kind.rename(name.clone());
    }
}
