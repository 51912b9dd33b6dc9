//! Carries out a decision, or says what it would do.

use std::collections::{HashMap, HashSet};
use std::time::Duration;
use std::{mem, thread};

use ibwatch_client::plumbing::expand_hosts;
use ibwatch_lite::failure::{Failure, note};
use ibwatch_lite::output::Output;

use super::args::JobAction;
use super::control::{Controller, Error, MAX_NAMES};
use super::decide::Decision;
use super::jobs::{Job, Stage};

/// Slurm delivers a job's message in the background, and only while the job runs.
const DELIVERY_TIME: Duration = Duration::from_secs(1);
/// The most names in one message.
const NAMES_SHOWN: usize = 100;

#[derive(Debug)]
pub(super) struct Actor<'a> {
    controller: &'a Controller<'a>,
    is_dry_run: bool,
    job_action: Option<JobAction>,
    /// The number and restart count of each job that has been told and still runs.
    told: HashSet<(String, u32)>,
    /// What this round and the one before have printed. What stays true is printed once.
    said: [HashSet<String>; 2],
    /// Whether a command of this round has failed, or a job must be looked at again.
    is_unfinished: bool,
    out: Output,
}

impl<'a> Actor<'a> {
    pub(super) fn new(
        controller: &'a Controller<'a>,
        apply: bool,
        jobs: Option<JobAction>,
    ) -> Self {
        Self {
            controller,
            is_dry_run: !apply,
            job_action: jobs,
            told: HashSet::new(),
            said: Default::default(),
            is_unfinished: false,
            out: Output::new(),
        }
    }

    /// Ends a round that had this outcome, and returns whether it has left nothing to do.
    pub(super) fn finish(&mut self, outcome: Result<(), Error>) -> bool {
        if let Err(error) = outcome {
            self.fail(error.into());
        }
        self.said = [HashSet::new(), mem::take(&mut self.said[0])];
        !mem::take(&mut self.is_unfinished)
    }

    fn report_unmatched(&mut self, decision: &Decision<'_>) {
        let hint = "`ibwatch nodes --hosts` lists the hosts; --node-name-map can rename them";
        for (text, names) in [
            (
                "no host of the fabric matches these Slurm nodes",
                &decision.unmatched_nodes,
            ),
            (
                "these hosts have a problem, and match no Slurm node",
                &decision.unmatched_hosts,
            ),
        ] {
            if !names.is_empty() {
                self.warn(Failure::cannot_tell(format!("{text}: {}", list(names))).hint(hint));
            }
        }
    }

    pub(super) fn carry_out(&mut self, decision: &Decision<'_>) -> Result<(), Error> {
        self.report_unmatched(decision);
        if !decision.spared.is_empty() {
            let message = format!(
                "the breaker has tripped: more than {} nodes have a problem; not draining {}",
                decision.limit,
                list(&decision.spared)
            );
            let hint = "`ibwatch status` shows the cause; fix or mute it, or raise --breaker";
            self.warn(Failure::cannot_tell(message).hint(hint));
        }
        if !decision.foreign.is_empty() {
            let names = list(&decision.foreign);
            let message = format!("not draining {names}: that would overwrite another's reason");
            self.warn(
                Failure::cannot_tell(message)
                    .hint("drain them by hand; `ibwatch status` shows the cause"),
            );
        }
        for name in &decision.waiting {
            let text = format!("{name} is sound, but Slurm is to reboot it or cannot reach it");
            if self.is_new(&text) {
                note(text);
            }
        }
        let mut undrained = HashSet::new();
        for (reason, names) in &decision.drain {
            let settings = ["State=DRAIN", &format!("Reason={reason}")];
            for names in names.chunks(MAX_NAMES) {
                let what = format!("{}: {reason}", names.join(","));
                if !self.update(["drain", "drained"], &what, names, &settings)? {
                    undrained.extend(names.iter().copied());
                }
            }
        }
        for names in decision.resume.chunks(MAX_NAMES) {
            self.update(
                ["resume", "resumed"],
                &names.join(","),
                names,
                &["State=RESUME"],
            )?;
        }
        match self.job_action.filter(|_| !decision.dead.is_empty()) {
            Some(action) => self.handle_jobs(action, decision, &undrained),
            None => Ok(()),
        }
    }

