//! Waiting for events, and their form in C.

use std::any::Any;
use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::time::UNIX_EPOCH;

use ibwatch_client::event::Evidence;
use ibwatch_client::{Diagnostic, Event, Kind, Message, State};

use crate::arguments::{output, required, timeout};
use crate::error::{Failure, c_string, guard};
use crate::gid::ibwatch_gid;
use crate::kind::{IBWATCH_EVENT_DIAGNOSTIC, kind_number};
use crate::open::ibwatch;
use crate::query::state_number;

/// An event. Only the library allocates these, so never copy one or take its size.
///
/// A field that does not apply is 0, NULL or "". Strings are never NULL, and hold no control characters.
#[derive(Debug)]
#[repr(C)]
pub struct ibwatch_event {
    /// The size of this structure as the library was compiled.
    pub size: usize,
    /// An IBWATCH_EVENT_ value.
    pub kind: u32,
    /// The number of the trap that brought it or was refused, or -1.
    pub trap: i32,
    /// Its sequence number in the stream, from 1. A diagnostic has none.
    pub seq: u64,
    /// When the watcher learnt of it, in microseconds since 1970.
    pub time_us: u64,
    /// The port or group that it is about.
    pub gid: ibwatch_gid,
    /// That port's or switch's GUID, in host order.
    pub guid: u64,
    /// The LID that it last had.
    pub lid: u32,
    /// Its IBWATCH_STATE_ after this event.
    pub state: u32,
    /// See the kinds.
    pub count: u64,
    /// The SA's reason for a refusal.
    pub status: u32,
    /// The number of the local port that learnt of it.
    pub port: u32,
    /// That port's device.
    pub device: *const c_char,
    /// The node description of the port or switch, or the name of a host. The node's owner sets it, so it may not be unique.
    pub name: *const c_char,
    /// The kind as a word, such as "port_down".
    pub kind_name: *const c_char,
    /// See the kinds. For a change of a port or group it is "report" or "reconcile".
    pub detail: *const c_char,
    /// What to do about a diagnostic.
    pub remedy: *const c_char,
    /// Every field of the event, as `ibwatch watch --json` prints it. A diagnostic has none.
    pub json: *const c_char,
    /// The whole Notice that brought it, in wire order, with any M_Key zeroed.
    pub notice: *const u8,
    /// Its length: 80 on InfiniBand, and variable on Omni-Path.
    pub notice_size: usize,
    /// The first of `contexts`.
    pub context: *mut c_void,
    /// The context of each registration that has one and matches, oldest first.
    pub contexts: *const *mut c_void,
    /// How many there are.
    pub context_count: usize,
    /// Its number in the journal of the daemon that passed it on, for `ibwatch_options.after`.
    pub journal_seq: u64,
}

/// An event with the memory that it points to. C gets the address of its first field.
#[repr(C)]
struct Owned {
    event: ibwatch_event,
    /// Vectors, whose heap buffers keep their addresses when this is moved.
    memory: Vec<Box<dyn Any>>,
}

impl Owned {
    fn new(message: &Message) -> Self {
        let none = c"".as_ptr();
        let event = ibwatch_event {
            size: size_of::<ibwatch_event>(),
            trap: -1,
            device: none,
            name: none,
            kind_name: none,
            detail: none,
            remedy: none,
            json: none,
            // SAFETY: it holds only numbers and pointers.
            ..unsafe { std::mem::zeroed() }
        };
        let memory = Vec::new();
        let mut owned = Self { event, memory };
        match message {
            Message::Event(event) => owned.fill(event),
            Message::Diagnostic(diagnostic) => owned.fill_diagnostic(diagnostic),
            _ => {}
        }
        owned
    }

