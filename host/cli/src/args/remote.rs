//! The value of `--from`: a source of events other than this host's ports.

use std::str::FromStr;

use ibwatch_client::{DpuAddress, Error, Options, Watcher};

#[derive(Clone, Debug)]
pub(crate) enum Remote {
    Dpu(DpuAddress),
}

impl Remote {
    pub(crate) fn open(self, options: Options) -> Result<Watcher, Error> {
        match self {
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
            "dpu" => rest
                .parse()
                .map(Self::Dpu)
                .map_err(|error| error.to_string()),
            _ => Err("a source is written dpu:HOST:PORT".into()),
        }
    }
}
