//! When the state of a job's peers calls for its end. No clock and no I/O.

use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::Target;
use ibwatch_client::event::{Problem, ProblemKind};
use ibwatch_insight::HostHealth;
use jiff::SignedDuration;

use crate::describe::{counted, joined};
use crate::failure::Failure;

/// The most causes that a message lists.
const MAX_CAUSES: usize = 10;

#[derive(Debug)]
pub(super) struct Peers {
    pub(super) targets: Vec<Target>,
    hold: Duration,
    /// For each target: since when it has lacked a rail without a break.
    lacking_since: Vec<Option<Instant>>,
}

impl Peers {
    pub(super) fn new(targets: Vec<Target>, hold: Duration) -> Self {
        Self {
            lacking_since: vec![None; targets.len()],
            targets,
            hold,
        }
    }

    /// A rail may have been up during a gap, so every hold begins again after one.
    pub(super) fn handle_gap(&mut self) {
        self.lacking_since.fill(None);
    }

    /// When the next hold ends.
    pub(super) fn due_at(&self) -> Option<Instant> {
        self.lacking_since
            .iter()
            .flatten()
            .min()
            .map(|since| *since + self.hold)
    }

    /// Why the job must end, if it must. `hosts` has one entry for each target.
    ///
    /// Before the command starts, `time` is given, and a rail's hold counts from its death.
    pub(super) fn review(
        &mut self,
        hosts: &[Option<HostHealth>],
        now: Instant,
        time: Option<SystemTime>,
    ) -> Option<Failure> {
        let (mut dead, mut lacking) = (Vec::new(), Vec::new());
        for ((target, host), since) in self.targets.iter().zip(hosts).zip(&mut self.lacking_since) {
            // A mute keeps a node in service, so it must not fail every job that is sent there.
            let is_faulty = |host: &&HostHealth| host.is_dead || (host.down > 0 && !host.is_muted);
            let Some(host) = host.as_ref().filter(is_faulty) else {
                *since = None;
                continue;
            };
            let age = |problem: &Problem| time?.duration_since(problem.since).ok();
            let earlier = causes(host).filter_map(age).max().unwrap_or_default();
            if host.is_dead {
                dead.push((target, host));
            } else if (now - *since.get_or_insert(now)).max(earlier) >= self.hold {
                lacking.push((target, host));
            }
        }
        let hold = SignedDuration::try_from(self.hold).unwrap_or_default();
        match (&dead[..], &lacking[..]) {
            ([], []) => None,
            ([], _) => Some(failure(&lacking, &format!("lacked a rail for {hold:#}"))),
            _ => Some(failure(&dead, "no rail left")),
        }
    }
}

/// The problems that account for a host's ports that are down. A host that only the plan has is
/// dead with all of its rails missing.
fn causes(host: &HostHealth) -> impl Iterator<Item = &Problem> {
    let is_cause = |problem: &&Problem| match problem.kind {
        ProblemKind::SwitchDown | ProblemKind::HostDown | ProblemKind::RailDown => true,
        ProblemKind::RailMissing => host.is_dead,
        _ => false,
    };
    host.problems.iter().chain(&host.muted).filter(is_cause)
}

fn failure(peers: &[(&Target, &HostHealth)], what: &str) -> Failure {
    let names = joined(
        peers.iter().take(MAX_CAUSES).map(|(target, _)| target),
        ", ",
    );
    let mut failure = Failure::cannot_tell(match peers.len() {
        1 => format!("peer {names} has {what}"),
        ..=MAX_CAUSES => format!("peers {names} have {what}"),
        count => format!(
            "{} have {what}: {names}, ...",
            counted(count as u64, "peer")
        ),
    });
    for cause in peers.iter().flat_map(|(_, host)| causes(host)) {
        let line = format!("  {}", cause.summary);
        if failure.list.len() < MAX_CAUSES && !failure.list.contains(&line) {
            failure.list.push(line);
        }
    }
    failure
}
