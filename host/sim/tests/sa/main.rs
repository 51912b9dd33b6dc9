//! Sends raw datagrams to the simulator, to check that it has the real managers' quirks.

mod fabric;
mod opa_fm;
mod opensm;
mod tables;

use std::time::Duration;

use ibwatch_sim::{Action, Config, Fabric, PortView, SimLink};
use sa_core::driver::{Input, Link};
use sa_core::time::Instant;
use sa_core::wire::{Attribute, Dialect, Header, Mad, MadBuf, Method, Status};

const DIALECTS: [Dialect; 2] = [Dialect::InfiniBand, Dialect::OmniPath];

/// A queue pair on the first local port, with no client behind it.
struct RawClient {
    fabric: Fabric,
    link: SimLink,
    now: Instant,
    tid: u64,
    key: u64,
}

impl RawClient {
    fn new(dialect: Dialect) -> Self {
        Self::configured(dialect, |_| {})
    }

    fn configured(dialect: Dialect, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.dialect = dialect;
        change(&mut config);
        let fabric = Fabric::new(&config).unwrap();
        fabric.advance(Instant::ZERO);
        Self {
            link: fabric.attach(fabric.local_ports()[0].guid).unwrap(),
            fabric,
            now: Instant::ZERO,
            tid: 0,
            key: 0,
        }
    }

    fn port(&self, name: &str) -> PortView {
        self.fabric.port_named(name).unwrap()
    }

    fn apply(&self, action: Action) {
        self.fabric.apply(action).unwrap();
    }

    /// Lets time pass, and returns the datagrams that came.
    fn wait(&mut self, millis: u64) -> Vec<Vec<u8>> {
        self.now = self.now + Duration::from_millis(millis);
        self.fabric.advance(self.now);
        let (mut buf, mut datagrams) = (MadBuf::new(), Vec::new());
        while let Some(input) = self.link.receive(&mut buf).unwrap() {
            datagrams.extend(matches!(input, Input::Datagram(_)).then(|| buf.to_vec()));
        }
        datagrams
    }

    fn send(&mut self, header: &Header, data: &[u8]) -> Vec<Vec<u8>> {
        let mut mad = MadBuf::new();
        mad.compose(header, data);
        let sa = self.link.port_state().unwrap().sa_address(None).unwrap();
        self.link.send(&sa, &mad).unwrap();
        self.wait(5)
    }

    fn ask(
        &mut self,
        method: Method,
        attribute: Attribute,
        mask: u64,
        data: &[u8],
    ) -> Vec<Vec<u8>> {
        self.tid += 1;
        let mut header = Header::new(self.fabric.dialect(), method, attribute, self.tid);
        header.component_mask = mask.into();
        header.sm_key = self.key.into();
        self.send(&header, data)
    }

    /// Sends a Set(InformInfo) whose bytes after a zero GID are written in hex.
    fn inform(&mut self, after_gid: &str) -> Option<Status> {
        let data = [vec![0; 16], hex(after_gid)].concat();
        let replies = self.ask(Method::SET, Attribute::INFORM_INFO, 0, &data);
        replies.first().map(|reply| header(reply).status())
    }
}

fn header(mad: &[u8]) -> Header {
    *Mad::parse(mad).unwrap().header
}

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let pairs = (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]);
    pairs
        .map(|pair| u8::from_str_radix(pair, 16).unwrap())
        .collect()
}
