//! The values of the configuration. Each is checked as it is read, so that an error has its line.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use ibwatch_client::Topic;
use ibwatch_lite::args::{FabricKind, duration, event_name, interval, period, topic};
use ibwatch_lite::files::TargetList;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::ListenAddress;

/// Declares types that are made from a string, or from a number as it would be typed.
macro_rules! textual {
    ($($(#[$doc:meta])* $name:ident($type:ty) = $parse:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub(crate) struct $name(pub(crate) $type);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                parse(from, $parse).map(Self)
            }
        }
    )+};
}

textual! {
    Span(Duration) = duration;
    /// A second at least.
    Period(Duration) = period;
    Age(Duration) = age;
    Interval(Duration) = interval;
    ProbeFloor(Duration) = ibwatch_lite::args::probe_floor;
    Address(ListenAddress) = str::parse;
    Kind(FabricKind) = |text| FabricKind::from_str(text, true).or(Err("it is ib or opa"));
    Size(u64) = size;
    /// A name or a number.
    Group(String) = group;
    HookName(String) = hook_name;
    EventName(String) = hook_event;
}

impl Group {
    pub(super) fn resolve(&self) -> Result<u32, String> {
        let named = nix::unistd::Group::from_name(&self.0).ok().flatten();
        named
            .map(|group| group.gid.as_raw())
            .or(self.0.parse().ok())
            .ok_or_else(|| format!("this host has no such group as '{}'", self.0))
    }
}

fn parse<'de, D: Deserializer<'de>, T, E: Display>(
    from: D,
    read: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    let text = text_of(Value::deserialize(from)?).map_err(D::Error::custom)?;
    read(text.trim()).map_err(|error| D::Error::custom(format!("bad value '{text}': {error}")))
}

/// A string, or a number as it would be typed.
pub(super) fn text_of(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        other => Err(format!("expected a string, found {}", other.type_str())),
    }
}

/// Any type that implements `FromStr`.
#[derive(Debug)]
pub(crate) struct Parsed<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?
            .trim()
            .parse()
            .map(Self)
            .map_err(D::Error::custom)
    }
}

#[derive(Debug)]
pub(crate) struct Bounded<const MIN: usize, const MAX: usize>(pub(crate) usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Bounded<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse(from, |text| {
            let number = text
                .parse()
                .ok()
                .filter(|number| (MIN..=MAX).contains(number));
            number
                .map(Self)
                .ok_or(format!("it is a whole number from {MIN} to {MAX}"))
        })
    }
}

/// A list of traps, or one string of them as `--trap` takes it.
#[derive(Debug, Default)]
pub(crate) struct Traps(pub(crate) Vec<Topic>);

impl<'de> Deserialize<'de> for Traps {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::Array(list) => list.into_iter().map(|trap| parse(trap, topic)).collect(),
            text => parse(text, |text| text.split(',').map(topic).collect()),
        }
        .map(Self)
        .map_err(|error| D::Error::custom(error.message()))
    }
}

/// A list of targets. It is expanded only once those of the whole file have been counted.
#[derive(Debug, Default)]
pub(crate) struct Targets(pub(crate) TargetList);

impl<'de> Deserialize<'de> for Targets {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut targets = TargetList::default();
        for text in Vec::<String>::deserialize(from)? {
            targets.add(text.trim()).map_err(D::Error::custom)?;
        }
        Ok(Self(targets))
    }
}

/// Permissions. They must be quoted, as TOML would read 440 as a decimal number.
#[derive(Debug)]
pub(crate) struct Mode(pub(crate) u32);

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let mode = value
            .as_str()
            .and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
        mode.filter(|mode| *mode <= 0o777)
            .map(Self)
            .ok_or_else(|| D::Error::custom("a mode is octal digits in quotes, like \"0660\""))
    }
}

/// A program and its arguments.
#[derive(Debug)]
pub(crate) struct Command(pub(crate) String, pub(crate) Vec<String>);

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let words: Option<Vec<String>> = match Value::deserialize(from)? {
            Value::String(program) if !program.contains(char::is_whitespace) => Some(vec![program]),
            list => list.try_into().ok(),
        };
        let (program, arguments) = words.as_deref().and_then(<[_]>::split_first).ok_or_else(
            || {
                D::Error::custom(
                    "no shell reads a command, so write it as a list: [\"program\", \"argument\"]",
                )
            },
        )?;
        Ok(Self(program.clone(), arguments.into()))
    }
}

/// Requires a unit: a bare 90 would be seconds, and delete the history if days were meant.
fn age(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<f64>() {
        Ok(_) => Err("an age needs its unit, as in \"90d\""),
        Err(_) => period(text),
    }
}

/// `500MB`, `1.5 GiB` or `2G`, which is binary as it is for systemd.
fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = match unit.split_at_checked(1) {
        None | Some(("b", "")) => Some(1.0),
        Some((prefix, rest @ ("" | "ib" | "b"))) => {
            let base: f64 = if rest == "b" { 1000.0 } else { 1024.0 };
            "kmgt".find(prefix).map(|power| base.powi(power as i32 + 1))
        }
        Some(_) => None,
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(factor)
        .map(|(number, factor)| (number * factor) as u64);
    bytes
        .filter(|bytes| *bytes >= 1_000_000)
        .ok_or("a size is written like 500MB or 2GiB, and is at least 1MB")
}

fn group(text: &str) -> Result<String, &'static str> {
    let is_forbidden = |letter: char| letter == ':' || letter.is_control();
    match text.is_empty() || text.starts_with('-') || text.contains(is_forbidden) {
        true => Err("a group is a name or a number"),
        false => Ok(text.into()),
    }
}

fn hook_name(text: &str) -> Result<String, &'static str> {
    match (1..=64).contains(&text.chars().count()) && !text.contains(char::is_control) {
        true => Ok(text.into()),
        false => Err("a hook's name is one line of up to 64 characters"),
    }
}

fn hook_event(text: &str) -> Result<String, String> {
    match event_name(text)? {
        name if name == "port_unknown" => {
            Err("no hook fires on unknown, which is not a death".into())
        }
        name if ibwatch_client::Kind::ROWS.contains(&name.as_str()) => {
            Err("no hook fires on a row of the roster, which is not a change".into())
        }
        name => Ok(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_decimal_only_when_they_say_so() {
        for (text, bytes) in [
            ("500MB", 500_000_000),
            ("1.5 GiB", 3 << 29),
            ("2g", 2 << 30),
            ("4000000", 4_000_000),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "500", "-1G", "1,5G", "2 pages", "G", "1é"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
