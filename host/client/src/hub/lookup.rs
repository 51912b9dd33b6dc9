//! Puts the replica's questions to the source, on a thread of their own so that events keep coming.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use sa_core::limits::REQUESTS_PER_SECOND;

use super::Hub;
use crate::source::relay::{Questions, Replies};
use crate::source::{Answers, Source, Update};
use crate::{Reachability, Target};

/// How long the SA has to answer, besides the time that the request budget needs.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How many questions are put at once.
const BATCH: usize = 256;

/// Every set of questions gets its replies, which are empty if the source could not be asked.
pub(super) fn start(hub: &Arc<Hub>, source: Weak<dyn Source>, questions: Questions) {
    let unanswered = Replies::new(questions.id, Default::default(), Default::default());
    let thread = thread::Builder::new().name("ibwatch-lookup".into());
    let started = thread.spawn({
        let hub = hub.clone();
        move || {
            if let Some(source) = source.upgrade() {
                hub.send(Update::Replies(ask(&hub, &*source, &questions)));
                hub.with(|_| ());
            }
        }
    });
    if started.is_err() {
        hub.send(Update::Replies(unanswered));
    }
}

fn ask(hub: &Arc<Hub>, source: &dyn Source, questions: &Questions) -> Replies {
    let is_wanted = || hub.with(|stream| stream.is_asking(questions.id));
    let targets: Vec<_> = questions.ports.iter().copied().map(Target::Guid).collect();
    let ports = in_batches(&targets, is_wanted, |ports, timeout| {
        source.ask(ports, None, timeout)
    });
    let cables = in_batches(&questions.cables, is_wanted, |cables, timeout| {
        source.ask_cables(cables, timeout)
    });
    Replies::new(questions.id, ports, cables)
}

/// Stops once the answers are no longer wanted, as after a gap, or a whole batch has had none.
fn in_batches<T>(
    questions: &[T],
    is_wanted: impl Fn() -> bool,
    ask: impl Fn(&[T], Duration) -> Option<Answers>,
) -> Answers {
    let mut all = Answers::new(Vec::new(), true);
    for batch in questions.chunks(BATCH).take_while(|_| is_wanted()) {
        // Other readers may be asking too, so this allows for a quarter of the request budget.
        let timeout = TIMEOUT + Duration::from_secs(4) * batch.len() as u32 / REQUESTS_PER_SECOND;
        match ask(batch, timeout) {
            Some(answers)
                if answers
                    .states
                    .iter()
                    .any(|state| *state != Reachability::Unknown) =>
            {
                all.append(answers);
            }
            _ => break,
        }
    }
    all
}
