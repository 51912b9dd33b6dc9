//! The client's end of the `history` request.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_client::event::{Cable, Incident};
use ibwatch_client::socket::{MAX_TARGETS, Refusal, Reply, VERSION};
use ibwatch_client::{Event, Node, State};
use ibwatch_insight::Survey;
use rustix::net::{SendFlags, send};
use serde::de::DeserializeOwned;

use super::cables::RateRow;
use super::protocol::{Answer, Filter, GuidText, NAME, Request, Summary};
use crate::error::{Error, Result};
use crate::journal::{Alias, Span, SpanFilter};

/// How long the daemon may be silent, or keep refusing because of its rate limit.
const TIMEOUT: Duration = Duration::from_secs(15);
const RATE_LIMIT_PAUSE: Duration = Duration::from_millis(50);
/// Far longer than any page.
const MAX_LINE: u64 = 16 << 20;
/// The daemon closes a connection that has been idle for a minute, as behind a pager.
const RECONNECT_AFTER: Duration = Duration::from_secs(30);

/// A connection to the daemon whose journal is read.
#[derive(Debug)]
pub(super) struct Remote {
    path: PathBuf,
    stream: BufReader<UnixStream>,
    journal_id: String,
    used_at: Instant,
    /// Every alias, with the journal's last sequence number when they were read.
    aliases: Option<(u64, Vec<Alias>)>,
}

impl Remote {
    pub(super) fn connect(path: &Path) -> Result<Self> {
        let stream = UnixStream::connect(path).and_then(|stream| {
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            Ok(stream)
        });
        let mut remote = Self {
            stream: BufReader::new(stream.map_err(|cause| no_daemon(path, cause))?),
            path: path.into(),
            journal_id: String::new(),
            used_at: Instant::now(),
            aliases: None,
        };
        let line = remote.read_line()?;
        match remote.parse(&line)? {
            Reply::Hello { journal, .. } => remote.journal_id = journal,
            Reply::Error { code, message } => return Err(refused(code, &message)),
            _ => return Err(remote.garbled()),
        }
        Ok(remote)
    }

    pub(super) fn summary(&mut self) -> Result<Summary> {
        match self.ask(&Request::Summary)? {
            (_, Answer::Summary(summary)) => Ok(summary),
            _ => Err(self.garbled()),
        }
    }

    /// The next page of the events of `filter`, whose `after` is then moved past them.
    pub(super) fn events(&mut self, filter: &mut Filter) -> Result<Vec<Event>> {
        let (mut events, mut reached) = (BTreeMap::new(), filter.through);
        // A request lists a limited number of ports, so a long list takes several.
        let no_ports = filter.guids.is_empty().then_some(&[][..]);
        for guids in filter.guids.chunks(MAX_TARGETS).chain(no_ports) {
            let request = Request::Events(Filter {
                through: reached,
                guids: guids.to_vec(),
                kinds: filter.kinds.clone(),
                ..*filter
            });
            match self.ask(&request)? {
                (page, Answer::Events { through }) if through > filter.after => {
                    events.extend(page.into_iter().map(|event| (event.seq, event)));
                    reached = reached.min(through);
                }
                _ => return Err(self.garbled()),
            }
        }
        filter.after = reached;
        let events = events.into_values();
        Ok(events.take_while(|event| event.seq <= reached).collect())
    }

    /// The first spans of `filter`.
    pub(super) fn spans(&mut self, filter: SpanFilter) -> Result<Vec<Span>> {
        match self.ask(&Request::Spans(filter))? {
            (_, Answer::Spans { spans }) if spans.iter().all(|it| it.id > filter.after) => {
                Ok(spans)
            }
            _ => Err(self.garbled()),
        }
    }

    pub(super) fn aliases(&mut self) -> Result<Vec<Alias>> {
        let last_seq = self.summary()?.last_seq;
        if let Some((_, aliases)) = self.aliases.as_ref().filter(|(seq, _)| *seq == last_seq) {
            return Ok(aliases.clone());
        }
        let aliases = self.pages(
            |last| Request::Aliases {
                after: last.cloned(),
            },
            |answer| match answer {
                Answer::Aliases { aliases } => Some(aliases),
                _ => None,
            },
        )?;
        self.aliases = Some((last_seq, aliases.clone()));
        Ok(aliases)
    }

    pub(super) fn open_incidents(&mut self) -> Result<Vec<Incident>> {
        self.pages(
            |last: Option<&Incident>| Request::Incidents {
                after: last.map(|incident| incident.id),
            },
            |answer| match answer {
                Answer::Incidents { incidents } => Some(incidents),
                _ => None,
            },
        )
    }

