//! Answers readers' questions about ports that the watcher's state lacks.
//!
//! Thousands of readers may ask the same at once. So each round asks the SA once for each GUID,
//! whoever wants it, and the rounds are paced.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::Subject;
use futures_util::{FutureExt, StreamExt};
use ibwatch_client::{Guid, Target, Watcher};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::connection::{Connection, Executor};
use crate::message::{Answer, Question};
use crate::{Access, Error};

/// The pause after a round for each GUID in it: 200 a second, half of the core's request budget.
const PAUSE_PER_GUID: Duration = Duration::from_millis(5);
/// The most questions that wait, and for how long. A reader whose question is dropped asks again.
const MAX_PENDING: usize = 4096;
const MAX_WAIT: Duration = Duration::from_secs(5);
const SA_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// After a refusal, which only a change of the server's permissions ends.
const REFUSED_PAUSE: Duration = Duration::from_secs(60);

/// Answers on `subject` until `stop` is dropped. `is_answering` says whether it is subscribed.
pub(super) fn run(
    access: &Access,
    subject: &str,
    watcher: &Watcher,
    is_answering: &AtomicBool,
    mut stop: watch::Receiver<()>,
) {
    let Ok(executor) = Executor::new() else {
        return;
    };
    let for_ever = async {
        loop {
            let Err(error) = serve(access, subject, watcher, is_answering).await;
            is_answering.store(false, Relaxed);
            sleep(match error.waiting_can_help() {
                true => RETRY_PAUSE,
                false => REFUSED_PAUSE,
            })
            .await;
        }
    };
    executor.block_on(async {
        tokio::select! {
            _ = stop.changed() => {}
            () = for_ever => {}
        }
    });
}

async fn serve(
    access: &Access,
    subject: &str,
    watcher: &Watcher,
    is_answering: &AtomicBool,
) -> Result<Infallible, Error> {
    let connection = Connection::open(access).await?;
    let client = &connection.client;
    let serve = async {
        let questions = client.subscribe(subject.to_owned()).await;
        let mut questions = questions.map_err(Error::system)?;
        client.flush().await.map_err(Error::system)?;
        is_answering.store(true, Relaxed);
        let mut pending = VecDeque::new();
        loop {
            if pending.is_empty() {
                let ended = || Error::jetstream("deliver questions")("the subscription has ended");
                pending.extend(Pending::parse(questions.next().await.ok_or_else(ended)?));
            }
            let arrived = std::iter::from_fn(|| questions.next().now_or_never().flatten());
            pending.extend(arrived.filter_map(Pending::parse).take(MAX_PENDING));
            pending.retain(|question| question.received.elapsed() < MAX_WAIT);
            pending.truncate(MAX_PENDING);
            let (answers, count) = answer_some(watcher, &mut pending);
            for (inbox, answer) in answers {
                let payload = serde_json::to_vec(&answer).map_err(Error::system)?;
                let sent = client.publish(inbox, payload.into()).await;
                sent.map_err(Error::system)?;
            }
            sleep(PAUSE_PER_GUID * count as u32).await;
        }
    };
    connection.run(serve).await
}

/// A question that waits for a round.
struct Pending {
    inbox: Subject,
    /// `None` stands for one that is malformed.
    guids: Vec<Option<Guid>>,
    received: Instant,
}

impl Pending {
    fn parse(message: async_nats::Message) -> Option<Self> {
        // Otherwise a reader could have us publish on a subject that it may not use itself.
        let inbox = message.reply.filter(|inbox| inbox.starts_with("_INBOX."))?;
        let question: Question = serde_json::from_slice(&message.payload).ok()?;
        let guids = question.guids.iter().take(Question::MAX_GUIDS);
        Some(Self {
            inbox,
            guids: guids.map(|guid| guid.parse().ok()).collect(),
            received: Instant::now(),
        })
    }
}

/// Takes and answers the questions that fit in one round, oldest first. Also says how many GUIDs
/// the SA was asked about.
fn answer_some(
    watcher: &Watcher,
    pending: &mut VecDeque<Pending>,
) -> (Vec<(Subject, Answer)>, usize) {
    let (mut guids, mut round) = (BTreeSet::<Guid>::new(), Vec::new());
    for question in std::mem::take(pending) {
        let new = question
            .guids
            .iter()
            .flatten()
            .filter(|guid| !guids.contains(guid));
        if guids.len() + new.count() <= Question::MAX_GUIDS {
            guids.extend(question.guids.iter().flatten());
            round.push(question);
        } else {
            pending.push_back(question);
        }
    }
    let targets: Vec<_> = guids.iter().copied().map(Target::Guid).collect();
    let found = watcher.ask(&targets, None, SA_TIMEOUT).unwrap_or_default();
    let states: BTreeMap<_, _> = guids.into_iter().zip(found.states).collect();
    let state = |guid: Option<Guid>| states.get(&guid?).copied();
    let answers = round.into_iter().map(|question| {
        let states = question.guids.into_iter().map(state);
        let answer = Answer {
            states: states.map(Option::unwrap_or_default).collect(),
            full_member: found.sees_everything,
        };
        (question.inbox, answer)
    });
    (answers.collect(), targets.len())
}
