//! The lines of the socket protocol, other than events, and its limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::event::Mute;
use crate::model::text::string_enum;
use crate::{Peer, Reachability, Text};

/// The version of the protocol, which every request names in `v`.
pub const VERSION: u32 = 1;
/// Where the system's daemon listens.
pub const DEFAULT_PATH: &str = "/run/ibwatch/ibwatch.sock";
/// The longest request, with its line ending.
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The most targets in one request.
pub const MAX_TARGETS: usize = 1024;
/// The longest that a question waits for the SA.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(60);
/// How many queries a user may make each second. A request costs one for each of its targets.
pub const QUERIES_PER_SECOND: u32 = 2000;
/// How many queries a user may make at once, after a pause.
pub const QUERY_BURST: u32 = 4096;
/// How often a quiet stream carries the reply `alive`.
pub const ALIVE_EVERY: Duration = Duration::from_secs(5);

/// What a client asks. On the wire it also has `"v":1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    /// Turns the connection into a stream: past events, the state, and then every change.
    Watch {
        /// Begin with the events after this sequence number.
        #[serde(skip_serializing_if = "Option::is_none")]
        after: Option<u64>,
        /// The journal that `after` is a number of.
        #[serde(skip_serializing_if = "Option::is_none")]
        journal: Option<String>,
        /// Asks for more than ports in the state, and for every kind of row in the stream.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        full: bool,
    },
    /// Asks the SA for a path to each target.
    Reachable {
        /// Written as on the command line.
        targets: Vec<String>,
        /// The partition.
        #[serde(skip_serializing_if = "Option::is_none")]
        pkey: Option<String>,
        /// How long to wait for the SA; otherwise 5 seconds.
        #[serde(skip_serializing_if = "Option::is_none")]
        timeout_ms: Option<u64>,
    },
    /// Retires ports that are not up.
    Forget {
        /// Written as on the command line.
        targets: Vec<String>,
    },
    /// Asks what is wrong now.
    Status {
        /// Written as on the command line. None means the whole fabric.
        #[serde(default)]
        targets: Vec<String>,
        /// Whether a target that names one port of a host names all of them.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        whole_hosts: bool,
    },
    /// Mutes targets.
    Mute {
        /// Written as on the command line.
        targets: Vec<String>,
        /// For how long.
        duration_ms: u64,
        /// The operator's reason.
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        /// Whether the targets are only to be added to those of the next request.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        more: bool,
    },
    /// Ends the mutes of targets.
    Unmute {
        /// Written as on the command line.
        targets: Vec<String>,
        /// As in [`Mute`](Self::Mute).
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        more: bool,
    },
    /// Lists the mutes.
    Mutes,
}

/// What the daemon says besides events. The field `reply` always comes first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reply {
    /// The first line of a connection that is not refused.
    Hello {
        /// The highest version of the protocol that the daemon speaks.
        v: u32,
        /// The daemon's release.
        version: String,
        /// Names the journal, and so the series of sequence numbers.
        journal: String,
        /// Whether the fabric is simulated.
        simulated: bool,
    },
    /// A connection or request is refused.
    Error {
        /// Why, for programs.
        code: Refusal,
        /// Why, for people.
        message: String,
    },
    /// Some events that belong here are gone. The state follows.
    Missed {
        /// At most how many; `None` if `after` is no number of this journal.
        #[serde(skip_serializing_if = "Option::is_none")]
        count: Option<u64>,
    },
    /// The events from here to [`Live`](Self::Live) are the state, not changes.
    State {
        /// The last event that the state takes in.
        seq: u64,
        /// Whether the state has more than ports. An older daemon sends ports only.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        full: bool,
        /// Whether the daemon judges the fabric's health, and sends every problem.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        health: bool,
    },
    /// The state is complete, and changes follow.
    Live {
        /// As in [`State`](Self::State).
        seq: u64,
        /// Why the daemon is not synced.
        #[serde(skip_serializing_if = "Option::is_none")]
        trouble: Option<Trouble>,
    },
    /// Nothing has happened, and the daemon is well.
    Alive {
        /// The last event that was sent.
        seq: u64,
        /// Why the daemon is not synced.
        #[serde(skip_serializing_if = "Option::is_none")]
        trouble: Option<Trouble>,
    },
    /// The daemon's stuck parts have changed. Its events are still current.
    #[non_exhaustive]
    Stuck {
        /// Those that are stuck now, such as `journal`, `log` or `hook:NAME`.
        parts: Vec<Text>,
    },
    /// Answers [`Request::Reachable`].
    Reachable {
        /// One for each target.
        states: Vec<Reachability>,
        /// Whether the SA hides no port from the daemon, so that unreachable means down.
        full_member: bool,
    },
    /// Answers [`Request::Forget`].
    Forgotten {
        /// The ports that were retired.
        ports: Vec<Peer>,
    },
    /// Answers [`Request::Status`].
    Status {
        /// The object of `ibwatch status --json`.
        report: serde_json::Value,
        /// Why the daemon is not synced.
        #[serde(skip_serializing_if = "Option::is_none")]
        trouble: Option<Trouble>,
        /// Whether another reply follows, with more of the report's `problems` and `muted`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        more: bool,
    },
    /// Answers [`Request::Mute`], [`Request::Unmute`] and [`Request::Mutes`].
    Mutes {
        /// Those that were made, ended or listed.
        mutes: Vec<Mute>,
        /// The targets that name no known port, or that had no mute to end.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unmatched: Vec<Text>,
        /// Whether another reply follows, with more of both lists.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        more: bool,
    },
    /// One that a newer daemon wrote, which is to be ignored.
    #[serde(other)]
    Other,
}

impl Reply {
    /// A [`Stuck`](Self::Stuck), for a daemon to send.
    #[doc(hidden)]
    pub fn stuck(parts: Vec<Text>) -> Self {
        Self::Stuck { parts }
    }
}

/// What keeps a daemon from seeing its fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

string_enum! {
    /// Why a daemon refuses.
    Refusal {
        /// It has as many connections as it allows.
        TooManyClients = "too_many_clients",
        /// The request has too many bytes or targets.
        TooLarge = "too_large",
        /// This user has asked too much too quickly.
        Rate = "rate",
        /// The request is no line of JSON.
        Malformed = "malformed",
        /// The request names no version that the daemon speaks.
        Version = "version",
        /// The request is unknown, or one of its fields is wrong.
        BadRequest = "bad_request",
        /// This user may not ask that.
        Forbidden = "forbidden",
        /// The daemon is stopping, or too far behind to answer.
        Unavailable = "unavailable",
    }
}
