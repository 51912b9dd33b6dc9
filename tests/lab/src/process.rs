//! Programs under test: reading their output, signalling them, and making sure that they end.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde_json::Value;

use crate::{TIMEOUT, eventually};

const LINES_SHOWN: usize = 60;

/// A command whose process is killed when the thread that spawned it ends.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    die_with_parent(&mut command);
    command
}

#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call, and touches no memory of the parent.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// Undoes the ignoring of signals that a child would inherit under `nohup` or in a background job.
#[allow(unsafe_code)]
fn reset_signals(command: &mut Command) {
    let reset = || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: the default action is no handler, so no code of ours is run by it.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe, and the closure touches no memory of the parent.
    unsafe { command.pre_exec(reset) };
}

/// A child that is killed when this is dropped, or when the test process dies.
#[derive(Debug)]
pub(crate) struct ChildGuard(Child);

impl ChildGuard {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        // The death signal is tied to the spawning thread, so use one that never ends.
        type Job = (Command, Sender<(Command, io::Result<Child>)>);
        static SPAWNER: LazyLock<Sender<Job>> = LazyLock::new(|| {
            let (sender, jobs) = mpsc::channel::<Job>();
            thread::spawn(move || {
                for (mut command, reply) in jobs {
                    let child = command.spawn();
                    reply.send((command, child)).expect("the caller waits");
                }
            });
            sender
        });
        die_with_parent(command);
        reset_signals(command);
        let (reply, result) = mpsc::channel();
        SPAWNER
            .send((mem::replace(command, Command::new("")), reply))
            .expect("the spawner never ends");
        let child;
        (*command, child) = result.recv().expect("the spawner always replies");
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("cannot wait for a child")
    }

    #[track_caller]
    pub(crate) fn signal(&mut self, signal: Signal) {
        assert_eq!(
            self.status(),
            None,
            "the process ended before it was sent {signal:?}"
        );
        kill_process(Pid::from_child(&self.0), signal).expect("cannot signal a child");
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug, Default)]
struct Lines {
    lines: Vec<(Instant, String)>,
    /// How many of them expectations have passed over.
    cursor: usize,
    paused: bool,
    ended: bool,
}

/// One output of a process, read by a thread of its own.
#[derive(Debug, Default)]
struct Stream {
    lines: Mutex<Lines>,
    changed: Condvar,
}

impl Stream {
    fn follow(source: impl Read + Send + 'static) -> Arc<Self> {
        let stream = Arc::new(Self::default());
        let shared = stream.clone();
        thread::spawn(move || {
            for line in BufReader::new(source).split(b'\n').map_while(Result::ok) {
                let line = (Instant::now(), String::from_utf8_lossy(&line).into());
                let unpaused = shared
                    .changed
                    .wait_while(shared.lock(), |lines| lines.paused);
                unpaused
                    .unwrap_or_else(PoisonError::into_inner)
                    .lines
                    .push(line);
                shared.changed.notify_all();
            }
            shared.update(|lines| lines.ended = true);
        });
        stream
    }

    fn lock(&self) -> MutexGuard<'_, Lines> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Lines)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn next(&self, deadline: Instant) -> Option<(Instant, String)> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), timeout, |lines| {
                lines.cursor == lines.lines.len() && !lines.ended
            });
        let (mut lines, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let line = lines
            .lines
            .get(lines.cursor)
            .filter(|(arrived, _)| *arrived <= deadline)?
            .clone();
        lines.cursor += 1;
        Some(line)
    }

    fn text(&self, last: usize) -> String {
        let lines = &self.lock().lines;
        lines[lines.len().saturating_sub(last)..]
            .iter()
            .flat_map(|(_, line)| [line, "\n"])
            .collect()
    }
}

/// A running program. It is killed when dropped, and a failing test shows its last output.
///
/// Each `expect` method searches from the line after the previous match.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: ChildGuard,
    stdout: Arc<Stream>,
    stderr: Arc<Stream>,
    matched_at: Instant,
}

impl Process {
    /// Starts a command with both its outputs captured.
    pub fn spawn(command: &mut Command) -> Self {
        // A program under test must not find this host's own daemon.
        if !command.get_envs().any(|(name, _)| name == "IBWATCH_SOCKET") {
            command.env("IBWATCH_SOCKET", "");
        }
        let mut child = ChildGuard::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        Self {
            name: words
                .map(OsStr::to_string_lossy)
                .collect::<Vec<_>>()
                .join(" "),
            stdout: Stream::follow(child.0.stdout.take().expect("it is piped")),
            stderr: Stream::follow(child.0.stderr.take().expect("it is piped")),
            child,
            matched_at: Instant::now(),
        }
    }

    /// Runs a command to its end, and checks its exit status.
    #[track_caller]
    pub fn run(command: &mut Command, status: i32) -> Self {
        let mut process = Self::spawn(command);
        assert_eq!(process.wait().code(), Some(status), "{}", process.name);
        process
    }

    /// Waits for a JSON line that satisfies `wanted`. A line that is not JSON fails the test.
    #[track_caller]
    pub fn expect(&mut self, wanted: impl FnMut(&Value) -> bool) -> Value {
        match self.within(TIMEOUT, wanted) {
            Some(event) => event,
            None => self.fail("the expected event"),
        }
    }

