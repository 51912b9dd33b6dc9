//! Opening and closing.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{ptr, slice};

use ibwatch_client::sim::{Fabric, Scenario};
use ibwatch_client::{Dialect, Error, Gid, Lid, Options, SaAddress, SmKey, Watcher};

use crate::arguments::{output, text};
use crate::error::{Failure, guard};
use crate::gid::ibwatch_gid;

/// For `fabric`: detect it from the device's driver. A simulated fabric is then InfiniBand.
pub const IBWATCH_FABRIC_AUTO: u32 = 0;
/// For `fabric`: InfiniBand.
pub const IBWATCH_FABRIC_INFINIBAND: u32 = 1;
/// For `fabric`: Omni-Path.
pub const IBWATCH_FABRIC_OMNI_PATH: u32 = 2;

/// Watches a fabric, on a thread of its own.
#[derive(Debug)]
pub struct ibwatch {
    pub(crate) watcher: Watcher,
    pub(crate) simulated: Option<Fabric>,
}

/// How to open a watcher. Zero, or NULL, is the default of every field but `size`:
///
///     ibwatch_options options = { .size = sizeof options, .device = "mlx5_0" };
#[derive(Clone, Copy)]
#[repr(C)]
#[expect(missing_debug_implementations, reason = "it holds a key")]
pub struct ibwatch_options {
    /// The size of this structure as the caller was compiled.
    pub size: usize,
    /// Use only this device.
    pub device: *const c_char,
    /// Use the simulated fabric of this name, such as "quiet", and no device.
    pub scenario: *const c_char,
    /// The SA key (SM_Key), which the security traps require.
    pub sm_key: u64,
    /// Use only the port with this number.
    pub port: u32,
    /// Nonzero to watch from every port, and not from one on each subnet.
    pub all_ports: u32,
    /// An IBWATCH_FABRIC_ value.
    pub fabric: u32,
    /// The seconds between periodic comparisons of the roster with the SA. The default is 300.
    pub reconcile_seconds: u32,
    /// The SA's address, for a port that has none configured.
    pub sa_gid: ibwatch_gid,
    /// The same, by LID.
    pub sa_lid: u32,
    /// Must be zero.
    pub reserved: u32,
    /// Share the subscription of the daemon on this socket, and use no device.
    pub socket: *const c_char,
    /// From a daemon, first take the events after this `journal_seq`.
    pub after: u64,
}

impl ibwatch_options {
    /// The largest size that any version of the structure may have.
    const MAX_SIZE: usize = 4096;

    /// Copies a structure of this version, or of a later one that uses nothing new.
    ///
    /// # Safety
    /// `from` is null, or points to as many bytes as its `size` says.
    unsafe fn read(from: *const Self) -> Result<Self, Failure> {
        if from.is_null() {
            // SAFETY: it holds only numbers and pointers.
            return Ok(unsafe { std::mem::zeroed() });
        }
        // SAFETY: every version begins with its size.
        let size = unsafe { from.cast::<usize>().read() };
        if !(size_of::<Self>()..=Self::MAX_SIZE).contains(&size) {
            let message =
                format_args!("options->size is {size}; set it to sizeof(ibwatch_options)");
            return Err(Failure::invalid(message));
        }
        // SAFETY: there are `size` bytes, which is enough for both.
        let (known, newer) = unsafe {
            let newer = slice::from_raw_parts(from.add(1).cast::<u8>(), size - size_of::<Self>());
            (from.read(), newer)
        };
        if known.reserved != 0 || newer.iter().any(|&byte| byte != 0) {
            return Err(Failure::new(
                libc::ENOTSUP,
                "an option is set that this libibwatch lacks",
            ));
        }
        Ok(known)
    }

