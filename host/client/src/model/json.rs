//! How values of other crates are written in JSON. Fields use it as `#[serde(with = "json")]`.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use sa_core::event::{ErrorCounter, ErrorCounts};
use sa_core::id::{Gid, Guid, Lid, Pkey};
use sa_core::rate::{Rate, Speed, Width};
use sa_core::wire::Status;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// A value with a JSON form.
pub(crate) trait Field: Sized {
    type Json: Serialize + DeserializeOwned;

    fn to_json(&self) -> Self::Json;
    fn from_json(json: Self::Json) -> Result<Self, String>;
}

pub(crate) fn serialize<T: Field, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    value.to_json().serialize(to)
}

pub(crate) fn deserialize<'de, T: Field, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::from_json(T::Json::deserialize(from)?).map_err(D::Error::custom)
}

/// Whether a flag can be left out.
pub(crate) fn is_false(flag: &bool) -> bool {
    !flag
}

impl<T: Field> Field for Option<T> {
    type Json = Option<T::Json>;

    fn to_json(&self) -> Self::Json {
        self.as_ref().map(T::to_json)
    }

    fn from_json(json: Self::Json) -> Result<Self, String> {
        json.map(T::from_json).transpose()
    }
}

impl<T: Field> Field for Vec<T> {
    type Json = Vec<T::Json>;

    fn to_json(&self) -> Self::Json {
        self.iter().map(T::to_json).collect()
    }

    fn from_json(json: Self::Json) -> Result<Self, String> {
        json.into_iter().map(T::from_json).collect()
    }
}

/// Declares each type's form: its JSON type, then how it is written and read.
macro_rules! fields {
    ($($type:ty => $json:ty, $write:expr, $read:expr;)+) => {$(
        impl Field for $type {
            type Json = $json;

            fn to_json(&self) -> $json {
                let write: fn(&Self) -> $json = $write;
                write(self)
            }

            fn from_json(json: $json) -> Result<Self, String> {
                let read: fn($json) -> Result<Self, String> = $read;
                read(json)
            }
        }
    )+};
}

// A notice may hold a zero where a person may not type one, so these do not use `FromStr`.
fields! {
    Gid => String, Gid::to_string, |text| text.parse().map_err(message);
    Guid => String, Guid::to_string, |text| hex(&text).map(Guid);
    Pkey => String, Pkey::to_string, |text| hex(&text).map(Pkey);
    u32 => String, |mask| format!("{mask:#010x}"), |text| hex(&text);
    Lid => u32, |lid| lid.0, |lid| Ok(Lid(lid));
    Status => u16, |status| status.0, |status| Ok(Status(status));
    Duration => f64, |span| span.as_millis() as f64 / 1e3, seconds;
    SystemTime => String, write_time, read_time;
    Vec<u8> => String, |bytes| write_bytes(bytes), |text| read_bytes(&text);
    Width => String, Width::to_string, |text| text.parse().map_err(message);
    Speed => String, Speed::to_string, |text| Ok(text.parse().unwrap_or(Speed::Newer));
    Rate => String, Rate::to_string, |text| read_rate(&text);
    ErrorCounts => Map<String, Value>, write_counts, |counts| Ok(read_counts(&counts));
}

fn read_rate(text: &str) -> Result<Rate, String> {
    let (width, speed) = text.split_at(text.find('x').map_or(0, |at| at + 1));
    let width = width.parse().map_err(message)?;
    Ok(Rate::new(width, speed.parse().unwrap_or(Speed::Newer)))
}

fn write_counts(counts: &ErrorCounts) -> Map<String, Value> {
    let mut fields = Map::new();
    for (counter, count) in counts.nonzero() {
        fields.insert(counter.name().into(), count.into());
    }
    fields
}

/// A counter that this version does not know is left out.
fn read_counts(fields: &Map<String, Value>) -> ErrorCounts {
    let mut counts = ErrorCounts::default();
    for &counter in ErrorCounter::ALL {
        let count = fields.get(counter.name()).and_then(Value::as_u64);
        counts[counter] = count.unwrap_or(0);
    }
    counts
}

fn message(error: impl ToString) -> String {
    error.to_string()
}

pub(crate) fn hex<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    text.strip_prefix("0x")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok()?.try_into().ok())
        .ok_or_else(|| format!("expected 0x and up to {} hex digits", 2 * size_of::<T>()))
}

fn seconds(seconds: f64) -> Result<Duration, String> {
    Duration::try_from_secs_f64(seconds).map_err(message)
}

fn write_time(time: &SystemTime) -> String {
    let time = jiff::Timestamp::try_from(*time).unwrap_or_default();
    format!("{time:.6}")
}

fn read_time(text: String) -> Result<SystemTime, String> {
    let time: jiff::Timestamp = text.parse().map_err(message)?;
    time.try_into().map_err(message)
}

fn write_bytes(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{byte:02x}");
        text
    })
}

fn read_bytes(text: &str) -> Result<Vec<u8>, String> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok())
        .collect::<Option<_>>()
        .ok_or_else(|| "expected pairs of hex digits".into())
}
