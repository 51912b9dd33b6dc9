//! One client: its requests, and then its stream.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ibwatch_client::socket::{
    ALIVE_EVERY, MAX_REQUEST_BYTES, MAX_TARGETS, MAX_TIMEOUT, Refusal, Reply, Request, Trouble,
    VERSION,
};
use ibwatch_client::{Event, Kind, Pkey, Role, Target};
use rustix::net::sockopt::socket_peercred;
use serde::Serialize;

use super::rate::Rates;
use crate::feed::{Follower, Step};
use crate::lock;
use crate::roster::Views;
use crate::service::Shared;

/// A client that neither reads its stream nor asks anything for this long loses its place.
/// It can resume.
const PATIENCE: Duration = Duration::from_secs(60);

type Refused = (Refusal, String);

struct Connection<'a> {
    out: BufWriter<&'a UnixStream>,
    shared: &'a Shared,
    rates: &'a Rates,
    user: u32,
}

/// Serves a client until either side is done.
pub(super) fn serve(stream: &UnixStream, shared: &Shared, rates: &Rates) {
    let attempt = || {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut connection = Connection {
            out: BufWriter::with_capacity(16 << 10, stream),
            user: socket_peercred(stream)?.uid.as_raw(),
            shared,
            rates,
        };
        let result = connection.converse(BufReader::with_capacity(1024, stream));
        // Dropping the writer would try a stalled client once more.
        let _unsent = connection.out.into_parts();
        result
    };
    // An error here is the client's going, which is no news.
    let _: io::Result<()> = attempt();
    let _ = stream.shutdown(Shutdown::Both);
}

pub(super) fn refuse(
    mut out: &UnixStream,
    shared: &Shared,
    code: Refusal,
    message: String,
) -> io::Result<()> {
    shared.refusals.fetch_add(1, Relaxed);
    let mut line = serde_json::to_vec(&Reply::Error { code, message })?;
    line.push(b'\n');
    out.write_all(&line)
}