    fn convert(&self, device: Option<String>) -> Result<Options, Failure> {
        let mut options = Options::default();
        options.device = device;
        options.port = match u8::try_from(self.port) {
            Ok(port) => Some(port).filter(|&port| port != 0),
            Err(_) => return Err(Failure::invalid("options->port is above 255")),
        };
        options.all_ports = self.all_ports != 0;
        options.dialect = match self.fabric {
            IBWATCH_FABRIC_AUTO => None,
            IBWATCH_FABRIC_INFINIBAND => Some(Dialect::InfiniBand),
            IBWATCH_FABRIC_OMNI_PATH => Some(Dialect::OmniPath),
            _ => {
                return Err(Failure::invalid(
                    "options->fabric is no IBWATCH_FABRIC_ value",
                ));
            }
        };
        options.after = Some(self.after).filter(|&after| after != 0);
        options.sm_key = SmKey::new(self.sm_key);
        options.reconcile_every = Some(Duration::from_secs(self.reconcile_seconds.into()))
            .filter(|interval| !interval.is_zero());
        options.sa_address = match (Gid::from(self.sa_gid), self.sa_lid) {
            (Gid::ZERO, 0) => None,
            (Gid::ZERO, lid) => Some(SaAddress::Lid(Lid(lid))),
            (gid, 0) => Some(SaAddress::Gid(gid)),
            _ => return Err(Failure::invalid("options has both sa_gid and sa_lid")),
        };
        Ok(options)
    }
}

/// Blocks every signal while it lives. A thread that is started meanwhile inherits that, and so
/// never takes a signal that the program means to get by `sigwait` or `signalfd`.
pub(crate) struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    pub(crate) fn new() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are ours, and all zeros is a valid one.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set is the one that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

fn open(
    scenario: Option<String>,
    socket: Option<String>,
    options: Options,
) -> Result<ibwatch, Failure> {
    let _blocked = SignalsBlocked::new();
    let scenario = scenario.map(|name| name.parse::<Scenario>()).transpose();
    let simulated = scenario
        .map_err(Error::from)?
        .map(|scenario| scenario.build(options.dialect.unwrap_or_default(), 0));
    let watcher = match (&simulated, socket) {
        (Some(_), Some(_)) => return Err(Failure::invalid("options has both scenario and socket")),
        (Some(fabric), None) => Watcher::open_simulated(fabric, options)?,
        (None, Some(path)) => Watcher::open_socket(path, options)?,
        #[cfg(feature = "verbs")]
        (None, None) => Watcher::open(options)?,
        #[cfg(not(feature = "verbs"))]
        (None, None) => {
            return Err(Failure::new(
                libc::ENOTSUP,
                "this libibwatch was built without verbs",
            ));
        }
    };
    Ok(ibwatch { watcher, simulated })
}

/// Opens this host's ports, a daemon's socket or a simulated fabric. `options` may be NULL.
///
/// Unless the options choose a port or a key, this host's daemon is used if it is running. The variable
/// IBWATCH_SOCKET names another socket for that, or none if it is empty.
///
/// Gives -ENODEV or -EPERM if no port can be used and waiting would not help; a port that is
/// only down is waited for. On failure `*watcher` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_open(
    options: *const ibwatch_options,
    watcher: *mut *mut ibwatch,
) -> c_int {
    guard(|| {
        // SAFETY: the header asks for room for a pointer, and for options with C strings in them.
        let (watcher, options, device, scenario, socket) = unsafe {
            let watcher = output("watcher", watcher)?.write(ptr::null_mut());
            let options = ibwatch_options::read(options)?;
            (
                watcher,
                options,
                text(options.device),
                text(options.scenario),
                text(options.socket),
            )
        };
        *watcher = Box::into_raw(Box::new(open(scenario, socket, options.convert(device)?)?));
        Ok(0)
    })
}

/// Cancels every subscription, within 2 s, and makes calls that wait on other threads give
/// -ESHUTDOWN. The watcher must still be closed. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_shutdown(watcher: *const ibwatch) {
    guard(|| {
        // SAFETY: it is null or from `ibwatch_open`.
        unsafe { watcher.as_ref() }.inspect(|open| open.watcher.close());
        Ok(0)
    });
}

/// Shuts the watcher down and frees it. A process that ends without this leaves its
/// subscriptions with the SA. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_close(watcher: *mut ibwatch) {
    guard(|| {
        // SAFETY: it is from `ibwatch_open`, and the header makes this the last call on it.
        drop((!watcher.is_null()).then(|| unsafe { Box::from_raw(watcher) }));
        Ok(0)
    });
}
