//! Keeps the provider's queues working when the process forks.

use std::sync::Once;

use rdma_sys as sys;

/// Since this version, Linux gives a child its own copy of every page that an adapter uses.
const COPIES_ON_FORK: (u32, u32) = (5, 12);

/// Must be called before any queue is made.
///
/// `ibv_fork_init` also affects the memory that the rest of the process registers, so it is called
/// only on a kernel that needs it.
pub(super) fn protect_queues() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if !copies_on_fork(rustix::system::uname().release().to_str().unwrap_or("")) {
            // It fails if the process has registered memory already. Such a process cannot fork
            // safely whatever we do, and works as long as it does not.
            // SAFETY: it takes no arguments, and no other thread of ours has a device open yet.
            unsafe { sys::ibv_fork_init() };
        }
    });
}

fn copies_on_fork(release: &str) -> bool {
    let mut numbers = release.split(['.', '-', '+']).map(str::parse);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= COPIES_ON_FORK)
}

#[cfg(test)]
mod tests {
    use super::copies_on_fork;

    #[test]
    fn only_a_kernel_known_to_be_new_needs_no_protection() {
        for release in [
            "5.12.0",
            "5.14.0-427.el9.x86_64",
            "6.1.0-18-amd64",
            "7.0-rc1",
        ] {
            assert!(copies_on_fork(release), "{release}");
        }
        for release in ["4.18.0-553.el8_10.x86_64", "5.4.0", "5.11.22", "6", ""] {
            assert!(!copies_on_fork(release), "{release}");
        }
    }
}
