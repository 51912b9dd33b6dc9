//! The mutes of all watchers together, since an operator mutes a target on any one of them.
//!
//! A target is muted for as long as any watcher has it muted. A watcher's mutes outlast its death,
//! and then the reader lets them expire.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ibwatch_client::event::Mute;
use ibwatch_client::source::Update;
use ibwatch_client::{Event, Kind, Roster, Text};

use super::Selector;

/// How long a new reader waits to hear from every watcher: a pulse, and time to load a state.
const AWAIT_WATCHERS: Duration = Duration::from_secs(2);

/// By target, and then by watcher.
#[derive(Debug, Default)]
pub(super) struct Mutes(BTreeMap<Text, BTreeMap<String, Mute>>);

impl Mutes {
    /// The mute that counts for each target.
    pub(super) fn rows(&self) -> impl Iterator<Item = Kind> {
        self.0.values().filter_map(longest).map(Kind::Muted)
    }

    /// Sets or ends one watcher's mute, and returns what that changes for the reader.
    fn set(&mut self, watcher: &str, mute: &Mute, holds: bool) -> Option<Kind> {
        if self.0.len() >= Roster::MAX_PORTS && !self.0.contains_key(&mute.target) {
            return None;
        }
        let by_watcher = self.0.entry(mute.target.clone()).or_default();
        let before = longest(by_watcher);
        match holds {
            true => by_watcher.insert(watcher.into(), mute.clone()),
            false => by_watcher.remove(watcher),
        };
        let Some(after) = longest(by_watcher) else {
            self.0.remove(&mute.target);
            return before.map(|_| Kind::Unmuted(mute.clone()));
        };
        (before.as_ref() != Some(&after)).then_some(Kind::Muted(after))
    }

    /// The mutes for which `is_chosen` holds, each with its watcher.
    fn select(&self, is_chosen: impl Fn(&str, &Mute) -> bool) -> Vec<(String, Mute)> {
        let all = self.0.values().flatten();
        let chosen = all.filter(|(watcher, mute)| is_chosen(watcher, mute));
        chosen
            .map(|(watcher, mute)| (watcher.clone(), mute.clone()))
            .collect()
    }
}

fn longest(by_watcher: &BTreeMap<String, Mute>) -> Option<Mute> {
    by_watcher.values().max_by_key(|mute| mute.until).cloned()
}

impl Selector {
    /// Delays the first `synced` until the other watchers have had time to show their mutes. It is
    /// for a reader that judges the fabric's health, and may give its verdict at once.
    pub fn await_all_mutes(&mut self) {
        self.awaits_all_mutes = true;
    }

    /// Says how many watchers have messages in the stream.
    pub fn set_watchers_in_stream(&mut self, count: u64) {
        self.watchers_in_stream = count;
    }

    pub(super) fn may_lack_mutes(&self, now: Duration) -> bool {
        let loaded = self.watchers.values().filter(|one| one.state.is_some());
        let is_early = |connected_at| now < connected_at + AWAIT_WATCHERS;
        self.awaits_all_mutes
            && self.followed.is_none()
            && (loaded.count() as u64) < self.watchers_in_stream
            && self.nats.connected_at.is_some_and(is_early)
    }

    /// Takes a `muted` or `unmuted` of any watcher.
    pub(super) fn handle_mute(&mut self, name: &str, mute: &Mute, event: &Event) {
        // The state is the judge if there is one, because it skips events that it has already.
        let state = self.watchers.get(name).and_then(|one| one.state.as_ref());
        let held = match state {
            Some(state) => state.roster.mute(&mute.target).cloned(),
            None => matches!(event.kind, Kind::Muted(_)).then(|| mute.clone()),
        };
        self.set_mute(name, held.as_ref().unwrap_or(mute), held.is_some());
    }

    /// Takes the mutes of a state that has just been loaded.
    pub(super) fn handle_mutes_of(&mut self, name: &str) {
        let Some(state) = self.watchers.get(name).and_then(|one| one.state.as_ref()) else {
            return;
        };
        let roster = state.roster.share();
        let is_over =
            |watcher: &str, mute: &Mute| watcher == name && roster.mute(&mute.target).is_none();
        for (_, mute) in self.mutes.select(is_over) {
            self.set_mute(name, &mute, false);
        }
        roster
            .mutes()
            .for_each(|mute| self.set_mute(name, mute, true));
    }

    /// Ends the expired mutes of dead watchers. A live watcher ends its own.
    pub(super) fn expire_mutes(&mut self, now: Duration) {
        let time = SystemTime::now();
        let is_dead = |name: &str| self.watchers.get(name).is_none_or(|one| !one.is_alive(now));
        let expired = self
            .mutes
            .select(|name, mute| mute.until <= time && is_dead(name));
        for (name, mute) in expired {
            self.set_mute(&name, &mute, false);
        }
    }

    /// Until a watcher is followed nothing is reported, since its snapshot will have the mutes.
    fn set_mute(&mut self, name: &str, mute: &Mute, holds: bool) {
        if let Some(kind) = self.mutes.set(name, mute, holds)
            && let Some(followed) = &self.followed
        {
            let mut event = self
                .envelope
                .wrap(SystemTime::now(), &followed.origin, kind);
            event.extra.insert("watcher".into(), name.into());
            self.updates.push(Update::Event(event));
        }
    }
}
