//! Checks and conversions of the arguments that C passes.

use std::ffi::{CStr, c_char, c_int};
use std::time::Duration;

use crate::error::Failure;

/// Refuses a null pointer, with an error that has the parameter's `name` in the header.
///
/// # Safety
/// `pointer` is null, or valid for reading during `'a`.
pub(crate) unsafe fn required<'a, T>(name: &str, pointer: *const T) -> Result<&'a T, Failure> {
    // SAFETY: guaranteed by the caller.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// Like [`required`], for a place that the function fills in and that may be uninitialised.
///
/// # Safety
/// `pointer` is null, or valid for writing during `'a`.
pub(crate) unsafe fn output<'a, T>(
    name: &str,
    pointer: *mut T,
) -> Result<&'a mut std::mem::MaybeUninit<T>, Failure> {
    // SAFETY: guaranteed by the caller; `MaybeUninit<T>` has the layout of `T`.
    unsafe { pointer.cast::<std::mem::MaybeUninit<T>>().as_mut() }
        .ok_or_else(|| Failure::null(name))
}

/// # Safety
/// `pointer` is null, or a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: guaranteed by the caller, and it is not null.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.map(|text| text.to_string_lossy().into_owned())
}

pub(crate) fn timeout(milliseconds: c_int) -> Duration {
    u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis)
}
