//! What the kernel's MAD layer does under OpenSM, and umad2sim does not. Preload it ahead of
//! umad2sim.
//!
//! It cuts tables into RMPP segments, retransmits unanswered Reports, times out requests to other
//! subnet managers, and counts the MADs of any program on libibumad. It also imposes the limits
//! of NVIDIA's subnet manager that a test asks for.

#![allow(unsafe_code)]

mod admission;
mod requests;
mod tables;
mod umad;

use std::ffi::{CStr, c_char, c_int};
use std::sync::{LazyLock, Mutex, Once};
use std::time::{Duration, Instant};
use std::{env, ptr, slice, thread};

use ibwatch_lab_wire::counters::{self, Counter, Counters};
use ibwatch_lab_wire::ibsim::RETRANSMIT_VARIABLE;
use ibwatch_lab_wire::mad::{self, attribute, class, method, rmpp};
use ibwatch_lab_wire::{next_symbol, preload};

use crate::admission::{Admission, Verdict};
use crate::requests::Requests;
use crate::tables::Tables;
use crate::umad::Envelope;

const TICK: Duration = Duration::from_millis(10);
/// Longer than OpenSM asks for, so that a busy machine does not make a manager look dead.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

static RETRANSMIT: LazyLock<bool> = LazyLock::new(|| env::var_os(RETRANSMIT_VARIABLE).is_some());

