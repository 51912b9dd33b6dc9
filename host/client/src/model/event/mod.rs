//! The events that a watcher reports, and its JSON form.

mod cable;
mod construct;
mod convert;
mod detail;
mod errors;
mod host;
mod incident;
mod kind;
mod problem;
mod rate;
mod subject;

use std::fmt;
use std::time::SystemTime;

use sa_core::wire::Notice;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

pub use cable::{Cable, ClearedCause, Evidence, Suspect};
pub use detail::{
    FoundBy, GapCause, GroupChange, KeyViolation, LinkFault, LocalChange, PortChange, UnknownCause,
};
pub use errors::{CableCounters, CableEnd, CableErrors, ErrorCounter, ErrorCounts};
pub use host::HostChange;
#[doc(hidden)]
pub use incident::IncidentSubject;
pub use incident::{Incident, IncidentKind, IncidentState};
pub use kind::Kind;
pub use problem::{MissingPort, Mute, Problem, ProblemKind};
pub use rate::{Basis, Rate, RateChange, RateError, Rates, Speed, Width};

use crate::compact::CollectTree;
use crate::{Bookmark, Text, json};

/// One event. Its JSON is a line of `ibwatch watch --json`.
///
/// Reading JSON keeps the kinds and fields that a newer version wrote, so they can be passed on.
///
/// ```
/// use ibwatch_client::{Event, Kind};
///
/// let line = r#"{"v":1,"seq":7,"time":"2026-12-25T04:00:00.123456Z","device":"mlx5_0","port":1,"event":"lost","count":3}"#;
/// let event: Event = serde_json::from_str(line)?;
/// assert!(matches!(event.kind, Kind::Lost { count: 3, .. }));
/// assert_eq!(serde_json::to_string(&event)?, line);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The version of the JSON form.
    pub v: u32,
    /// Its place in the stream, from 1.
    pub seq: u64,
    /// When the watcher learnt of it.
    #[serde(with = "json")]
    pub time: SystemTime,
    /// The local port that learnt of it.
    #[serde(flatten)]
    pub origin: Origin,
    /// Whether the fabric is a simulated one.
    #[serde(skip_serializing_if = "json::is_false")]
    pub simulated: bool,
    /// What happened.
    #[serde(flatten, serialize_with = "write_kind")]
    pub kind: Kind,
    /// Whether it is about a target that was muted at the time.
    #[serde(skip_serializing_if = "json::is_false")]
    pub muted: bool,
    /// Its `seq` in the stream of the daemon that passed it on, to [resume](crate::Options::after) from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal_seq: Option<u64>,
    /// The fields of its JSON that this version does not know, with their text escaped.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
    /// The notice that brought it, as it arrived but for keys and padding. Not in JSON.
    #[serde(skip)]
    pub notice: Option<Box<Notice>>,
    /// The context of each registration that has one and matches, oldest first. Not in JSON.
    #[serde(skip)]
    pub contexts: Vec<u64>,
    /// From a DPU agent, the place to [resume](crate::Options::bookmark) from. Not in JSON.
    #[serde(skip)]
    pub bookmark: Option<Bookmark>,
}

impl Event {
    /// The version of the JSON form that this library writes.
    pub const VERSION: u32 = 1;

    /// An event that happens now, and has no place in a stream yet.
    pub fn new(origin: Origin, kind: Kind) -> Self {
        Self {
            v: Self::VERSION,
            seq: 0,
            time: SystemTime::now(),
            origin,
            simulated: false,
            kind,
            muted: false,
            journal_seq: None,
            extra: Map::new(),
            notice: None,
            contexts: Vec::new(),
            bookmark: None,
        }
    }
}

/// A port of the watching host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The device, such as `mlx5_0`.
    pub device: Text,
    /// The port's number on the device, from 1.
    pub port: u8,
}

impl Origin {
    /// `origin`, or else that of an event from a daemon which has no watching port yet.
    #[doc(hidden)]
    pub fn or_daemon(origin: Option<&Self>) -> Self {
        origin.cloned().unwrap_or_else(|| Self {
            device: "daemon".into(),
            port: 0,
        })
    }

    /// The name under which this port's view is kept once the port is on another subnet.
    pub(crate) fn former(&self) -> Self {
        Self {
            device: format!("{} (former)", self.device).as_str().into(),
            port: self.port,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.port)
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Envelope {
            v: u32,
            seq: u64,
            #[serde(with = "json")]
            time: SystemTime,
            device: Text,
            port: u8,
            #[serde(default)]
            simulated: bool,
            #[serde(default)]
            muted: bool,
            journal_seq: Option<u64>,
            #[serde(flatten)]
            body: Map<String, Value>,
        }

        let envelope = Envelope::deserialize(deserializer)?;
        let (kind, extra) = split(envelope.body).map_err(D::Error::custom)?;
        let origin = Origin {
            device: envelope.device,
            port: envelope.port,
        };
        Ok(Self {
            v: envelope.v,
            seq: envelope.seq,
            time: envelope.time,
            simulated: envelope.simulated,
            muted: envelope.muted,
            journal_seq: envelope.journal_seq,
            extra,
            ..Self::new(origin, kind)
        })
    }
}

fn write_kind<S: Serializer>(kind: &Kind, to: S) -> Result<S::Ok, S::Error> {
    match kind {
        Kind::Other { event } => to.collect_map([("event", event)]),
        known => known.serialize(to),
    }
}

/// Divides an event's own fields into its kind and those that the kind has no place for.
fn split(body: Map<String, Value>) -> serde_json::Result<(Kind, Map<String, Value>)> {
    let kind = match body.get("event").and_then(Value::as_str) {
        Some(name) if !Kind::NAMES.contains(&name) => Kind::Other { event: name.into() },
        _ => Kind::deserialize(&body)?,
    };
    let known = write_kind(&kind, serde_json::value::Serializer)?;
    let rest = body.into_iter().filter(|(key, _)| known.get(key).is_none());
    Ok((kind, escape_fields(rest)))
}

fn escape_fields(fields: impl IntoIterator<Item = (String, Value)>) -> Map<String, Value> {
    fn text(text: &str) -> String {
        Text::from(text).to_string()
    }
    fn value(unescaped: Value) -> Value {
        match unescaped {
            Value::String(string) => text(&string).into(),
            Value::Array(items) => items.into_iter().map(value).collect(),
            Value::Object(fields) => escape_fields(fields).into(),
            plain => plain,
        }
    }
    fields
        .into_iter()
        .map(|(k, v)| (text(&k), value(v)))
        .collect_tree()
}
