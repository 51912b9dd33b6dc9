//! The requests `mute`, `unmute` and `mutes`.

use std::path::Path;
use std::time::Duration;

use super::connection::Connection;
use super::{Reply, Request, SILENCE, batches};
use crate::event::Mute;
use crate::{Error, Target, Text};

/// What to do with a daemon's mutes.
#[derive(Clone, Debug)]
pub enum MuteAction {
    /// Only list them.
    List,
    /// Mute targets, in place of any earlier mute of theirs.
    Mute {
        /// At least one.
        targets: Vec<Target>,
        /// For how long, from now.
        duration: Duration,
        /// The operator's reason.
        reason: Option<String>,
    },
    /// End the mutes of these targets.
    Unmute(Vec<Target>),
}

/// The result of a [`MuteAction`].
#[derive(Clone, Debug, Default)]
pub struct MuteOutcome {
    /// The mutes that were listed, made or ended.
    pub mutes: Vec<Mute>,
    /// The targets that were muted though they name no known port, or that had no mute to end.
    pub unmatched: Vec<Text>,
}

/// Has the daemon on `path` carry out `action`, for all of its targets or for none.
/// Only root and the daemon's own user may change the mutes.
pub fn change_mutes(path: &Path, action: &MuteAction) -> Result<MuteOutcome, Error> {
    let mut batches = match action {
        MuteAction::List => Vec::new(),
        MuteAction::Mute { targets, .. } | MuteAction::Unmute(targets) => batches(targets),
    };
    let request = |targets, more| match action {
        MuteAction::List => Request::Mutes,
        MuteAction::Unmute(_) => Request::Unmute { targets, more },
        MuteAction::Mute {
            duration, reason, ..
        } => Request::Mute {
            targets,
            duration_ms: duration.as_millis() as u64,
            reason: reason.clone(),
            more,
        },
    };
    let mut connection = Connection::open(path)?;
    let last = batches.pop().unwrap_or_default();
    for targets in batches {
        connection.ask(&request(targets, true), SILENCE)?;
    }
    let mut reply = connection.ask(&request(last, false), SILENCE)?;
    let mut outcome = MuteOutcome::default();
    while let Reply::Mutes {
        mutes,
        unmatched,
        more,
    } = reply
    {
        outcome.mutes.extend(mutes);
        outcome.unmatched.extend(unmatched);
        if !more {
            return Ok(outcome);
        }
        reply = connection.reply(SILENCE)?;
    }
    Err(connection.garbled())
}
