//! Making, ending and expiring mutes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use ibwatch_client::event::Mute;
use ibwatch_client::socket::{MuteAction, MuteOutcome};
use ibwatch_client::{Kind, Matches, Roster, Target, Text};

use super::{Now, Sequencer};
use crate::error::{Error, Result};

/// The most mutes at once, and so the most targets of one action.
pub(crate) const MAX_MUTES: usize = Roster::MAX_PORTS;
const MIN_DURATION: Duration = Duration::from_secs(1);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_REASON_BYTES: usize = 256;

impl Sequencer {
    /// Carries out `action` for all of its targets, or fails and changes nothing.
    pub fn change_mutes(&mut self, action: &MuteAction, now: Now) -> Result<MuteOutcome> {
        self.expire_mutes(now);
        let roster = &self.state.roster;
        let (outcome, kind): (_, fn(Mute) -> Kind) = match action {
            MuteAction::List => return Ok(list(roster, now.time)),
            MuteAction::Unmute(targets) => (to_end(roster, targets)?, Kind::Unmuted),
            MuteAction::Mute {
                targets,
                duration,
                reason,
            } => {
                let reason = reason.as_deref().map(str::trim).filter(|it| !it.is_empty());
                check(*duration, reason)?;
                let until = now.time + *duration;
                (to_make(roster, targets, until, reason)?, Kind::Muted)
            }
        };
        for mute in &outcome.mutes {
            self.emit_mute(kind(mute.clone()), now);
        }
        Ok(outcome)
    }

    /// Ends the mutes whose time is over. It is due about once a second.
    pub fn expire_mutes(&mut self, now: Now) {
        let mutes = self.state.roster.mutes();
        let expired = mutes.filter(|mute| mute.until <= now.time);
        for mute in expired.cloned().collect::<Vec<_>>() {
            self.emit_mute(Kind::Unmuted(mute), now);
        }
    }

    fn emit_mute(&mut self, kind: Kind, now: Now) {
        let roster = &self.state.roster;
        let views = roster.active_views().chain(roster.views());
        let origin = views.map(|(origin, _)| origin.clone()).next();
        if let Some(origin) = origin {
            self.emit(self.event(origin, kind, now.time), now);
        }
    }
}

/// The mutes that hold at `now`.
pub(crate) fn list(roster: &Roster, now: SystemTime) -> MuteOutcome {
    let mutes = roster.mutes().filter(|mute| now < mute.until);
    MuteOutcome {
        mutes: mutes.cloned().collect(),
        unmatched: Vec::new(),
    }
}

pub(crate) fn too_many() -> Error {
    Error::CannotMute(format!("a daemon keeps at most {MAX_MUTES} mutes"))
}

fn check(duration: Duration, reason: Option<&str>) -> Result<()> {
    let cause = if !(MIN_DURATION..=MAX_DURATION).contains(&duration) {
        "a mute lasts from 1s to 365d".into()
    } else if reason.is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        format!("a reason has at most {MAX_REASON_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Error::CannotMute(cause))
}

/// A target as a mute has it. A GID names the same port as its GUID.
fn text_of(target: &Target) -> Text {
    let target = target.guid().map_or_else(|| target.clone(), Target::Guid);
    target.to_string().as_str().into()
}

/// Names match in any letter case.
fn by_lower_case(roster: &Roster) -> BTreeMap<String, &Mute> {
    let mutes = roster.mutes();
    mutes
        .map(|mute| (mute.target.to_lowercase(), mute))
        .collect()
}

/// A host of a list may be absent, or switched off since before the first daemon ran, and is muted
/// all the same. If no target is known, they are taken for a mistake.
fn to_make(
    roster: &Roster,
    targets: &[Target],
    until: SystemTime,
    reason: Option<&str>,
) -> Result<MuteOutcome> {
    if let Some(group) = targets.iter().find(|it| matches!(it, Target::Group(_))) {
        return Err(Error::CannotMute(format!("{group} is a multicast group")));
    }
    let (earlier, matches) = (
        by_lower_case(roster),
        Matches::new(targets, &mut roster.nodes()),
    );
    // A problem can name what only the plan has.
    let mut in_problems = BTreeSet::new();
    for problem in roster.problems() {
        in_problems.extend(problem.hosts.iter().map(|host| host.to_lowercase()));
        in_problems.extend(problem.guids.iter().map(ToString::to_string));
    }
    let (mut outcome, mut seen, mut count) = (MuteOutcome::default(), BTreeSet::new(), 0);
    for target in targets {
        let text = text_of(target);
        let key = text.to_lowercase();
        if !seen.insert(key.clone()) {
            continue;
        }
        let earlier = earlier.get(&key).map(|mute| mute.target.clone());
        if matches.positions(target).is_empty() && !in_problems.contains(&key) {
            outcome.unmatched.push(text.clone());
        }
        count += usize::from(earlier.is_none());
        let mut mute = Mute::new(earlier.unwrap_or(text), until);
        mute.reason = reason.map(Text::from);
        outcome.mutes.push(mute);
    }
    if outcome.unmatched.len() == outcome.mutes.len() {
        let cause = format!("no known port matches {}", any_of(&outcome.unmatched));
        return Err(Error::CannotMute(cause));
    }
    match earlier.len() + count <= MAX_MUTES {
        true => Ok(outcome),
        false => Err(too_many()),
    }
}

fn to_end(roster: &Roster, targets: &[Target]) -> Result<MuteOutcome> {
    let (mut mutes, mut outcome) = (by_lower_case(roster), MuteOutcome::default());
    let mut seen = BTreeSet::new();
    for text in targets.iter().map(text_of) {
        let key = text.to_lowercase();
        match mutes.remove(&key) {
            Some(mute) => outcome.mutes.push(mute.clone()),
            None if seen.contains(&key) => {}
            None => outcome.unmatched.push(text),
        }
        seen.insert(key);
    }
    match outcome.mutes.is_empty() {
        true => Err(Error::NotMuted(any_of(&outcome.unmatched))),
        false => Ok(outcome),
    }
}

fn any_of(targets: &[Text]) -> String {
    match targets {
        [] => "an empty list of targets".into(),
        [one] => format!("'{one}'"),
        [first, rest @ ..] => format!("'{first}' or any of {} more", rest.len()),
    }
}
