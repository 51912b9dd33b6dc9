//! A line on a terminal that says how far a long reading has come.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// A reading that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
/// Returns to the start of the line, and erases it.
const ERASE: &str = "\r\x1b[K";

/// It writes to standard error, and only if that is a terminal. Dropping it erases the line.
#[derive(Debug)]
pub(super) struct Progress {
    start: Instant,
    is_enabled: bool,
    is_shown: bool,
}

impl Progress {
    pub(super) fn new() -> Self {
        let can_erase = std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self {
            start: Instant::now(),
            is_enabled: can_erase && io::stderr().is_terminal(),
            is_shown: false,
        }
    }

    pub(super) fn show(&mut self, text: &dyn Display) {
        let elapsed = self.start.elapsed();
        if self.is_enabled && elapsed >= DELAY {
            self.is_shown = true;
            write(&format!("{ERASE}{text} ({} s)", elapsed.as_secs()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            write(ERASE);
        }
    }
}

fn write(text: &str) {
    // A failure to write to standard error cannot be reported.
    let _: io::Result<()> = io::stderr().write_all(text.as_bytes());
}
