//! Whether it is NATS that is silent, and not the watchers.

use std::time::Duration;

/// How long after the last message a NATS cluster may still be replacing a server. An election
/// takes 4 to 9 s, and a tied vote needs a second one.
pub(super) const FAILOVER_TIMEOUT: Duration = Duration::from_secs(25);
/// How much later than a reader a watcher may find that NATS is back.
const RECONNECT_TIME: Duration = Duration::from_secs(2);

/// What the reader knows of NATS itself.
#[derive(Debug, Default)]
pub(super) struct NatsHealth {
    /// When the present connection was made.
    pub(super) connected_at: Option<Duration>,
    /// Whether a connection has failed, and none has been made since.
    pub(super) is_lost: bool,
    /// When a connection was last made after one had failed.
    pub(super) returned_at: Option<Duration>,
    /// Whether the stream is silent, and has not shown that it could take a message.
    pub(super) is_in_doubt: bool,
    /// Whether a server answers, and the stream may be replicated.
    pub(super) can_fail_over: bool,
    /// When the last message came that was stored after we connected.
    pub(super) message_at: Duration,
}

impl NatsHealth {
    /// Whether a watcher's message would reach us.
    pub(super) fn delivers(&self) -> bool {
        self.connected_at.is_some() && !self.is_in_doubt
    }

    /// Whether NATS has been back so briefly that the watchers may not have noticed.
    pub(super) fn has_just_returned(&self, now: Duration) -> bool {
        self.returned_at.is_some_and(|at| now < at + RECONNECT_TIME)
    }

    /// Whether the silence may be that of a cluster which is about to go on, with nothing lost.
    pub(super) fn may_be_failing_over(&self, now: Duration) -> bool {
        self.can_fail_over && !self.delivers() && now < self.message_at + FAILOVER_TIMEOUT
    }
}
