//! Runs tests on real libibverbs and a real kernel: Soft-RoCE in an emulated guest.
//!
//! The first test to call [`in_guest`] boots Debian's kernel under QEMU, with no network device
//! and no privilege, and the guest runs this very test executable with the same arguments. So one
//! boot serves every selected test, and each gets its own result.

mod boot;
mod image;

use std::fs;
use std::sync::OnceLock;

use crate::test_name;

/// A word on the kernel's command line, by which a test knows that it runs in the guest.
const MARKER: &str = "ibwatch.guest";

/// Runs `body` as root in the guest, where `ibwatch`, `ip`, `rdma`, `systemctl` and some of
/// util-linux are on the path. It never runs on the machine itself.
pub fn in_guest(body: impl FnOnce()) {
    let kernel_line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    if kernel_line.split_whitespace().any(|word| word == MARKER) {
        return body();
    }
    static CONSOLE: OnceLock<Option<String>> = OnceLock::new();
    let console = CONSOLE.get_or_init(|| std::panic::catch_unwind(boot::run).ok());
    let console = console
        .as_deref()
        .expect("the guest could not be started: see the first failure");
    assert!(
        has_passed(console, &test_name()),
        "the test did not pass in the guest, whose console shows:\n{console}"
    );
}

fn has_passed(console: &str, test: &str) -> bool {
    console
        .lines()
        .any(|line| line.trim_end() == format!("test {test} ... ok"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_passes_only_on_its_own_ok_line() {
        let console = "test a::b ... ok\r\ntest c ... FAILED\r\ntest d ... ";
        assert!(has_passed(console, "a::b"));
        for test in ["a", "b", "c", "d", "e"] {
            assert!(!has_passed(console, test), "{test}");
        }
    }
}
