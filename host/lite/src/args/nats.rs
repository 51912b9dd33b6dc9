//! The options for NATS. A build without NATS parses them too, to give a clear error.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::failure::{Failure, Result};

/// A NATS URL as it was given. It is checked later, because clap's error would show its password.
#[derive(Clone)]
pub struct NatsUrl(String);

impl NatsUrl {
    /// The URL, with any password that it holds.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NatsUrl {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}

impl fmt::Debug for NatsUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NatsUrl")
    }
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsArgs {
    /// The subnet's name in NATS. A reader needs it only where there are several
    #[arg(long, value_name = "NAME")]
    pub subnet: Option<String>,
    /// Log in with this file: a .creds file, or a line with an NKey seed, USER:PASSWORD or a token
    #[arg(long, value_name = "FILE")]
    pub nats_creds: Option<PathBuf>,
    /// Require TLS, and trust these certificate authorities instead of the system's
    #[arg(long, value_name = "FILE")]
    pub nats_ca: Option<PathBuf>,
    /// Require TLS, and present this client certificate
    #[arg(long, value_name = "FILE")]
    pub nats_cert: Option<PathBuf>,
    /// The certificate's key, unless it is in the same file
    #[arg(long, value_name = "FILE")]
    pub nats_key: Option<PathBuf>,
}

impl NatsArgs {
    /// These options, with `other`'s for those that were not given.
    pub fn or(self, other: Self) -> Self {
        Self {
            subnet: self.subnet.or(other.subnet),
            nats_creds: self.nats_creds.or(other.nats_creds),
            nats_ca: self.nats_ca.or(other.nats_ca),
            nats_key: self
                .nats_key
                .or(other.nats_key.filter(|_| self.nats_cert.is_none())),
            nats_cert: self.nats_cert.or(other.nats_cert),
        }
    }

    /// Refuses them where NATS is not used, as they would silently do nothing.
    pub fn refuse_if_given(&self) -> Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        Err(
            Failure::bad_input("--subnet and the --nats-* options are only for NATS")
                .hint("add --from nats://HOST:PORT to read from it, or give a daemon --nats"),
        )
    }
}
