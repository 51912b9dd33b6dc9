//! What the agent remembers: the latest events, the roster that they lead to, and its own state.

use core::cell::RefCell;
use core::fmt;
use core::time::Duration;

use critical_section::Mutex;
use heapless::index_map::FnvIndexMap;
use sa_core::event::{Event, EventKind, Port, State};
use sa_core::id::Guid;

use crate::layout::{self, Heartbeat, Hello, Identity, Record};
use crate::status::Flags;

/// A ring of the last `EVENTS` events, and a roster of fewer than `PORTS` ports.
///
/// `PORTS` is a power of two, at most 65,536. In a full roster a new port takes the place of one
/// that is not up, or else gets none. Put the journal in a `static`: it starts as zeros, so it
/// takes no room in the executable, and under an operating system no memory until it is used.
pub struct Journal<const EVENTS: usize, const PORTS: usize>(Mutex<RefCell<Books<EVENTS, PORTS>>>);

pub(crate) struct Books<const EVENTS: usize, const PORTS: usize> {
    /// Without the positions' numbers, which are each session's own.
    pub(crate) hello: Hello,
    pub(crate) heartbeat: Heartbeat,
    /// Counts the agent's signs of life.
    pub(crate) beats: u64,
    /// The number of the latest event.
    latest: u64,
    ring: [Record; EVENTS],
    /// Counts the changes of rows that no event tells of.
    pub(crate) revision: u64,
    /// A row never moves, so a session can walk them while they change.
    rows: heapless::Vec<Row, PORTS>,
    places: FnvIndexMap<Guid, u16, PORTS>,
}

struct Row {
    port: layout::Port,
    /// The revision at which it last had such a change; at least 1.
    revision: u64,
}

impl<const EVENTS: usize, const PORTS: usize> Journal<EVENTS, PORTS> {
    /// An empty journal, which has no readers until it is [begun](Self::begin).
    pub const fn new() -> Self {
        const { assert!(EVENTS > 0 && PORTS <= 1 << u16::BITS) };
        Self(Mutex::new(RefCell::new(Books {
            hello: Hello::ZERO,
            heartbeat: Heartbeat::ZERO,
            beats: 0,
            latest: 0,
            ring: [Record::ZERO; EVENTS],
            revision: 0,
            rows: heapless::Vec::new(),
            places: FnvIndexMap::new(),
        })))
    }

    /// Forgets everything, and starts a run. Readers see that as a restart of the agent.
    pub fn begin(&self, identity: &Identity) {
        self.with(|books| {
            books.hello.start.boot = identity.boot.into();
            books.hello.device = identity.device;
            books.hello.port = identity.port;
            books.hello.guid = identity.guid.0.into();
            books.heartbeat = Heartbeat::ZERO;
            (books.latest, books.revision) = (0, 1);
            books.rows.clear();
            books.places.clear();
        });
    }

    /// Takes an event that happened at `time` since 1970, or at zero if nobody knows.
    /// It overwrites the oldest, read or not.
    pub fn record(&self, time: Duration, event: &Event) {
        let record = Record::new(time, event);
        self.with(|books| {
            match &event.kind {
                EventKind::PortUp(port) => books.keep(port, State::Up, false),
                EventKind::PortDown(port) => books.keep(port, State::Down, false),
                EventKind::PortUnknown(port, _) => books.keep(port, State::Unknown, false),
                // Rows stay out of the ring, which a large fabric's would fill at start-up.
                EventKind::PortRow(port, state) => books.keep(port, *state, true),
                other => books.heartbeat.apply(other),
            }
            if let Some(record) = record {
                books.latest += 1;
                books.ring[(books.latest % EVENTS as u64) as usize] = record;
            }
        });
    }

    /// Has every session send a heartbeat. Only the side that fills the journal calls this,
    /// so that the heartbeats stop if it hangs.
    pub fn beat(&self) {
        self.with(|books| books.beats += 1);
    }

    /// Says whether the SA shows the agent every port.
    pub fn set_sees_everything(&self, sees_everything: bool) {
        self.with(|books| books.heartbeat.set(Flags::COMPLETE, sees_everything));
    }

    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Books<EVENTS, PORTS>) -> T) -> T {
        critical_section::with(|section| action(&mut self.0.borrow_ref_mut(section)))
    }
}

impl<const EVENTS: usize, const PORTS: usize> Books<EVENTS, PORTS> {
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

    /// The first row from `place` on that is newer than `revision`, and its place.
    pub(crate) fn row(&self, place: usize, revision: u64) -> Option<(usize, layout::Port)> {
        let mut rows = (place..).zip(self.rows.get(place..)?);
        let (place, row) = rows.find(|(_, row)| row.revision > revision)?;
        Some((place, row.port))
    }

    pub(crate) fn heartbeat(&self) -> Heartbeat {
        let mut heartbeat = self.heartbeat;
        if self.is_full() {
            heartbeat.set(Flags::COMPLETE, false);
        }
        heartbeat
    }

    fn is_full(&self) -> bool {
        self.rows.len() + 1 >= PORTS
    }

    fn keep(&mut self, port: &Port, state: State, is_untold: bool) {
        let Some(place) = self.place_for(port.gid.guid()) else {
            return;
        };
        let row = &mut self.rows[place];
        row.port = layout::Port::new(port, state);
        if is_untold {
            self.revision += 1;
            row.revision = self.revision;
        }
    }

    fn place_for(&mut self, guid: Guid) -> Option<usize> {
        if let Some(&place) = self.places.get(&guid) {
            return Some(place.into());
        }
        let place = if self.is_full() {
            let place = (self.rows.iter()).position(|row| row.port.state() != State::Up)?;
            self.places.swap_remove(&self.rows[place].port.gid.guid());
            place
        } else {
            let port = layout::Port::ZERO;
            self.rows.push(Row { port, revision: 1 }).ok()?;
            self.rows.len() - 1
        };
        self.places.insert(guid, place as u16).ok()?;
        Some(place)
    }
}

impl<const EVENTS: usize, const PORTS: usize> Default for Journal<EVENTS, PORTS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const EVENTS: usize, const PORTS: usize> fmt::Debug for Journal<EVENTS, PORTS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (events, ports) = self.with(|books| (books.latest, books.rows.len()));
        f.debug_struct("Journal")
            .field("events", &events)
            .field("ports", &ports)
            .finish_non_exhaustive()
    }
}
