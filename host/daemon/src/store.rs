//! Writes the sequencer's output to the state folder, and carries on while the journal fails.

mod clock;
mod outage;
mod spill;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use ibwatch_client::{Event, Guid, Kind, Origin, Roster};

use crate::error::{Error, Result};
use crate::journal::{Commit, Entry, Journal, LidIndex, Notes, PortRows};
use crate::logger::Logger;
use crate::saved::SavedState;
use crate::sequencer::{Now, Sequencer};
use crate::settings::Retention;
use crate::state_dir::{Hole, Lock, check_file_system};
use clock::Clock;
use outage::Outage;
use spill::Spill;

/// How far before a crash the next daemon may date the start of its gap.
const ALIVE_EVERY: Duration = Duration::from_secs(10);
const EXPIRE_ALIASES_EVERY: Duration = Duration::from_secs(3600);
/// How long to wait after a failed write. Each attempt rewrites all unsaved ports.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// After a slow attempt, such as an upgrade of the schema, the wait is this many times as long.
const RETRY_FACTOR: u32 = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);
/// A switch's cables are written as one row, so a change waits this long for the rest of its burst.
const CABLES_DELAY: Duration = Duration::from_secs(1);
/// The most unsaved ports that are listed during an outage. Beyond it, all ports are rewritten.
const MAX_UNSAVED_PORTS: usize = 2 * Roster::MAX_PORTS;

/// Numbered events that are ready to be published.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) entries: Vec<Entry>,
    pub(crate) is_stored: bool,
}

#[derive(Debug)]
pub(crate) struct Store {
    journal: Journal,
    /// The sequence number of the journal's last event.
    last_stored: u64,
    spill: Spill,
    clock: Clock,
    lids: LidIndex,
    /// The notes as they should be, and as the journal has them.
    notes: Notes,
    stored_notes: Notes,
    /// When to write the cables, if they have changed.
    cables_due: Option<Instant>,
    /// Which have: those of these switches, or any.
    unsaved_switches: BTreeSet<(Origin, Guid)>,
    are_all_cables_unsaved: bool,
    alive_due: Instant,
    aliases_due: Instant,
    outage: Option<Outage>,
    has_warned_of_lock: bool,
    logger: Logger,
    /// Last, so that it is held until the journal is closed.
    lock: Lock,
}

impl Store {
    /// Locks the state folder, and loads what the previous daemon saved. The entries are the
    /// events which that daemon served and could not store. The state includes them.
    pub(crate) fn open(dir: &Path, logger: Logger) -> Result<(Self, SavedState, Vec<Entry>)> {
        let lock = Lock::take(dir)?;
        check_file_system(dir, &logger);
        let journal = Journal::open(dir)?;
        let (last_stored, notes, record) = (journal.last_seq()?, journal.notes()?, lock.record());
        let mut saved = SavedState {
            roster: journal.roster()?,
            last_seq: last_stored.max(record.reserved_seq),
            crashed: record.reserved_seq > last_stored,
            is_closed: record.is_closed,
            alive_at: notes.alive_at,
            // An empty journal can still be used for either kind of fabric.
            simulated: notes.simulated.filter(|_| last_stored > 0),
            source: notes.source.clone(),
        };
        saved.roster.restore_incidents([], record.last_incident_id);

        let (mut spill, now) = (Spill::open(dir), Instant::now());
        let hole = Lock::hole(dir, last_stored).filter(|_| !journal.is_new());
        let unstored = hole.map_or(Vec::new(), |hole| spill.recover(hole.after));
        outage::replay(&mut saved, &unstored);
        let lids = LidIndex::new(&saved.roster);
        let unstored = unstored.into_iter().map(|event| Entry::new(event, &lids));
        let unstored: Vec<_> = unstored.collect();
        let outage = hole.map(|hole| {
            let mut outage = Outage::new(now, Some(hole));
            outage.is_roster_unsaved = !unstored.is_empty();
            outage.keep(&unstored);
            outage
        });
        let store = Self {
            journal,
            last_stored,
            spill,
            clock: Clock::resume(notes.clock, now),
            lids,
            stored_notes: notes.clone(),
            notes,
            cables_due: None,
            unsaved_switches: BTreeSet::new(),
            are_all_cables_unsaved: false,
            alive_due: now,
            aliases_due: now + EXPIRE_ALIASES_EVERY,
            outage,
            has_warned_of_lock: false,
            logger,
            lock,
        };
        Ok((store, saved, unstored))
    }

