//! `ibwatch wait`: blocks until every target, or any port of one, is up or down.

use std::time::{Duration, Instant};

use ibwatch_client::{Interest, Kind, Matches, Message, Node, Roster, State, Target};
use ibwatch_insight::Survey;

use super::answers::print_states;
use crate::args::{FabricArgs, TargetArgs, duration};
use crate::describe::tone_of;
use crate::failure::{Exit, Failure, Result};
use crate::program::command_line;
use crate::session::Session;
use crate::shutdown::{Purpose, Shutdown};

/// How often to look again at a host whose state depends on a port that no target names.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("state").args(["up", "down"]).required(true))]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Until each target is up. A host is up when any of its ports is
    #[arg(long)]
    up: bool,
    /// Until each target is down. A host is down when all of its ports are
    #[arg(long)]
    down: bool,
    /// End as soon as any port of any target is in that state, and print those that are
    #[arg(long)]
    any: bool,
    /// Give up after this long, such as 30s or 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    limit: Option<Duration>,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fabric: FabricArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let wanted = if args.up { State::Up } else { State::Down };
    let mut targets = args.targets.load_ports()?;
    let interest = Interest::targets(&targets)?;
    let session = Session::open(&args.fabric, &shutdown)?;
    session.register(interest)?;
    let first_answer = args.fabric.timeout.map(|_| session.timeout);
    let mut found = Vec::new();
    let mut is_done = |states: &[State]| match args.any {
        true => {
            found = any_in_state(&session, &targets, states, wanted);
            !found.is_empty()
        }
        false => states.iter().all(|&state| state == wanted),
    };
    let mut states = await_states(
        &session,
        &targets,
        wanted,
        &mut is_done,
        args.limit,
        first_answer,
    )?;
    if !found.is_empty() {
        (states, targets) = (vec![wanted; found.len()], found);
    }

    if wanted == State::Down {
        warn_of_unseen(&session, &targets);
    }
    print_states(&session, args.json, &targets, &states, tone_of)?;
    match states.iter().position(|&state| state == State::Unknown) {
        Some(at) => Err(why_unknown(&session, &targets[at])),
        None if states.iter().all(|&state| state == wanted) => Ok(Exit::Success),
        None => Ok(Exit::No),
    }
}

/// Those of `targets` that are `wanted`, and the dead ports of those that are not wholly down.
fn any_in_state(
    session: &Session,
    targets: &[Target],
    states: &[State],
    wanted: State,
) -> Vec<Target> {
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for (target, &state) in targets.iter().zip(states) {
        if state == wanted {
            found.push(target.clone());
        } else if wanted == State::Down && matches!(target, Target::Name(_)) {
            others.push(target.clone());
        }
    }
    // While messages are queued this reads nothing, and the caller looks again after them.
    session.with_roster(|roster| {
        let mut down = roster.nodes().filter(|node| node.state == State::Down);
        let down = Matches::new(&others, &mut down);
        if down.nodes().is_empty() {
            return;
        }
        let survey = Survey::of(roster);
        for node in down.nodes() {
            let (guid, name) = (node.peer.guid, node.peer.name.clone());
            if survey.port(guid).is_some_and(|port| !port.is_replaced()) {
                found.push(name.map_or(Target::Guid(guid), Target::Name));
            }
        }
    });
    found
}

/// The targets' states once `is_done` accepts them, or when `limit` has passed, or when the SA has
/// not answered at all within `first_answer`.
fn await_states(
    session: &Session,
    targets: &[Target],
    wanted: State,
    is_done: &mut dyn FnMut(&[State]) -> bool,
    limit: Option<Duration>,
    mut first_answer: Option<Duration>,
) -> Result<Vec<State>> {
    let start = Instant::now();
    let mut left = Some(Duration::ZERO);
    // A host that is waited for to come up has no name yet.
    let mut unchecked = match wanted {
        State::Down => targets.to_vec(),
        _ => Vec::new(),
    };
    let mut unknown = Vec::new();
    let mut is_stale = true;
    loop {
        let message = session.wait(left)?;
        is_stale |= message.is_some();
        match &message {
            Some(Message::Diagnostic(diagnostic)) => Failure::from(diagnostic).warn(),
            Some(Message::Event(event)) if matches!(event.kind, Kind::Synced { .. }) => {
                first_answer = None;
                session.warn_of_unmatched(&mut unchecked);
            }
            _ => {}
        }
        let bound = limit.into_iter().chain(first_answer).min();
        left = bound.map(|bound| bound.saturating_sub(start.elapsed()));
        let ran_out = left == Some(Duration::ZERO);
        if message.is_some() && !ran_out {
            // Check the states once, after the last event of a burst.
            left = Some(Duration::ZERO);
            continue;
        }
        // A poll reads only the unknown targets, unless one of those has changed.
        let has_changed = || {
            session
                .states(&unknown)
                .iter()
                .any(|&state| state != State::Unknown)
        };
        if is_stale || ran_out || has_changed() {
            let states = session.states(targets);
            is_stale = false;
            if is_done(&states) || ran_out {
                return Ok(states);
            }
            unknown.clear();
            for (target, state) in targets.iter().zip(states) {
                if state == State::Unknown {
                    unknown.push(target.clone());
                }
            }
        }
        if wanted == State::Down && !unknown.is_empty() {
            left = left.into_iter().chain([POLL_INTERVAL]).min();
        }
    }
}

/// A mistyped GUID is down too, and would otherwise look like a dead port.
fn warn_of_unseen(session: &Session, targets: &[Target]) {
    let unseen = |roster: &Roster| {
        let nodes = targets
            .iter()
            .filter_map(|target| roster.node(target.guid()?));
        let is_unseen = |node: &Node| {
            let has_details = node.peer.lid.is_some() || node.is_alias;
            node.state == State::Down && !has_details
        };
        Vec::from_iter(nodes.filter(is_unseen))
    };
    // The roster cannot be read while messages are queued.
    let unseen = loop {
        match session.with_roster(unseen) {
            Some(unseen) => break unseen,
            None if session.wait(Some(Duration::from_millis(1))).is_err() => return,
            None => {}
        }
    };
    for node in unseen {
        Failure::cannot_tell(format!("port {} has never been seen", node.peer.guid))
            .hint("it was already down when the watch began, or its GUID is mistyped")
            .warn();
    }
}

fn why_unknown(session: &Session, target: &Target) -> Failure {
    let Ok(status) = session.status() else {
        return ibwatch_client::Error::Closed.into();
    };
    let has_port = |roster: &Roster| roster.nodes().any(|node| target.matches(&node.peer));
    if status.synced
        && matches!(target, Target::Name(_))
        && session.with_roster(has_port) == Some(true)
    {
        return Failure::cannot_tell(format!("not every rail of '{target}' is known to be down"))
            .hint("a port with a similar name may be one of its rails; see `nodes --hosts`, and settle it with --name-pattern");
    }
    if status.synced {
        return Failure::cannot_tell(format!("the SA shows no port that matches '{target}'"))
            .hint("it forgets the name and LID of a port that is down, and hides other partitions; a GUID can always be asked for");
    }
    match status.ports.iter().find_map(|port| port.stall.as_ref()) {
        Some(stall) => stall.into(),
        None => Failure::cannot_tell("the time ran out before we were synced with the SA").hint(
            format!(
                "allow longer, or look for the cause with {}",
                command_line("doctor")
            ),
        ),
    }
}
