//! `ibdiag.conf`, the defaults that all of infiniband-diags share.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use sa_core::id::SmKey;

use super::input::{for_each_line, unquoted, without_comment};
use crate::failure::{Failure, Result};

const SYSTEM_FILE: &str = "/etc/infiniband-diags/ibdiag.conf";
/// In infiniband-diags the timeout is for one datagram, and may be 50 ms. Ours is for a command.
const MIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The settings that we use. The others are ignored.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Defaults {
    pub(crate) device: Option<String>,
    pub(crate) port: Option<u8>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) key: Option<SmKey>,
}

impl Defaults {
    /// Reads `path`, or else the system's file if it is readable: it can hold keys, so it is
    /// often readable by root only.
    pub(crate) fn load(path: Option<&Path>) -> Result<Self> {
        let system = || File::open(SYSTEM_FILE).ok().map(|_| Path::new(SYSTEM_FILE));
        let mut defaults = Self::default();
        if let Some(path) = path.or_else(system) {
            for_each_line(path, |line| defaults.set(line))?;
        }
        Ok(defaults)
    }

    /// No message quotes the line, which may hold a key.
    fn set(&mut self, line: &str) -> Result<()> {
        let (name, value) = without_comment(line)
            .split_once('=')
            .ok_or_else(|| Failure::bad_input("a setting is written NAME=VALUE"))?;
        let value = unquoted(value.trim());
        // As in infiniband-diags, a port or timeout of zero asks for the default.
        match name.trim().to_ascii_lowercase().as_str() {
            _ if value.is_empty() => {}
            "ca" => self.device = Some(value.to_owned()),
            "port" => {
                let port = number(value)
                    .ok_or_else(|| Failure::bad_input("Port is a number up to 255"))?;
                self.port = Some(port).filter(|&port| port != 0);
            }
            "timeout" => {
                let millis: u32 = number(value)
                    .ok_or_else(|| Failure::bad_input("timeout is a number of milliseconds"))?;
                self.timeout =
                    (millis != 0).then(|| Duration::from_millis(millis.into()).max(MIN_TIMEOUT));
            }
            "sa_key" => self.key = Some(value.parse().map_err(Failure::bad_input)?),
            _ => {}
        }
        Ok(())
    }
}

fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let value = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => text.parse(),
    };
    value.ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_settings_are_read_in_any_case_and_the_rest_are_ignored() {
        let mut defaults = Defaults::default();
        for line in [
            "ca = \"mlx5_1\"",
            "PORT=0x2 # upper",
            "timeout\t=\t5000",
            "MLX_EPI=false",
            "m_key=?",
            "sa_key=0X1F",
        ] {
            defaults.set(line).unwrap();
        }
        let expected = Defaults {
            device: Some("mlx5_1".into()),
            port: Some(2),
            timeout: Some(Duration::from_secs(5)),
            key: Some(SmKey::new(31)),
        };
        assert_eq!(defaults, expected);
    }

    #[test]
    fn zero_means_the_default() {
        let mut defaults = Defaults::default();
        for line in ["Port=0", "timeout=0", "CA="] {
            defaults.set(line).unwrap();
        }
        assert_eq!(defaults, Defaults::default());
    }
}
