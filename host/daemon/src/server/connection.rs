//! One client's requests.

use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::socket::{
    MAX_REQUEST_BYTES, MAX_TIMEOUT, MuteAction, MuteOutcome, Refusal, Reply, Request, VERSION,
};
use ibwatch_client::{Pkey, Target};
use serde::Serialize;

use super::output::{Output, Refused, hung};
use super::quota::is_operator;
use super::rate::{Limits, Rates};
use super::request::{AnyRequest, bad_request, check_count, parse, parse_targets};
use super::stream::Stream;
use super::{mutes, status};
use crate::history::{self, protocol};
use crate::journal::{Journal, Line};
use crate::sequencer::{MAX_MUTES, list_mutes, too_many_mutes};
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::sync::lock;

/// A client that neither reads its stream nor asks anything for this long is disconnected.
/// It can resume.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long `hello` waits, on a new journal, for the source to say whether it is simulated.
const HELLO_TIMEOUT: Duration = Duration::from_secs(2);
/// How many queries a page of history costs, which allows 100 pages a second.
const PAGE_COST: usize = 20;
/// How many more queries `status` and `mutes` cost than other requests, which allows 100 a second.
const STATUS_COST: usize = 19;

/// What is to be sent for a request that was not refused.
enum Answer {
    Reply(Reply),
    Status {
        targets: Vec<Target>,
        whole_hosts: bool,
    },
    Mutes(MuteOutcome),
    History(Vec<Line>, protocol::Answer),
}

#[derive(Serialize)]
struct HistoryReply {
    reply: &'static str,
    #[serde(flatten)]
    answer: protocol::Answer,
}

struct Connection<'a> {
    out: Output<'a>,
    shared: &'a Shared,
    limits: &'a Limits,
    user: u32,
    /// Opened by the first `history` request.
    journal: Option<Journal>,
    /// Those of the `mute` and `unmute` requests with `more`.
    earlier_targets: Vec<Target>,
}

/// Serves a client until either side is done.
pub(super) fn serve(stream: &UnixStream, user: u32, shared: &Shared, limits: &Limits) {
    let attempt = || {
        stream.set_read_timeout(Some(IDLE_TIMEOUT))?;
        stream.set_write_timeout(Some(IDLE_TIMEOUT))?;
        let mut connection = Connection {
            out: Output::new(stream, shared),
            user,
            earlier_targets: Vec::new(),
            journal: None,
            shared,
            limits,
        };
        let result = connection.handle_requests(BufReader::with_capacity(1024, stream));
        connection.out.discard();
        result
    };
    // An error here means that the client has gone, which is normal.
    let _: io::Result<()> = attempt();
    let _ = stream.shutdown(Shutdown::Both);
}

