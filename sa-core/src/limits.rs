//! The bounds that a client keeps to.

use core::time::Duration;

/// The most requests sent to the SA at once, retries included.
pub const REQUEST_BURST: u32 = 128;
/// The most requests sent to the SA each second after a burst, retries included.
pub const REQUESTS_PER_SECOND: u32 = 400;

/// The longest time between two checks that the SA is alive and holds our subscriptions.
pub const AUDIT_INTERVAL: Duration = Duration::from_secs(5);
/// The longest that leaving takes.
pub const SHUTDOWN_TIME: Duration = Duration::from_secs(2);

/// The most ports that a roster holds: a full subnet of 49,151, and some that have gone.
pub const MAX_PORTS: usize = 65_535;
/// The most ports that are asked for one by one. For more, the table is cheaper.
pub const MAX_LOOKUPS: usize = 64;
/// The most Reports among which a retransmission is recognised.
pub const MAX_RECENT_REPORTS: usize = 16_384;
/// The most path questions that can be open at once.
pub const MAX_QUESTIONS: usize = crate::transaction::Owner::Questions.share();
