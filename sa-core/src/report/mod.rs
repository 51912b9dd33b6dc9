//! Acknowledges the SA's Reports, and recognises retransmissions.

mod recent;

pub(crate) use recent::RecentReports;
pub use recent::Seen;

use crate::port::Address;
use crate::wire::{Header, MadBuf, Method, Notice};

/// Acknowledgements that the SA is waiting for. They are sent first, outside the request budget.
///
/// The queue fills only if the caller does not drain it. A reply that does not
/// fit is dropped, and the SA retransmits.
#[derive(Debug, Default)]
pub(crate) struct Replies(heapless::Deque<(Address, Header, Option<Notice>), 8>);

impl Replies {
    /// Queues the ReportResp, addressed to the Report's source. The SM's kernel matches it on TID,
    /// class and GRH presence (Linux's `mad.c`), so it repeats the Report's header.
    pub(crate) fn acknowledge(&mut self, to: &Address, report: &Header, notice: &Notice) {
        let header = Header {
            method: Method::REPORT_RESP.0,
            status: 0.into(),
            sm_key: 0.into(),
            ..*report
        };
        let _dropped_if_full = self.0.push_back((*to, header, Some(*notice)));
    }

    /// Queues an RMPP ACK, STOP or ABORT for a table's segment.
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
