//! The value of `--from`: a source of events other than this host's ports.

use std::path::PathBuf;
use std::str::FromStr;

use ibwatch_client::{DpuAddress, socket};

use super::nats::NatsUrl;

#[derive(Clone, Debug)]
pub enum Remote {
    /// A daemon's socket.
    Unix(PathBuf),
    Dpu(DpuAddress),
    Nats(NatsUrl),
}

impl Remote {
    /// Whether it can pass a question on to the SA.
    pub(crate) fn takes_questions(&self) -> bool {
        !matches!(self, Self::Nats(_))
    }

    /// Whether it sends `incident` and `flapping`. Otherwise its reader derives them.
    pub fn reports_incidents(&self) -> bool {
        !matches!(self, Self::Dpu(_))
    }
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "unix" if rest.is_empty() => Ok(Self::Unix(socket::host_path())),
            // `unix:///run/...` works too, as the kernel reads several slashes as one.
            "unix" => Ok(Self::Unix(rest.into())),
            "dpu" => rest
                .parse()
                .map(Self::Dpu)
                .map_err(|error| error.to_string()),
            // Accept anything that may hold a password, or clap's error would show it.
            scheme if matches!(scheme, "nats" | "tls") || text.contains('@') => {
                let Ok(url) = text.parse();
                Ok(Self::Nats(url))
            }
            _ => Err(
                "a source is written dpu:HOST:PORT, nats://HOST:PORT or unix:PATH; unix: alone is this host's daemon"
                    .into(),
            ),
        }
    }
}
