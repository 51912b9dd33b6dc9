//! The fabric's hosts as `Health` judges them, with `--rails` and `--hold` applied.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_insight::HostHealth;

use super::args::Rails;
use super::reason::Cause;

/// Without `--hold`, how long a problem must last while the node has a rail left.
const DEFAULT_HOLD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Host {
    pub(super) names: Vec<String>,
    pub(super) condition: Condition,
}

impl Host {
    pub(super) fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Sound,
    /// Its node is left as it is: it is muted, or unknown, or neither sound nor to be drained.
    Undecided,
    Faulty(Fault),
}

impl Condition {
    /// Whether a change from `before` to this can call for a change in Slurm.
    pub(super) fn matters_after(&self, before: Option<&Self>) -> bool {
        let is_final = matches!(self, Self::Sound | Self::Faulty(Fault { is_due: true, .. }));
        // The end of any fault can release the breaker.
        before != Some(self) && (is_final || matches!(before, Some(Self::Faulty(_))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) cause: Cause,
    /// Since when it has had no rail left, if that is so.
    pub(super) dead_since: Option<SystemTime>,
    /// Whether it has been faulty for the hold time.
    pub(super) is_due: bool,
    /// Whether it has been dead for the hold time.
    pub(super) ends_jobs: bool,
}

impl Fault {
    pub(super) fn is_dead(&self) -> bool {
        self.dead_since.is_some()
    }
}

/// What is known of a host at one moment.
#[derive(Clone, Debug)]
pub(super) enum Finding {
    Sound,
    /// Muted, or with no problem that `--rails` counts.
    Ignored,
    Unknown,
    Problem {
        cause: Cause,
        dead_since: Option<SystemTime>,
        /// For how long the source has known of it.
        age: Duration,
    },
}

impl Finding {
    pub(super) fn of(host: &HostHealth, rails: Rails, now: SystemTime) -> Self {
        let since = host.problems.iter().map(|problem| problem.since).min();
        match since {
            _ if host.is_muted => Self::Ignored,
            _ if host.is_sound => Self::Sound,
            // The problems of a rail that cannot be seen are only the last known.
            _ if host.unknown > 0 && host.down == 0 => Self::Unknown,
            Some(since) if host.is_dead || rails == Rails::Any => {
                let summaries = host.problems.iter().map(|it| it.summary.as_str());
                let newest = host.problems.iter().map(|problem| problem.since).max();
                Self::Problem {
                    cause: Cause::new(&Vec::from_iter(summaries).join("; ")),
                    dead_since: newest.filter(|_| host.is_dead),
                    age: now.duration_since(since).unwrap_or_default(),
                }
            }
            _ => Self::Ignored,
        }
    }
}

/// When the hold times of a faulty host end.
#[derive(Clone, Copy, Debug)]
struct Deadlines {
    faulty: Instant,
    /// With the time of the death as it was first given.
    dead: Option<(Instant, SystemTime)>,
}

/// The hold times that are running or have run, by host.
#[derive(Debug)]
pub(super) struct Holds {
    hold: Option<Duration>,
    deadlines: HashMap<String, Deadlines>,
    /// Whether any host has been known.
    has_begun: bool,
}

impl Holds {
    pub(super) fn new(hold: Option<Duration>) -> Self {
        Self {
            hold,
            deadlines: HashMap::new(),
            has_begun: false,
        }
    }

    /// Takes every host's names and finding.
    pub(super) fn update(
        &mut self,
        findings: impl Iterator<Item = (Vec<String>, Finding)>,
        now: Instant,
    ) -> Vec<Host> {
        let before = std::mem::take(&mut self.deadlines);
        let is_first = !self.has_begun;
        let mut hosts = Vec::new();
        for (names, finding) in findings {
            // No two hosts have all the same names.
            let key = names.join(" ");
            let mut deadlines = before.get(&key).copied();
            self.has_begun |= !matches!(finding, Finding::Unknown);
            let condition = match finding {
                Finding::Sound => Condition::Sound,
                Finding::Ignored => Condition::Undecided,
                Finding::Unknown => {
                    self.deadlines.extend(deadlines.map(|it| (key, it)));
                    Condition::Undecided
                }
                Finding::Problem {
                    cause,
                    dead_since,
                    age,
                } => {
                    // Later, a problem's age may include times at which its rail was up.
                    let age = if is_first { age } else { Duration::ZERO };
                    let deadlines = deadlines.get_or_insert(Deadlines {
                        faulty: now + self.hold.unwrap_or(DEFAULT_HOLD).saturating_sub(age),
                        dead: None,
                    });
                    let due_at = now + self.hold.unwrap_or_default();
                    deadlines.dead = dead_since.map(|at| deadlines.dead.unwrap_or((due_at, at)));
                    self.deadlines.insert(key, *deadlines);
                    let ends_jobs = deadlines.dead.is_some_and(|(due_at, _)| due_at <= now);
                    Condition::Faulty(Fault {
                        cause,
                        dead_since: deadlines.dead.map(|(_, since)| since),
                        is_due: ends_jobs || deadlines.faulty <= now,
                        ends_jobs,
                    })
                }
            };
            hosts.push(Host { names, condition });
        }
        hosts
    }

    /// The first end of a hold time that is later than `time`.
    pub(super) fn next_deadline(&self, time: Instant) -> Option<Instant> {
        let all = self.deadlines.values();
        let all = all
            .flat_map(|it| [Some(it.faulty), it.dead.map(|dead| dead.0)])
            .flatten();
        all.filter(|&deadline| deadline > time).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One finding every 10 s: `S`ound, `I`gnored, `?`, `l`ame, `d`ead, or lame since long `a`go.
    /// The result has `s`ound, `-`, `h`eld, `D`rain, and `J` for ending jobs too.
    fn conditions(hold: Option<u64>, findings: &str) -> String {
        let (mut holds, mut now) = (Holds::new(hold.map(Duration::from_secs)), Instant::now());
        let step = |letter| {
            let finding = match letter {
                'S' => Finding::Sound,
                'I' => Finding::Ignored,
                '?' => Finding::Unknown,
                _ => Finding::Problem {
                    cause: Cause::new("x"),
                    dead_since: (letter == 'd').then(SystemTime::now),
                    age: Duration::from_secs(if letter == 'a' { 3600 } else { 0 }),
                },
            };
            now += Duration::from_secs(10);
            match &holds.update([(vec!["n".into()], finding)].into_iter(), now)[0].condition {
                Condition::Sound => 's',
                Condition::Undecided => '-',
                Condition::Faulty(fault) if fault.ends_jobs => 'J',
                Condition::Faulty(fault) if fault.is_due => 'D',
                Condition::Faulty(_) => 'h',
            }
        };
        findings.chars().map(step).collect()
    }

    #[test]
    fn a_problem_must_last_for_the_hold_time() {
        assert_eq!(conditions(None, "SllllS"), "shhhDs");
        assert_eq!(conditions(None, "lllSlllIl"), "hhhshhh-h");
        assert_eq!(conditions(Some(0), "Sl"), "sD");
    }

    #[test]
    fn a_dead_host_waits_only_for_a_hold_time_that_was_given() {
        assert_eq!(conditions(None, "Sdl"), "sJh");
        assert_eq!(conditions(Some(20), "Sddd"), "shhJ");
        assert_eq!(conditions(Some(20), "llldlddd"), "hhDDDDDJ");
    }

    #[test]
    fn nothing_is_due_during_a_gap_and_the_hold_time_goes_on() {
        assert_eq!(conditions(None, "l????l"), "h----D");
        assert_eq!(conditions(None, "d?S"), "J-s");
    }

    #[test]
    fn a_problem_from_before_the_start_has_waited_already() {
        assert_eq!(conditions(None, "?aSa"), "-Dsh");
    }
}
