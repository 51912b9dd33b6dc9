//! The options of the commands that read the journal, or change the daemon's state.

use std::path::PathBuf;
use std::time::SystemTime;

use ibwatch_lite::args::TargetArgs;
use ibwatch_lite::failure::{Failure, Result};
use jiff::{Timestamp, ZonedDateTime};

use crate::journal::{Journal, JournalArgs};
use crate::time::parse_time;

/// Which part of the journal to summarise, and how to print it.
#[derive(Debug, clap::Args)]
pub(crate) struct ReviewArgs {
    #[command(flatten)]
    pub(crate) targets: TargetArgs,
    #[command(flatten)]
    pub(crate) period: PeriodArgs,
    /// Print one JSON object to a line
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) journal: JournalArgs,
}

#[derive(Debug, clap::Args)]
pub(crate) struct ChangeArgs {
    #[command(flatten)]
    pub(crate) targets: TargetArgs,
    #[command(flatten)]
    journal: JournalArgs,
    /// The same as --from unix:PATH
    #[arg(long, value_name = "PATH", conflicts_with = "from")]
    socket: Option<PathBuf>,
    /// Print one JSON object to a line
    #[arg(long)]
    pub(crate) json: bool,
}

impl ChangeArgs {
    pub(crate) fn journal(&self) -> Result<Journal> {
        match &self.socket {
            Some(path) => Ok(Journal::Socket(path.clone())),
            None => self.journal.load(),
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct PeriodArgs {
    /// From this time: 2h, 22:00, yesterday, "yesterday 22:00", 2026-12-24 or RFC 3339
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to this time, written in the same ways
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
}

type Period = (Option<SystemTime>, Option<SystemTime>);

impl PeriodArgs {
    pub(crate) fn load(&self, now: &ZonedDateTime) -> Result<Period> {
        let read = |text: &Option<String>, not_before| {
            let parse = |text: &str| {
                parse_time(text, now, not_before).ok_or_else(|| {
                    Failure::bad_input(format!("cannot read the time '{text}'")).hint(
                        "write it like 2h, 22:00, yesterday, \"2026-12-24 22:00\" or 2026-12-24T22:00:00Z",
                    )
                })
            };
            text.as_deref().map(parse).transpose()
        };
        let since = read(&self.since, None)?;
        let until = read(&self.until, since)?;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(Failure::bad_input(format!(
                "--since ({since:.0}) is later than --until ({until:.0})"
            )));
        }
        // No event is older than 1970.
        let system = |time: Timestamp| time.max(Timestamp::UNIX_EPOCH).try_into().ok();
        Ok((since.and_then(system), until.and_then(system)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The period, in UTC, as read at 05:00 on 25 December in a zone two hours ahead.
    fn period(since: &str, until: &str) -> Result<[String; 2]> {
        let now = "2026-12-25T05:00+02[+02]".parse().unwrap();
        let (since, until) = (Some(since.into()), Some(until.into()));
        let (since, until) = PeriodArgs { since, until }.load(&now)?;
        let utc = |time: Option<SystemTime>| {
            Timestamp::try_from(time.unwrap())
                .unwrap()
                .strftime("%d %T")
                .to_string()
        };
        Ok([utc(since), utc(until)])
    }

    #[test]
    fn every_form_of_time_is_read_in_the_local_zone() {
        for (text, utc) in [
            ("2h", "25 01:00:00"),
            ("-90m", "25 01:30:00"),
            ("2 days ago", "23 03:00:00"),
            ("22:00", "24 20:00:00"),
            ("4:30:15", "25 02:30:15"),
            ("Yesterday", "23 22:00:00"),
            ("yesterday 22:00", "24 20:00:00"),
            ("today", "24 22:00:00"),
            ("2026-12-20", "19 22:00:00"),
            ("2026-12-20 08:15", "20 06:15:00"),
            ("2026-12-20 8:15", "20 06:15:00"),
            ("2026-12-20T08:15:00Z", "20 08:15:00"),
            ("2026-12-20 08:15:00.5-01:00", "20 09:15:00"),
            ("@86400", "02 00:00:00"),
        ] {
            assert_eq!(period(text, "now").unwrap(), [utc, "25 03:00:00"], "{text}");
        }
    }

    #[test]
    fn last_night_may_end_later_this_morning() {
        assert_eq!(
            period("22:00", "06:00").unwrap(),
            ["24 20:00:00", "25 04:00:00"]
        );
        assert_eq!(
            period("22:00", "23:00").unwrap(),
            ["24 20:00:00", "24 21:00:00"]
        );
    }

    #[test]
    fn an_ambiguous_time_or_a_backward_period_is_refused() {
        for text in [
            "",
            "2200",
            "25:00",
            "12/11/2026",
            "soon",
            "today noon",
            "2026-02-30",
        ] {
            assert!(
                period(text, "now")
                    .unwrap_err()
                    .message
                    .contains("cannot read"),
                "{text}"
            );
        }
        assert!(
            period("1h", "2h")
                .unwrap_err()
                .message
                .contains("later than")
        );
    }
}
