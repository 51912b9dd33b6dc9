//! `--event`, which `watch` and `log` share.

use ibwatch_client::{Event, Kind};
use jiff::tz::TimeZone;

use super::event_name;
use crate::describe::{describe, local_time};
use crate::failure::{Result, note};
use crate::output::Output;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct KindArgs {
    /// Only events of these kinds, such as port_down
    #[arg(long = "event", value_name = "KIND[,KIND...]", value_delimiter = ',', value_parser = event_name)]
    pub kinds: Vec<String>,
}

impl KindArgs {
    /// Whether the option names this kind.
    pub(crate) fn lists(&self, kind: &str) -> bool {
        self.kinds.iter().any(|listed| listed == kind)
    }

    /// Whether the option is given, and does not name this event's kind.
    pub(crate) fn leaves_out(&self, event: &Event) -> bool {
        !self.kinds.is_empty() && !self.lists(event.kind.name())
    }

    /// Call it for an event that is left out. One that says when events are missing is noted on
    /// standard error, so that silence is not mistaken for a healthy fabric.
    pub fn note_left_out(out: &mut Output, zone: &TimeZone, event: &Event) -> Result<()> {
        if let Kind::Gap { .. } | Kind::Synced { .. } | Kind::Lost { .. } | Kind::NotStored { .. } =
            event.kind
        {
            out.flush()?;
            let (time, origin) = (local_time(zone, event.time), &event.origin);
            let (kind, (_, facts)) = (event.kind.name(), describe(&event.kind));
            note(format_args!("{time} {origin} {kind}: {facts}"));
        }
        Ok(())
    }
}