impl Connection<'_> {
    fn converse(&mut self, mut input: impl BufRead) -> io::Result<()> {
        let stream = *self.out.get_ref();
        self.send(&Reply::Hello {
            v: VERSION,
            version: env!("CARGO_PKG_VERSION").into(),
            journal: self.shared.journal_id.clone(),
            simulated: self.shared.simulated,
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
                return refuse(stream, self.shared, Refusal::TooLarge, message);
            }
            if line.trim_ascii().is_empty() {
                continue;
            }
            let answer = match self.charge(1).and_then(|()| parse(&line)) {
                Ok(Request::Watch { after, journal, .. }) => {
                    let is_ours = journal.is_none_or(|id| id == self.shared.journal_id);
                    return self.stream(after.map(|after| if is_ours { after } else { u64::MAX }));
                }
                Ok(Request::Reachable {
                    targets,
                    pkey,
                    timeout_ms,
                }) => self.reachable(&targets, pkey.as_deref(), timeout_ms),
                Ok(Request::Forget { targets }) => self.forget(&targets),
                Ok(_) => Err(bad_request("this daemon does not know that request")),
                Err(refused) => Err(refused),
            };
            match answer {
                Ok(reply) => self.send(&reply)?,
                // Whoever talks nonsense is not waited on for more.
                Err((code @ (Refusal::Malformed | Refusal::Version), message)) => {
                    return refuse(stream, self.shared, code, message);
                }
                Err((code, message)) => refuse(stream, self.shared, code, message)?,
            }
        }
    }

    fn charge(&self, queries: usize) -> Result<(), Refused> {
        let charged = self.rates.charge(self.user, queries as u32, Instant::now());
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
    ) -> Result<Reply, Refused> {
        let targets = parse_targets(targets)?;
        let pkey = pkey
            .map(str::parse::<Pkey>)
            .transpose()
            .map_err(bad_request)?;
        self.charge(targets.len().saturating_sub(1))?;
        let timeout = Duration::from_millis(timeout_ms.unwrap_or(5000)).min(MAX_TIMEOUT);
        let states = self.shared.watcher.reachable_all(&targets, pkey, timeout);
        let states = states.map_err(|error| match error.is_usage() {
            true => bad_request(error),
            false => (Refusal::Unavailable, error.to_string()),
        })?;
        let pipeline = lock(&self.shared.pipeline);
        let watching = || (pipeline.status.ports.iter()).filter(|port| port.role == Role::Watching);
        let sees_all = |port: &ibwatch_client::LocalPort| {
            (port.state.as_ref()).is_some_and(|state| state.partitions.sees_everything())
        };
        // A subnet that only an earlier daemon saw may be alive, though no SA of ours knows it.
        let is_out_of_sight = targets.iter().filter_map(Target::guid).any(|guid| {
            let mut views = pipeline.roster.views.values();
            views.any(|view| view.dormant && view.ports.contains_key(&guid))
        });
        let full_member =
            !is_out_of_sight && watching().next().is_some() && watching().all(sees_all);
        Ok(Reply::Reachable {
            states,
            full_member,
        })
    }

    fn forget(&self, targets: &[String]) -> Result<Reply, Refused> {
        // Forgetting a port silences its alerts, which is not for every reader to do.
        if ![0, rustix::process::geteuid().as_raw()].contains(&self.user) {
            let message = "only root and the daemon's own user may make it forget ports";
            return Err((Refusal::Forbidden, message.into()));
        }
        let targets = parse_targets(targets)?;
        let ports = lock(&self.shared.pipeline).forget(&targets);
        Ok(Reply::Forgotten {
            ports: ports.map_err(bad_request)?,
        })
    }

    /// What was missed since `after`, then the state, then every change.
    fn stream(&mut self, after: Option<u64>) -> io::Result<()> {
        let feed = &self.shared.feed;
        if after.is_some_and(|after| after > feed.head()) {
            self.send(&Reply::Missed { count: None })?;
        }
        let mut follower = after
            .filter(|after| *after <= feed.head())
            .map(|after| feed.follow(after));
        loop {
            let (views, seq) = {
                let pipeline = lock(&self.shared.pipeline);
                (pipeline.roster.views.clone(), feed.head())
            };
            if let Some(follower) = &mut follower {
                while follower.position() < seq {
                    let step = follower.next_through(seq, Duration::ZERO);
                    self.relay(&step)?;
                }
            }
            self.send_state(views, seq)?;
            if !self.follow(feed.follow(seq))? {
                return self.out.flush();
            }
            follower = None;
        }
    }

    /// Sends events until the daemon stops, or until some are missed, which is when it says
    /// `true`: the client needs the state again.
    fn follow(&mut self, mut follower: Follower<'_>) -> io::Result<bool> {
        loop {
            self.out.flush()?;
            let step = follower.next(ALIVE_EVERY);
            self.relay(&step)?;
            match step {
                Step::Events(_) => {}
                Step::Missed(_) => return Ok(true),
                Step::End => return Ok(false),
                // Silence is the only honest word of a daemon whose source has hung.
                Step::Idle if !self.shared.is_alive() => {}
                Step::Idle => self.send(&Reply::Alive {
                    seq: follower.position(),
                    trouble: self.trouble(),
                })?,
            }
        }
    }

    fn relay(&mut self, step: &Step) -> io::Result<()> {
        match step {
            Step::Events(lines) => lines.iter().try_for_each(|line| {
                self.out.write_all(line.json.as_bytes())?;
                self.out.write_all(b"\n")
            }),
            Step::Missed(count) => self.send(&Reply::Missed {
                count: Some(*count),
            }),
            Step::Idle | Step::End => Ok(()),
        }
    }

    fn send_state(&mut self, mut views: Views, seq: u64) -> io::Result<()> {
        // A subnet that only an earlier daemon saw would keep every client in a gap for ever.
        if views.values().any(|view| !view.dormant) {
            views.retain(|_, view| !view.dormant);
        }
        self.send(&Reply::State { seq, full: false })?;
        for (origin, view) in views {
            let (synced, gap) = match view.is_synced() {
                true => (view.sight, None),
                false => (None, view.sight),
            };
            let rows = view.ports.values().map(|port| {
                let mut row = Event::new(origin.clone(), Kind::PortState(port.node.clone()));
                row.simulated = self.shared.simulated;
                row
            });
            for mut event in (gap.into_iter().chain(view.subscribed))
                .chain(rows)
                .chain(synced)
            {
                event.seq = seq;
                self.send(&event)?;
            }
        }
        let trouble = self.trouble();
        self.send(&Reply::Live { seq, trouble })
    }

    /// Why the daemon is not synced, if it knows.
    fn trouble(&self) -> Option<Trouble> {
        let status = lock(&self.shared.pipeline).status.clone();
        let stall = Some(status).filter(|status| !status.synced)?.into_stall()?;
        Some(Trouble {
            message: stall.to_string(),
            remedy: stall.remedy,
        })
    }

    fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, value)?;
        self.out.write_all(b"\n")
    }
}

fn parse(line: &[u8]) -> Result<Request, Refused> {
    let value: serde_json::Value = serde_json::from_slice(line).map_err(|error| {
        (
            Refusal::Malformed,
            format!("a request is one line of JSON: {error}"),
        )
    })?;
    if value["v"] != VERSION {
        let message = format!("this daemon takes requests with \"v\":{VERSION}");
        return Err((Refusal::Version, message));
    }
    serde_json::from_value(value).map_err(bad_request)
}

fn parse_targets(texts: &[String]) -> Result<Vec<Target>, Refused> {
    if texts.len() > MAX_TARGETS {
        let message = format!("a request has at most {MAX_TARGETS} targets");
        return Err((Refusal::TooLarge, message));
    }
    texts
        .iter()
        .map(|text| text.parse().map_err(bad_request))
        .collect()
}

fn bad_request(error: impl ToString) -> Refused {
    (Refusal::BadRequest, error.to_string())
}