    /// The events that the journal has refused, until it is written again.
    pub(crate) fn hole(&self) -> Option<Hole> {
        self.outage.as_ref()?.hole
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Records where the daemon listens, for `ibwatch forget`.
    pub(crate) fn set_socket(&mut self, socket: &Path) {
        let socket = std::path::absolute(socket).unwrap_or_else(|_| socket.into());
        self.notes.socket = Some(socket.to_string_lossy().into());
    }

    /// How far each consumer of the feed has read.
    pub(crate) fn cursors(&mut self) -> &mut BTreeMap<String, u64> {
        &mut self.notes.cursors
    }

    /// Records that the daemon is still running, if that is due.
    pub(crate) fn mark_alive(&mut self, now: Now) {
        if now.instant >= self.alive_due {
            (self.notes.alive_at, self.alive_due) = (Some(now.time), now.instant + ALIVE_EVERY);
            self.notes.clock = self.clock.micros(now.instant);
        }
    }

    /// Takes the sequencer's new events, and stores them together with the state that they lead to.
    pub(crate) fn save(&mut self, sequencer: &mut Sequencer, now: Now) -> Batch {
        let last_incident_id = sequencer.roster().last_incident_id();
        let reserved = self.lock.reserve(sequencer.last_seq(), last_incident_id);
        let mut entries = Vec::new();
        for event in sequencer.take_events() {
            self.lids.observe(&event, sequencer.roster());
            entries.push(Entry::new(event, &self.lids));
        }
        self.update_pending(sequencer, &entries, now);
        let is_stored = match &self.outage {
            Some(outage) => now.instant >= outage.retry_at,
            None => true,
        } && self.try_commit(sequencer, &mut entries, now);
        if let Some(outage) = &mut self.outage {
            outage.count(&entries, self.last_stored);
            outage.keep(&entries);
            if !entries.is_empty() {
                self.spill.append(&entries);
            }
            let ports = &mut sequencer.unsaved().ports;
            if ports.len() > MAX_UNSAVED_PORTS {
                outage.is_roster_unsaved = true;
                ports.clear();
            }
        }
        if let Err(error) = reserved.and(self.lock.set_hole(self.hole())) {
            self.warn_of_lock(&error);
        }
        Batch { entries, is_stored }
    }

    /// Makes the next [`save`](Self::save) write all that it would otherwise put off.
    pub(crate) fn make_all_due(&mut self, now: Now) {
        self.cables_due = self.cables_due.map(|_| now.instant);
        if let Some(outage) = &mut self.outage {
            outage.retry_at = now.instant;
        }
    }

    /// Marks the folder as closed in good order.
    pub(crate) fn close(&mut self, last_seq: u64) {
        // If either fails, the next daemon assumes a crash, which is safe.
        let _ = self.lock.release(last_seq);
        let _ = self.journal.checkpoint();
    }

    /// Runs one step of retention. Returns whether another is due.
    pub(crate) fn expire(&mut self, limits: Retention, now: Now) -> bool {
        let clock = self.clock.micros(now.instant);
        // A journal that cannot be trimmed cannot be written either, and that is reported.
        if !self.journal.is_prepared() {
            return false;
        }
        if now.instant >= self.aliases_due {
            self.aliases_due = now.instant + EXPIRE_ALIASES_EVERY;
            let _ = self.journal.expire_aliases();
        }
        self.journal.expire(limits, clock).unwrap_or(false)
    }

    fn warn_of_lock(&mut self, error: &std::io::Error) {
        if !std::mem::replace(&mut self.has_warned_of_lock, true) {
            self.logger.warn(
                format!("cannot reserve sequence numbers and incident ids: {error}"),
                "if this lasts, a crash could make the next daemon repeat some; look at the disk",
            );
        }
    }

    fn update_pending(&mut self, sequencer: &mut Sequencer, entries: &[Entry], now: Now) {
        self.notes.simulated = sequencer.simulated();
        self.notes.source.clone_from(sequencer.source_state());
        if let Some(newest) = entries.last() {
            // The gap after a crash must not be dated before an event that clients have seen.
            self.notes.alive_at = Some(newest.event.time.max(now.time));
            self.notes.clock = self.clock.micros(now.instant);
        }
        let unsaved = sequencer.unsaved();
        self.are_all_cables_unsaved |= std::mem::take(&mut unsaved.cables);
        self.unsaved_switches.append(&mut unsaved.switches);
        if self.unsaved_switches.len() > MAX_UNSAVED_PORTS {
            self.are_all_cables_unsaved = true;
            self.unsaved_switches.clear();
        }
        if self.are_all_cables_unsaved || !self.unsaved_switches.is_empty() {
            self.cables_due.get_or_insert(now.instant + CABLES_DELAY);
        }
        let ends_burst = |event: &Event| matches!(event.kind, Kind::Synced { .. });
        if entries.iter().any(|entry| ends_burst(&entry.event)) {
            self.cables_due = self.cables_due.map(|_| now.instant);
        }
    }

    /// Returns whether the journal now has `entries`, to which it may add `not_stored`.
    fn try_commit(
        &mut self,
        sequencer: &mut Sequencer,
        entries: &mut Vec<Entry>,
        now: Now,
    ) -> bool {
        let cables = self.cables_due.is_some_and(|due| due <= now.instant);
        let has_news = !entries.is_empty() || cables || self.notes != self.stored_notes;
        if !has_news && self.outage.is_none() {
            return true;
        }
        // `not_stored` is stored with the first events after the outage, or else gets no number.
        let own_events = entries.len();
        let kind = self.outage.as_ref().and_then(Outage::marker);
        let marker = kind.and_then(|kind| sequencer.draft(kind, now));
        entries.extend(marker.map(|event| Entry::new(event, &self.lids)));

        let (started, outage) = (Instant::now(), self.outage.as_ref());
        let all = outage.is_some_and(|outage| outage.is_roster_unsaved);
        let unsaved = std::mem::take(sequencer.unsaved());
        let commit = Commit {
            late_entries: outage.map_or(&[], |outage| &outage.pending),
            entries,
            follows_hole: outage.is_some(),
            roster: sequencer.roster(),
            ports: match all {
                true => PortRows::All,
                false => PortRows::Only(&unsaved.ports),
            },
            views: unsaved.views || all,
            cables: (cables || all).then_some(match all || self.are_all_cables_unsaved {
                true => PortRows::All,
                false => PortRows::Only(&self.unsaved_switches),
            }),
            incidents: unsaved.incidents || all,
            notes: &self.notes,
            stored_notes: &self.stored_notes,
        };
        let prepared = self.journal.prepare();
        if let Err(error) = prepared.and_then(|()| self.journal.commit(&commit)) {
            *sequencer.unsaved() = unsaved;
            entries.truncate(own_events);
            let wait = (started.elapsed() * RETRY_FACTOR).clamp(RETRY_AFTER, MAX_RETRY_AFTER);
            self.record_failure(&error, now.instant + wait);
            return false;
        }
        let last = commit.late_entries.iter().chain(commit.entries).next_back();
        self.last_stored = last.map_or(self.last_stored, |last| last.event.seq);
        if entries.len() > own_events {
            sequencer.use_next_seq();
        }
        self.stored_notes.clone_from(&self.notes);
        if cables {
            (self.cables_due, self.are_all_cables_unsaved) = (None, false);
            self.unsaved_switches.clear();
        }
        if self.outage.take().is_some() {
            self.spill.reset();
            self.logger.note("the journal is being written again");
        }
        true
    }

    fn record_failure(&mut self, error: &Error, retry_at: Instant) {
        let outage = self.outage.get_or_insert(Outage::new(retry_at, None));
        outage.retry_at = retry_at;
        if !std::mem::replace(&mut outage.is_logged, true) {
            self.logger.warn(
                error,
                "events are still served, marked \"stored\":false; look at the disk",
            );
        }
    }
}
