//! The keys that say what a sound fabric has.

use std::collections::BTreeMap;

use ibwatch_client::event::{ErrorCounter, Rate};
use ibwatch_insight::{ErrorThresholds, Expectations};
use ibwatch_lite::args::{HealthArgs, period};
use ibwatch_lite::describe::joined;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::ParseError;
use super::values::{Bounded, Parsed, Targets, text_of};

pub(crate) type Rails = Bounded<1, { HealthArgs::MAX_RAILS as usize }>;

/// The most `[[expect]]` tables. Each is matched with every port.
const MAX_TABLES: usize = 256;

/// One `[[expect]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectTable {
    pub(super) hosts: Targets,
    #[serde(alias = "expect_rails")]
    rails: Option<Rails>,
    #[serde(alias = "expect_rate")]
    rate: Option<Parsed<Rate>>,
}

/// `[errors]`: `window`, and a limit under the name of each counter.
pub(super) type ErrorsTable = BTreeMap<Spanned<String>, Value>;

/// What the file expects of listed hosts, and of every cable's errors.
pub(super) fn expectations(
    tables: Vec<Spanned<ExpectTable>>,
    errors: ErrorsTable,
) -> Result<Expectations, ParseError> {
    let mut expectations = Expectations::default();
    for (earlier, table) in tables.into_iter().enumerate() {
        let (at, table) = (table.span().start, table.into_inner());
        let hosts = table.hosts.0.expand();
        let hosts = hosts.map_err(|failure| (at, failure.to_string()))?;
        let mistake = if earlier == MAX_TABLES {
            format!("too many [[expect]] tables: the limit is {MAX_TABLES}")
        } else if hosts.is_empty() {
            "`hosts` is empty; for every host, use expect_rails or expect_rate in [fabric]".into()
        } else if table.rails.is_none() && table.rate.is_none() {
            "[[expect]] needs `rails`, `rate` or both".into()
        } else {
            let rails = table.rails.map(|rails| (hosts.clone(), rails.0 as u32));
            expectations.rails.extend(rails);
            let rate = table.rate.map(|rate| (hosts, rate.0));
            expectations.rate.extend(rate);
            continue;
        };
        return Err((at, mistake));
    }
    for (key, value) in errors {
        let set = text_of(value)
            .and_then(|text| set_threshold(&mut expectations.errors, key.get_ref(), text.trim()));
        set.map_err(|message| (key.span().start, message))?;
    }
    Ok(expectations)
}

/// Sets the window, or the limit of the counter named `key`.
pub(crate) fn set_threshold(
    thresholds: &mut ErrorThresholds,
    key: &str,
    value: &str,
) -> Result<(), String> {
    let bad_value = |cause| format!("bad value '{value}': {cause}");
    if key.eq_ignore_ascii_case("window") {
        thresholds.window = period(value).map_err(bad_value)?;
        return Ok(());
    }
    let mut counters = ErrorCounter::ALL.iter().copied();
    let names = || joined(ErrorCounter::ALL.iter().map(|it| it.name()), ", ");
    let counter = counters.find(|counter| counter.name().eq_ignore_ascii_case(key));
    let counter = counter
        .ok_or_else(|| format!("unknown key `{key}`, expected window or one of {}", names()))?;
    let limit = value.parse().or(Err("a limit is a whole number from 0"));
    thresholds.limits[counter] = limit.map_err(bad_value)?;
    Ok(())
}
