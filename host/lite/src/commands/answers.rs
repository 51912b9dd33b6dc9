//! The output that `reachable` and `wait` share.

use std::fmt::Display;

use ibwatch_client::Target;
use serde::Serialize;

use crate::failure::Result;
use crate::output::{Output, Tone};
use crate::session::Session;

/// Prints the answer for each target of a question.
pub(super) fn print_states<S: Copy + Display + Serialize>(
    session: &Session,
    json: bool,
    targets: &[Target],
    states: &[S],
    tone_of: fn(S) -> Tone,
) -> Result<()> {
    #[derive(Serialize)]
    struct Row<S> {
        target: String,
        state: S,
    }

    let (mut out, simulated) = (Output::new(), session.is_simulated());
    for (target, &state) in targets.iter().map(Target::to_string).zip(states) {
        if json {
            out.json_row(&Row { target, state }, simulated)?;
        } else {
            out.line(format_args!(
                "{target}: {}",
                out.paint(tone_of(state), state)
            ))?;
        }
    }
    out.flush()
}
