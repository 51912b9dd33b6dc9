//! Forwarding notices: flap suppression, pacing and retransmission.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use sa_core::time::Instant;
use sa_core::wire::{Attribute, Dialect, Header, MadBuf, Method};

use super::notice::{DeviceNotice, Notice};
use super::transport::ClientAddress;
use super::{SmTask, Subnet};
use crate::topology::NodeId;

/// The first Report's TID after every start, so a restarted SM repeats its TIDs.
const FIRST_TID: u64 = 0x0000_0007_02da_b001;
/// OpenSM ignores a source that repeats a trap more often than this, until it has been quiet.
const MAX_REPEATS: u32 = 10;
const QUIET_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Reports {
    sent: u64,
    unanswered: HashMap<u64, Report>,
    /// opa-fm's own notices wait until every Report of the last one is acknowledged or has expired.
    waiting: VecDeque<Notice>,
    /// How many such Reports are unanswered.
    blocking: usize,
    /// How often each source has repeated each trap, and when it last did.
    repeats: HashMap<(NodeId, Option<u16>), (u32, Instant)>,
}

struct Report {
    to: ClientAddress,
    mad: Vec<u8>,
    sends: u32,
    blocks: bool,
}

impl Subnet {
    /// A node sends a trap to the SM.
    pub(super) fn raise(&mut self, notice: DeviceNotice) {
        let (issuer, master) = (notice.issuer, self.managers.master.node);
        let heard = self.nodes[issuer].seen && self.nodes.connected(issuer, master);
        if !heard || !self.managers.is_serving() {
            return;
        }
        if !self.config.is_omni_path() {
            let (count, last) = self
                .reports
                .repeats
                .entry((issuer, notice.trap))
                .or_default();
            *count = if self.now - *last < QUIET_TIME {
                *count + 1
            } else {
                1
            };
            *last = self.now;
            if *count > MAX_REPEATS || matches!(notice.trap, Some(129..=131)) {
                return;
            }
        }
        if matches!(notice.trap, Some(128 | 144)) {
            self.request_sweep();
        }
        self.forward(&Notice::Device(notice), false);
    }

    /// The SM issues a notice of its own.
    pub(super) fn announce(&mut self, notice: Notice) {
        if !self.managers.is_serving() {
            return;
        }
        if self.config.is_omni_path() {
            self.reports.waiting.push_back(notice);
            self.forward_waiting();
        } else {
            self.forward(&notice, false);
        }
    }

    fn forward_waiting(&mut self) {
        while self.reports.blocking == 0
            && let Some(notice) = self.reports.waiting.pop_front()
        {
            self.forward(&notice, true);
        }
    }

    fn forward(&mut self, notice: &Notice, blocks: bool) {
        let mut mad = MadBuf::new();
        for subscription in self.subscribers_of(&self.notice_header(notice)) {
            if self.with_chance(self.faults.report_loss) {
                continue;
            }
            let (format, tid) = (subscription.format, FIRST_TID + self.reports.sent);
            let header = Header::new(format, Method::REPORT, Attribute::NOTICE, tid);
            mad.compose(&header, &self.encode(notice, format));
            let report = Report {
                to: subscription.peer,
                mad: mad.to_vec(),
                sends: 0,
                blocks,
            };
            self.reports.sent += 1;
            self.reports.blocking += usize::from(blocks);
            self.counters.reports += 1;
            self.send_report(tid, report);
        }
    }

    /// How often a Report is sent, and at what interval. RespTimeValue does not affect either.
    fn retry_policy(&self) -> (u32, Duration) {
        match self.config.dialect {
            Dialect::InfiniBand => (4, Duration::from_millis(200)),
            Dialect::OmniPath => (3, Duration::from_millis(250)),
        }
    }

    fn send_report(&mut self, tid: u64, mut report: Report) {
        report.sends += 1;
        self.send_to_client(self.managers.master.node, report.to, &report.mad);
        self.reports.unanswered.insert(tid, report);
        self.schedule_sm_task(self.retry_policy().1, SmTask::RetransmitReport(tid));
    }

    pub(super) fn retransmit_report(&mut self, tid: u64) {
        match self.reports.unanswered.remove(&tid) {
            Some(report) if report.sends < self.retry_policy().0 => {
                self.counters.reports_repeated += 1;
                self.send_report(tid, report);
            }
            Some(report) => {
                self.counters.reports_expired += 1;
                self.finish_report(&report);
            }
            None => {}
        }
    }

    pub(super) fn acknowledged(&mut self, from: ClientAddress, header: &Header) {
        let tid = header.tid.get();
        let answers = |report: &Report| {
            report.to.node == from.node
                && report.to.sa_gid.is_some() == from.sa_gid.is_some()
                && header.attribute() == Attribute::NOTICE
                && header.attribute_modifier == 0
        };
        if self.reports.unanswered.get(&tid).is_some_and(answers)
            && let Some(report) = self.reports.unanswered.remove(&tid)
        {
            self.counters.reports_acknowledged += 1;
            self.finish_report(&report);
        }
    }

    fn finish_report(&mut self, report: &Report) {
        self.reports.blocking -= usize::from(report.blocks);
        self.forward_waiting();
    }
}