impl Connection<'_> {
    fn handle_requests(&mut self, mut input: impl BufRead) -> io::Result<()> {
        let is_known = |snapshot: &Snapshot| snapshot.simulated.is_some();
        let known = self.shared.published.wait_until(HELLO_TIMEOUT, is_known);
        let simulated = known.is_some_and(|snapshot| snapshot.simulated == Some(true));
        self.out.send(&Reply::Hello {
            v: VERSION,
            version: env!("CARGO_PKG_VERSION").into(),
            journal: self.shared.journal_id.clone(),
            simulated,
        })?;
        loop {
            self.out.flush()?;
            let mut line = Vec::new();
            let mut limited = input.by_ref().take(MAX_REQUEST_BYTES as u64 + 1);
            if limited.read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            if line.len() > MAX_REQUEST_BYTES {
                let message = format!("a request has at most {MAX_REQUEST_BYTES} bytes");
                return self.out.refuse((Refusal::TooLarge, message));
            }
            if line.trim_ascii().is_empty() {
                continue;
            }
            let request = self
                .charge(&self.limits.queries, 1)
                .and_then(|()| parse(&line));
            let answer = match request {
                Ok(AnyRequest::Other(Request::Watch {
                    after,
                    journal,
                    full,
                })) => {
                    let is_ours = journal.is_none_or(|id| id == self.shared.journal_id);
                    let after = after.map(|after| if is_ours { after } else { u64::MAX });
                    let (out, shared) = (&mut self.out, self.shared);
                    return Stream {
                        out,
                        shared,
                        simulated,
                        full,
                    }
                    .run(after);
                }
                request => request.and_then(|request| self.answer(request)),
            };
            match answer {
                Ok(answer) => self.send(answer)?,
                // A client that does not speak the protocol is disconnected.
                Err(refused @ (Refusal::Malformed | Refusal::Version, _)) => {
                    return self.out.refuse(refused);
                }
                Err(refused) => {
                    self.earlier_targets.clear();
                    self.out.refuse(refused)?;
                }
            }
        }
    }

    fn answer(&mut self, request: AnyRequest) -> Result<Answer, Refused> {
        let request = match request {
            AnyRequest::History(request) => return self.history(request),
            AnyRequest::Other(request) => request,
        };
        match request {
            Request::Reachable {
                targets,
                pkey,
                timeout_ms,
            } => self.reachable(&targets, pkey.as_deref(), timeout_ms),
            Request::Forget { targets } => self.forget(&targets),
            Request::Status {
                targets,
                whole_hosts,
            } => {
                let targets = parse_targets(&targets)?;
                self.charge(&self.limits.queries, STATUS_COST + targets.len())?;
                Ok(Answer::Status {
                    targets,
                    whole_hosts,
                })
            }
            Request::Mutes => {
                self.charge(&self.limits.queries, STATUS_COST)?;
                let roster = self.shared.published.get().roster;
                Ok(Answer::Mutes(list_mutes(&roster, SystemTime::now())))
            }
            Request::Unmute { targets, more } => {
                self.change_mutes(&targets, more, MuteAction::Unmute)
            }
            Request::Mute {
                targets,
                duration_ms,
                reason,
                more,
            } => self.change_mutes(&targets, more, |targets| MuteAction::Mute {
                targets,
                duration: Duration::from_millis(duration_ms),
                reason,
            }),
            _ => Err(bad_request("this daemon does not know that request")),
        }
    }

    fn send(&mut self, answer: Answer) -> io::Result<()> {
        match answer {
            Answer::Reply(reply) => self.out.send(&reply),
            Answer::Status {
                targets,
                whole_hosts,
            } => status::answer(&mut self.out, self.shared, &targets, whole_hosts),
            Answer::Mutes(outcome) => mutes::send(&mut self.out, &outcome),
            Answer::History(lines, answer) => {
                self.out.send_lines(&lines)?;
                let reply = protocol::NAME;
                self.out.send(&HistoryReply { reply, answer })
            }
        }
    }

    fn charge(&self, budget: &Rates, queries: usize) -> Result<(), Refused> {
        let charged = budget.charge(self.user, queries as u32, Instant::now());
        charged.map_err(|wait| {
            let message = format!("too many queries; try again in {} ms", wait.as_millis() + 1);
            (Refusal::Rate, message)
        })
    }

    fn reachable(
        &self,
        targets: &[String],
        pkey: Option<&str>,
        timeout_ms: Option<u64>,
    ) -> Result<Answer, Refused> {
        let targets = parse_targets(targets)?;
        let pkey = pkey
            .map(str::parse::<Pkey>)
            .transpose()
            .map_err(bad_request)?;
        self.charge(&self.limits.queries, targets.len().saturating_sub(1))?;
        let timeout = Duration::from_millis(timeout_ms.unwrap_or(5000)).min(MAX_TIMEOUT);
        let answers = self.shared.watcher.ask(&targets, pkey, timeout);
        let answers = answers.map_err(|error| match error.is_usage() {
            true => bad_request(error),
            false => unavailable(error),
        })?;
        Ok(Answer::Reply(Reply::Reachable {
            states: answers.states,
            full_member: answers.sees_everything,
        }))
    }

    /// Forgetting or muting a port silences its alerts, so readers may do neither.
    fn check_may_change(&self, action: &str) -> Result<(), Refused> {
        if !is_operator(self.user) {
            let message = format!("only root and the daemon's own user may {action}");
            return Err((Refusal::Forbidden, message));
        }
        let is_alive = self.shared.published.read(Snapshot::is_alive);
        is_alive.then_some(()).ok_or_else(hung)
    }

    fn forget(&self, targets: &[String]) -> Result<Answer, Refused> {
        self.check_may_change("make it forget ports")?;
        let targets = parse_targets(targets)?;
        let ports = lock(&self.shared.pipeline).forget(&targets);
        let ports = ports.map_err(bad_request)?;
        self.shared.watcher.forget(ports.clone());
        Ok(Answer::Reply(Reply::Forgotten { ports }))
    }

    fn change_mutes(
        &mut self,
        targets: &[String],
        more: bool,
        action: impl FnOnce(Vec<Target>) -> MuteAction,
    ) -> Result<Answer, Refused> {
        self.check_may_change("mute and unmute")?;
        self.earlier_targets.extend(parse_targets(targets)?);
        if self.earlier_targets.len() > MAX_MUTES {
            return Err(bad_request(too_many_mutes()));
        }
        if more {
            return Ok(Answer::Mutes(MuteOutcome::default()));
        }
        let action = action(std::mem::take(&mut self.earlier_targets));
        let outcome = lock(&self.shared.pipeline).change_mutes(&action);
        outcome.map(Answer::Mutes).map_err(bad_request)
    }

    fn history(&mut self, request: protocol::Request) -> Result<Answer, Refused> {
        let cost = match &request {
            protocol::Request::Summary => 1,
            protocol::Request::Events(filter) => {
                check_count(filter.guids.len().max(filter.kinds.len()))?;
                PAGE_COST
            }
            _ => PAGE_COST,
        };
        self.charge(&self.limits.history, cost)?;
        // An answer from a hung daemon would pass for the whole history up to now.
        if !self.shared.published.read(Snapshot::is_alive) {
            return Err(hung());
        }
        let journal = match &mut self.journal {
            Some(journal) => journal,
            none => none.insert(Journal::read_only(&self.shared.state_dir).map_err(unavailable)?),
        };
        let answer = history::answer(request, journal, &self.shared.published);
        // A connection that was opened on a full disk can keep the daemon from writing again.
        if self.shared.published.read(|now| now.counts.journal_failing) {
            self.journal = None;
        }
        let (lines, answer) = answer.map_err(unavailable)?;
        Ok(Answer::History(lines, answer))
    }
}

fn unavailable(error: impl ToString) -> Refused {
    (Refusal::Unavailable, error.to_string())
}
