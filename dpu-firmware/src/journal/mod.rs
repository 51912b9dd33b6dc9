//! What the agent shares with its sessions: the latest events, the ports and cables that they
//! lead to, its own state, and the readers' questions.

mod cables;
mod queue;
mod rows;

use core::cell::RefCell;
use core::fmt;
use core::time::Duration;

use critical_section::Mutex;
use sa_core::event::{Event, EventKind, State};

pub use cables::{CableTable, Cables};
pub(crate) use queue::{Key, QuestionQueue, Reply};
use rows::Rows;

use crate::layout::{Heartbeat, Hello, Identity, PortRow, Record};
use crate::status::Flags;

/// A ring of the last `EVENTS` events, a roster of fewer than `PORTS` ports, and room for
/// [`Cables`], as in `Journal<8192, 65_536, Cables<262_144>>`.
///
/// In a full roster a new port takes the row of one that is not up, or else gets none.
/// Put the journal in a `static`: it starts as zeros, so it takes no room in the executable,
/// and under an operating system no memory until it is used.
pub struct Journal<const EVENTS: usize, const PORTS: usize, C: CableTable = Cables<0>>(
    Mutex<RefCell<JournalInner<EVENTS, PORTS, C>>>,
);

pub(crate) struct JournalInner<const EVENTS: usize, const PORTS: usize, C> {
    /// Each session fills in its own positions.
    pub(crate) hello: Hello,
    pub(crate) heartbeat: Heartbeat,
    /// Counts the calls of [`Journal::beat`].
    pub(crate) beats: u64,
    /// The number of the latest event.
    latest: u64,
    ring: [Record; EVENTS],
    /// Counts the changes of rows that no event carries.
    pub(crate) revision: u64,
    pub(crate) ports: Rows<PortRow, PORTS>,
    pub(crate) cables: C,
    pub(crate) questions: QuestionQueue,
}

impl<const EVENTS: usize, const PORTS: usize, C: CableTable> Journal<EVENTS, PORTS, C> {
    /// An empty journal, which has no readers until it is [begun](Self::begin).
    pub const fn new() -> Self {
        const { assert!(EVENTS > 0) };
        Self(Mutex::new(RefCell::new(JournalInner {
            hello: Hello::ZERO,
            heartbeat: Heartbeat::ZERO,
            beats: 0,
            latest: 0,
            ring: [Record::ZERO; EVENTS],
            revision: 0,
            ports: Rows::new(),
            cables: C::EMPTY,
            questions: QuestionQueue::new(),
        })))
    }

    /// Forgets everything, and starts a run. Readers see that as a restart of the agent.
    pub fn begin(&self, identity: &Identity) {
        self.with(|inner| {
            inner.hello.start.boot = identity.boot.into();
            inner.hello.device = identity.device;
            inner.hello.port = identity.port;
            inner.hello.guid = identity.guid.0.into();
            inner.heartbeat = Heartbeat::ZERO;
            (inner.latest, inner.revision) = (0, 1);
            inner.ports.clear();
            inner.cables.clear();
            inner.questions.clear();
        });
    }

    /// Takes an event that happened at `time` since 1970, or zero if that is unknown.
    /// It overwrites the oldest, read or not.
    pub fn record(&self, time: Duration, event: &Event) {
        let is_about_cable = matches!(
            event.kind,
            EventKind::CableUp(_) | EventKind::CableDown(_) | EventKind::CableBounced { .. }
        );
        if is_about_cable && !C::IS_ENABLED {
            return;
        }
        let record = Record::new(time, event);
        self.with(|inner| {
            inner.apply(&event.kind);
            if let EventKind::Synced { .. } = event.kind {
                inner.heartbeat.set(Flags::RESTRICTED, event.is_restricted);
            }
            if let Some(record) = record {
                inner.latest += 1;
                inner.ring[(inner.latest % EVENTS as u64) as usize] = record;
            }
        });
    }

    /// Makes every session send a heartbeat. Only the side that fills the journal calls this,
    /// so that the heartbeats stop if it hangs.
    pub fn beat(&self) {
        self.with(|inner| inner.beats += 1);
    }

    /// Says whether the SA shows the agent every port.
    pub fn set_sees_everything(&self, sees_everything: bool) {
        self.with(|inner| inner.heartbeat.set(Flags::COMPLETE, sees_everything));
    }

    /// Whether a [`Session`](crate::Session) has handed in a question since the agent last ran.
    /// A shell whose agent sleeps on another thread should then wake it.
    pub fn has_new_questions(&self) -> bool {
        self.with(|inner| inner.questions.has_new())
    }

    pub(crate) fn with<T>(
        &self,
        action: impl FnOnce(&mut JournalInner<EVENTS, PORTS, C>) -> T,
    ) -> T {
        critical_section::with(|section| action(&mut self.0.borrow_ref_mut(section)))
    }
}

impl<const EVENTS: usize, const PORTS: usize, C: CableTable> JournalInner<EVENTS, PORTS, C> {
    pub(crate) fn boot(&self) -> u64 {
        self.hello.start.boot.get()
    }

    /// The number of the oldest event that the ring holds, or else of the first to come.
    pub(crate) fn oldest(&self) -> u64 {
        self.latest.saturating_sub(EVENTS as u64) + 1
    }

    /// The number that the next event will have.
    pub(crate) fn next(&self) -> u64 {
        self.latest + 1
    }

    pub(crate) fn event(&self, number: u64) -> Option<Record> {
        let is_held = (self.oldest()..self.next()).contains(&number);
        is_held.then(|| self.ring[(number % EVENTS as u64) as usize])
    }

    pub(crate) fn heartbeat(&self) -> Heartbeat {
        let mut heartbeat = self.heartbeat;
        heartbeat.set(Flags::HAS_CABLES, C::IS_ENABLED);
        if self.ports.is_full() {
            heartbeat.set(Flags::COMPLETE, false);
        }
        heartbeat
    }

    fn apply(&mut self, event: &EventKind) {
        // Rows stay out of the ring, which a large fabric's would fill at start-up.
        self.cables.apply(event, &mut self.revision);
        let is_row = matches!(event, EventKind::PortRow(..));
        self.revision += u64::from(is_row);
        let revision = is_row.then_some(self.revision);
        let (port, state) = match event {
            EventKind::PortUp(port) => (port, State::Up),
            EventKind::PortDown(port) => (port, State::Down),
            EventKind::PortUnknown(port, _) => (port, State::Unknown),
            EventKind::PortRow(port, state) => (port, *state),
            other => return self.heartbeat.apply(other),
        };
        self.ports.set(PortRow::new(port, state), revision);
    }
}

impl<const EVENTS: usize, const PORTS: usize, C: CableTable> Default for Journal<EVENTS, PORTS, C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const EVENTS: usize, const PORTS: usize, C: CableTable> fmt::Debug
    for Journal<EVENTS, PORTS, C>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (events, ports) = self.with(|inner| (inner.latest, inner.ports.len()));
        f.debug_struct("Journal")
            .field("events", &events)
            .field("ports", &ports)
            .finish_non_exhaustive()
    }
}
