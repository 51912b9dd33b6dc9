//! The health of a fabric, kept current.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::{Diagnostic, Error, Interest, Kind, Message, Roster, SyncState, Topic, Traps};
use ibwatch_insight::{Expectations, Health};

use super::JudgedStream;
use crate::args::HealthArgs;
use crate::cause_text::gap_cause;
use crate::failure::{Failure, Result};
use crate::program::command_line;
use crate::session::Session;

/// Ports that come and go, links that change, and ports that change their rate or their name.
const TRAPS: [u16; 4] = [64, 65, 128, 144];
/// The longest that [`HealthWatch::next`] reads a stream that never pauses.
const MAX_BURST: Duration = Duration::from_millis(100);
/// How often the messages are read while only some of the host's subnets have been reported.
const SETTLING_POLL: Duration = Duration::from_millis(50);

/// Registers with any source, and keeps a roster of the whole fabric to judge.
///
/// A source that is lost, such as a daemon that restarts, is a gap: it is connected to again, and
/// meanwhile the watch [is not synced](Self::is_synced).
#[derive(Debug)]
pub struct HealthWatch {
    session: Session,
    stream: JudgedStream,
    expectations: Expectations,
    has_own_expectations: bool,
    /// Whether every subnet has been reported in full, once.
    has_settled: bool,
}

impl HealthWatch {
    /// Reads the files of `args`, and registers. It does not wait for the source.
    pub fn start(session: Session, args: &HealthArgs) -> Result<Self> {
        let interest = args.apply(Self::interest(), false);
        Ok(Self::register(session, interest, args, args.load()?)?)
    }

    /// The subscriptions that keep the health current.
    pub(super) fn interest() -> Interest {
        Interest::traps(Traps::from_topics(TRAPS.map(Topic::Trap)).expect("four traps fit"))
    }

    /// `expectations` are those of `args`.
    pub(super) fn register(
        session: Session,
        interest: Interest,
        args: &HealthArgs,
        expectations: Expectations,
    ) -> Result<Self, Error> {
        session.register_relay(interest)?;
        let for_insight = (!session.source_judges()).then(|| expectations.clone());
        Ok(Self {
            session,
            stream: JudgedStream::new(for_insight, Some(Roster::for_relay())),
            expectations,
            has_own_expectations: args.has_expectations(),
            has_settled: false,
        })
    }

    /// Waits for at most `timeout`, or for ever, until something happens, and takes all that has.
    /// Returns whether [`health`](Self::health) or [`is_synced`](Self::is_synced) may have changed.
    ///
    /// The source's warnings go to standard error. It fails only once the watcher has stopped for
    /// good, as with [`Error::Closed`] after a signal.
    pub fn next(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        self.next_with(timeout, &mut |warning| Failure::from(warning).warn())
    }

    /// Like [`next`](Self::next), and gives the source's warnings to `warn`.
    pub fn next_with(
        &mut self,
        timeout: Option<Duration>,
        warn: &mut dyn FnMut(&Diagnostic),
    ) -> Result<bool, Error> {
        let start = Instant::now();
        loop {
            let mut left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            let is_last = left == Some(Duration::ZERO);
            // No message says that the last of several subnets has been reported.
            let is_settling = !self.has_settled && self.has_only_synced_views();
            let mut is_settled = false;
            if is_settling {
                let poll = left.unwrap_or(SETTLING_POLL).min(SETTLING_POLL);
                is_settled = self.session.wait_synced(poll).is_ok();
                left = Some(Duration::ZERO);
            }
            let (has_changed, is_drained) = self.take_burst(left, warn)?;
            let settles = is_settled && is_drained;
            self.has_settled |= settles;
            if has_changed || settles || is_last {
                return Ok(has_changed || settles);
            }
        }
    }

    /// Returns whether any event matters, and whether the queue was emptied.
    fn take_burst(
        &mut self,
        mut timeout: Option<Duration>,
        warn: &mut dyn FnMut(&Diagnostic),
    ) -> Result<(bool, bool), Error> {
        let (mut has_changed, mut first_at) = (false, None);
        while let Some(message) = self
            .stream
            .wait(&self.session, timeout, &can_change_health)?
        {
            match message {
                Message::Event(_) => has_changed = true,
                Message::Diagnostic(diagnostic) => {
                    warn(&diagnostic);
                    // It may say why the watch is not synced.
                    has_changed = true;
                }
                _ => {}
            }
            if first_at.get_or_insert_with(Instant::now).elapsed() >= MAX_BURST {
                return Ok((has_changed, false));
            }
            timeout = Some(Duration::ZERO);
        }
        Ok((has_changed, true))
    }

    /// For an event loop that polls the [descriptor](AsFd): when to call [`next`](Self::next) even
    /// if that is not readable.
    pub fn due_at(&self) -> Option<Instant> {
        match !self.has_settled && self.has_only_synced_views() {
            true => Some(Instant::now() + SETTLING_POLL / 10),
            false => self.stream.due_at(),
        }
    }

    /// Whether the roster agrees with the SA, on every subnet. Act on nothing while it does not.
    pub fn is_synced(&self) -> bool {
        self.has_settled && self.has_only_synced_views()
    }

    fn has_only_synced_views(&self) -> bool {
        let roster = self.roster();
        roster.origins().next().is_some() && !roster.has_gap()
    }

    /// The judgement of the roster as it is now. It takes time in proportion to the fabric's size.
    pub fn health(&self) -> Health {
        let (roster, now) = (self.roster(), SystemTime::now());
        let source_judges = self.session.source_judges_health() == Some(true);
        match (source_judges, self.has_own_expectations) {
            (true, false) => Health::of(roster, now),
            (true, true) => Health::refine(roster, &self.expectations, now),
            (false, _) => Health::judge(roster, &self.expectations, now),
        }
    }

    /// The fabric as [`next`](Self::next) has left it.
    pub fn roster(&self) -> &Roster {
        self.stream.roster().expect("it was given one at the start")
    }

    /// The watcher, and where its events come from.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// What best explains why it is not synced.
    pub fn why_unsynced(&self) -> Failure {
        if let Some(stall) = self.session.status().ok().and_then(|it| it.into_stall()) {
            return (&stall).into();
        }
        let mut views = self.roster().views();
        let cause = views.find_map(|(_, view)| match view.sync_state() {
            SyncState::Gap(gap) => match &gap.kind {
                Kind::Gap { cause, .. } => Some(gap_cause(cause)),
                _ => None,
            },
            _ => None,
        });
        Failure::cannot_tell(cause.unwrap_or("the fabric has not been read in time")).hint(format!(
            "allow longer with --timeout, or look for the cause with {}",
            command_line("doctor")
        ))
    }
}

/// Readable while the source has messages for [`next`](HealthWatch::next).
impl AsFd for HealthWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.session.as_fd()
    }
}

/// A relay sends the events of all its traps, and these are the common ones that say nothing of health.
fn can_change_health(kind: &Kind) -> bool {
    !matches!(
        kind,
        Kind::GroupCreated(_)
            | Kind::GroupDeleted(_)
            | Kind::LinkChanged { .. }
            | Kind::CapabilitiesChanged { .. }
            | Kind::Notice { .. }
            | Kind::BadPkey(_)
            | Kind::BadQkey(_)
    )
}
