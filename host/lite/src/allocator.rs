//! Returning freed memory to the kernel.

/// glibc keeps what is freed in the middle of its heap. After the largest subnet has been judged,
/// that is half of the process's memory.
pub(crate) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: this is glibc's signature. The function takes any value, and is thread-safe.
        #[allow(unsafe_code)]
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
