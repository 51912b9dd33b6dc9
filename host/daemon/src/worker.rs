//! Uses files on a thread of their own, so that a disk which hangs does not hold up the caller.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crate::sync::lock;

/// How long the disk may take before the caller goes on without it. It is well within
/// [`HUNG_AFTER`](crate::snapshot::HUNG_AFTER), and far more than a busy disk takes.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait is made in steps, so that a time in which the process was stopped counts as one.
const STEPS: u32 = 50;
const PANICKED: &str = "the thread that uses the disk has panicked";

type Job = Box<dyn FnOnce() + Send>;

/// A `T`, and a thread that runs jobs on it in order.
#[derive(Debug)]
pub(crate) struct Worker<T> {
    value: Arc<Mutex<T>>,
    jobs: Sender<Job>,
}

/// The result of a job, which may be yet to come. Take it only once.
#[derive(Debug)]
pub(crate) struct Pending<R>(Receiver<R>);

impl<T: Send + 'static> Worker<T> {
    pub(crate) fn start(name: &str, value: T) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        // It is never joined, because a job may never end.
        let work = move || queue.into_iter().for_each(|job| job());
        thread::Builder::new().name(name.into()).spawn(work)?;
        let value = Arc::new(Mutex::new(value));
        Ok(Self { value, jobs })
    }

    /// The value itself. It blocks while a job runs.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.value)
    }

    pub(crate) fn submit<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Pending<R> {
        let (value, (sender, receiver)) = (self.value.clone(), mpsc::sync_channel(1));
        let sent = self.jobs.send(Box::new(move || {
            let result = job(&mut lock(&value));
            // Dropping the worker then closes the files at once.
            drop(value);
            let _ = sender.send(result);
        }));
        sent.expect(PANICKED);
        Pending(receiver)
    }
}

impl<R> Pending<R> {
    /// Waits for at most [`DISK_TIMEOUT`].
    pub(crate) fn wait(&self) -> io::Result<R> {
        for _ in 0..STEPS {
            match self.0.recv_timeout(DISK_TIMEOUT / STEPS) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => panic!("{PANICKED}"),
            }
        }
        let message = format!("the disk has not answered for {DISK_TIMEOUT:?}");
        Err(io::Error::new(ErrorKind::TimedOut, message))
    }

    /// Waits for as long as it takes.
    pub(crate) fn join(&self) -> R {
        self.0.recv().expect(PANICKED)
    }

    /// The result, if the job has ended.
    pub(crate) fn poll(&self) -> Option<R> {
        match self.0.try_recv() {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => panic!("{PANICKED}"),
        }
    }
}
