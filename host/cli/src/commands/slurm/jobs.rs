//! Slurm's jobs, as `squeue` gives them, and what they are told.

use std::time::{Duration, SystemTime};

use super::reason::Cause;

/// A field with no width is not cut. The free text comes last.
pub(super) const FORMAT: &str = "--Format=JobID:|,JobArrayID:|,BatchFlag:|,Requeue:|,RestartCnt:|,\
                                 State:|,EndTime:|,NodeList:|,admin_comment:";
pub(super) const STATES: &str = "--states=RUNNING,SUSPENDED,STOPPED,COMPLETING,FAILED";
/// A job that ended this long before we learnt of a node's death may still have failed of it.
const END_MARGIN: Duration = Duration::from_secs(5);
/// Nothing is added to a comment that is longer than this.
const MAX_COMMENT: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Or suspended, or stopped.
    Running,
    /// It has ended, and Slurm does not yet say how.
    Completing,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Job {
    /// Its own number, which `scontrol notify` takes.
    pub(super) number: String,
    /// `7`, `7_3` in an array, or `7+1` in a heterogeneous job. To other commands, the number of
    /// an array's last task means the whole array.
    pub(super) id: String,
    pub(super) can_requeue: bool,
    /// How often it has been requeued.
    pub(super) restarts: u32,
    pub(super) stage: Stage,
    end: Option<SystemTime>,
    /// A host list.
    pub(super) nodes: String,
    comment: String,
}

pub(super) fn parse(text: &str) -> Vec<Job> {
    let mut jobs = Vec::new();
    for line in text.lines() {
        match (Job::parse(line), jobs.last_mut()) {
            (Some(job), _) => jobs.push(job),
            (None, Some(job)) => job.comment.extend(["\n", line]),
            (None, None) => {}
        }
    }
    jobs
}

impl Job {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.splitn(9, '|').collect();
        let [
            number,
            id,
            is_batch,
            may_requeue,
            restarts,
            state,
            end,
            nodes,
            comment,
        ] = fields[..]
        else {
            return None;
        };
        Some(Self {
            number: number.parse::<u32>().ok()?.to_string(),
            id: id.into(),
            can_requeue: is_batch != "0" && may_requeue != "0",
            restarts: restarts.parse().ok()?,
            stage: match state {
                "COMPLETING" => Stage::Completing,
                "FAILED" => Stage::Failed,
                _ => Stage::Running,
            },
            end: end
                .parse::<u32>()
                .ok()
                .map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into())),
            nodes: nodes.into(),
            comment: if comment == "(null)" { "" } else { comment }.into(),
        })
    }

    /// Whether it had not ended when one of its nodes died at `death`.
    pub(super) fn is_affected_by(&self, death: SystemTime) -> bool {
        self.stage == Stage::Running || self.end.is_some_and(|end| end + END_MARGIN >= death)
    }

    /// A heterogeneous job is requeued whole, through its first component.
    pub(super) fn requeue_id(&self) -> &str {
        self.id.split('+').next().unwrap_or(&self.id)
    }

    /// What it is told of the first of its `count` dead nodes.
    pub(super) fn message(&self, node: &str, count: usize, cause: &Cause) -> String {
        let others = match count {
            0 | 1 => String::new(),
            _ => format!(" (and {} more)", count - 1),
        };
        let (label, cause) = (self.label(), cause.text());
        format!("{label} node {node}{others} has no rail left: {cause}")
    }

    /// Its `AdminComment` with `message` added, if there is room.
    pub(super) fn comment_with(&self, message: &str) -> Option<String> {
        match self.comment.len() {
            0 => Some(message.into()),
            1..=MAX_COMMENT => Some(format!("{}; {message}", self.comment)),
            _ => None,
        }
    }

    /// Whether its comment shows that it has been told since it last started.
    pub(super) fn was_told(&self) -> bool {
        self.comment.contains(&self.label())
    }

    fn label(&self) -> String {
        match self.restarts {
            0 => "ibwatch:".into(),
            restarts => format!("ibwatch (restart {restarts}):"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_heterogeneous_jobs_and_long_comments_are_read() {
        let jobs = parse(
            "2|2_4|1|1|0|RUNNING|NONE|n[01-02],m|(null)\n5|4+1|1|0|3|STOPPED|9|n3|a|b\nsecond line\n\
             6|6|0|1|0|FAILED|9|n4|\n",
        );
        let ids = jobs
            .iter()
            .map(|job| (&*job.number, job.requeue_id(), job.can_requeue));
        let expected = [("2", "2_4", true), ("5", "4", false), ("6", "6", false)];
        assert_eq!(Vec::from_iter(ids), expected);
        assert_eq!(jobs[0].nodes, "n[01-02],m");
        assert_eq!(jobs[0].comment_with("x").unwrap(), "x");
        assert_eq!(jobs[1].comment_with("x").unwrap(), "a|b\nsecond line; x");
    }

    #[test]
    fn a_job_that_had_failed_before_a_death_is_not_affected_by_it() {
        let death = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        for (state, is_affected) in [
            ("RUNNING|NONE", true),
            ("FAILED|1001", true),
            ("FAILED|995", true),
            ("FAILED|994", false),
            ("COMPLETING|994", false),
            ("FAILED|Unknown", false),
        ] {
            let job = parse(&format!("2|2|1|1|0|{state}|n1|")).remove(0);
            assert_eq!(job.is_affected_by(death), is_affected, "{state}");
        }
    }

    #[test]
    fn a_job_is_told_once_for_each_start() {
        let mut job = parse("2|2|1|1|0|RUNNING|NONE|n1|the site's own").remove(0);
        for restarts in 0..12 {
            job.restarts = restarts;
            assert!(!job.was_told());
            let message = job.message("n1", 1, &Cause::new("leaf1 port 3"));
            job.comment = job.comment_with(&message).unwrap();
            assert!(job.was_told());
        }
        let start = "the site's own; ibwatch: node n1 has no rail left: leaf1 port 3; ibwatch (";
        assert!(job.comment.starts_with(start), "{}", job.comment);
    }
}
