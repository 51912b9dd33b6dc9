//! Runs one [session](super::session) at a time under the watcher's reconnect loop.

use std::cell::RefCell;
use std::future::poll_fn;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use ibwatch_client::plumbing::{LinkError, Outage, Transport};
use ibwatch_client::source::{Demand, Update};
use ibwatch_client::{Diagnostic, DiagnosticKind, LocalPort, Role, Status};
use tokio::net::unix::pipe;

use super::asker::{NatsAsker, Route};
use super::session::{self, Shared};
use crate::connection::Executor;
use crate::follow::{Selector, TICK};
use crate::{Access, Error, Subnet};

/// How long [`open`](super::open) waits for a first pulse.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_WARNING_PAUSE: Duration = Duration::from_secs(3600);

pub(super) struct NatsTransport {
    shared: Rc<RefCell<Shared>>,
    session: Option<Pin<Box<dyn Future<Output = Error>>>>,
    access: Access,
    asker: Arc<NatsAsker>,
    /// Where [`open`](super::open) waits, while it does.
    opened: Option<mpsc::Sender<Result<(), Error>>>,
    /// Each warning of malformed messages doubles the pause before the next.
    warn_at: Duration,
    warning_pause: Duration,
    has_warned_of_refusal: bool,
    /// Last, since the session's tasks run on it.
    executor: Executor,
}

impl NatsTransport {
    pub(super) fn new(
        executor: Executor,
        access: Access,
        subnet: Option<Subnet>,
        selector: Selector,
        asker: Arc<NatsAsker>,
        opened: mpsc::Sender<Result<(), Error>>,
    ) -> Self {
        Self {
            shared: Rc::new(RefCell::new(Shared::new(selector, subnet))),
            session: None,
            access,
            asker,
            opened: Some(opened),
            warn_at: Duration::ZERO,
            warning_pause: Duration::ZERO,
            has_warned_of_refusal: false,
            executor,
        }
    }

    /// Passes on what the selector has for the replica, the asker and `open`.
    fn drain(&mut self, out: &mut Vec<Update>) {
        let shared = &mut *self.shared.borrow_mut();
        out.append(&mut shared.selector.updates);
        let followed = shared.subnet.as_ref().zip(shared.selector.followed());
        self.asker.set_route(match followed {
            Some((subnet, (name, pulse))) if pulse.answers => Route::To(subnet.questions(name)),
            Some(_) => Route::Unsupported,
            None => Route::Waiting,
        });
    }

    /// Fails `open`, if that still waits and should not wait for this error.
    fn fail(&mut self, error: Error) -> LinkError {
        let diagnostic = (&error).into();
        if let Some(opened) = self.opened.take_if(|_| !error.waiting_can_help()) {
            let _ = opened.send(Err(error));
        }
        LinkError::Broken(diagnostic)
    }
}

impl Transport for NatsTransport {
    fn set_demand(&mut self, demand: &Demand, _: &mut Vec<Update>) -> Result<(), LinkError> {
        let shared = &mut *self.shared.borrow_mut();
        if demand.rates {
            shared.selector.await_all_mutes();
        }
        if !demand.is_empty() {
            shared.selector.start(shared.now);
        }
        Ok(())
    }

    fn expect_questions(&mut self) {
        let shared = &mut *self.shared.borrow_mut();
        shared.selector.start(shared.now);
    }

    fn is_needed(&self) -> bool {
        true
    }

    fn connect(&mut self) -> Result<(), LinkError> {
        let session = session::read(self.shared.clone(), self.access.clone());
        self.session = Some(Box::pin(session));
        Ok(())
    }

    fn receive(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Duration,
        out: &mut Vec<Update>,
    ) -> Result<bool, LinkError> {
        let session = self.session.as_mut().ok_or(LinkError::Restart)?;
        let shared = &self.shared;
        let progress = poll_fn(|context| match session.as_mut().poll(context) {
            Poll::Ready(error) => Poll::Ready(Err(error)),
            Poll::Pending if shared.borrow().has_output() => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        let outcome = self.executor.block_on(async {
            // It is no pipe, but this is tokio's safe way to wait until a descriptor is readable.
            let wake = wake
                .try_clone_to_owned()
                .and_then(pipe::Receiver::from_owned_fd_unchecked);
            let wake = wake.map_err(Error::system)?;
            tokio::select! {
                outcome = progress => outcome,
                _ = wake.readable() => Ok(()),
                () = tokio::time::sleep(timeout) => Ok(()),
            }
        });
        self.drain(out);
        outcome.map_err(|error| self.fail(error))?;
        Ok(std::mem::take(&mut self.shared.borrow_mut().has_progress))
    }

    fn restart(&mut self) {
        // Dropping a subscription starts a task, which needs the runtime.
        let session = self.session.take();
        self.executor.block_on(async { drop(session) });
        let shared = &mut *self.shared.borrow_mut();
        (shared.is_loading, shared.has_progress) = (false, false);
    }

    fn disconnect(&mut self, _: Option<&Outage>, _: &mut Vec<Update>) {
        self.restart();
        self.shared.borrow_mut().selector.handle_disconnected();
    }

    fn silence(&self) -> Diagnostic {
        let shared = self.shared.borrow();
        shared.selector.trouble(shared.now)
    }

    fn tick(&mut self, out: &mut Vec<Update>) {
        let mut shared = self.shared.borrow_mut();
        if !shared.is_loading {
            shared.now += TICK;
        }
        let now = shared.now;
        if let Some(last) = shared.last_malformed.take_if(|_| now >= self.warn_at) {
            self.warning_pause = (2 * self.warning_pause).clamp(TICK, LONGEST_WARNING_PAUSE);
            self.warn_at = now + self.warning_pause;
            out.push(Update::Diagnostic(Diagnostic::new(
                DiagnosticKind::Nats,
                format!("malformed messages skipped: {} ({last})", shared.malformed),
                "let only the watchers publish on these subjects",
            )));
        }
        if self.asker.refused_at().is_some()
            && !std::mem::replace(&mut self.has_warned_of_refusal, true)
        {
            out.push(Update::Diagnostic(Diagnostic::new(
                DiagnosticKind::Nats,
                "NATS refuses our questions to the watcher, so a port that it lacks is unknown",
                "let this user publish on ibwatch.ask.>",
            )));
        }
        shared.selector.handle_tick(now);
        drop(shared);
        self.drain(out);
    }

    fn status(&self) -> Status {
        let shared = self.shared.borrow();
        let mut port = LocalPort::new("nats".into(), None, Role::Waiting);
        port.stall = Some(shared.selector.trouble(shared.now));
        let mut status = Status::default();
        status.ports.push(port);
        (status.elected, status.malformed) = (true, shared.malformed);
        status.simulated = shared.selector.is_simulated().unwrap_or(false);
        status
    }

    /// A daemon asks at once whether its source is simulated, so `open` waits until that is known.
    fn status_published(&mut self) {
        let shared = self.shared.borrow();
        if (shared.selector.is_simulated().is_some() || shared.now > OPEN_TIMEOUT)
            && let Some(opened) = self.opened.take()
        {
            let _ = opened.send(Ok(()));
        }
    }
}

impl Drop for NatsTransport {
    fn drop(&mut self) {
        self.restart();
    }
}
