//! Why NATS cannot be used.

use std::fmt::Display;
use std::path::PathBuf;

use ibwatch_client::{Diagnostic, DiagnosticKind, Text};

use crate::Subnet;

/// Why NATS cannot be used. No message holds a secret, and a server's text is escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL is malformed. It is not quoted, because it may hold a password.
    #[error("bad NATS URL: {0}")]
    BadUrl(&'static str),
    /// A subnet's name cannot be part of a subject.
    #[error("a subnet's name is 1 to 64 letters, digits, `-` and `_`")]
    BadSubnet,
    /// A file of credentials, certificates or a key cannot be used.
    #[error("{}: {cause}", path.display())]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// No subnet was named, and there is more than one.
    #[error("NATS carries several subnets: {}", Subnet::list(.0))]
    SeveralSubnets(Vec<Subnet>),
    /// The server does not accept our credentials, or does not let them do what we must.
    #[error("the NATS server at {server} refuses our credentials: {cause}")]
    Refused {
        /// Its address.
        server: String,
        /// Its message.
        cause: Text,
    },
    /// No TLS session could be agreed.
    #[error("TLS with the NATS server at {server} failed: {cause}")]
    Tls {
        /// Its address.
        server: String,
        /// The reason.
        cause: Text,
    },
    /// The server does not answer, or has gone.
    #[error("cannot reach the NATS server at {server}: {cause}")]
    Unreachable {
        /// Its address.
        server: String,
        /// The reason.
        cause: Text,
    },
    /// The server answers, but JetStream does not do what it was asked.
    #[error("JetStream cannot {doing}: {cause}")]
    JetStream {
        /// What it was asked.
        doing: &'static str,
        /// The reason.
        cause: Text,
    },
    /// No watcher has ever published the subnet.
    #[error("{}", no_subnet(wanted.as_ref(), known))]
    NoSubnet {
        /// The subnet that was named.
        wanted: Option<Subnet>,
        /// Those that there are.
        known: Vec<Subnet>,
    },
    /// The stream of this name has as many consumers as it may.
    #[error("the stream {0} has reached its limit of consumers, and each reader needs one")]
    TooManyConsumers(String),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the NATS client: {0}")]
    System(String),
}

impl Error {
    /// What to do about it, as a sentence for an operator.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::BadUrl(_) => "write nats://HOST:PORT or tls://HOST:PORT, with commas between",
            Self::BadSubnet => "choose a name such as `compute`",
            Self::BadFile { .. } => "check the path, and that this user may read the file",
            Self::SeveralSubnets(_) => "choose one with --subnet",
            Self::Refused { .. } => {
                "check --nats-creds, and that user's permissions in the server's configuration"
            }
            Self::Tls { .. } => {
                "check --nats-ca, the name in the server's certificate, and whether the server \
                 wants --nats-cert"
            }
            Self::Unreachable { .. } => "check that it runs there; it is tried again and again",
            Self::JetStream { .. } => {
                "check that most of the servers run, with --jetstream and room, and look in their logs"
            }
            Self::NoSubnet { .. } => "run `ibwatch daemon --nats URL --subnet NAME` on the subnet",
            Self::TooManyConsumers(_) => "raise max_consumers of the stream, or of its account",
            Self::System(_) => "raise the limits on threads and open files",
        }
    }

    /// Whether the caller asked for something wrong, as against NATS failing it.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::BadUrl(_) | Self::BadSubnet | Self::BadFile { .. } | Self::SeveralSubnets(_)
        )
    }

    /// Whether it may end with no change to our own settings.
    pub(crate) fn waiting_can_help(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::JetStream { .. }
                | Self::NoSubnet { .. }
                | Self::TooManyConsumers(_)
        )
    }

    pub(crate) fn jetstream<E: Display>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::JetStream {
            doing,
            cause: escaped(cause),
        }
    }

    pub(crate) fn system(cause: impl Display) -> Self {
        Self::System(cause.to_string())
    }
}

impl From<&Error> for Diagnostic {
    fn from(error: &Error) -> Self {
        Self::new(DiagnosticKind::Nats, error, error.remedy())
    }
}

impl From<Error> for ibwatch_client::Error {
    fn from(error: Error) -> Self {
        Self::Source {
            reason: (&error).into(),
            is_usage: error.is_usage(),
        }
    }
}

pub(crate) fn escaped(text: impl Display) -> Text {
    text.to_string().as_str().into()
}

fn no_subnet(wanted: Option<&Subnet>, known: &[Subnet]) -> String {
    match (wanted, known) {
        (None, _) => "no watcher has published to this NATS server".into(),
        (Some(wanted), []) => format!("no watcher has published the subnet {wanted}"),
        (Some(wanted), _) => format!(
            "no watcher has published the subnet {wanted}; NATS carries {}",
            Subnet::list(known)
        ),
    }
}
