//! The values of options.

use std::ffi::OsStr;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use ibwatch_client::{Kind, SaAddress, SmKey, Target, Topic};
use sa_core::limits::{MAX_PROBE_FLOOR, MIN_HEARTBEAT, PROBE_FLOOR};

use super::duration;

/// A period of at least a second, which limits how often the SA must send a whole table.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|span| span.as_secs() >= 1)
        .ok_or("the period is at least 1s")
}

/// The time between two heartbeats.
pub fn interval(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|interval| *interval >= MIN_HEARTBEAT)
        .ok_or_else(|| format!("the interval is at least {MIN_HEARTBEAT:?}"))
}

/// The shortest time that a port is given to answer a probe.
pub fn probe_floor(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|floor| (PROBE_FLOOR..=MAX_PROBE_FLOOR).contains(floor))
        .ok_or_else(|| format!("the floor is from {PROBE_FLOOR:?} to {MAX_PROBE_FLOOR:?}"))
}

pub fn topic(text: &str) -> Result<Topic, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = match text.strip_prefix("0x") {
        _ if text == "all" => return Ok(Topic::AllTraps),
        Some(hex) => u16::from_str_radix(hex, 16),
        None => text.parse(),
    };
    number
        .map(Topic::Trap)
        .or(Err("a trap is a number up to 65535, or `all`"))
}

/// The name of a kind of event. A mistyped one would silently match nothing.
pub fn event_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase().replace('-', "_");
    let kinds = Kind::streamed_names();
    match kinds.contains(&name.as_str()) {
        true => Ok(name),
        false => Err(format!("the kinds of event are {}", kinds.join(", "))),
    }
}

/// `HOST:PORT`, or `:PORT` for every IPv4 address, as in Prometheus's exporters.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let addresses = format!("{host}{text}").to_socket_addrs().ok();
    addresses
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6))
        .ok_or("an address is written like 127.0.0.1:9765, [::]:9765 or :9765")
}

pub(super) fn sa_address(text: &str) -> Result<SaAddress, &'static str> {
    match text.parse() {
        Ok(Target::Gid(gid)) => Ok(SaAddress::Gid(gid)),
        Ok(Target::Lid(lid)) => Ok(SaAddress::Lid(lid)),
        _ => Err("the SA's address is a port's GID, or lid:N"),
    }
}

/// Reads a key. clap's own parsers would quote a mistyped one in their error.
#[derive(Clone)]
pub(super) struct KeyParser;

impl TypedValueParser for KeyParser {
    type Value = SmKey;

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<SmKey, clap::Error> {
        value.to_string_lossy().trim().parse().map_err(|error| {
            let message = format!("invalid value for '--smkey <KEY>': {error}\n");
            clap::Error::raw(ErrorKind::ValueValidation, message).with_cmd(command)
        })
    }
}
