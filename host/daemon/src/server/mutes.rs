//! The answers to `mute`, `unmute` and `mutes`.

use std::io;

use ibwatch_client::socket::{MAX_TARGETS, MuteOutcome, Reply};

use super::output::Output;

/// Sends at most [`MAX_TARGETS`] items of each list in one reply.
pub(super) fn send(out: &mut Output, outcome: &MuteOutcome) -> io::Result<()> {
    let mut mutes = outcome.mutes.chunks(MAX_TARGETS);
    let mut unmatched = outcome.unmatched.chunks(MAX_TARGETS);
    loop {
        let more = mutes.len().max(unmatched.len()) > 1;
        out.send(&Reply::Mutes {
            mutes: mutes.next().unwrap_or_default().into(),
            unmatched: unmatched.next().unwrap_or_default().into(),
            more,
        })?;
        if !more {
            return Ok(());
        }
    }
}
