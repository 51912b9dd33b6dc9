//! A link that records what passes, and can lose or forge it.

use std::collections::VecDeque;

use ibwatch_sim::{Error, SimLink};
use sa_core::driver::{Input, Link};
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::wire::{Attribute, Header, Mad, MadBuf, Method, RmppFlags, performance, view};

type Rule = Box<dyn FnMut(&Header) -> bool>;

pub(crate) struct Tap {
    link: SimLink,
    pub now: Instant,
    /// What the client sent, lost or not.
    pub sent: Vec<Sent>,
    /// The latest Report that the SA sent, lost or not.
    pub last_report: Option<(Address, Vec<u8>)>,
    /// Whether the port's events go unreported, leaving only its state to show them.
    pub hides_signals: bool,
    /// The QP number that the port's state gives in place of the true one.
    pub claimed_qpn: Option<u32>,
    loses_sent: Rule,
    loses_received: Rule,
    waiting: VecDeque<(Input, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub at: Instant,
    pub to: Address,
    pub header: Header,
}

impl Sent {
    /// As opposed to an acknowledgement of a Report or a segment.
    pub(crate) fn is_request(&self) -> bool {
        !self.header.method().is_response() && !self.header.rmpp.flags().contains(RmppFlags::ACTIVE)
    }
}

/// All that passes is a well-formed SA datagram, or else for performance management.
fn header_of(mad: &[u8]) -> Header {
    // The kernel's answer on Omni-Path is shorter than an SA header.
    let mut mad = mad.to_vec();
    mad.resize(mad.len().max(size_of::<Header>()), 0);
    match view::<Header>("a header", &mad).unwrap() {
        header if header.class == performance::CLASS => *header,
        _ => *Mad::parse(&mad).unwrap().header,
    }
}

pub(crate) fn is_report(header: &Header) -> bool {
    header.method() == Method::REPORT
}

pub(crate) fn about(attribute: Attribute) -> impl Fn(&Header) -> bool {
    move |header| header.attribute() == attribute
}

impl Tap {
    pub(crate) fn new(link: SimLink) -> Self {
        Self {
            link,
            now: Instant::ZERO,
            sent: Vec::new(),
            last_report: None,
            hides_signals: false,
            claimed_qpn: None,
            loses_sent: Box::new(|_| false),
            loses_received: Box::new(|_| false),
            waiting: VecDeque::new(),
        }
    }

    pub(crate) fn lose_sent(&mut self, rule: impl FnMut(&Header) -> bool + 'static) {
        self.loses_sent = Box::new(rule);
    }

    pub(crate) fn lose_received(&mut self, rule: impl FnMut(&Header) -> bool + 'static) {
        self.loses_received = Box::new(rule);
    }

    pub(crate) fn lose_nothing(&mut self) {
        self.lose_sent(|_| false);
        self.lose_received(|_| false);
    }

    pub(crate) fn forge(&mut self, from: Address, mad: &[u8]) {
        self.waiting
            .push_back((Input::Datagram(from), mad.to_vec()));
    }

    pub(crate) fn requests(&self, method: Method, attribute: Attribute) -> Vec<Sent> {
        let wanted = |sent: &Sent| {
            sent.is_request()
                && (sent.header.method(), sent.header.attribute()) == (method, attribute)
        };
        self.sent.iter().copied().filter(wanted).collect()
    }

    /// What a readable descriptor would say.
    pub(crate) fn has_input(&mut self) -> bool {
        let mut buf = MadBuf::new();
        while self.waiting.is_empty()
            && let Some(input) = self.link.receive(&mut buf).unwrap()
        {
            let is_lost = match input {
                Input::Datagram(from) => {
                    let header = &header_of(&buf);
                    if is_report(header) {
                        self.last_report = Some((from, buf.to_vec()));
                    }
                    (self.loses_received)(header)
                }
                _ => self.hides_signals,
            };
            self.waiting
                .extend((!is_lost).then(|| (input, buf.to_vec())));
        }
        !self.waiting.is_empty()
    }
}

impl Link for Tap {
    type Error = Error;

    fn port_state(&mut self) -> Result<PortState, Error> {
        let mut port = self.link.port_state()?;
        port.qpn = self.claimed_qpn.unwrap_or(port.qpn);
        Ok(port)
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, Error> {
        self.has_input();
        Ok(self.waiting.pop_front().map(|(input, mad)| {
            buf.set(&mad);
            input
        }))
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), Error> {
        let header = header_of(mad);
        let (at, to) = (self.now, *to);
        self.sent.push(Sent { at, to, header });
        match (self.loses_sent)(&header) {
            true => Ok(()),
            false => self.link.send(&to, mad),
        }
    }
}