    fn handle_jobs(
        &mut self,
        action: JobAction,
        decision: &Decision<'_>,
        undrained: &HashSet<&str>,
    ) -> Result<(), Error> {
        let faults: HashMap<_, _> = decision.dead.iter().copied().collect();
        let jobs = self.controller.jobs()?;
        let running: HashSet<_> = jobs.iter().map(|it| (&it.number, it.restarts)).collect();
        self.told
            .retain(|(number, restarts)| running.contains(&(number, *restarts)));

        let (mut to_requeue, mut has_told) = (Vec::new(), false);
        for job in &jobs {
            let mut dead = expand_hosts(&job.nodes).unwrap_or_else(|error| {
                let failure = Failure::bad_input(error);
                self.warn(failure.at(format_args!("cannot read the nodes of job {}", job.id)));
                Vec::new()
            });
            let death_of = |node: &str| faults.get(node)?.dead_since;
            dead.retain(|node| death_of(node).is_some_and(|death| job.is_affected_by(death)));
            // A job that was requeued now could start again on a dead node.
            if dead.is_empty() || dead.iter().any(|node| undrained.contains(node.as_str())) {
                continue;
            }
            let message = job.message(&dead[0], dead.len(), &faults[dead[0].as_str()].cause);
            if job.stage == Stage::Running {
                has_told |= self.tell(job, &message)?;
            }
            match job.stage {
                _ if action == JobAction::Tell => {}
                _ if !job.can_requeue => self.warn(Failure::cannot_tell(format!(
                    "job {} cannot be requeued: it is no batch job, or has --no-requeue",
                    job.id
                ))),
                Stage::Running => to_requeue.push(job.requeue_id()),
                Stage::Completing => self.is_unfinished = true,
                Stage::Failed => self.requeue_failed(job, &message)?,
            }
        }
        if has_told && !to_requeue.is_empty() {
            thread::sleep(DELIVERY_TIME);
        }
        to_requeue.sort_unstable();
        to_requeue.dedup();
        for ids in to_requeue.chunks(MAX_NAMES).map(|ids| ids.join(",")) {
            // `Incomplete` spares a job that has ended since it was listed. The next round sees how.
            self.is_unfinished |= !self.is_dry_run;
            let arguments = ["requeue", "Incomplete", &ids];
            self.act(["requeue", "requeued"], &format!("job {ids}"), &arguments)?;
        }
        Ok(())
    }

    /// Requeues a job that has failed with a node's death, as it does under `ibwatch run`.
    fn requeue_failed(&mut self, job: &Job, message: &str) -> Result<(), Error> {
        let (id, verbs) = (job.requeue_id(), ["requeue", "requeued"]);
        // Slurm takes no comment for a job that has ended.
        if self.act(verbs, &format!("job {id}"), &["requeue", id])? && !job.was_told() {
            self.add_comment(job, message)?;
        }
        Ok(())
    }

    /// Tells a job unless it has been told, and returns whether it was sent a message now.
    fn tell(&mut self, job: &Job, message: &str) -> Result<bool, Error> {
        if job.was_told() {
            return Ok(false);
        }
        let (key, what) = (
            (job.number.clone(), job.restarts),
            format!("job {}: {message}", job.id),
        );
        let is_sent = !self.told.contains(&key)
            && self.act(["tell", "told"], &what, &["notify", &job.number, message])?;
        if self.is_dry_run {
            return Ok(false);
        }
        if is_sent {
            self.told.insert(key);
        }
        self.add_comment(job, message)?;
        Ok(is_sent)
    }

    /// The comment keeps the cause for the accounts, and keeps our successor from repeating it.
    fn add_comment(&mut self, job: &Job, message: &str) -> Result<(), Error> {
        if let Some(comment) = job.comment_with(message).filter(|_| !self.is_dry_run) {
            let [id, comment] = [
                format!("JobId={}", job.id),
                format!("AdminComment={comment}"),
            ];
            self.scontrol(&["update", &id, &comment])?;
        }
        Ok(())
    }

    fn update(
        &mut self,
        verbs: [&str; 2],
        what: &str,
        names: &[&str],
        settings: &[&str],
    ) -> Result<bool, Error> {
        let names = format!("NodeName={}", names.join(","));
        self.act(verbs, what, &[&["update", &names], settings].concat())
    }

    /// Runs `scontrol` and says so, or says that it would. Returns whether all went well.
    fn act(&mut self, verbs: [&str; 2], what: &str, arguments: &[&str]) -> Result<bool, Error> {
        let [verb, past] = verbs;
        if self.is_dry_run {
            let line = format!("would {verb} {what}");
            if self.is_new(&line) {
                self.print(&line);
            }
            return Ok(true);
        }
        let is_done = self.scontrol(arguments)?;
        if is_done {
            self.print(&format!("{past} {what}"));
        }
        Ok(is_done)
    }

    fn scontrol(&mut self, arguments: &[&str]) -> Result<bool, Error> {
        match self.controller.scontrol(arguments) {
            Err(Error::Refused(failure)) => {
                self.fail(failure.at(arguments[..2].join(" ")));
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    /// Output that cannot be written is no reason to stop draining.
    fn print(&mut self, line: &str) {
        if let Err(failure) = self.out.line(line).and_then(|()| self.out.flush()) {
            self.warn(failure);
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.is_unfinished = true;
        self.warn(failure);
    }

    fn warn(&mut self, failure: Failure) {
        if self.is_new(&failure.message) {
            failure.warn();
        }
    }

    fn is_new(&mut self, text: &str) -> bool {
        self.said[0].insert(text.into()) && !self.said[1].contains(text)
    }
}

fn list(names: &[&str]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(","), rest.len()),
        _ => names.join(","),
    }
}
