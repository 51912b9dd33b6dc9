//! Queues of events behind a real descriptor, and the asynchronous events of a device.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_lab_wire::config::event;

use crate::abi::{AsyncEvent, Handle};
use crate::state::{Deferred, Result, State, minus_one, unknown, with};

/// An eventfd that can be read once for each notification.
pub(crate) struct EventFd(File);

impl EventFd {
    pub(crate) fn notify(&self, times: u64) {
        (&self.0)
            .write_all(&times.to_ne_bytes())
            .expect("the program closed an event descriptor");
    }

    /// Blocks, unless the program has made the descriptor non-blocking or a signal comes.
    fn wait(&self) -> Result<()> {
        (&self.0).read(&mut [0; 8]).map(drop).map_err(errno_of)
    }
}

fn errno_of(error: io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

pub(crate) struct Events<T> {
    pub(crate) event_fd: Arc<EventFd>,
    pub(crate) queue: VecDeque<T>,
}

impl<T> Events<T> {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: this call takes no pointers.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_SEMAPHORE) };
        if fd < 0 {
            return Err(errno_of(io::Error::last_os_error()));
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let event_fd = EventFd(unsafe { File::from_raw_fd(fd) });
        Ok(Self {
            event_fd: Arc::new(event_fd),
            queue: VecDeque::new(),
        })
    }

    pub(crate) fn fd(&self) -> c_int {
        self.event_fd.0.as_raw_fd()
    }

    pub(crate) fn push(&mut self, event: T) -> Deferred {
        self.queue.push_back(event);
        Deferred::Notify(self.event_fd.clone())
    }
}

/// Waits for a notification for which `take` finds an event. Destroying an object drops its events,
/// but not their notifications.
pub(crate) fn next<T>(
    event_fd: impl FnOnce(&mut State) -> Result<Arc<EventFd>>,
    take: impl Fn(&mut State) -> Result<Option<T>>,
) -> Result<T> {
    let event_fd = with(event_fd)?;
    loop {
        event_fd.wait()?;
        if let Some(event) = with(&take)? {
            return Ok(event);
        }
    }
}

/// libibverbs destroys an object only once its events are acknowledged, and waits for ever.
/// This panics after 10 s, so that the test fails and does not hang.
pub(crate) fn await_acknowledgements(unacknowledged: impl Fn(&mut State) -> Option<u32>) {
    let start = Instant::now();
    while with(&unacknowledged).is_some_and(|events| events > 0) {
        assert!(
            start.elapsed() < Duration::from_secs(10),
            "destroying an object with unacknowledged events blocks for ever"
        );
        thread::sleep(Duration::from_millis(1));
    }
}

/// What the element of an event points to.
#[derive(PartialEq)]
pub(crate) enum Subject {
    Cq,
    Qp,
    Port,
}

pub(crate) fn subject(event: u32) -> Subject {
    match event {
        event::CQ_ERR => Subject::Cq,
        event::QP_FATAL..=7 | 16 => Subject::Qp,
        _ => Subject::Port,
    }
}

impl State {
    pub(crate) fn raise(&mut self, context: Handle, event_type: u32, element: usize) {
        if let Some(context) = self.contexts.get_mut(&context) {
            self.deferred.push(context.events.push(AsyncEvent {
                element,
                event_type,
            }));
        }
    }

    /// Drops the unread events of a QP or CQ that is being destroyed.
    pub(crate) fn forget_events(&mut self, context: Handle, object: Handle) {
        if let Some(context) = self.contexts.get_mut(&context) {
            context.events.queue.retain(|event| event.element != object);
        }
    }

    fn unacknowledged(&mut self, event: &AsyncEvent) -> Option<&mut u32> {
        match subject(event.event_type) {
            Subject::Cq => Some(&mut self.cqs.get_mut(&event.element)?.unacknowledged),
            Subject::Qp => Some(&mut self.qps.get_mut(&event.element)?.unacknowledged),
            Subject::Port => None,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_async_event(handle: Handle, out: *mut AsyncEvent) -> c_int {
    let event = next(
        |state| {
            Ok(state
                .contexts
                .get(&handle)
                .ok_or_else(|| unknown("context"))?
                .events
                .event_fd
                .clone())
        },
        |state| {
            let context = state.contexts.get_mut(&handle).ok_or(libc::EIO)?;
            let Some(event) = context.events.queue.pop_front() else {
                return if context.dead {
                    Err(libc::EIO)
                } else {
                    Ok(None)
                };
            };
            if let Some(count) = state.unacknowledged(&event) {
                *count += 1;
            }
            Ok(Some(event))
        },
    );
    // SAFETY: the caller passes room for an event.
    minus_one(event.map(|event| unsafe { out.write(event) }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: &AsyncEvent) {
    with(|state| {
        if let Some(count) = state.unacknowledged(event) {
            *count = count
                .checked_sub(1)
                .expect("an event was acknowledged twice");
        }
    });
}
