//! Warnings for an operator, each with its remedy.

use std::fmt;

use sa_core::event::Stall;
use sa_core::wire::Status;

use crate::{Origin, Text};

/// Something that stops a watcher, or limits it. Each is reported once.
///
/// `Display` names the port and the trouble, and leaves the [`remedy`](Self::remedy) out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What kind of trouble it is.
    pub kind: DiagnosticKind,
    /// The local device, if it concerns one.
    pub device: Option<Text>,
    /// That device's port, if it concerns one.
    pub port: Option<u8>,
    /// The trouble and its evidence.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// The kinds of [`Diagnostic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiagnosticKind {
    /// A port cannot make progress, and is waiting: for example, for the SA to answer.
    Stalled(Stall),
    /// There is no such device or port.
    NoDevice,
    /// A port is skipped because Ethernet has no SA.
    Ethernet,
    /// A port is skipped because the process may not use it.
    Permission,
    /// A device or port cannot be opened, or has failed. It is tried again.
    Unusable,
    /// A port works with few receive buffers, as under a low memlock limit.
    FewReceives,
    /// A port is to ask its peers directly, but is a limited member of the default partition.
    CannotProbe,
    /// A DPU agent cannot be reached, and is tried again; or it does not report all that is wanted.
    Agent,
    /// The daemon cannot be reached, or cannot see the fabric. It is waited for.
    Daemon,
    /// Something is wrong with NATS, or with the watchers that publish through it.
    Nats,
    /// The SA withholds its tables, as NVIDIA's enhanced trust model does without the SA key.
    Restricted,
    /// The watcher has closed, and the SA may still hold some of its subscriptions.
    Stranded,
    /// A local port's own link loses packets, so no peer is suspected for its silence.
    LossyLink,
    /// Some registered targets belong to no host that is known. They are still watched.
    Unmatched,
}

impl Diagnostic {
    /// A diagnostic that concerns no one device.
    pub fn new(kind: DiagnosticKind, message: impl ToString, remedy: impl ToString) -> Self {
        Self {
            kind,
            device: None,
            port: None,
            message: message.to_string(),
            remedy: remedy.to_string(),
        }
    }

    /// Says that the SA withholds its tables from this watching port.
    #[doc(hidden)]
    pub fn restricted(origin: &Origin) -> Self {
        Self::new(
            DiagnosticKind::Restricted,
            "the SA withholds its tables, as under NVIDIA's enhanced trust model \
             (sa_enhanced_trust_model)",
            "ports are still reported, and judged if they are listed by GUID; names, the list of \
             all ports, cables and early warning need the SA key (--smkey-file)",
        )
        .at(origin.device.clone(), Some(origin.port))
    }

    /// Says that these parts of a relay are stuck, if there are any.
    #[doc(hidden)]
    pub fn stuck(kind: DiagnosticKind, relay: &str, parts: &[Text]) -> Option<Self> {
        let parts: Vec<_> = parts.iter().map(Text::as_str).collect();
        (!parts.is_empty()).then(|| {
            Self::new(
                kind,
                format!("stuck in {relay}: {}", parts.join(", ")),
                "its events are still current; `systemctl status ibwatch` on its host says more",
            )
        })
    }

    /// The same, said of a device or one of its ports.
    #[must_use]
    pub fn at(self, device: Text, port: Option<u8>) -> Self {
        Self {
            device: Some(device),
            port,
            ..self
        }
    }
}

impl From<Stall> for Diagnostic {
    fn from(stall: Stall) -> Self {
        let (message, remedy) = match stall {
            Stall::PortDown => (
                "the port is down".into(),
                "check its cable and `ibstat`; the port is used as soon as it comes up",
            ),
            Stall::NoSm => (
                "the link is up, but no subnet manager has configured the port".into(),
                "check with `sminfo` that a subnet manager runs on this fabric",
            ),
            Stall::NoDefaultPartition => (
                "the port is not in the default partition, where the SA is".into(),
                "give it P_Key 0xffff or 0x7fff in the subnet manager's partition configuration",
            ),
            Stall::SaSilent {
                sm_lid,
                tries,
                waited,
                status,
            } => (
                format!(
                    "the SA at LID {sm_lid} {} ({tries} tries in {} s)",
                    status.map_or("did not answer".into(), |s| format!("only answers \"{s}\"")),
                    waited.as_secs(),
                ),
                "the link is up, so the subnet manager may be stopped, starting or overloaded; \
                 check it with `sminfo`, and check any SA key: OpenSM ignores a wrong one",
            ),
            Stall::WrongKey => (
                "the SA key is wrong: the SA answers only requests that carry no key".into(),
                "correct the key, or give none; the file of --smkey-file is read again every 2 s",
            ),
            Stall::AllRefused(status @ (Status::UNANSWERED | Status::NO_RESOURCES)) => (
                format!("the SA refuses every subscription (\"{status}\")"),
                "this port may have used up its quota (sa_etm_max_num_event_subs), on other \
                 watchers or on what killed ones left behind",
            ),
            Stall::AllRefused(status) => (
                format!("the SA refuses every subscription (\"{status}\")"),
                "look in the subnet manager's log; security traps need its SA key, and a wrong \
                 key makes every request fail",
            ),
            Stall::NoTable { status } => (
                status.map_or(
                    "the table of ports does not arrive whole".into(),
                    |status| format!("the SA refuses the table of ports (\"{status}\")"),
                ),
                "try `saquery` on this host, or name ports by GUID, which needs no table",
            ),
            _ => (format!("waiting: {stall:?}"), "run `ibwatch doctor`"),
        };
        Self::new(DiagnosticKind::Stalled(stall), message, remedy)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.device, self.port) {
            (Some(device), Some(port)) => write!(f, "{device} port {port}: ")?,
            (Some(device), None) => write!(f, "{device}: ")?,
            (None, Some(port)) => write!(f, "port {port}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}
