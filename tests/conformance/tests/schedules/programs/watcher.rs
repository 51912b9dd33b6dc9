//! `ibwatch_client::Watcher` without its threads: the real stream and replica over a [`Source`].

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use ibwatch_client::event::Cable;
use ibwatch_client::plumbing::{Audience, Profile, Questions, Replies, Stream};
use ibwatch_client::source::{Answers, Demand, Update};
use ibwatch_client::{Event, Guid, Interest, Kind, Message, Options, Roster, Status};
use sa_core::limits::AUDIT_INTERVAL;

use super::calendar;

/// How long the SA has to answer a question.
pub(super) const ASK_TIMEOUT: Duration = Duration::from_secs(5);

/// What a watcher reads. A `reply` that is dropped leaves its questions unanswered.
pub(super) trait Source {
    /// `None` for local ports.
    fn profile(&self) -> Option<&'static Profile>;

    fn set_demand(&mut self, _now: Duration, demand: Arc<Demand>, out: &mut Vec<Update>) {
        out.push(Update::Applied(demand));
    }

    /// Does all that can be done now.
    fn run(&mut self, now: Duration, out: &mut Vec<Update>);

    /// When to run again, if nothing else happens first.
    fn poll_at(&self, now: Duration) -> Duration;

    fn ask_ports(&mut self, now: Duration, ports: &[Guid], reply: Sender<Answers>);

    fn ask_cables(&mut self, _cables: &[Cable], _reply: Sender<Answers>) {}

    /// What a daemon needs in order to resume this source.
    fn status(&self, _now: Duration) -> Status {
        Status::default()
    }
}

pub(super) struct Watcher {
    pub(super) source: Box<dyn Source>,
    stream: Stream,
    updates: Vec<Update>,
    lookups: Vec<Lookup>,
    poll_at: Duration,
}

/// Questions that are open. As in the product, those about cables follow those about ports.
struct Lookup {
    questions: Questions,
    ports: Option<Answers>,
    reply: Receiver<Answers>,
}

/// What one call of [`Watcher::run`] has brought.
#[derive(Default)]
pub(super) struct Progress {
    /// The events of a source that talks to the SA, as it emitted them.
    pub(super) emitted: Vec<Event>,
    pub(super) delivered: Vec<Event>,
    pub(super) has_updates: bool,
}

impl Watcher {
    pub(super) fn open(
        now: Duration,
        mut source: Box<dyn Source>,
        options: &Options,
        interest: Interest,
        audience: Audience,
    ) -> Self {
        let mut stream = Stream::default();
        let (_, demand) = stream.register(interest, audience).unwrap();
        let mut updates = vec![options.begin(source.profile())];
        source.set_demand(now, demand, &mut updates);
        Self {
            poll_at: source
                .profile()
                .map_or(Duration::MAX, |_| now + AUDIT_INTERVAL),
            source,
            stream,
            updates,
            lookups: Vec::new(),
        }
    }

    pub(super) fn roster(&self) -> &Roster {
        self.stream.roster()
    }

    pub(super) fn poll_at(&self, now: Duration) -> Duration {
        self.poll_at.min(self.source.poll_at(now))
    }

    pub(super) fn run(&mut self, now: Duration) -> Progress {
        let mut progress = Progress::default();
        self.source.run(now, &mut self.updates);
        if self.poll_at <= now {
            self.poll_at = now + AUDIT_INTERVAL;
            self.updates.push(Update::Poll);
        }
        self.collect_replies();
        while !self.updates.is_empty() {
            progress.has_updates = true;
            for update in std::mem::take(&mut self.updates) {
                if self.source.profile().is_none() {
                    progress.emitted.extend(as_event(&update));
                }
                self.stream.apply(calendar(now), update);
                if let Some(questions) = self.stream.poll_questions() {
                    self.start_lookup(now, questions);
                }
            }
            while let Some(message) = self.stream.poll_message() {
                if let Message::Event(event) = message.unwrap() {
                    progress.delivered.push(event);
                }
            }
            self.collect_replies();
        }
        progress
    }

    fn start_lookup(&mut self, now: Duration, questions: Questions) {
        let (sender, reply) = mpsc::channel();
        if !questions.ports.is_empty() {
            self.source.ask_ports(now, &questions.ports, sender);
        }
        self.lookups.push(Lookup {
            questions,
            ports: None,
            reply,
        });
    }

    fn collect_replies(&mut self) {
        self.lookups.retain_mut(|lookup| {
            loop {
                let answers = match lookup.reply.try_recv() {
                    Err(TryRecvError::Empty) => return true,
                    reply => reply.unwrap_or_default(),
                };
                if let Some(ports) = lookup.ports.take() {
                    let replies = Replies::new(lookup.questions.id, ports, answers);
                    self.updates.push(Update::Replies(replies));
                    return false;
                }
                let (sender, reply) = mpsc::channel();
                (lookup.ports, lookup.reply) = (Some(answers), reply);
                if !lookup.questions.cables.is_empty() {
                    self.source.ask_cables(&lookup.questions.cables, sender);
                }
            }
        });
    }
}

/// An update that concerns a view, as a daemon's stream would show it.
fn as_event(update: &Update) -> Option<Event> {
    let (origin, kind) = match update {
        Update::Event(event) => return Some(event.clone()),
        Update::Retired(origin) => (origin, Kind::retired()),
        Update::HandOver { from, to } => {
            let fields = serde_json::json!({ "event": "handover", "from": from });
            (to, serde_json::from_value(fields).unwrap())
        }
        _ => return None,
    };
    Some(Event::new(origin.clone(), kind))
}
