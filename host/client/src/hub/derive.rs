//! Registrations whose events are derived from the roster by a crate above this one.
//!
//! Each has a thread, because judging a large roster takes too long for the source's thread, and
//! because an event may fall due while nothing arrives.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use sa_core::id::Guid;

use super::{Hub, Stream};
use crate::source::Update;
use crate::{Kind, Message, Registration, Roster, TargetSet};

/// How soon to look again while the queue is full, and the roster is therefore out of date.
const RETRY: Duration = Duration::from_millis(100);

/// Derives a registration's messages from the state of the fabric.
pub trait Deriver: Send + 'static {
    /// Reads the roster, which has every port. No lock is held.
    fn judge(&mut self, roster: &Roster);

    /// What follows from the last [`judge`](Self::judge), which may be called again instead if a
    /// gap has opened meanwhile. It runs under the watcher's lock.
    fn conclude(&mut self, now: Instant) -> Derived;
}

/// What a [`Deriver`] has concluded.
#[derive(Debug, Default)]
pub struct Derived {
    /// For the queue.
    pub messages: Vec<Message>,
    /// The ports on which the conclusion depends.
    pub ports: Vec<Guid>,
    /// When to judge again even if nothing has changed.
    pub due_at: Option<Instant>,
}

/// Tells a deriver's thread of the events that concern it.
#[derive(Debug)]
pub(super) struct Trigger {
    /// Empty for every port.
    targets: TargetSet,
    /// Sorted. From the last conclusion.
    ports: Vec<Guid>,
    thread: Option<Thread>,
    is_due: bool,
    /// Since the roster was last copied: whether a gap has opened, and whether the event of some
    /// port has been ignored.
    has_new_gap: bool,
    has_ignored: bool,
}

impl Trigger {
    pub(super) fn new(targets: TargetSet) -> Self {
        Self {
            targets,
            ports: Vec::new(),
            thread: None,
            is_due: true,
            has_new_gap: false,
            has_ignored: false,
        }
    }

    pub(super) fn observe(&mut self, kind: &Kind) {
        let has_port = |guid| self.targets.is_empty() || self.ports.binary_search(&guid).is_ok();
        let is_concerned = match kind {
            Kind::Gap { .. } => {
                self.has_new_gap = true;
                true
            }
            Kind::Synced { .. } | Kind::Handover { .. } | Kind::Retired {} => true,
            // It may show that a dead adapter has been replaced.
            Kind::CableUp(cable) => has_port(cable.peer_guid),
            Kind::PortSuspect(_) | Kind::PortCleared { .. } => return,
            _ => match kind.peer() {
                Some(peer) => has_port(peer.guid) || self.targets.has_port(peer),
                None => return,
            },
        };
        match is_concerned {
            true => self.fire(),
            false => self.has_ignored = true,
        }
    }

    pub(super) fn fire(&mut self) {
        self.is_due = true;
        if let Some(thread) = &self.thread {
            thread.unpark();
        }
    }

    fn set_ports(&mut self, mut ports: Vec<Guid>) {
        ports.sort_unstable();
        // An event that was ignored while the roster was judged may be of a new one.
        self.is_due |= self.has_ignored && ports != self.ports;
        self.ports = ports;
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        self.fire();
    }
}

/// What a deriver's thread does next.
enum Step {
    Judge(Box<Roster>),
    Sleep(Option<Instant>),
}

/// The thread ends once the registration has no trigger.
pub(crate) fn start(
    hub: Arc<Hub>,
    id: Registration,
    mut deriver: Box<dyn Deriver>,
) -> io::Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name("ibwatch-derive".into());
    thread.spawn(move || {
        let _guard = FailOnPanic(&hub);
        let mut due_at = None;
        while let Some(step) = hub.with(|stream| next_step(stream, id, due_at, hub.is_starved())) {
            match step {
                Step::Sleep(None) => thread::park(),
                Step::Sleep(Some(until)) => {
                    thread::park_timeout(until.saturating_duration_since(Instant::now()));
                }
                Step::Judge(roster) => {
                    deriver.judge(&roster);
                    // While it is shared, the next event makes the source's thread copy its ports.
                    drop(roster);
                    due_at = hub.with(|stream| conclude(stream, id, &mut *deriver));
                    hub.changed.notify_all();
                }
            }
        }
    })
}

fn next_step(
    stream: &mut Stream,
    id: Registration,
    due_at: Option<Instant>,
    is_starved: bool,
) -> Option<Step> {
    let (now, has_all_ports) = (Instant::now(), stream.has_all_ports());
    let trigger = stream.trigger(id)?;
    trigger.thread.get_or_insert_with(thread::current);
    trigger.is_due |= due_at.is_some_and(|at| at <= now);
    Some(match (trigger.is_due, has_all_ports, is_starved) {
        (false, ..) => Step::Sleep(due_at),
        // A subnet that has yet to be read may hold live ports of a host that seems dead.
        (_, false, _) => Step::Sleep(None),
        (_, _, true) => Step::Sleep(Some(now + RETRY)),
        _ => {
            (trigger.is_due, trigger.has_new_gap, trigger.has_ignored) = (false, false, false);
            Step::Judge(stream.roster().share().into())
        }
    })
}

/// Queues the deriver's messages, and returns when it is next due.
fn conclude(stream: &mut Stream, id: Registration, deriver: &mut dyn Deriver) -> Option<Instant> {
    let trigger = stream.trigger(id).filter(|trigger| !trigger.has_new_gap)?;
    let derived = deriver.conclude(Instant::now());
    trigger.set_ports(derived.ports);
    for message in derived.messages {
        stream.queue_derived(id, message);
    }
    derived.due_at
}

/// Without its deriver, a watcher would go on as if nothing ever failed.
struct FailOnPanic<'a>(&'a Arc<Hub>);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.send(Update::Failed("its thread panicked".into()));
            self.0.end();
        }
    }
}

#[cfg(test)]
mod tests {
    use sa_core::id::Gid;

    use super::*;
    use crate::event::{GapCause, PortChange};
    use crate::{Peer, Target};

    fn is_due_after(trigger: &mut Trigger, guid: u64, name: &str) -> bool {
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)));
        peer.name = Some(name.into());
        trigger.is_due = false;
        trigger.observe(&Kind::PortDown(PortChange::new(peer, None)));
        trigger.is_due
    }

    fn trigger(list: &str) -> Trigger {
        Trigger::new(TargetSet::new(&Target::parse_list(list).unwrap()))
    }

    #[test]
    fn only_a_target_or_a_port_of_the_last_conclusion_makes_it_due() {
        let mut trigger = trigger("gpu[1-2]");
        trigger.set_ports(vec![Guid(9), Guid(7)]);
        assert!(is_due_after(&mut trigger, 1, "gpu2 mlx5_0"));
        assert!(is_due_after(&mut trigger, 7, "gpu2-b"));
        assert!(!is_due_after(&mut trigger, 3, "gpu3 mlx5_0"));
        trigger.observe(&Kind::gap(GapCause::SaSilent));
        assert!(trigger.is_due && trigger.has_new_gap);
    }

    #[test]
    fn an_event_that_was_ignored_during_a_judgement_counts_if_the_ports_have_changed() {
        let mut trigger = trigger("0x1");
        assert!(!is_due_after(&mut trigger, 2, "gpu1 mlx5_1"));
        trigger.set_ports(Vec::new());
        assert!(!trigger.is_due);
        trigger.set_ports(vec![Guid(1), Guid(2)]);
        assert!(trigger.is_due);
    }
}
