//! The watcher, which is the library's entry point.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sa_core::id::{Pkey, SmKey};

use crate::hub::derive::{self, Deriver};
use crate::hub::{Audience, Hub, Stream, lock};
use crate::model::target_index::PossibleRails;
use crate::source::{Answers, Demand, Feed, Source, Update};
use crate::{
    Diagnostic, Error, Event, Interest, Matches, Node, Peer, Reachability, Roster, State, Status,
    Target, TargetSet,
};

/// Watches a fabric, on a thread of its own, for what is [registered](Self::register).
///
/// That thread acknowledges the SA's Reports however busy the caller is, and installs no signal
/// handler. Every method may be called from any thread. Dropping the watcher
/// [closes](Self::close) it; a process that ends without either strands its subscriptions.
///
/// To use it from an event loop, poll its [descriptor](AsFd) for reading, and then call
/// [`wait`](Self::wait) with a zero timeout until that gives nothing. Never read the descriptor.
pub struct Watcher {
    hub: Arc<Hub>,
    source: Arc<dyn Source>,
    /// Held from making a demand until the source has it, so that demands arrive in order.
    demanding: Mutex<()>,
    deriving: Mutex<Vec<JoinHandle<()>>>,
}

/// What [`Watcher::wait`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// An event of the fabric, or of the watcher itself.
    Event(Event),
    /// A warning for an operator.
    Diagnostic(Diagnostic),
}

/// Names one registration, to [unregister](Watcher::unregister) it. Dropping it does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registration(pub(crate) u64);

impl Watcher {
    /// How many messages wait for the caller before events are held back. Then the changes of
    /// each port are merged and other events dropped, which `lost` and `gap` report afterwards.
    pub const QUEUE_CAPACITY: usize = 32_768;

    /// Watches through a source of the caller's own, which `start` makes.
    pub fn with_source<S: Source>(
        start: impl FnOnce(Feed) -> Result<S, Error>,
    ) -> Result<Self, Error> {
        let (hub, feed) = Hub::new()?;
        let source: Arc<dyn Source> = Arc::new(start(feed)?);
        hub.set_source(Arc::downgrade(&source));
        Ok(Self {
            source,
            hub,
            demanding: Mutex::new(()),
            deriving: Mutex::default(),
        })
    }

    /// Asks for the events of `interest`, and returns before the SA has answered.
    ///
    /// Its answer comes as `subscribed` or `subscription_refused`, and its silence as a
    /// [`Diagnostic`]. Registrations that overlap share one subscription, and an event that
    /// several match is given once.
    pub fn register(&self, interest: Interest) -> Result<Registration, Error> {
        self.add(interest, Audience::Changes)
    }

    /// Like [`register`](Self::register), but also gives one `port_state` for each of the
    /// interest's ports as soon as all are known, before `synced`. Every later change follows them.
    pub fn register_with_snapshot(&self, interest: Interest) -> Result<Registration, Error> {
        self.add(interest, Audience::Snapshot)
    }

    /// For a program that passes events on, as the daemon does. It subscribes as `interest` says,
    /// and gives all that the source sends, with a `port_state` for each new or changed row and
    /// with `handover` and `retired`: enough to keep a [`Roster`](crate::Roster).
    pub fn register_relay(&self, interest: Interest) -> Result<Registration, Error> {
        self.add(interest, Audience::Relay)
    }

    /// Subscribes as `interest` says, which must be for all ports, and gives the messages of
    /// `deriver` in place of its events. That is run after each change of `targets`, or of any
    /// port if there are none.
    #[doc(hidden)]
    pub fn register_derived(
        &self,
        interest: Interest,
        targets: &[Target],
        deriver: Box<dyn Deriver>,
    ) -> Result<Registration, Error> {
        targets.iter().try_for_each(Target::check_port)?;
        let targets = TargetSet::new(targets);
        let id = self.change_demand(|stream| stream.register_derived(interest, targets))?;
        let started = derive::start(self.hub.clone(), id, deriver);
        let thread = started.inspect_err(|_| _ = self.unregister(id))?;
        let mut threads = lock(&self.deriving);
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
        Ok(id)
    }

