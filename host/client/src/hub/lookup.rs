//! Puts the replica's questions to the source, on a thread of their own so that events keep coming.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use sa_core::limits::REQUESTS_PER_SECOND;

use super::Hub;
use crate::Target;
use crate::source::relay::{Questions, Replies};
use crate::source::{Source, Update};

/// How long the SA has to answer, besides the time that the request budget needs.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Every set of questions gets its replies, which are empty if the source could not be asked.
pub(super) fn start(hub: &Arc<Hub>, source: Weak<dyn Source>, questions: Questions) {
    let unanswered = Replies::new(questions.id, Default::default(), Default::default());
    let thread = thread::Builder::new().name("ibwatch-lookup".into());
    let started = thread.spawn({
        let hub = hub.clone();
        move || {
            if let Some(source) = source.upgrade() {
                hub.send(Update::Replies(ask(&*source, &questions)));
                hub.with(|_| ());
            }
        }
    });
    if started.is_err() {
        hub.send(Update::Replies(unanswered));
    }
}

fn ask(source: &dyn Source, questions: &Questions) -> Replies {
    // Other readers may be asking too, so this allows for a quarter of the budget.
    let timeout =
        |count: usize| TIMEOUT + Duration::from_secs(4) * count as u32 / REQUESTS_PER_SECOND;
    let targets: Vec<_> = questions.ports.iter().copied().map(Target::Guid).collect();
    let ports = (!targets.is_empty()).then(|| source.ask(&targets, None, timeout(targets.len())));
    let cables = &questions.cables;
    let cables = (!cables.is_empty()).then(|| source.ask_cables(cables, timeout(cables.len())));
    let [ports, cables] = [ports, cables].map(|answers| answers.flatten().unwrap_or_default());
    Replies::new(questions.id, ports, cables)
}
