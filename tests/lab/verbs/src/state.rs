//! Everything that the process has opened, under one lock, and the ways in which a verb fails.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, mem};

use ibwatch_lab_wire::config::{self, Config, Direction, Port};
use ibwatch_lab_wire::counters::{Counter, Counters};
use ibwatch_lab_wire::datagram::Datagram;
use ibwatch_lab_wire::preload::set_errno;

use crate::abi::{self, Handle, Lent};
use crate::completion::{Channel, Cq};
use crate::control;
use crate::device::Context;
use crate::events::EventFd;
use crate::link::Link;
use crate::memory::{Ah, Mr};
use crate::qp::Qp;

/// The result of a verb; the error is an errno.
pub(crate) type Result<T> = std::result::Result<T, c_int>;

pub(crate) static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os(config::FOLDER_VARIABLE)
        .expect("the verbs stand-in was not started by the lab")
        .into()
});

pub(crate) static COUNTERS: LazyLock<Counters> = LazyLock::new(|| {
    Counters::map(&FOLDER.join(config::COUNTERS_FILE)).expect("cannot map the machine's counters")
});

/// A system call that wakes another thread. It is deferred, so that the thread finds the lock free.
pub(crate) enum Deferred {
    Notify(Arc<EventFd>),
    Send(Arc<Link>, Datagram),
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) config: Config,
    /// How many packets have matched each of the configured losses.
    pub(crate) loss_matches: Vec<u64>,
    /// By name. Never freed, since a context may outlive the list that it was opened from.
    pub(crate) devices: BTreeMap<String, Lent<abi::Device>>,
    pub(crate) contexts: BTreeMap<Handle, Context>,
    pub(crate) pds: BTreeMap<Handle, Lent<abi::Pd>>,
    pub(crate) mrs: BTreeMap<Handle, Mr>,
    pub(crate) ahs: BTreeMap<Handle, Ah>,
    pub(crate) channels: BTreeMap<Handle, Channel>,
    pub(crate) cqs: BTreeMap<Handle, Cq>,
    pub(crate) qps: BTreeMap<Handle, Qp>,
    pub(crate) last_lkey: u32,
    pub(crate) deferred: Vec<Deferred>,
}

impl State {
    fn load() -> Self {
        // Listen first: a change made after the file is read then comes as a control request.
        control::listen();
        let json = fs::read(FOLDER.join(config::CONFIG_FILE)).expect("cannot read the machine");
        let mut state = Self::default();
        state.configure(serde_json::from_slice(&json).expect("cannot parse the machine"));
        state
    }

    /// The device behind a context that still works.
    pub(crate) fn device(&self, context: Handle) -> Result<&config::Device> {
        let context = self
            .contexts
            .get(&context)
            .ok_or_else(|| unknown("context"))?;
        self.config
            .device(&context.device)
            .filter(|_| !context.dead)
            .ok_or(libc::EIO)
    }

    pub(crate) fn port(&self, context: Handle, number: u8) -> Result<&Port> {
        let port = self.device(context)?.port(number);
        port.ok_or_else(|| invalid(format_args!("there is no port {number}")))
    }

    /// The working context that a protection domain belongs to.
    pub(crate) fn context_of(&self, pd: Handle) -> Result<Handle> {
        let context = self
            .pds
            .get(&pd)
            .ok_or_else(|| unknown("protection domain"))?
            .get()
            .context;
        self.device(context).map(|_| context)
    }

    /// Whether the test wants this packet lost.
    pub(crate) fn loses(&mut self, direction: Direction, mad: &[u8]) -> bool {
        let mut lost = false;
        for (loss, matches) in self.config.losses.iter().zip(&mut self.loss_matches) {
            if loss.matches(direction, mad) {
                lost |= matches
                    .checked_sub(loss.skip)
                    .is_some_and(|nth| nth < loss.count);
                *matches += 1;
            }
        }
        if lost {
            COUNTERS.add(Counter::Lost);
        }
        lost
    }
}

/// Runs `work` under the lock, and then what it has deferred.
pub(crate) fn with<T>(work: impl FnOnce(&mut State) -> T) -> T {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State::load()));
    let mut state = STATE.lock().unwrap();
    let result = work(&mut state);
    let deferred = mem::take(&mut state.deferred);
    drop(state);
    for call in deferred {
        match call {
            Deferred::Notify(event_fd) => event_fd.notify(1),
            Deferred::Send(link, datagram) => link.send(&datagram),
        }
    }
    result
}

/// Runs a verb that returns an object, or null and `errno`.
pub(crate) fn object(verb: impl FnOnce(&mut State) -> Result<Handle>) -> Handle {
    with(verb)
        .inspect_err(|errno| set_errno(*errno))
        .unwrap_or(0)
}

/// Runs a verb that returns 0 or a positive errno.
pub(crate) fn errno(verb: impl FnOnce(&mut State) -> Result<()>) -> c_int {
    with(verb)
        .inspect_err(|errno| set_errno(*errno))
        .err()
        .unwrap_or(0)
}

/// The result of a verb that returns 0, or -1 and `errno`.
pub(crate) fn minus_one(result: Result<()>) -> c_int {
    result
        .inspect_err(|errno| set_errno(*errno))
        .map_or(-1, |()| 0)
}

/// Records for the test why something was refused.
pub(crate) fn log_refusal(reason: impl Display) {
    let log = File::options()
        .append(true)
        .create(true)
        .open(FOLDER.join(config::REFUSALS_FILE));
    // This fails only when the test has ended and deleted the folder.
    let _ = log.and_then(|mut log| log.write_all(format!("{reason}\n").as_bytes()));
}

pub(crate) fn refuse(errno: c_int, reason: impl Display) -> c_int {
    log_refusal(reason);
    errno
}

pub(crate) fn invalid(reason: impl Display) -> c_int {
    refuse(libc::EINVAL, reason)
}

pub(crate) fn unknown(kind: &str) -> c_int {
    invalid(format_args!("the {kind} does not exist, or no longer"))
}