    fn keep<T: 'static>(&mut self, items: Vec<T>) -> (*const T, usize) {
        let kept = (
            items.first().map_or(ptr::null(), |_| items.as_ptr()),
            items.len(),
        );
        self.memory.push(Box::new(items));
        kept
    }

    fn keep_text(&mut self, text: &str) -> *const c_char {
        self.keep(c_string(text).into_bytes_with_nul()).0.cast()
    }

    fn fill_diagnostic(&mut self, diagnostic: &Diagnostic) {
        self.event.kind = IBWATCH_EVENT_DIAGNOSTIC;
        self.event.kind_name = c"diagnostic".as_ptr();
        self.event.device = self.keep_text(diagnostic.device.as_deref().unwrap_or_default());
        self.event.port = diagnostic.port.unwrap_or_default().into();
        self.event.detail = self.keep_text(&diagnostic.to_string());
        self.event.remedy = self.keep_text(&diagnostic.remedy);
    }

    fn fill(&mut self, event: &Event) {
        let kind = &event.kind;
        let since_1970 = event.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.event.kind = kind_number(kind);
        self.event.trap = kind.trap().map_or(-1, i32::from);
        self.event.seq = event.seq;
        self.event.journal_seq = event.journal_seq.unwrap_or(0);
        self.event.time_us = since_1970.as_micros() as u64;
        self.event.port = event.origin.port.into();
        self.event.device = self.keep_text(&event.origin.device);
        self.event.kind_name = self.keep_text(kind.name());
        self.event.detail = self.keep_text(detail(kind));
        self.event.json = self.keep_text(&serde_json::to_string(event).unwrap_or_default());
        self.fill_subject(kind);

        let notice = event
            .notice
            .as_ref()
            .map_or(&[][..], |notice| notice.as_bytes());
        (self.event.notice, self.event.notice_size) = self.keep(notice.to_vec());
        let pointer = |context: &u64| ptr::with_exposed_provenance_mut(*context as usize);
        self.event.context = event.contexts.first().map_or(ptr::null_mut(), pointer);
        (self.event.contexts, self.event.context_count) =
            self.keep(event.contexts.iter().map(pointer).collect());
    }

    fn fill_subject(&mut self, kind: &Kind) {
        let to = &mut self.event;
        let mut name = None;
        if let Some(peer) = kind.peer() {
            (to.gid.raw, to.guid, to.lid) =
                (peer.gid.0, peer.guid.0, peer.lid.unwrap_or_default().0);
            name = peer.name.as_ref();
        }
        match kind {
            Kind::PortUp(_) | Kind::SrpTarget { .. } => to.state = state_number(State::Up),
            Kind::PortDown(_) => to.state = state_number(State::Down),
            Kind::PortState(node) => to.state = state_number(node.state),
            Kind::GroupCreated(group) | Kind::GroupDeleted(group) => to.gid.raw = group.mgid.0,
            Kind::LinkChanged {
                lid,
                guid,
                name: switch,
                ..
            } => {
                (to.lid, to.guid, name) = (lid.0, guid.unwrap_or_default().0, switch.as_ref());
            }
            Kind::LinkError { lid, .. }
            | Kind::CapabilitiesChanged { lid, .. }
            | Kind::SystemImageChanged { lid, .. }
            | Kind::BadMkey { lid, .. }
            | Kind::Notice { lid: Some(lid), .. }
            | Kind::Subscribed { sm_lid: lid, .. } => to.lid = lid.0,
            Kind::SubscriptionRefused { trap, status, .. } => {
                (to.trap, to.status) = ((*trap).into(), status.0.into());
            }
            Kind::Synced { ports, .. } => to.count = (*ports).into(),
            Kind::Lost { count, .. } | Kind::NotStored { count, .. } => to.count = *count,
            Kind::CableBounced { count, .. } => to.count = (*count).into(),
            Kind::Flapping { count, .. } => to.count = (*count).into(),
            Kind::CableDegraded(change) | Kind::CableRestored(change) => {
                (to.guid, name) = (change.cable.peer_guid.0, change.cable.peer_name.as_ref());
                to.count = change.rate().mbps().unwrap_or(0).into();
            }
            Kind::CableErrors(errors) => {
                (to.guid, name) = (errors.cable.peer_guid.0, errors.cable.peer_name.as_ref());
                let rises = errors.counters.nonzero().map(|(_, rise)| rise);
                to.count = rises.fold(0, u64::saturating_add);
            }
            Kind::HostDown(host) | Kind::HostDegraded(host) | Kind::HostUp(host) => {
                (to.count, name) = (host.down.into(), Some(&host.host));
            }
            _ => {}
        }
        if let Some(name) = name {
            self.event.name = self.keep_text(name);
        }
    }
}

fn detail(kind: &Kind) -> &str {
    match kind {
        Kind::PortUp(change) | Kind::PortDown(change) => change.source.as_str(),
        Kind::GroupCreated(change) | Kind::GroupDeleted(change) => change.source.as_str(),
        Kind::PortUnknown { cause, .. } => cause.as_str(),
        Kind::LinkError { kind, .. } => kind.as_str(),
        Kind::LocalPort { change, .. } => change.as_str(),
        Kind::Gap { cause, .. } => cause.as_str(),
        Kind::PortSuspect(suspect) => suspect.evidence.as_ref().map_or("", Evidence::as_str),
        Kind::CableSuspect { evidence, .. } => evidence.as_ref().map_or("", Evidence::as_str),
        Kind::PortCleared { cause, .. } | Kind::CableCleared { cause, .. } => cause.as_str(),
        Kind::CableDegraded(change) | Kind::CableRestored(change) => change.basis.as_str(),
        Kind::CableErrors(errors) => errors.end.as_str(),
        Kind::Muted(mute) | Kind::Unmuted(mute) => &mute.target,
        Kind::Incident(incident) => incident.state.as_str(),
        Kind::HostDown(host) | Kind::HostDegraded(host) | Kind::HostUp(host) => &host.summary,
        _ => "",
    }
}

/// Takes the next event, which the caller frees with ibwatch_event_free().
///
/// Gives -ETIMEDOUT if none came in time, and -ESHUTDOWN once the watcher is shut down and its
/// queue is empty. On failure `*event` is NULL. A signal does not end the wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_wait(
    watcher: *const ibwatch,
    timeout_ms: c_int,
    event: *mut *mut ibwatch_event,
) -> c_int {
    guard(|| {
        // SAFETY: the header asks for room for a pointer, and a watcher.
        let (event, open) = unsafe {
            (
                output("event", event)?.write(ptr::null_mut()),
                required("watcher", watcher)?,
            )
        };
        let message = open.watcher.wait(Some(timeout(timeout_ms)))?;
        let message =
            message.ok_or_else(|| Failure::new(libc::ETIMEDOUT, "no event came in time"))?;
        *event = Box::into_raw(Box::new(Owned::new(&message))).cast();
        Ok(0)
    })
}

/// Frees an event and all that it points to, even after its watcher is closed. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_event_free(event: *mut ibwatch_event) {
    if !event.is_null() {
        // SAFETY: `ibwatch_wait` made it from a box of this type.
        drop(unsafe { Box::from_raw(event.cast::<Owned>()) });
    }
}

/// A descriptor that is readable while ibwatch_wait() would return at once, for the caller's own
/// poll loop. Never read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_fd(watcher: *const ibwatch) -> c_int {
    guard(|| {
        // SAFETY: it is null or from `ibwatch_open`.
        let watcher = &unsafe { required("watcher", watcher) }?.watcher;
        Ok(watcher.as_fd().as_raw_fd())
    })
}
