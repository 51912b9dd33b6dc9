//! Uses a verbs link directly, for its tests on the stand-in and in the Soft-RoCE guest.

use std::time::{Duration, Instant};

use ibwatch_lab::TIMEOUT;
use ibwatch_verbs::{Selection, VerbsLink, scan};
use rustix::event::{PollFd, PollFlags, poll};
use sa_core::driver::{Input, Link, Signal};
use sa_core::port::Address;
use sa_core::wire::MadBuf;

/// Opens the first selected port.
pub fn open(selection: &Selection) -> Result<VerbsLink, ibwatch_verbs::Error> {
    scan(selection)?.into_ports()?[0].open()
}

/// Uses a link as a caller would. Every method panics if the link fails.
pub trait LinkExt {
    /// Whether a descriptor becomes readable within `timeout`.
    fn wakes_within(&self, timeout: Duration) -> bool;

    /// The next input. It sleeps on the descriptors alone, so a lost wake-up fails the test.
    fn next_input(&mut self, buf: &mut MadBuf) -> Input;

    /// The next input, which must be a datagram.
    #[track_caller]
    fn next_datagram(&mut self) -> (Address, Vec<u8>) {
        let mut buf = MadBuf::new();
        match self.next_input(&mut buf) {
            Input::Datagram(sender) => (sender, buf.to_vec()),
            other => panic!("expected a datagram, but got {other:?}"),
        }
    }

    /// The next input, which must be a signal.
    #[track_caller]
    fn next_signal(&mut self) -> Signal {
        match self.next_input(&mut MadBuf::new()) {
            Input::Signal(signal) => signal,
            other => panic!("expected a signal, but got {other:?}"),
        }
    }

    /// Every input that is there now.
    fn inputs(&mut self) -> Vec<Input>;
}

impl LinkExt for VerbsLink {
    fn wakes_within(&self, timeout: Duration) -> bool {
        let mut fds = self
            .fds()
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = timeout.try_into().expect("the timeout is short");
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout))).expect("cannot poll") > 0
    }

    fn next_input(&mut self, buf: &mut MadBuf) -> Input {
        let start = Instant::now();
        loop {
            if let Some(input) = self.receive(buf).expect("the link failed") {
                return input;
            }
            assert!(
                self.wakes_within(TIMEOUT) && start.elapsed() < TIMEOUT,
                "no input came"
            );
        }
    }

    fn inputs(&mut self) -> Vec<Input> {
        let mut buf = MadBuf::new();
        std::iter::from_fn(|| self.receive(&mut buf).expect("the link failed")).collect()
    }
}