    /// Ends a registration, and every subscription that only it needed. Queued events stay.
    pub fn unregister(&self, registration: Registration) -> Result<(), Error> {
        self.change_demand(|stream| Ok(((), stream.unregister(registration)?)))
    }

    /// Takes the next message, waiting for at most `timeout`, or for ever if that is `None`.
    ///
    /// `Ok(None)` means that the time ran out. A closed watcher first gives what it has queued,
    /// and then [`Error::Closed`].
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Message>, Error> {
        let deadline = timeout.and_then(deadline_in);
        loop {
            // A source that holds events back must be resumed even if the queue is empty.
            let woken = self.hub.until(deadline, |stream| {
                let message = stream.poll_message();
                (message.is_some() || self.hub.is_resume_due()).then_some(message)
            });
            if self.hub.take_resume() {
                self.source.resume();
            }
            if !matches!(woken, Some(None)) {
                return woken.flatten().transpose();
            }
        }
    }

    /// Waits until, on every subnet, the registrations made so far are in force and the roster
    /// agrees with the SA. It takes nothing from the queue.
    pub fn wait_synced(&self, timeout: Duration) -> Result<(), Error> {
        self.when_synced(timeout, |_| ())
    }

    /// The state of a registered port as last known, which may be ahead of the queue.
    ///
    /// A name is up if any of its ports is, and down if all are. A port is unknown if no
    /// registration covers it, during a gap on its subnet, and while the queue is full.
    pub fn state(&self, target: &Target) -> State {
        self.states(std::slice::from_ref(target))[0]
    }

    /// The [`state`](Self::state) of each target, all at one instant. A name or a LID needs a
    /// search of every port, and here one search serves them all.
    pub fn states(&self, targets: &[Target]) -> Vec<State> {
        self.hub.with(|stream| match self.hub.is_starved() {
            true => vec![State::Unknown; targets.len()],
            false => stream.states(targets),
        })
    }

    /// Reads the roster as the events taken so far have left it. It is `None` while any are
    /// still queued or held back, for the roster is then ahead of the caller, or behind the fabric.
    ///
    /// `read` runs under the watcher's lock, so it must not call the watcher.
    pub fn with_roster<T>(&self, read: impl FnOnce(&Roster) -> T) -> Option<T> {
        self.hub.with(|stream| {
            let is_current = stream.queued() == 0 && !self.hub.is_starved();
            (is_current && stream.check_open().is_ok()).then(|| read(stream.roster()))
        })
    }

    /// Whether the source judges the fabric's health, so that [`Roster::problems`] has them all.
    /// Local ports, a DPU agent and a daemon of release 0.1.0 do not, and the caller must.
    ///
    /// It is `None` until a daemon or NATS has sent its state, which is before the first `synced`.
    /// It can change with each later state, as when NATS is served by another watcher.
    #[doc(hidden)]
    pub fn source_judges_health(&self) -> Option<bool> {
        self.hub.with(|stream| stream.source_judges_health())
    }

    /// The roster as it is now, or as it was when the watcher closed.
    #[doc(hidden)]
    pub fn last_roster(&self) -> Roster {
        self.hub.with(|stream| stream.last_roster())
    }

    /// Every port that the SA knows, and every registered one that is remembered.
    ///
    /// Unless all ports are registered already, this fetches the SA's table. It subscribes to nothing.
    /// If only some of the host's subnets answer, or an SA withholds its table, the ports that are
    /// known are in [`Error::Incomplete`].
    pub fn nodes(&self, timeout: Duration) -> Result<Vec<Node>, Error> {
        let registration = self.add(Interest::roster(), Audience::Nobody)?;
        let list = |stream: &Stream| stream.roster().nodes().collect();
        let restriction = |stream: &Stream| {
            let mut views = stream.roster().views();
            let (origin, _) = views.find(|(_, view)| view.is_restricted())?;
            Some(Box::new(Diagnostic::restricted(origin)))
        };
        let nodes = match self.when_synced(timeout, |stream| (list(stream), restriction(stream))) {
            Ok((nodes, None)) => Ok(nodes),
            Ok((nodes, stall)) => Err(Error::Incomplete { nodes, stall }),
            Err(Error::TimedOut(stall))
                if self.status().is_ok_and(|status| status.is_partly_synced()) =>
            {
                Err(Error::Incomplete {
                    nodes: self.hub.with(|stream| list(stream)),
                    stall: stall.map(Box::new),
                })
            }
            Err(error) => Err(error),
        };
        self.unregister(registration)?;
        nodes
    }

