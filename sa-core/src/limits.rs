//! The limits on a client's traffic, timing and memory.

use core::time::Duration;

/// The most requests sent to the SA at once, retries included.
pub const REQUEST_BURST: u32 = 128;
/// The most requests sent to the SA each second after a burst, retries included.
pub const REQUESTS_PER_SECOND: u32 = 400;

/// The longest time between two checks that the SA is alive and holds our subscriptions.
pub const AUDIT_INTERVAL: Duration = Duration::from_secs(5);
/// The shortest time from any comparison of the roster with the SA to one that a sweep causes.
pub const SWEEP_FETCH_INTERVAL: Duration = Duration::from_secs(10);
/// How long after a sign of a sweep the SA may be silent, because the SM is routing.
pub const ROUTING_TIME: Duration = Duration::from_secs(15);
/// The longest that the SA may leave a request unanswered while the SM is seen to work.
pub const MAX_ROUTING_TIME: Duration = Duration::from_secs(60);
/// The longest that shutdown takes, so that a process can exit within 2 s.
pub const SHUTDOWN_TIME: Duration = Duration::from_millis(1800);

/// The most ports that a roster holds: a full subnet of 49,151, and some that have gone.
pub const MAX_PORTS: usize = 65_535;
/// The most ports that are looked up one by one. For more, the node table is cheaper.
pub const MAX_LOOKUPS: usize = 64;
/// The most Reports among which a retransmission is recognised.
pub const MAX_RECENT_REPORTS: usize = 16_384;
/// The most questions about paths and cables that can be open at once.
pub const MAX_QUESTIONS: usize = crate::transaction::Owner::Questions.quota();
/// The most switch ports whose cables are kept.
pub const MAX_CABLE_ENDS: usize = 1 << 19;

/// The most probes sent to ports and switches at once.
pub const PROBE_BURST: u32 = 512;
/// The most probes sent to ports and switches each second after a burst.
pub const PROBES_PER_SECOND: u32 = 4000;
/// The most probes each second that read a counter, other than those that a trap causes at once.
pub const COUNTER_READS_PER_SECOND: u32 = 500;
/// How often a watcher that warns early reads the error counters, unless it is told otherwise.
pub const DEFAULT_COUNTER_INTERVAL: Duration = Duration::from_secs(60);
/// The shortest time between the starts of two rounds of error counters.
pub const MIN_COUNTER_INTERVAL: Duration = Duration::from_millis(100);
/// The shortest time that a port is given to answer each of three probes. An adapter's answer comes
/// from its firmware or its host's kernel, which can take a millisecond.
pub const PROBE_FLOOR: Duration = Duration::from_millis(2);
/// The same by default on Omni-Path, where a busy host's kernel answers.
pub const OMNI_PATH_PROBE_FLOOR: Duration = Duration::from_millis(50);
/// The highest that either floor can be set.
pub const MAX_PROBE_FLOOR: Duration = Duration::from_secs(2);
/// The shortest time between two heartbeats.
pub const MIN_HEARTBEAT: Duration = Duration::from_millis(100);
/// The most ports that are suspected at once.
pub const MAX_SUSPECTS: usize = 512;
/// The most cables between switches that are suspected at once.
pub const MAX_CABLE_SUSPECTS: usize = 128;
/// The longest that a port or a cable stays suspected.
pub const SUSPICION_TIME: Duration = Duration::from_secs(30);
