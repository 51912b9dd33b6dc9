//! A site's own scheme of names.

use std::str::FromStr;
use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};

use super::{Name, NameForm, RAIL, is_host};
use crate::Text;

/// A search needs memory for each group in each state of the compiled expression.
const MAX_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_GROUPS: usize = 64;

/// A regular expression that finds the `host`, and optionally the `rail`, in an adapter's name.
///
/// A port whose whole name it matches is renamed to `HOST rail RAIL`, which [`Name`] reads. So the
/// journal, hooks and every other reader agree on the host without knowing the pattern.
///
/// ```
/// let pattern: ibwatch_client::NamePattern = r"(?<rail>[a-h])@(?<host>\w+)".parse()?;
/// assert_eq!(pattern.rename("b@gpu017").unwrap(), "gpu017 rail b");
/// assert_eq!(pattern.rename("login1 mlx5_0"), None);
/// # Ok::<(), ibwatch_client::NamePatternError>(())
/// ```
#[derive(Clone, Debug)]
pub struct NamePattern(Arc<Regex>);

/// Why some text is no [`NamePattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad name pattern: {0}")]
pub struct NamePatternError(String);

impl NamePattern {
    /// The new name of an adapter; `None` if the pattern finds no host in `name`.
    pub fn rename(&self, name: &str) -> Option<Text> {
        if let Name::AggregationNode
        | Name::Host {
            form: NameForm::Explicit,
            ..
        } = Name::parse(name)
        {
            return None;
        }
        let groups = self.0.captures(name.trim())?;
        let host = groups.name("host").filter(|host| is_host(host.as_str()))?;
        let rail = groups.name("rail").map_or("", |rail| rail.as_str().trim());
        let renamed = format!("{} {RAIL} {}", host.as_str(), rail.replace(' ', "-"));
        Some(renamed.trim_end().into())
    }
}

impl FromStr for NamePattern {
    type Err = NamePatternError;

    fn from_str(text: &str) -> Result<Self, NamePatternError> {
        fn compile(text: &str) -> Result<Regex, NamePatternError> {
            let regex = RegexBuilder::new(text)
                .size_limit(MAX_COMPILED_BYTES)
                .build();
            regex.map_err(|error| NamePatternError(error.to_string()))
        }

        let too_large = || {
            let rule = format!("it has at most {MAX_BYTES} bytes and {MAX_GROUPS} groups");
            Err(NamePatternError(rule))
        };
        if text.len() > MAX_BYTES {
            return too_large();
        }
        let regex = compile(text)?;
        // The whole match counts as a group.
        if regex.captures_len() > MAX_GROUPS + 1 {
            return too_large();
        }
        let groups: Vec<_> = regex.capture_names().flatten().collect();
        if !groups.contains(&"host") || groups.iter().any(|name| !["host", "rail"].contains(name)) {
            let rule = "it needs a group (?<host>...), and may name only one other, (?<rail>...)";
            return Err(NamePatternError(rule.into()));
        }
        Ok(Self(compile(&format!("^(?:{text})$"))?.into()))
    }
}
