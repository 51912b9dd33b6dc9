//! Runs Slurm's commands: with no shell, and with a time limit.

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_client::Watcher;
use ibwatch_lite::failure::Failure;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::jobs::{self, Job};
use super::nodes::Node;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most names in one argument. Linux limits an argument to 128 kB.
pub(super) const MAX_NAMES: usize = 1000;

#[derive(Debug)]
pub(super) enum Error {
    /// The command has failed. Another may still succeed.
    Refused(Failure),
    /// It could not be run or did not end, so there is no use in trying another now.
    Unavailable(Failure),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (Error::Refused(failure) | Error::Unavailable(failure)) = error;
        failure
    }
}

/// Slurm's controller, as `scontrol` and `squeue` reach it.
#[derive(Debug)]
pub(super) struct Controller<'a> {
    pub(super) timeout: Duration,
    /// A signal closes it, and a command that is running is then killed.
    pub(super) watcher: &'a Watcher,
}

impl Controller<'_> {
    pub(super) fn nodes(&self) -> Result<Vec<Node>, Error> {
        // Without `--all`, the nodes of hidden partitions may be left out.
        let text = self.scontrol(&["--all", "--oneliner", "show", "nodes"])?;
        let nodes: Vec<_> = text.lines().filter_map(Node::parse).collect();
        match nodes.is_empty() {
            true => Err(Error::Refused(Failure::cannot_tell(
                "scontrol lists no node",
            ))),
            false => Ok(nodes),
        }
    }

    /// The jobs that have nodes, and those that have failed lately.
    pub(super) fn jobs(&self) -> Result<Vec<Job>, Error> {
        let text = self.run(
            "squeue",
            &["--all", "--noheader", jobs::STATES, jobs::FORMAT],
        )?;
        Ok(jobs::parse(&text))
    }

    pub(super) fn scontrol(&self, arguments: &[&str]) -> Result<String, Error> {
        self.run("scontrol", arguments)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String, Error> {
        let (status, [stdout, stderr]) = self.output(program, arguments).map_err(|error| {
            let failure = Failure::cannot_tell(format!("cannot run {program}: {error}"));
            Error::Unavailable(match error.kind() {
                io::ErrorKind::NotFound => {
                    failure.hint("add the folder of Slurm's commands to PATH")
                }
                _ => failure,
            })
        })?;
        if status.success() {
            return Ok(stdout);
        }
        // Some errors go to standard output.
        let said = stderr.lines().chain(stdout.lines()).next();
        let said = said.map_or(status.to_string(), String::from);
        let failure = Failure::cannot_tell(format!("{program} failed: {said}"));
        let lacks_rights = ["Invalid user id", "permission denied"]
            .iter()
            .any(|it| said.contains(it));
        Err(match lacks_rights {
            true => Error::Unavailable(failure.hint("run `ibwatch slurm` as the SlurmUser")),
            false if said.contains("Unable to contact") => Error::Unavailable(failure),
            false => Error::Refused(failure),
        })
    }

    fn output(&self, program: &str, arguments: &[&str]) -> io::Result<(ExitStatus, [String; 2])> {
        // Files in memory, as a pipe would need a reader while we wait.
        let file = || memfd_create(program, MemfdFlags::CLOEXEC).map(File::from);
        let (stdout, stderr) = (file()?, file()?);
        let mut command = Command::new(program);
        for (variable, _) in env::vars_os() {
            // These change what is listed, and how.
            let prefixes = [
                "SCONTROL_",
                "SQUEUE_",
                "SLURM_TIME_FORMAT",
                "SLURM_BITSTR_LEN",
            ];
            if prefixes
                .iter()
                .any(|it| variable.as_encoded_bytes().starts_with(it.as_bytes()))
            {
                command.env_remove(variable);
            }
        }
        if program == "squeue" {
            command.env("SLURM_TIME_FORMAT", "%s");
        }
        // In a group of its own, so that a site's wrapper is killed together with its children.
        let child = command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(0)
            .spawn()?;
        Ok((self.wait(child)?, [contents(stdout)?, contents(stderr)?]))
    }

    fn wait(&self, mut child: Child) -> io::Result<ExitStatus> {
        let start = Instant::now();
        while start.elapsed() < self.timeout && self.watcher.status().is_ok() {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(POLL_INTERVAL);
        }
        // It has not been waited for, so its PID cannot have been reused.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        // A process that waits for a hung file system does not end even now.
        thread::Builder::new().spawn(move || child.wait())?;
        let message = format!("no answer within {:?}", self.timeout);
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}

fn contents(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
