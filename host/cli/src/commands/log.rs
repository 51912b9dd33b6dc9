//! `ibwatch log`: what happened, from the daemon's journal.

use std::thread;
use std::time::{Duration, SystemTime};

use ibwatch_client::Event;
use ibwatch_daemon::{History, Query};
use ibwatch_lite::args::{KindArgs, TargetArgs};
use ibwatch_lite::describe::print_event;
use ibwatch_lite::failure::{Exit, Failure, note};
use ibwatch_lite::output::Output;
use ibwatch_lite::shutdown::{Purpose, Shutdown};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::args::PeriodArgs;
use crate::error::Result;
use crate::journal::JournalArgs;
use crate::review::note_behind;

/// How often `--follow` reads the journal. `watch` has a lower latency.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    kinds: KindArgs,
    /// Continue with new events until stopped
    #[arg(short, long)]
    follow: bool,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    journal: JournalArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    Shutdown::install(Purpose::Stream)?;
    let now = ZonedDateTime::now();
    let (since, until) = args.period.load(&now)?;
    let query = Query {
        since,
        until,
        targets: args.targets.load()?,
        kinds: args.kinds.kinds,
    };
    let journal = args.journal.load()?;
    let mut history = journal.history()?;
    let mut printer = Printer {
        out: Output::new(),
        zone: now.time_zone(),
        query: &query,
        json: args.json,
        seq: 0,
        is_behind: false,
    };

    if let Some(oldest) = history
        .trimmed_before()?
        .filter(|oldest| since < Some(*oldest))
    {
        note(format_args!(
            "the journal no longer holds events from before {}",
            printer.local(oldest)
        ));
    }
    for target in history.unmatched(&query.targets)? {
        Failure::cannot_tell(format!("no port in the journal matches '{target}'")).warn();
    }
    if let Some(since) = since {
        history
            .gaps_open_at(since)?
            .iter()
            .try_for_each(|gap| printer.print(gap))?;
    }
    let mut was_watched = true;
    loop {
        let is_over = !args.follow || until.is_some_and(|until| until < SystemTime::now());
        let outcome = printer.print_new(&history);
        printer.out.flush()?;
        let unwatched = match outcome {
            // The daemon behind the socket has stopped. Its successor continues the same journal.
            Err(error) if error.is_no_daemon() && !is_over => {
                history = journal.reconnect().unwrap_or(history);
                Some(SystemTime::now())
            }
            outcome => outcome?,
        };
        if let Some(last) =
            unwatched.filter(|last| was_watched && until.is_none_or(|until| *last < until))
        {
            note(format_args!(
                "no daemon is running, and nothing is known of the time since {}",
                printer.local(last)
            ));
        }
        was_watched = unwatched.is_none();
        if is_over {
            return Ok(Exit::Success);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

struct Printer<'a> {
    out: Output,
    zone: &'a TimeZone,
    query: &'a Query,
    json: bool,
    /// The sequence number up to which the journal has been read.
    seq: u64,
    is_behind: bool,
}

impl Printer<'_> {
    /// Prints the events that have been stored since the last call. If no daemon is running,
    /// returns the time when one last was.
    fn print_new(&mut self, history: &History) -> Result<Option<SystemTime>> {
        self.seq = history.read(self.query, self.seq, |event| {
            self.seq = event.seq;
            self.print(&event)
        })?;
        let until = self.query.until;
        let behind = history.behind()?;
        let behind = behind.filter(|behind| until.is_none_or(|until| behind.since < until));
        if let Some(behind) = behind.filter(|_| !self.is_behind) {
            self.out.flush()?;
            note_behind(behind, &self.local(behind.since));
        }
        self.is_behind = behind.is_some();
        Ok(history.unwatched_since()?)
    }

    fn print(&mut self, event: &Event) -> Result<()> {
        if !self.query.wants(event) {
            Ok(KindArgs::note_left_out(&mut self.out, self.zone, event)?)
        } else if self.json {
            Ok(self.out.json(event)?)
        } else {
            Ok(print_event(&mut self.out, self.zone, event)?)
        }
    }

    fn local(&self, time: SystemTime) -> String {
        let time = self
            .zone
            .to_datetime(Timestamp::try_from(time).unwrap_or_default());
        time.strftime("%F %T").to_string()
    }
}
