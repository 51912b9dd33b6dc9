//! Answers the SA's Reports, and recognises those that it sends twice.

mod recent;

pub(crate) use recent::RecentReports;
pub use recent::Seen;

use crate::port::Address;
use crate::wire::{Header, MadBuf, Method, Notice};

/// Datagrams that the SA is waiting for. They go before everything else, and cost no budget.
///
/// The queue fills only if the caller does not drain it. A reply that does not
/// fit is dropped, and the SA repeats itself.
#[derive(Debug, Default)]
pub(crate) struct Replies(heapless::Deque<(Address, Header, Option<Notice>), 8>);

impl Replies {
    /// Queues the ReportResp, which goes to where the Report came from.
    pub(crate) fn acknowledge(&mut self, to: &Address, report: &Header, notice: &Notice) {
        let header = Header {
            method: Method::REPORT_RESP.0,
            status: 0.into(),
            sm_key: 0.into(),
            ..*report
        };
        let _dropped_if_full = self.0.push_back((*to, header, Some(*notice)));
    }

    /// Queues the acknowledgement of a table's segment, or its refusal.
    pub(crate) fn push_rmpp(&mut self, to: &Address, header: Header) {
        let _dropped_if_full = self.0.push_back((*to, header, None));
    }

    pub(crate) fn transmit(&mut self, buf: &mut MadBuf) -> Option<Address> {
        let (to, header, notice) = self.0.front()?;
        buf.compose(header, notice.as_ref().map_or(&[], Notice::padded));
        let to = *to;
        self.0.pop_front();
        Some(to)
    }
}