    /// Waits for a JSON line whose `event` field is `name`.
    #[track_caller]
    pub fn expect_event(&mut self, name: &str) -> Value {
        match self.within(TIMEOUT, |event| event["event"] == name) {
            Some(event) => event,
            None => self.fail(name),
        }
    }

    /// Like [`expect`](Self::expect), but returns `None` after `timeout`.
    #[track_caller]
    pub fn within(
        &mut self,
        timeout: Duration,
        mut wanted: impl FnMut(&Value) -> bool,
    ) -> Option<Value> {
        self.find(self.stdout.clone(), timeout, |line| {
            Some(parse(&line)).filter(&mut wanted)
        })
    }

    /// Waits for a line of standard output that contains `text`.
    #[track_caller]
    pub fn expect_line(&mut self, text: &str) -> String {
        self.expect_text(self.stdout.clone(), text)
    }

    /// Waits for a line of standard error that contains `text`.
    #[track_caller]
    pub fn expect_stderr(&mut self, text: &str) -> String {
        self.expect_text(self.stderr.clone(), text)
    }

    /// When the line arrived that the last `expect` method matched.
    pub fn matched_at(&self) -> Instant {
        self.matched_at
    }

    /// Every JSON line so far, expected or not.
    pub fn events(&self) -> Vec<Value> {
        self.stdout().lines().map(parse).collect()
    }

    /// Every JSON line so far whose `event` field is `name`.
    pub fn events_named(&self, name: &str) -> Vec<Value> {
        self.events()
            .into_iter()
            .filter(|event| event["event"] == name)
            .collect()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text(usize::MAX)
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text(usize::MAX)
    }

    /// Stops reading standard output, so that the program's pipe fills.
    pub fn pause_reading(&self) {
        self.stdout.update(|lines| lines.paused = true);
    }

    /// Stops reading standard error, so that the program's pipe fills, or reads it again.
    pub fn pause_stderr(&self, paused: bool) {
        self.stderr.update(|lines| lines.paused = paused);
    }

    /// Reads standard output again.
    pub fn resume_reading(&self) {
        self.stdout.update(|lines| lines.paused = false);
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    /// Whether it is still running.
    pub fn is_running(&mut self) -> bool {
        self.child.status().is_none()
    }

    /// Sends a signal. It must still be running.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.child.signal(signal);
    }

    /// Waits for it to end, and for the last of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || !self.is_running());
        self.resume_reading();
        self.pause_stderr(false);
        eventually("its output ends", || {
            self.stdout.lock().ended && self.stderr.lock().ended
        });
        self.child.status().expect("it has ended")
    }

    /// Sends SIGTERM, and [waits](Self::wait).
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL, and [waits](Self::wait).
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// Its resident memory in bytes, preloaded libraries included.
    pub fn resident_bytes(&self) -> u64 {
        self.statm(1)
    }

    /// Its resident memory without the pages of mapped files, such as its executable and libraries.
    pub fn private_bytes(&self) -> u64 {
        self.statm(1).saturating_sub(self.statm(2))
    }

    /// The most resident memory that it has had.
    pub fn peak_resident_bytes(&self) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.id())).expect("it is running");
        let peak = status.lines().find(|line| line.starts_with("VmHWM:"));
        number(peak.expect("the kernel keeps it"), 1) * 1024
    }

    fn statm(&self, column: usize) -> u64 {
        let statm =
            fs::read_to_string(format!("/proc/{}/statm", self.id())).expect("it is running");
        number(&statm, column) * rustix::param::page_size() as u64
    }

    /// The processor time that its current threads have used.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).expect("it is running");
        let stats = threads
            .flatten()
            .flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
        let times = stats.map(|stat| Duration::from_nanos(number(&stat, 0)));
        times
            .reduce(|sum, time| sum + time)
            .expect("the kernel keeps scheduler statistics")
    }

    fn find<T>(
        &mut self,
        stream: Arc<Stream>,
        timeout: Duration,
        mut pick: impl FnMut(String) -> Option<T>,
    ) -> Option<T> {
        let deadline = Instant::now() + timeout;
        loop {
            let (arrived, line) = stream.next(deadline)?;
            if let Some(found) = pick(line) {
                self.matched_at = arrived;
                return Some(found);
            }
        }
    }

    #[track_caller]
    fn expect_text(&mut self, stream: Arc<Stream>, text: &str) -> String {
        match self.find(stream, TIMEOUT, |line| line.contains(text).then_some(line)) {
            Some(line) => line,
            None => self.fail(text),
        }
    }

    #[track_caller]
    fn fail(&mut self, wanted: &str) -> ! {
        panic!("`{}` did not print {wanted}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.resume_reading();
        self.pause_stderr(false);
        if thread::panicking() {
            let status = self
                .child
                .status()
                .map_or("still running".into(), |status| status.to_string());
            let [stdout, stderr] =
                [&self.stdout, &self.stderr].map(|stream| stream.text(LINES_SHOWN));
            eprintln!(
                "--- {} ({status})\n{stdout}--- its standard error\n{stderr}",
                self.name
            );
        }
    }
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("not JSON ({error}): {line}"))
}

fn number(text: &str, index: usize) -> u64 {
    text.split_whitespace()
        .nth(index)
        .and_then(|word| word.parse().ok())
        .expect("/proc holds numbers")
}
