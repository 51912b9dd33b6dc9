//! Dispatches a datagram that arrives at an SM's port: to the SA, to the kernel, or to nobody.

use sa_core::wire::{
    Attribute, Dialect, Header, InformInfo, Mad, MadBuf, Method, Rmpp, RmppFlags, Status,
};

use super::Subnet;
use super::manager::Phase;
use super::transport::ClientAddress;
use crate::topology::NodeId;

/// What the enhanced trust model allows without the key.
const OPEN_TO_ALL: [Attribute; 4] = [
    Attribute::CLASS_PORT_INFO,
    Attribute::INFORM_INFO,
    Attribute::PATH_RECORD,
    Attribute::MC_MEMBER_RECORD,
];
/// On Omni-Path the kernel's answer has only the common MAD header.
const KERNEL_ANSWER_LEN: usize = 24;

/// A request that the SA will answer.
pub(super) struct Request<'a> {
    pub from: ClientAddress,
    pub mad: Mad<'a>,
    /// Whether it carries the SA's key.
    pub trusted: bool,
}

impl Subnet {
    pub(super) fn serve(&mut self, from: ClientAddress, to: NodeId, bytes: &[u8]) {
        let Ok(mad) = Mad::parse(bytes) else { return };
        let well_formed = match mad.dialect {
            Dialect::InfiniBand => bytes.len() == Dialect::InfiniBand.max_len(),
            Dialect::OmniPath => self.config.is_omni_path(),
        };
        if !well_formed {
            return;
        }
        let (master, standby) = (&self.managers.master, &self.managers.standby);
        let hosts_sm = [master, standby]
            .iter()
            .any(|sm| sm.node == to && sm.running);
        if !hosts_sm {
            // With no SM process, the host's kernel answers.
            if matches!(mad.header.method(), Method::GET | Method::SET) {
                let mut answer = MadBuf::new();
                answer.compose(&response_header(mad.header, Status::UNSUPPORTED), mad.data);
                let len = match mad.dialect {
                    Dialect::InfiniBand => answer.len(),
                    Dialect::OmniPath => KERNEL_ANSWER_LEN,
                };
                self.send_to_client(to, from, &answer[..len]);
            }
        } else if to == master.node && self.managers.phase != Phase::NoMaster {
            if mad.header.method() == Method::REPORT_RESP {
                self.acknowledged(from, mad.header);
            } else if mad.header.rmpp.flags().contains(RmppFlags::ACTIVE) {
                self.handle_rmpp_control(from, mad.header);
            } else if !mad.header.method().is_response() {
                self.count_request(&mad);
                self.admit(from, mad);
            }
        }
    }

    fn count_request(&mut self, mad: &Mad<'_>) {
        self.counters.requests += 1;
        match (mad.header.method(), mad.header.attribute()) {
            (Method::GET_TABLE, Attribute::NODE_RECORD) => self.counters.node_tables += 1,
            (Method::SET, Attribute::INFORM_INFO) => match InformInfo::parse(mad.dialect, mad.data)
            {
                Ok(info) if info.subscribe => self.counters.subscribes += 1,
                Ok(_) => self.counters.unsubscribes += 1,
                Err(_) => {}
            },
            _ => {}
        }
    }

    fn admit(&mut self, from: ClientAddress, mad: Mad<'_>) {
        let omni_path = self.config.is_omni_path();
        let key = mad.header.sm_key.get();
        let trusted = key == self.config.sm_key && (omni_path || key != 0);
        let wrong_key = !omni_path && key != 0 && !trusted;
        if self.managers.paused || wrong_key || self.is_transferring(from, mad.header) {
            return;
        }
        let attribute = mad.header.attribute();
        let is_forbidden =
            self.settings.enhanced_trust && !trusted && !OPEN_TO_ALL.contains(&attribute);
        if is_forbidden || (self.faults.holds_lock && attribute != Attribute::CLASS_PORT_INFO) {
            return;
        }
        let request = Request { from, mad, trusted };
        let serving = self.managers.phase == Phase::Serving;
        let known = self.nodes[from.node].seen && self.nodes[from.node].lid == from.lid;
        if !serving || !known {
            if omni_path {
                self.refuse(&request, Status::BUSY);
            } else if serving && mad.header.method() == Method::SET {
                self.refuse(&request, Status::INVALID_REQUEST);
            }
        } else if self.with_chance(self.faults.busy) {
            self.refuse(&request, Status::BUSY);
        } else {
            match (mad.header.method(), mad.header.attribute()) {
                (Method::SET, Attribute::INFORM_INFO) => self.set_inform_info(&request),
                (Method::GET | Method::GET_TABLE, _) => self.query(&request),
                _ => self.refuse(&request, Status::UNSUPPORTED),
            }
        }
    }

    /// Returns the request with a status.
    pub(super) fn refuse(&mut self, request: &Request<'_>, status: Status) {
        self.reply(request, status, request.mad.data);
    }

    pub(super) fn reply(&mut self, request: &Request<'_>, status: Status, data: &[u8]) {
        let mut mad = MadBuf::new();
        mad.compose(&response_header(request.mad.header, status), data);
        self.send_to_client(self.managers.master.node, request.from, &mad);
    }
}

pub(super) fn response_header(request: &Header, status: Status) -> Header {
    Header {
        method: request.method().response().0,
        status: status.0.into(),
        sm_key: 0.into(),
        rmpp: Rmpp::default(),
        ..*request
    }
}
