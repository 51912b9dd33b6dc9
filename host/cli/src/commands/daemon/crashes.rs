//! Slows down a crash loop, since each crash strands subscriptions in the subnet manager.
//!
//! systemd's own limit on starts would also refuse a person's restarts, and would give up on a
//! host whose adapter comes late. So the daemon counts only the runs that subscribed and did not
//! unsubscribe: each writes down when it started, and deletes the file when it ends in good order.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use ibwatch_lite::failure::Failure;
use rustix::time::{ClockId, clock_gettime};

use super::wait::Waiter;

/// Names the file, which a reboot should delete. Without it, crashes are not counted.
const VARIABLE: &str = "IBWATCH_CRASH_FILE";
const MAX_CRASHES: usize = 5;
const WINDOW: Duration = Duration::from_secs(3600);
const PAUSE: Duration = Duration::from_secs(600);

/// The runs that have crashed lately.
pub(super) struct Crashes {
    file: PathBuf,
    /// When each started, in seconds since the boot.
    starts: Vec<u64>,
}

impl Crashes {
    /// Reads the file, if one is named, and pauses if there have been too many.
    pub(super) fn pause_if_frequent(waiter: &mut Waiter) -> Option<Self> {
        let file = PathBuf::from(env::var_os(VARIABLE).filter(|name| !name.is_empty())?);
        let starts = recent(&fs::read_to_string(&file).unwrap_or_default(), uptime());
        if starts.len() >= MAX_CRASHES {
            // So a person who restarts the daemon during the pause gets none.
            let _ = fs::remove_file(&file);
            let message = format!(
                "the daemon has crashed {} times within an hour, so it pauses for {} minutes",
                starts.len(),
                PAUSE.as_secs() / 60
            );
            waiter.announce(Failure::cannot_tell(message).hint(
                "each crash strands subscriptions in the subnet manager; restart it to end the pause",
            ));
            thread::sleep(PAUSE);
        }
        Some(Self { file, starts })
    }

    /// Counts this run as a crash, until [`clear`](Self::clear) is called.
    pub(super) fn record(&self) {
        let starts = self.starts.iter().copied().chain([uptime()]);
        let text: String = starts.map(|start| format!("{start}\n")).collect();
        if let Err(error) = fs::write(&self.file, text) {
            Failure::cannot_tell(format!("cannot write {}: {error}", self.file.display()))
                .hint(format!(
                    "a crash loop will not be slowed down; see {VARIABLE}"
                ))
                .warn();
        }
    }

    pub(super) fn clear(self) {
        let _ = fs::remove_file(self.file);
    }
}

/// Unlike the time of day, it never steps.
fn uptime() -> u64 {
    clock_gettime(ClockId::Boottime).tv_sec.unsigned_abs()
}

fn recent(text: &str, now: u64) -> Vec<u64> {
    let window = now.saturating_sub(WINDOW.as_secs())..=now;
    let starts = text.lines().filter_map(|line| line.parse().ok());
    starts.filter(|start| window.contains(start)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_hour_of_this_boot_counts() {
        assert_eq!(recent("399\n400\nnoise\n4000\n4001\n", 4000), [400, 4000]);
    }
}