#[derive(Default)]
struct Layer {
    admission: Admission,
    reports: Requests,
    to_managers: Requests,
    tables: Tables,
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// Runs `work` on the layer. OpenSM cancels its threads, which must not happen under the lock.
fn with_layer<T>(work: impl FnOnce(&mut Layer) -> T) -> T {
    const CANCEL_DISABLE: c_int = 1;
    static LAYER: LazyLock<Mutex<Layer>> = LazyLock::new(Mutex::default);
    static TIMER: Once = Once::new();

    let mut before = 0;
    // SAFETY: `before` is a valid place for the old state.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &raw mut before) };
    TIMER.call_once(|| preload::spawn_without_signals("mad-layer", run_timers));
    let result = work(&mut LAYER.lock().unwrap());
    // SAFETY: this restores the state read above; the old state need not be asked for.
    unsafe { pthread_setcancelstate(before, ptr::null_mut()) };
    result
}

fn run_timers() {
    loop {
        thread::sleep(TICK);
        with_layer(|layer| {
            let now = Instant::now();
            layer.reports.handle_timeout(now);
            layer.to_managers.handle_timeout(now);
            layer.tables.handle_timeout(now);
        });
    }
}

fn count(counter: Counter) {
    static COUNTERS: LazyLock<Option<Counters>> = LazyLock::new(|| {
        let path = env::var_os(counters::FILE_VARIABLE)?;
        Some(Counters::map(path.as_ref()).expect("cannot map the lab's counter file"))
    });
    if let Some(counters) = &*COUNTERS {
        counters.add(counter);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn umad_send(
    port: c_int,
    agent: c_int,
    buffer: *mut u8,
    length: c_int,
    timeout_ms: c_int,
    retries: c_int,
) -> c_int {
    count(Counter::Sent);
    // SAFETY: the caller passes a header followed by `length` bytes.
    let bytes = unsafe { slice::from_raw_parts(buffer, umad::header_size() + length as usize) };
    let (header, mad) = bytes.split_at(umad::header_size());
    let envelope = || Envelope::new(port, agent, header);

    if let Some(timeout) = manager_timeout(mad).filter(|_| !mad::is_response(mad)) {
        with_layer(|layer| layer.to_managers.send(envelope(), mad, timeout, 0));
        return 0;
    }
    if is_sa(mad) && mad::is_response(mad) {
        with_layer(|layer| layer.admission.handle_response(umad::peer(header), mad));
    }
    // Clients on QP 1 are umad2sim's, which never acknowledge a segment.
    if is_sa(mad) && umad::peer(header).qpn > 1 {
        if mad::is_response(mad) && mad[rmpp::FLAGS] & rmpp::ACTIVE != 0 {
            with_layer(|layer| layer.tables.send(envelope(), mad));
            return 0;
        }
        if mad[mad::METHOD] == method::REPORT && *RETRANSMIT {
            let timeout = Duration::from_millis(timeout_ms.unsigned_abs().into());
            with_layer(|layer| layer.reports.send(envelope(), mad, timeout, retries));
            return 0;
        }
    }
    // SAFETY: the arguments are the caller's.
    unsafe { umad::send(port, agent, buffer, length, timeout_ms, retries) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn umad_recv(
    port: c_int,
    buffer: *mut u8,
    length: &mut c_int,
    timeout_ms: c_int,
) -> c_int {
    type Recv = unsafe extern "C-unwind" fn(c_int, *mut u8, &mut c_int, c_int) -> c_int;
    let room = *length;
    loop {
        *length = room;
        // SAFETY: that is the function's type, and the arguments are the caller's. A thread that
        // is cancelled in there unwinds through this frame, which holds nothing to drop.
        let agent = unsafe { next_symbol!(c"umad_recv" as Recv)(port, buffer, length, timeout_ms) };
        if agent < 0 {
            return agent;
        }
        // SAFETY: the caller's buffer holds a header and `room` bytes.
        let bytes =
            unsafe { slice::from_raw_parts_mut(buffer, umad::header_size() + room as usize) };
        let (header, mad) = bytes.split_at_mut(umad::header_size());
        umad::clear_unwritten(header);
        if reaches_the_program(header, mad) && is_admitted(port, agent, header, mad) {
            count(Counter::Received);
            return agent;
        }
    }
}

/// The timeout of a subnet management exchange with another manager. ibsim answers or returns every
/// other kind itself. One that never ended would hold up all of OpenSM's later sweeps.
fn manager_timeout(mad: &[u8]) -> Option<Duration> {
    if !matches!(mad[mad::CLASS], class::SUBNET | class::SUBNET_DIRECTED) {
        None
    } else if mad[mad::METHOD] == method::TRAP {
        // A standby of higher priority sends one, and ibsim drops the TrapRepress.
        Some(TICK)
    } else {
        (mad::be16(mad, mad::ATTRIBUTE) == attribute::SM_INFO).then_some(POLL_TIMEOUT)
    }
}

fn is_sa(mad: &[u8]) -> bool {
    mad.len() >= mad::DATA && mad[mad::CLASS] == class::SA
}

/// Applies the quirks to a request to the SA. One that they stop is counted as lost.
fn is_admitted(port: c_int, agent: c_int, header: &[u8], mad: &[u8]) -> bool {
    if !is_sa(mad) || mad::is_response(mad) || umad::bounced(header) {
        return true;
    }
    with_layer(|layer| {
        let verdict = layer.admission.handle_request(umad::peer(header), mad);
        if matches!(verdict, Verdict::Admit) {
            return true;
        }
        count(Counter::Lost);
        if let Verdict::Answer(answer) = verdict {
            Envelope::new(port, agent, header).send(&answer);
        }
        false
    })
}

fn reaches_the_program(header: &[u8], mad: &[u8]) -> bool {
    let (bounced, is_response) = (umad::bounced(header), mad::is_response(mad));
    // The answer to a request of ours, or that request itself, undelivered.
    if manager_timeout(mad).is_some() && bounced != is_response {
        with_layer(|layer| layer.to_managers.forget(mad));
    }
    if !is_sa(mad) {
        return true;
    }
    if bounced {
        // On a fabric, a sender gets a timeout only for a request, and only after its last retry.
        return !is_response && !with_layer(|layer| layer.reports.is_pending(mad));
    }
    let peer = umad::peer(header);
    if mad[mad::METHOD] == method::REPORT_RESP && *RETRANSMIT {
        return with_layer(|layer| layer.reports.answer(peer, mad));
    }
    if peer.qpn > 1 && mad[rmpp::FLAGS] & rmpp::ACTIVE != 0 && mad[rmpp::TYPE] != rmpp::DATA {
        with_layer(|layer| layer.tables.handle_control(peer, mad));
        return false;
    }
    true
}

/// Moves srp_daemon's lock file into its working directory, so that many can run, without root.
///
/// `open` is variadic, but Linux passes its mode like a fixed argument on every architecture.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    type Open = unsafe extern "C-unwind" fn(*const c_char, c_int, ...) -> c_int;
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(path) }.to_bytes();
    let is_lock = name
        .strip_prefix(b"/var")
        .unwrap_or(name)
        .starts_with(b"/run/srp_daemon");
    let path = if is_lock {
        c"srp_daemon.lock".as_ptr()
    } else {
        path
    };
    // SAFETY: that is the function's type, and `path` is still a C string.
    unsafe { next_symbol!(c"open" as Open)(path, flags, mode) }
}
