//! Questions to the followed watcher, each on a connection of its own: a reader that may not
//! publish them is refused, and must not lose its stream for that.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ibwatch_client::plumbing::Asker;
use ibwatch_client::source::Answers;
use ibwatch_client::{Pkey, Target};
use tokio::sync::watch;

use crate::connection::{Connection, Executor};
use crate::message::{Answer, Question};
use crate::{Access, Error};

/// How long to ask nothing after a refusal, which only a change of permissions ends.
const REFUSED_PAUSE: Duration = Duration::from_secs(600);

/// Where questions go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// No watcher is followed yet.
    Waiting,
    /// The watcher takes no questions.
    Unsupported,
    /// To this subject.
    To(String),
    Closed,
}

pub(super) struct NatsAsker {
    access: Access,
    route: watch::Sender<Route>,
    /// When the server last refused a question.
    refused_at: Mutex<Option<Instant>>,
}

impl NatsAsker {
    pub(super) fn new(access: Access) -> Self {
        let route = watch::Sender::new(Route::Waiting);
        let refused_at = Mutex::new(None);
        Self {
            access,
            route,
            refused_at,
        }
    }

    /// When the server last refused a question, if it has.
    pub(super) fn refused_at(&self) -> Option<Instant> {
        *self
            .refused_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_route(&self, new: Route) {
        self.route.send_if_modified(|route| {
            let is_change = *route != new && *route != Route::Closed;
            if is_change {
                *route = new;
            }
            is_change
        });
    }

    /// Adds to `answers` as they come, so that a timeout keeps those that did.
    async fn ask(&self, ports: &[Target], answers: &mut Answers) -> Result<(), Error> {
        let mut route = self.route.subscribe();
        let route = route.wait_for(|route| *route != Route::Waiting).await;
        let Ok(Route::To(subject)) = route.map(|route| route.clone()) else {
            return Ok(());
        };
        let connection = Connection::open(&self.access).await?;
        for ports in ports.chunks(Question::MAX_GUIDS) {
            let guids = ports
                .iter()
                .map(|port| port.guid().unwrap_or_default().to_string());
            let question = Question {
                guids: guids.collect(),
            };
            let payload = serde_json::to_vec(&question).map_err(Error::system)?;
            let reply = connection.run(async {
                let reply = connection.client.request(subject.clone(), payload.into());
                reply.await.map_err(Error::system)
            });
            let mut answer: Answer =
                serde_json::from_slice(&reply.await?.payload).map_err(Error::system)?;
            answer.states.resize(ports.len(), Default::default());
            answers.append(Answers::new(answer.states, answer.full_member));
        }
        Ok(())
    }
}

impl Asker for NatsAsker {
    fn ask_ports(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Answers {
        let mut answers = Answers::new(Vec::new(), true);
        // The caller's thread may be running an executor of its own.
        let ask = || {
            let mut route = self.route.subscribe();
            Executor::new().ok()?.block_on(async {
                tokio::select! {
                    outcome = self.ask(ports, &mut answers) => if let Err(Error::Refused { .. }) = outcome {
                        let refused_at = self.refused_at.lock();
                        *refused_at.unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
                    },
                    _ = route.wait_for(|route| *route == Route::Closed) => {}
                    () = tokio::time::sleep(timeout) => {}
                }
            });
            Some(())
        };
        let is_refused = self
            .refused_at()
            .is_some_and(|at| at.elapsed() < REFUSED_PAUSE);
        if pkey.is_none() && !ports.is_empty() && !is_refused {
            std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, ask)));
        }
        answers.states.resize(ports.len(), Default::default());
        answers
    }

    fn close(&self) {
        self.set_route(Route::Closed);
    }
}
