//! Failures of the fabric thread, which no caller can cause.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Interest;
use crate::source::local::*;

/// Simulated ports whose discovery has a bug, once the flag is set.
struct Buggy(Simulated, Arc<AtomicBool>);

impl Adapters for Buggy {
    type Link = simulated::PollableLink;

    fn discover(
        &mut self,
        now: Instant,
        is_open: &dyn Fn(&Origin) -> bool,
    ) -> Vec<Found<Self::Link>> {
        assert!(!self.1.load(Relaxed), "a bug");
        self.0.discover(now, is_open)
    }

    fn discover_at(&self) -> Option<Instant> {
        self.0.discover_at()
    }

    fn handle_failure(&mut self, origin: &Origin, error: sim::Error) -> (LocalChange, Diagnostic) {
        self.0.handle_failure(origin, error)
    }

    fn fds(link: &Self::Link) -> impl IntoIterator<Item = BorrowedFd<'_>> {
        Simulated::fds(link)
    }

    fn wait(
        &mut self,
        poller: &Poller,
        until: Option<Instant>,
        ready: impl FnMut(usize),
    ) -> io::Result<Instant> {
        self.0.wait(poller, until, ready)
    }
}

#[test]
fn a_panic_on_the_fabric_thread_unsubscribes_and_is_reported() {
    const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));
    let fabric = sim::Fabric::new(&sim::Config::default()).unwrap();
    let has_bug = Arc::new(AtomicBool::new(false));
    let (ports, flag) = (fabric.clone(), has_bug.clone());
    let adapters =
        |options: &Options, commands| Buggy(Simulated::new(ports, options, commands), flag);
    let watcher =
        Watcher::with_source(|feed| start(feed, Options::default(), true, adapters)).unwrap();
    watcher.register(Interest::all_ports()).unwrap();
    watcher.wait_synced(TIMEOUT.unwrap()).unwrap();
    assert_eq!(fabric.subscriptions().len(), 2);

    has_bug.store(true, Relaxed);
    let end = std::iter::from_fn(|| watcher.wait(TIMEOUT).transpose()).find_map(Result::err);
    assert!(matches!(end, Some(Error::Failed(reason)) if reason == PANICKED));
    assert_eq!(fabric.subscriptions().len(), 0);
}