    /// Asks the SA whether it has a path from us to `target`, within the partition of `pkey` if
    /// one is given. It needs no registration. With no answer in time, the answer is unknown.
    ///
    /// A name is reachable if any of its ports is. A name or extended LID that no port has is unknown.
    pub fn reachable(
        &self,
        target: &Target,
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Result<Reachability, Error> {
        let answers = self.reachable_all(std::slice::from_ref(target), pkey, timeout)?;
        Ok(Reachability::of_any(answers))
    }

    /// Like [`reachable`](Self::reachable) for each target, with one `timeout` for them all.
    pub fn reachable_all(
        &self,
        targets: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Result<Vec<Reachability>, Error> {
        Ok(self.ask(targets, pkey, timeout)?.states)
    }

    /// Like [`reachable_all`](Self::reachable_all), and says whether an unreachable port is down.
    #[doc(hidden)]
    pub fn ask(
        &self,
        targets: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Result<Answers, Error> {
        let start = Instant::now();
        targets.iter().try_for_each(Target::check_port)?;
        // A PathRecord has room for neither a name nor an extended LID.
        let needs_table = |target: &Target| match target {
            Target::Name(_) => true,
            Target::Lid(lid) => lid.is_extended(),
            _ => false,
        };
        // A dormant view's subnet may be alive, although none of our SAs knows its ports.
        let mut sees_everything = !self.hub.with(|stream| {
            let guids = targets.iter().filter_map(Target::guid);
            let mut views = guids.filter_map(|guid| stream.roster().best_view(guid));
            views.any(|(_, view)| view.is_dormant())
        });
        let mut ask = |ports: &[Target]| {
            let left = timeout.saturating_sub(start.elapsed());
            let answers = self.source.ask(ports, pkey, left);
            let answers = answers.ok_or_else(|| self.why_stopped())?;
            sees_everything &= answers.sees_everything || ports.is_empty();
            Ok::<_, Error>(answers.states.into_iter())
        };
        // These go first, so that a slow table does not use up their time.
        let (mut named, direct): (Vec<_>, Vec<_>) = targets.iter().cloned().partition(needs_table);
        let mut direct = ask(&direct)?;
        if named.is_empty() {
            return Ok(Answers::new(direct.collect(), sees_everything));
        }
        let nodes = match self.nodes(timeout.saturating_sub(start.elapsed())) {
            Err(Error::TimedOut(_) | Error::Incomplete { .. }) => Vec::new(),
            nodes => nodes?,
        };
        let matches = Matches::new(&named, &mut nodes.iter().cloned());
        let ports = matches.nodes().iter();
        let ports: Vec<_> = ports.map(|node| Target::Gid(node.peer.gid)).collect();
        let answers = ask(&ports)?;
        let answer_of = |target: &Target| {
            let answer_at = |&at: &usize| answers.as_slice().get(at).copied().unwrap_or_default();
            Reachability::of_any(matches.positions(target).iter().map(answer_at))
        };
        named.retain(|target| answer_of(target) == Reachability::Unreachable);
        let rails = PossibleRails::new(&named, &mut nodes.iter().cloned());
        let answer = |target| match needs_table(target) {
            true => match answer_of(target) {
                Reachability::Unreachable if rails.exist_for(target) => Reachability::Unknown,
                answer => answer,
            },
            false => direct.next().unwrap_or_default(),
        };
        Ok(Answers::new(
            targets.iter().map(answer).collect(),
            sees_everything,
        ))
    }

    /// Drops ports from the roster, and closes the relayed incidents that they kept open.
    #[doc(hidden)]
    pub fn forget(&self, peers: Vec<Peer>) {
        self.hub.send(Update::Forgotten(peers));
        self.hub.with(|_| ());
    }

    /// The local ports, their roles and their counters.
    pub fn status(&self) -> Result<Status, Error> {
        self.source.status().ok_or_else(|| self.why_stopped())
    }

    /// The status once the ports' roles are [settled](Status::elected), or else after `timeout`.
    pub fn settled_status(&self, timeout: Duration) -> Result<Status, Error> {
        let start = Instant::now();
        loop {
            let status = self.status()?;
            if status.elected || start.elapsed() >= timeout {
                return Ok(status);
            }
            // An election lasts a quarter of a second at most, and is no event to wait for.
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Cancels every subscription and stops, within 2 s even if the SA is silent.
    ///
    /// Calls that are waiting on other threads then return [`Error::Closed`]. It may be called
    /// again, but not from a signal handler.
    pub fn close(&self) {
        self.source.close();
        self.stop_deriving();
    }

    /// Like [`close`](Self::close), and warns if the SA may have kept some subscriptions.
    /// Only the call that stops the watcher gives the warning.
    pub fn close_checked(&self) -> Option<Diagnostic> {
        let warning = self.source.close_checked();
        self.stop_deriving();
        warning
    }

    /// Replaces [`Options::sm_key`](crate::Options::sm_key), as after a restart of the subnet
    /// manager with a new key. Another key opens a gap. Only local ports have a key.
    pub fn set_key(&self, key: SmKey) {
        self.source.set_key(key);
    }

    fn stop_deriving(&self) {
        let threads = std::mem::take(&mut *lock(&self.deriving));
        for thread in threads {
            self.hub.with(Stream::stop_deriving);
            // A panic in it has been reported as the watcher's failure.
            let _ = thread.join();
        }
    }

    fn add(&self, interest: Interest, audience: Audience) -> Result<Registration, Error> {
        self.change_demand(|stream| stream.register(interest, audience))
    }

    fn change_demand<T>(
        &self,
        change: impl FnOnce(&mut Stream) -> Result<(T, Arc<Demand>), Error>,
    ) -> Result<T, Error> {
        let _in_order = lock(&self.demanding);
        let (result, demand) = self.hub.with(change)?;
        self.source.demand(demand);
        Ok(result)
    }

    fn when_synced<T>(&self, timeout: Duration, read: impl Fn(&Stream) -> T) -> Result<T, Error> {
        let generation = self.hub.with(|stream| stream.demanded());
        let attempt = |stream: &mut Stream| match stream.check_open() {
            Err(error) => Some(Err(error)),
            Ok(()) if self.hub.is_starved() => None,
            Ok(()) => stream.is_synced(generation).then(|| Ok(read(stream))),
        };
        match self.hub.until(deadline_in(timeout), attempt) {
            Some(result) => result,
            None if self.hub.is_starved() => Err(Error::QueueFull),
            None => Err(Error::TimedOut(self.status()?.into_stall())),
        }
    }

    fn why_stopped(&self) -> Error {
        let ended = self.hub.with(|stream| stream.check_open());
        ended.err().unwrap_or(Error::Closed)
    }
}

/// `None` for a time so far away that it never comes.
fn deadline_in(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

/// Readable while [`wait`](Watcher::wait) would return at once.
impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.hub.ready_fd()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}

impl Message {
    /// The event, if this is one.
    pub fn into_event(self) -> Option<Event> {
        match self {
            Self::Event(event) => Some(event),
            Self::Diagnostic(_) => None,
        }
    }
}

impl From<Registration> for u64 {
    /// A number that is never zero, and that no other registration of this process has.
    fn from(registration: Registration) -> Self {
        registration.0
    }
}

impl From<u64> for Registration {
    fn from(number: u64) -> Self {
        Self(number)
    }
}
