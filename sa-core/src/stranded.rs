//! Cancels the subscriptions that a crashed process left behind on our port.
//!
//! opa-fm finds the subscription to cancel by the port and the QPN that the request names
//! (`sa_InformInfo.c`). OpenSM also compares the QP that sends the request (`osm_inform.c`), so on
//! InfiniBand this is impossible.

use crate::port::PortState;
use crate::time::Instant;
use crate::transaction::{Owner, Transactions};
use crate::traps::Traps;
use crate::wire::Dialect;
use crate::wire::request::Request;

#[derive(Debug, Default)]
pub(crate) struct Stranded {
    qpn: u32,
    traps: Traps,
    /// How many of `traps` the SA has answered for.
    done: usize,
}

impl Stranded {
    pub(crate) fn new(qpn: u32, traps: &Traps) -> Self {
        Self {
            qpn,
            traps: traps.clone(),
            done: 0,
        }
    }

    /// Sends one request at a time.
    pub(crate) fn advance(
        &mut self,
        now: Instant,
        port: &PortState,
        transactions: &mut Transactions,
    ) {
        // If our QP has the same number, those subscriptions are ours now.
        if port.dialect == Dialect::OmniPath
            && port.qpn != self.qpn
            && transactions.has_room(Owner::Stranded)
            && let Some(request) = self.next()
        {
            transactions.start(now, Owner::Stranded, request, 0);
        }
    }

    /// Any status completes the request: an error means that the SA holds no such subscription.
    pub(crate) fn handle_answer(&mut self, request: Request) {
        self.done += usize::from(self.next() == Some(request));
    }

    fn next(&self) -> Option<Request> {
        Some(Request::UnsubscribeQp(
            self.traps.topics().nth(self.done)?,
            self.qpn,
        ))
    }
}
