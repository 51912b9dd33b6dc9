//! Why a call fails.

use std::io;
use std::path::PathBuf;

use sa_core::id::{Gid, GidError};

use crate::socket::Refusal;
use crate::{Diagnostic, DiagnosticKind, Interest, Node, Text};

/// Why a call failed. The message names the cause, and [`remedy`](Self::remedy) the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No port can be used, and waiting would not change that. Holds the reason for each.
    #[error("{}", no_usable_port(.0))]
    NoUsablePort(Vec<Diagnostic>),
    /// No simulated fabric has this name. The message lists those that there are.
    #[error(transparent)]
    UnknownScenario(#[from] ibwatch_sim::UnknownScenario),
    /// A GID cannot name what it was given for.
    #[error("{gid}: {cause}")]
    BadGid {
        /// The GID.
        gid: Gid,
        /// What is wrong with it.
        cause: GidError,
    },
    /// A list that was to name ports or groups names none.
    #[error("the list is empty")]
    EmptyList,
    /// A list, or the lists of all registrations together, would pass a limit.
    #[error("at most {max} {what} can be listed, not {count}")]
    TooMany {
        /// `ports` or `groups`.
        what: &'static str,
        /// How many there would be.
        count: usize,
        /// [`Interest::MAX_PORTS`] or [`Interest::MAX_GROUPS`].
        max: usize,
    },
    /// The registration has ended already, or is another watcher's.
    #[error("no such registration")]
    UnknownRegistration,
    /// The time ran out. Holds what the watcher is waiting for, if it has said so.
    #[error("{}", timed_out(.0.as_ref()))]
    TimedOut(Option<Diagnostic>),
    /// Only some of the host's subnets gave their ports in time, or an SA withholds its table.
    #[error("the list is incomplete: {}", timed_out(stall.as_deref()))]
    #[non_exhaustive]
    Incomplete {
        /// The ports that are known.
        nodes: Vec<Node>,
        /// What the watcher is waiting for, if it has said so.
        stall: Option<Box<Diagnostic>>,
    },
    /// The roster cannot be brought up to date until the caller takes the queued events.
    #[error("the queue of events is full")]
    QueueFull,
    /// The watcher was closed, or its simulated fabric has played to the end.
    #[error("the watcher is closed")]
    Closed,
    /// The source of events has stopped for good.
    #[error("the watcher has failed: {0}")]
    Failed(String),
    /// No daemon answers on this socket.
    #[error("cannot reach the daemon at {}: {cause}", path.display())]
    NoDaemon {
        /// The socket.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The daemon has refused a connection or a request.
    #[error("the daemon refuses: {message}")]
    Refused {
        /// The kind of refusal.
        code: Refusal,
        /// The daemon's message.
        message: Text,
    },
    /// A source from outside this library cannot be opened.
    #[error("{reason}")]
    Source {
        /// Why not, with the remedy.
        reason: Diagnostic,
        /// Whether the caller asked for something wrong.
        is_usage: bool,
    },
    /// The system refused a thread or a descriptor.
    #[error("cannot start the watcher: {0}")]
    System(#[from] io::Error),
}

impl Error {
    /// What to do about it, as a sentence for an operator.
    pub fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::NoUsablePort(reasons) => &most_relevant(reasons)?.remedy,
            Self::TimedOut(Some(stall)) => &stall.remedy,
            Self::Source { reason, .. } => &reason.remedy,
            Self::Incomplete {
                stall: Some(stall), ..
            } => &stall.remedy,
            Self::TimedOut(None) | Self::Incomplete { .. } => {
                "allow more time, or check the subnet manager with `sminfo`"
            }
            Self::TooMany { .. } => "watch all of them instead",
            Self::NoDaemon { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
                "join the socket's group, which `ls -l` shows"
            }
            Self::NoDaemon { .. } => {
                "start `ibwatch daemon`, or check the path against its --socket"
            }
            Self::Refused {
                code: Refusal::TooManyClients,
                ..
            } => "try again later, or raise socket.max_clients in the daemon's configuration",
            Self::QueueFull => "keep calling `wait`, or register for less",
            _ => return None,
        };
        Some(remedy.to_owned())
    }

    /// Whether the caller asked for something wrong, as against the fabric or host failing it.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::UnknownScenario(_)
                | Self::BadGid { .. }
                | Self::EmptyList
                | Self::TooMany { .. }
                | Self::UnknownRegistration
                | Self::Source { is_usage: true, .. }
                | Self::Refused {
                    code: Refusal::BadRequest,
                    ..
                }
        )
    }

    pub(crate) fn check_lists(ports: usize, groups: usize) -> Result<(), Self> {
        let lists = [
            ("ports", ports, Interest::MAX_PORTS),
            ("groups", groups, Interest::MAX_GROUPS),
        ];
        match lists.into_iter().find(|(_, count, max)| count > max) {
            Some((what, count, max)) => Err(Self::TooMany { what, count, max }),
            None => Ok(()),
        }
    }
}

/// Prefers any other reason to an Ethernet port, which is usually not the problem.
fn most_relevant(reasons: &[Diagnostic]) -> Option<&Diagnostic> {
    reasons
        .iter()
        .min_by_key(|reason| reason.kind == DiagnosticKind::Ethernet)
}

fn no_usable_port(reasons: &[Diagnostic]) -> String {
    match most_relevant(reasons) {
        Some(reason) if reason.kind == DiagnosticKind::Ethernet && reasons.len() > 1 => {
            "every RDMA port has an Ethernet link layer, which has no Subnet Administrator".into()
        }
        Some(reason) => reason.to_string(),
        None => "no RDMA port was found".into(),
    }
}

fn timed_out(stall: Option<&Diagnostic>) -> String {
    stall.map_or(
        "the SA did not answer in time".into(),
        Diagnostic::to_string,
    )
}
