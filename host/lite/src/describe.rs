//! Events as text for an operator.

mod facts;
mod naming;

use std::fmt::Display;
use std::time::SystemTime;
use std::{env, fs};

use ibwatch_client::{Event, Kind, Origin, Peer, State};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(crate) use self::naming::Naming;
pub use crate::cause_text::error_counts;
use crate::failure::Result;
use crate::output::{Output, Tone};

/// The system's time zone. `TimeZone::system` lists every zone there is, which would delay
/// the first line, so it is the last resort.
pub fn local_zone() -> TimeZone {
    let usual = || TimeZone::tzif("local", &fs::read("/etc/localtime").ok()?).ok();
    let zone = env::var_os("TZ").is_none().then(usual).flatten();
    zone.unwrap_or_else(TimeZone::system)
}

/// A time as tables and notes show it.
pub fn local_time(zone: &TimeZone, time: SystemTime) -> String {
    let time = zone.to_datetime(Timestamp::try_from(time).unwrap_or_default());
    format!("{} {:.0}", time.date(), time.time())
}

/// Prints an event as one line of text.
pub fn print_event(out: &mut Output, zone: &TimeZone, event: &Event) -> Result<()> {
    EventLine::new(event, Naming::Full).print(out, zone)
}

/// The columns of a line about one event, or about several.
#[derive(Clone, Debug)]
pub(crate) struct EventLine {
    pub(crate) time: SystemTime,
    origin: Origin,
    simulated: bool,
    naming: Naming,
    pub(crate) tone: Tone,
    pub(crate) name: String,
    pub(crate) facts: String,
}

impl EventLine {
    pub(crate) fn new(event: &Event, naming: Naming) -> Self {
        let (tone, mut facts) = describe_with(&event.kind, naming);
        for (name, value) in &event.extra {
            facts += &format!(" {name}={value}");
        }
        if event.muted {
            facts += " (muted)";
        }
        Self {
            time: event.time,
            origin: event.origin.clone(),
            simulated: event.simulated,
            naming,
            tone,
            name: event.kind.name().into(),
            facts,
        }
    }

    /// A brief line has no date, and leaves it to the opening note to say that a fabric is simulated.
    pub(crate) fn print(&self, out: &mut Output, zone: &TimeZone) -> Result<()> {
        let time = zone.to_datetime(Timestamp::try_from(self.time).unwrap_or_default());
        let mut place = format!(
            "{:.3} {}/{}",
            time.time(),
            self.origin.device,
            self.origin.port
        );
        if self.naming == Naming::Full {
            let simulated = if self.simulated { " (simulated)" } else { "" };
            place = format!("{} {place}{simulated}", time.date());
        }
        let (place, name) = (
            out.paint(Tone::Quiet, place),
            out.paint(self.tone, &self.name),
        );
        out.line(format_args!("{place}  {name:13} {}", self.facts))
    }
}

pub fn tone_of(state: State) -> Tone {
    match state {
        State::Up => Tone::Good,
        State::Down => Tone::Bad,
        State::Unknown => Tone::Doubtful,
    }
}

/// `3 ports`, or `1 port`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// An event's severity, and its details as text.
pub fn describe(kind: &Kind) -> (Tone, String) {
    describe_with(kind, Naming::Full)
}

fn describe_with(kind: &Kind, naming: Naming) -> (Tone, String) {
    let (tone, mut facts) = facts::facts(kind, naming);
    if let Some(trap) = kind.trap() {
        facts += &format!(" (trap {trap})");
    }
    (tone, facts)
}

pub fn peer(peer: &Peer) -> String {
    Naming::Full.peer(peer)
}
