//! Answers readers' questions about ports that the watcher's state lacks.
//!
//! Thousands of readers may ask the same at once. So each round asks the SA once for each GUID,
//! whoever wants it, and the rounds are paced.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use ibwatch_client::{Guid, Target, Watcher};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::connection::{Connection, Executor};
use crate::message::{Answer, Question};
use crate::{Access, Error};

/// The pause after a round for each GUID in it: 200 a second, half of the core's request budget.
const PAUSE_PER_GUID: Duration = Duration::from_millis(5);
/// The most questions in one round.
const MAX_ROUND: usize = 4096;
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
        loop {
            let first = questions.next().await;
            let first =
                first.ok_or_else(|| Error::jetstream("deliver questions")("it has ended"))?;
            let waiting = std::iter::from_fn(|| questions.next().now_or_never().flatten());
            let round = [first].into_iter().chain(waiting).take(MAX_ROUND);
            let (inboxes, asked): (Vec<_>, Vec<_>) = round.filter_map(parse).unzip();
            let (answers, count) = answer(watcher, &asked);
            for (inbox, answer) in inboxes.into_iter().zip(answers) {
                let payload = serde_json::to_vec(&answer).map_err(Error::system)?;
                let sent = client.publish(inbox, payload.into()).await;
                sent.map_err(Error::system)?;
            }
            sleep(PAUSE_PER_GUID * count as u32).await;
        }
    };
    connection.run(serve).await
}

/// Where to reply, and the GUIDs; `None` stands for one that is malformed.
fn parse(message: async_nats::Message) -> Option<(async_nats::Subject, Vec<Option<Guid>>)> {
    // Otherwise a reader could have us publish on a subject that it may not use itself.
    let inbox = message.reply.filter(|inbox| inbox.starts_with("_INBOX."))?;
    let question: Question = serde_json::from_slice(&message.payload).ok()?;
    let guids = question.guids.iter().take(Question::MAX_GUIDS);
    Some((inbox, guids.map(|guid| guid.parse().ok()).collect()))
}

/// Asks the SA about the first [`Question::MAX_GUIDS`] GUIDs, and says how many that were.
fn answer(watcher: &Watcher, questions: &[Vec<Option<Guid>>]) -> (Vec<Answer>, usize) {
    let (mut places, mut targets) = (BTreeMap::new(), Vec::new());
    for &guid in questions.iter().flatten().flatten() {
        if targets.len() < Question::MAX_GUIDS && !places.contains_key(&guid) {
            places.insert(guid, targets.len());
            targets.push(Target::Guid(guid));
        }
    }
    let found = watcher.ask(&targets, None, SA_TIMEOUT).unwrap_or_default();
    let state = |guid: &Option<Guid>| found.states.get(*places.get(guid.as_ref()?)?).copied();
    let answers = questions.iter().map(|guids| Answer {
        states: guids
            .iter()
            .map(|guid| state(guid).unwrap_or_default())
            .collect(),
        full_member: found.sees_everything,
    });
    (answers.collect(), targets.len())
}