    pub(super) fn survey(&mut self) -> Result<Survey> {
        let ports = self.pages(
            |last: Option<&Node>| Request::Ports {
                after: last.map(|node| GuidText(node.peer.guid)),
            },
            |answer| match answer {
                Answer::Ports { ports } => Some(ports),
                _ => None,
            },
        )?;
        let cables = self.pages(
            |last: Option<&(Cable, State)>| Request::Cables {
                after: last.map(|(cable, _)| cable.clone()),
            },
            |answer| match answer {
                Answer::Cables { cables } => Some(cables),
                _ => None,
            },
        )?;
        Ok(Survey::new(ports.into_iter(), cables.into_iter()))
    }

    pub(super) fn rates(&mut self) -> Result<Vec<RateRow>> {
        if !self.summary()?.has_rates {
            return Ok(Vec::new());
        }
        self.pages(
            |last: Option<&RateRow>| Request::Rates {
                after: last.map(|row| row.cable.clone()),
            },
            |answer| match answer {
                Answer::Rates { rates } => Some(rates),
                _ => None,
            },
        )
    }

    /// Collects the items of every page. `request` makes a request from the last item so far.
    fn pages<T>(
        &mut self,
        request: fn(Option<&T>) -> Request,
        items: fn(Answer) -> Option<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let (_, answer) = self.ask(&request(all.last()))?;
            match items(answer) {
                Some(page) if page.is_empty() => return Ok(all),
                Some(page) => all.extend(page),
                None => return Err(self.garbled()),
            }
        }
    }

    /// Sends a request, again if need be until the rate limit allows it.
    fn ask(&mut self, request: &Request) -> Result<(Vec<Event>, Answer)> {
        if self.used_at.elapsed() >= RECONNECT_AFTER {
            let fresh = Self::connect(&self.path)?;
            if fresh.journal_id != self.journal_id {
                return Err(self.failed("it now has another journal"));
            }
            *self = fresh;
        }
        self.used_at = Instant::now();
        let mut json = serde_json::to_value(request).expect("a request has only text for keys");
        (json["v"], json["request"]) = (VERSION.into(), NAME.into());
        let request = format!("{json}\n");
        let mut events = Vec::new();
        self.send(&request)?;
        loop {
            let line = self.read_line()?;
            if !line.starts_with(r#"{"reply":"#) {
                events.push(self.parse(&line)?);
            } else if line.starts_with(r#"{"reply":"history""#) {
                return Ok((events, self.parse(&line)?));
            } else if let Reply::Error { code, message } = self.parse(&line)? {
                match code {
                    Refusal::Rate if self.used_at.elapsed() < TIMEOUT => {
                        thread::sleep(RATE_LIMIT_PAUSE);
                        self.send(&request)?;
                    }
                    Refusal::BadRequest => return Err(Error::NoHistory(self.path.clone())),
                    code => return Err(refused(code, &message)),
                }
            }
        }
    }

    fn send(&self, request: &str) -> Result<()> {
        let mut rest = request.as_bytes();
        while !rest.is_empty() {
            // The caller may not have SIGPIPE ignored.
            let write = || send(self.stream.get_ref(), rest, SendFlags::NOSIGNAL);
            let sent = rustix::io::retry_on_intr(write);
            rest = &rest[sent.map_err(|errno| no_daemon(&self.path, errno.into()))?..];
        }
        Ok(())
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.stream.by_ref().take(MAX_LINE).read_line(&mut line) {
            Ok(0) => Err(self.failed("it has closed the connection")),
            Ok(_) => Ok(line),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(self.failed("it does not answer"))
            }
            Err(error) => Err(no_daemon(&self.path, error)),
        }
    }

    fn parse<T: DeserializeOwned>(&self, line: &str) -> Result<T> {
        serde_json::from_str(line).map_err(|_| self.garbled())
    }

    fn garbled(&self) -> Error {
        self.failed("what listens there does not speak its protocol")
    }

    fn failed(&self, cause: &str) -> Error {
        no_daemon(&self.path, io::Error::other(cause))
    }
}

fn no_daemon(path: &Path, cause: io::Error) -> Error {
    let path = path.into();
    ibwatch_client::Error::NoDaemon { path, cause }.into()
}

fn refused(code: Refusal, message: &str) -> Error {
    let message = message.into();
    ibwatch_client::Error::Refused { code, message }.into()
}
