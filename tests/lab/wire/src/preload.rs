//! Helpers for the preloaded libraries.

#![allow(unsafe_code)]

use std::{mem, ptr, thread};

/// Starts a thread that takes no signals, so that they all reach the program's own threads.
pub fn spawn_without_signals(name: &str, work: impl FnOnce() + Send + 'static) {
    // SAFETY: a signal set is plain data, and both sets are live for each call.
    let before = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        before
    };
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: `before` is the mask that the call above returned.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut()) };
    spawned.expect("cannot start a thread");
}

/// Sets `errno`.
pub fn set_errno(errno: i32) {
    // SAFETY: libc gives each thread a valid place for it.
    unsafe { *libc::__errno_location() = errno };
}

/// The function that a preloaded one of the same name overrides. Use it in an `unsafe` block that
/// justifies the type.
#[macro_export]
macro_rules! next_symbol {
    ($name:literal as $type:ty) => {{
        static ADDRESS: std::sync::OnceLock<$type> = std::sync::OnceLock::new();
        *ADDRESS.get_or_init(|| {
            let address = libc::dlsym(libc::RTLD_NEXT, $name.as_ptr());
            assert!(!address.is_null(), "no library defines {:?}", $name);
            std::mem::transmute::<*mut libc::c_void, $type>(address)
        })
    }};
}
