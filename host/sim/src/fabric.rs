//! The handle through which a simulation is driven, changed and inspected.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sa_core::id::Guid;
use sa_core::time::Instant;
use sa_core::wire::Dialect;

use crate::subnet::Subnet;
use crate::{Action, Config, Counters, Error, PortView, SimLink, SubscriptionView};

/// A simulated fabric. Clones share it, also between threads.
///
/// Time and [`attach`](Self::attach) span all its subnets. Actions and views concern
/// one: the first, unless this handle came from [`subnet`](Self::subnet).
#[derive(Clone)]
pub struct Fabric {
    shared: Arc<Mutex<Shared>>,
    subnet: usize,
}

struct Shared {
    subnets: Vec<Subnet>,
    /// The caller's time at the first `advance`, when the subnets' clocks read zero.
    origin: Option<Instant>,
    ends_at: Option<Instant>,
    waker: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Fabric {
    /// Builds a fabric whose SM is already running and has found every port.
    pub fn new(config: &Config) -> Result<Self, Error> {
        config.check()?;
        let subnets = (0..config.subnets).map(|nth| Subnet::new(config, nth));
        let shared = Shared {
            subnets: subnets.collect(),
            origin: None,
            ends_at: None,
            waker: None,
        };
        Ok(Self {
            shared: Arc::new(Mutex::new(shared)),
            subnet: 0,
        })
    }

    /// A handle whose actions and views concern another subnet, counting from 0.
    pub fn subnet(&self, index: usize) -> Option<Self> {
        (index < self.shared().subnets.len()).then(|| Self {
            subnet: index,
            ..self.clone()
        })
    }

    /// The kind of fabric.
    pub fn dialect(&self) -> Dialect {
        self.with(|subnet| subnet.config.dialect)
    }

    /// Runs every task that is due by `now`.
    ///
    /// The first call starts the simulation, so the clock may have any origin.
    pub fn advance(&self, now: Instant) {
        let mut shared = self.shared();
        let elapsed = now - *shared.origin.get_or_insert(now);
        for subnet in &mut shared.subnets {
            subnet.advance(Instant::ZERO + elapsed);
        }
    }

    /// When [`advance`](Self::advance) next has something to do. Sending on a link and
    /// actions can bring that forward.
    pub fn poll_at(&self) -> Instant {
        let shared = self.shared();
        let end = shared.ends_at.filter(|&end| end > shared.subnets[0].now);
        let next = shared.subnets.iter().map(Subnet::poll_at).chain(end).min();
        match shared.origin.zip(next) {
            Some((origin, next)) => origin + (next - Instant::ZERO),
            None => Instant::ZERO,
        }
    }

    /// Whether this is a [`Scenario`](crate::Scenario) that has an end, and has reached it.
    /// The fabric goes on working.
    pub fn has_ended(&self) -> bool {
        let shared = self.shared();
        shared
            .ends_at
            .is_some_and(|end| end <= shared.subnets[0].now)
    }

    /// Sets a function to call after every action, so that a thread that sleeps until
    /// [`poll_at`](Self::poll_at) notices what another thread does. It replaces any earlier one.
    pub fn set_waker(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.shared().waker = Some(Arc::new(wake));
    }

    /// The simulated host's own ports, on every subnet.
    pub fn local_ports(&self) -> Vec<PortView> {
        let shared = self.shared();
        shared
            .subnets
            .iter()
            .flat_map(Subnet::local_ports)
            .collect()
    }

    /// Opens a new queue pair on any adapter of any subnet.
    pub fn attach(&self, port: Guid) -> Result<SimLink, Error> {
        let holds_port = |subnet: &Subnet| subnet.port(port).is_some();
        let index = self.shared().subnets.iter().position(holds_port);
        let home = index.and_then(|index| self.subnet(index));
        SimLink::open(home.ok_or(Error::UnknownPort(port))?, port, None)
    }

    /// Applies an action at once.
    pub fn apply(&self, action: Action) -> Result<(), Error> {
        self.with(|subnet| subnet.check(&action).map(|()| subnet.apply(action)))?;
        self.wake();
        Ok(())
    }

    /// Applies an action this long after the last [`advance`](Self::advance), or after the first if
    /// there has been none.
    pub fn schedule(&self, after: Duration, action: Action) -> Result<(), Error> {
        self.with(|subnet| {
            subnet
                .check(&action)
                .map(|()| subnet.schedule(after, action))
        })?;
        self.wake();
        Ok(())
    }

    /// Every end port of the subnet, dead or alive.
    pub fn ports(&self) -> Vec<PortView> {
        self.with(|subnet| subnet.ports().collect())
    }

    /// The port with this GUID.
    pub fn port(&self, guid: Guid) -> Option<PortView> {
        self.with(|subnet| subnet.port(guid))
    }

    /// The first port whose description is `name`, or is `name` and then more words:
    /// `gpu003` finds `gpu003 mlx5_0`.
    pub fn port_named(&self, name: &str) -> Option<PortView> {
        let matches = |port: &PortView| {
            let rest = port.name.bytes().strip_prefix(name.as_bytes());
            matches!(rest, Some([] | [b' ', ..]))
        };
        self.with(|subnet| subnet.ports().find(matches))
    }

    /// The port of the SM that is master, or was until it stopped.
    pub fn manager(&self) -> PortView {
        self.with(|subnet| subnet.manager_port())
    }

    /// The subscriptions that the master SM holds, oldest first.
    pub fn subscriptions(&self) -> Vec<SubscriptionView> {
        self.with(|subnet| subnet.subscription_views())
    }

    /// What the SA has received and sent so far.
    pub fn counters(&self) -> Counters {
        self.with(|subnet| subnet.counters)
    }

    pub(crate) fn end_after(&self, length: Duration) {
        self.shared().ends_at = Some(Instant::ZERO + length);
    }

    pub(crate) fn with<T>(&self, use_subnet: impl FnOnce(&mut Subnet) -> T) -> T {
        use_subnet(&mut self.shared().subnets[self.subnet])
    }

    fn wake(&self) {
        // The lock is released first, since the waker may well use the fabric.
        let waker = self.shared().waker.clone();
        if let Some(wake) = waker {
            wake();
        }
    }

    /// Ignores poison, so that a link can still be dropped while a failed test unwinds.
    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric")
            .field("subnet", &self.subnet)
            .finish_non_exhaustive()
    }
}
