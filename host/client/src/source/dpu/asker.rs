//! Questions to an agent. They share the stream's connection, whose reader hands over the answers.

use std::collections::HashMap;
use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use dpu_firmware::{MAX_OPEN_QUESTIONS, Question};
use sa_core::id::Pkey;

use crate::Target;
use crate::event::Cable;
use crate::hub::lock;
use crate::source::Answers;
use crate::source::relay::Asker;

/// How long after its own timeout the agent's answer may come.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct DpuAsker {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    line: Line,
    last_id: u32,
    /// The questions that the agent holds, and the answers that their callers have yet to take.
    open: HashMap<u32, Option<Answers>>,
    is_closed: bool,
}

/// Where questions can be sent.
#[derive(Default)]
pub(super) enum Line {
    /// No agent has sent a heartbeat on the present connection.
    #[default]
    Waiting,
    /// The agent is of a release that takes no questions.
    Unsupported,
    Ready(Arc<TcpStream>),
}

impl DpuAsker {
    /// Questions that were sent on an earlier connection are never answered, so they are void.
    pub(super) fn set_line(&self, line: Line) {
        let mut state = lock(&self.state);
        state.line = line;
        state.open.retain(|_, answer| answer.is_some());
        self.changed.notify_all();
    }

    pub(super) fn deliver(&self, answers: Vec<(u32, Answers)>) {
        for (id, answer) in answers {
            if let Some(slot) = lock(&self.state).open.get_mut(&id) {
                *slot = Some(answer);
            }
            self.changed.notify_all();
        }
    }

    /// Keeps as many questions open as the agent allows. `None` is no question that it takes.
    fn ask(&self, questions: &[Option<Question>], timeout: Duration) -> Answers {
        let start = Instant::now();
        let mut answers = Answers::unknown(questions.len());
        let mut sees_everything = true;
        let mut unsent: Vec<_> = (0..questions.len()).rev().collect();
        let mut sent: Vec<(u32, usize)> = Vec::new();
        let mut state = lock(&self.state);
        while !state.is_closed && !matches!(state.line, Line::Unsupported) {
            sent.retain(|&(id, at)| match state.open.get(&id) {
                Some(None) => true,
                Some(Some(_)) => {
                    let answer = state.open.remove(&id).flatten().unwrap_or_default();
                    answers.states[at] = answer.states.first().copied().unwrap_or_default();
                    let is_denial = answers.states[at] == crate::Reachability::Unreachable;
                    sees_everything &= answer.sees_everything || !is_denial;
                    self.changed.notify_all();
                    false
                }
                None => {
                    unsent.push(at);
                    false
                }
            });
            let left = timeout.saturating_sub(start.elapsed());
            while let Line::Ready(socket) = &state.line
                && state.open.len() < MAX_OPEN_QUESTIONS
                && !left.is_zero()
                && let Some(at) = unsent.pop()
            {
                let Some(question) = &questions[at] else {
                    continue;
                };
                let id = state.last_id.wrapping_add(1);
                // The reader finds a broken connection, and the question is then sent again.
                let _ = (&**socket).write_all(&question.encode(id, left));
                state.last_id = id;
                state.open.insert(id, None);
                sent.push((id, at));
            }
            let limit = if sent.is_empty() {
                timeout
            } else {
                timeout.saturating_add(GRACE)
            };
            let left = limit.saturating_sub(start.elapsed());
            if left.is_zero() || sent.is_empty() && unsent.is_empty() {
                break;
            }
            let woken = self.changed.wait_timeout(state, left);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        for (id, _) in sent {
            state.open.remove(&id);
        }
        Answers::new(answers.states, sees_everything)
    }
}

impl Asker for DpuAsker {
    fn ask_ports(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Answers {
        let question = |port: &Target| {
            Some(Question::Path {
                to: port.destination()?,
                pkey,
            })
        };
        self.ask(&ports.iter().map(question).collect::<Vec<_>>(), timeout)
    }

    fn ask_cables(&self, cables: &[Cable], timeout: Duration) -> Answers {
        let question = |cable: &Cable| Some(Question::Cable(cable.into()));
        self.ask(&cables.iter().map(question).collect::<Vec<_>>(), timeout)
    }

    fn close(&self) {
        lock(&self.state).is_closed = true;
        self.set_line(Line::Waiting);
    }
}
