//! `ibdiag.conf`, the defaults that all of infiniband-diags share.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use ibwatch_client::plumbing::unquoted;
use sa_core::id::SmKey;

use super::input::{for_each_line_or_warn, without_comment};
use super::integer::leading_integer;
use super::system::system_file;
use crate::failure::Result;

const SYSTEM_FILE: &str = "infiniband-diags/ibdiag.conf";
const HINT: &str = "a setting is written like CA=mlx5_0, Port=1, timeout=50 or sa_key=0x1";
/// Every setting of infiniband-diags, which takes any name that begins with one of these.
const SETTINGS: [&str; 7] = [
    "CA",
    "Port",
    "timeout",
    "sa_key",
    "m_key",
    "MLX_EPI",
    "nd_format",
];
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
        if let Some(path) = path {
            return Self::read(path);
        }
        let Some(path) = system_file(SYSTEM_FILE).filter(|path| File::open(path).is_ok()) else {
            return Ok(Self::default());
        };
        // Nobody asked for this file, so it never causes an error.
        Ok(Self::read(&path).unwrap_or_else(|failure| {
            failure.hint("the file is ignored").warn();
            Self::default()
        }))
    }

    fn read(path: &Path) -> Result<Self> {
        let mut defaults = Self::default();
        for_each_line_or_warn(path, HINT, &mut |line| defaults.set(line))?;
        Ok(defaults)
    }

    /// The error is a warning. None quotes the line, which may hold a key.
    fn set(&mut self, line: &str) -> Result<(), &'static str> {
        let (name, value) = without_comment(line)
            .split_once('=')
            .ok_or("skipped: it has no =")?;
        let (name, value) = (name.trim(), unquoted(value.trim()));
        let is_meant = |known: &&str| line.starts_with(known) || name.eq_ignore_ascii_case(known);
        let setting = SETTINGS
            .into_iter()
            .find(is_meant)
            .ok_or("skipped: infiniband-diags has no such setting")?;
        match setting {
            "CA" | "Port" | "timeout" | "sa_key" if value.is_empty() => {
                return Err("skipped: the value is missing");
            }
            "CA" => self.device = Some(value.to_owned()),
            "Port" | "timeout" | "sa_key" => self.set_number(setting, value)?,
            _ => return Ok(()),
        }
        if !line.starts_with(setting) {
            Err("taken, but infiniband-diags skips a name that is indented or in another case")
        } else if name != setting {
            Err("taken for the setting that its name begins with, as in infiniband-diags")
        } else {
            Ok(())
        }
    }

    /// As in infiniband-diags, what is no number counts as zero, which asks for the default.
    fn set_number(&mut self, setting: &str, value: &str) -> Result<(), &'static str> {
        let max = match setting {
            "Port" => u8::MAX.into(),
            "timeout" => u32::MAX.into(),
            _ => u64::MAX,
        };
        let read = leading_integer(value).filter(|(number, _)| *number <= max);
        let number = read.map(|(number, _)| number).filter(|number| *number != 0);
        match setting {
            "Port" => self.port = number.map(|port| port as u8),
            "timeout" => self.timeout = number.map(|ms| Duration::from_millis(ms).max(MIN_TIMEOUT)),
            _ => self.key = number.map(SmKey::new),
        }
        match read {
            Some((_, "")) => Ok(()),
            Some(_) => Err("only the number at the start of the value is taken"),
            None => Err("the value is not a number in range, so the default is used"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_settings_are_read_and_the_rest_are_ignored() {
        let mut defaults = Defaults::default();
        for line in [
            "CA = \"mlx5_1\"",
            "Port=0x2 # upper",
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
        for line in ["Port=2", "Port=0", "timeout=0", "sa_key=0x00"] {
            defaults.set(line).unwrap();
        }
        assert_eq!(defaults, Defaults::default());
    }

    #[test]
    fn a_doubtful_line_is_taken_or_skipped_with_a_warning() {
        for (line, port, warning) in [
            ("Port 2", Some(1), "no ="),
            ("Port=", Some(1), "missing"),
            ("Prot=2", Some(1), "no such setting"),
            ("=2", Some(1), "no such setting"),
            ("Port=2nd", Some(2), "only the number"),
            ("Port=010;", Some(8), "only the number"),
            ("Port=?", None, "the default"),
            ("Port=256", None, "the default"),
            ("Port=-1", None, "the default"),
            ("PortNumber=2", Some(2), "begins with"),
            ("PORT=2", Some(2), "infiniband-diags skips"),
            (" Port=2", Some(2), "infiniband-diags skips"),
        ] {
            let mut defaults = Defaults::default();
            defaults.set("Port=1").unwrap();
            assert!(defaults.set(line).unwrap_err().contains(warning), "{line}");
            assert_eq!(defaults.port, port, "{line}");
        }
    }

    #[test]
    fn a_unit_is_ignored_and_a_question_mark_is_no_key() {
        let mut defaults = Defaults::default();
        defaults.set("sa_key=1").unwrap();
        for line in ["timeout=3000ms", "sa_key=?"] {
            defaults.set(line).unwrap_err();
        }
        assert_eq!(
            (defaults.timeout, defaults.key),
            (Some(Duration::from_secs(3)), None)
        );
    }
}
