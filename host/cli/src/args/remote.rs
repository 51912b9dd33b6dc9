//! The value of `--from`: a source of events other than this host's ports.

use std::path::PathBuf;
use std::str::FromStr;

use ibwatch_client::{DpuAddress, Error, Options, Watcher, socket};

#[derive(Clone, Debug)]
pub(crate) enum Remote {
    /// A daemon's socket.
    Unix(PathBuf),
    Dpu(DpuAddress),
}

impl Remote {
    pub(crate) fn open(self, options: Options) -> Result<Watcher, Error> {
        match self {
            Self::Unix(path) => Watcher::open_socket(path, options),
            Self::Dpu(address) => Watcher::open_dpu(address, options),
        }
    }

    /// Whether it only tells events, and takes no questions.
    pub(crate) fn only_streams(&self) -> bool {
        matches!(self, Self::Dpu(_))
    }
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "unix" if rest.is_empty() => Ok(Self::Unix(socket::DEFAULT_PATH.into())),
            // `unix:///run/...` works too, as the kernel reads several slashes as one.
            "unix" => Ok(Self::Unix(rest.into())),
            "dpu" => rest
                .parse()
                .map(Self::Dpu)
                .map_err(|error| error.to_string()),
            _ => Err(
                "a source is written dpu:HOST:PORT or unix:PATH; unix: alone is this host's daemon"
                    .into(),
            ),
        }
    }
}
