//! A small SA: subscriptions, Reports, and a table of ports. It shares no code with sa-core.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use ibwatch_lab::mad::{self, DATA, attribute, be16, be64, method, put, rmpp};

use crate::device::DEVICE;
use crate::umad::{Agent, Peer};

const SM_INFO_RECORD: u16 = 0x0018;
const NO_RECORDS: u16 = 0x0300;
const FIRST_GUID: u64 = 0x0002_c903_0001_0000;
/// Offsets in an InformInfo, and its size.
const SUBSCRIBE: usize = 23;
const TRAP: usize = 26;
const QPN: usize = 28;
const INFORM_INFO: usize = 36;

/// The GUID of the port at this LID.
pub(crate) fn guid(lid: u16) -> u64 {
    FIRST_GUID + u64::from(lid)
}

/// The name of the port at this LID.
pub(crate) fn name(lid: u16) -> String {
    format!("node{lid:04} HCA-1")
}

#[derive(Debug, Default)]
struct State {
    /// The LIDs of the ports that are up.
    ports: BTreeSet<u16>,
    subscriptions: Vec<(Peer, [u8; INFORM_INFO])>,
    activity: u32,
    reports: u64,
    acknowledged: usize,
    stopping: bool,
}

/// Answers on a thread of its own until it is dropped.
#[derive(Debug)]
pub(crate) struct Sa {
    agent: Arc<Agent>,
    state: Arc<Mutex<State>>,
    thread: Option<JoinHandle<()>>,
}

impl Sa {
    /// An SA that knows a port at each of these LIDs.
    pub(crate) fn start(lids: impl IntoIterator<Item = u16>) -> Self {
        let state = State {
            ports: lids.into_iter().collect(),
            ..State::default()
        };
        let (agent, state) = (Arc::new(Agent::open(DEVICE)), Arc::new(Mutex::new(state)));
        let shared = (agent.clone(), state.clone());
        let thread = thread::spawn(move || {
            let (agent, state) = shared;
            while !state.lock().unwrap().stopping {
                if let Some((peer, request)) = agent.receive()
                    && let Some(response) = state.lock().unwrap().answer(peer, &request)
                {
                    agent.send(&peer, &response);
                }
            }
        });
        Self {
            agent,
            state,
            thread: Some(thread),
        }
    }

    /// Takes a port out of service, and sends its Report to those who asked for trap 65.
    pub(crate) fn kill(&self, lid: u16) {
        let mut notice = [0; 80];
        put(&mut notice, 0, [0x83, 0, 0, 4, 0, 65, 0, 1]);
        put(&mut notice, 16, [0xfe, 0x80]);
        put(&mut notice, 24, guid(lid).to_be_bytes());
        let state = &mut *self.state();
        state.ports.remove(&lid);
        for (peer, _) in state
            .subscriptions
            .iter()
            .filter(|(_, info)| be16(info, TRAP) == 65)
        {
            state.reports += 1;
            self.agent.send(
                peer,
                &mad::sa(method::REPORT, state.reports, attribute::NOTICE, &notice),
            );
        }
    }

    /// The queue pairs that hold a subscription.
    pub(crate) fn subscribers(&self) -> BTreeSet<u32> {
        self.state()
            .subscriptions
            .iter()
            .map(|(peer, _)| peer.qpn())
            .collect()
    }

    /// How many Reports the kernel has matched with a ReportResp.
    pub(crate) fn acknowledged(&self) -> usize {
        self.state().acknowledged
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Sa {
    fn drop(&mut self) {
        self.state().stopping = true;
        self.thread.take().map(JoinHandle::join);
    }
}

impl State {
    fn answer(&mut self, peer: Peer, request: &[u8; mad::SIZE]) -> Option<Vec<u8>> {
        self.activity += 1;
        let (attribute, query) = (be16(request, mad::ATTRIBUTE), &request[DATA..]);
        let respond = |method, data: &[u8]| {
            mad::sa(method, be64(request, mad::TID), attribute, data).to_vec()
        };
        let records = match request[mad::METHOD] {
            method::REPORT_RESP => {
                self.acknowledged += 1;
                return None;
            }
            method::SET => vec![self.set(peer, mad::array(query, 0))],
            _ => self.records(attribute, be64(request, mad::COMPONENT_MASK), query),
        };
        let mut response;
        if request[mad::METHOD] == method::GET_TABLE {
            // The whole table in one piece: the kernel cuts it up, and takes the ACKs.
            response = respond(method::GET_TABLE_RESP, &[]);
            put(&mut response, rmpp::VERSION, [1, rmpp::DATA, rmpp::ACTIVE]);
            response.truncate(DATA);
            response.extend(records.concat());
        } else {
            response = respond(method::GET_RESP, records.first().map_or(&[], Vec::as_slice));
            put(
                &mut response,
                mad::STATUS,
                if records.is_empty() { NO_RECORDS } else { 0 }.to_be_bytes(),
            );
        }
        let stride = records
            .first()
            .map_or(0, |record| record.len().div_ceil(8) as u16);
        put(&mut response, mad::STRIDE, stride.to_be_bytes());
        Some(response)
    }

    fn set(&mut self, peer: Peer, mut info: [u8; INFORM_INFO]) -> Vec<u8> {
        let same = |(known, old): &(Peer, [u8; INFORM_INFO])| {
            known.qpn() == peer.qpn() && be16(old, TRAP) == be16(&info, TRAP)
        };
        self.subscriptions
            .retain(|subscription| !same(subscription));
        put(&mut info, QPN, &peer.qpn().to_be_bytes()[1..]);
        if info[SUBSCRIBE] == 1 {
            self.subscriptions.push((peer, info));
        }
        info.into()
    }

    /// The matching records, each padded to a multiple of 8 bytes.
    fn records(&self, attribute: u16, mask: u64, query: &[u8]) -> Vec<Vec<u8>> {
        const BY_PORT_GUID: u64 = 1 << 8;
        match attribute {
            attribute::NODE_RECORD => {
                let wanted =
                    |lid: &&u16| mask & BY_PORT_GUID == 0 || guid(**lid) == be64(query, 24);
                self.ports
                    .iter()
                    .filter(wanted)
                    .map(|lid| node_record(*lid))
                    .collect()
            }
            attribute::INFORM_INFO_RECORD => {
                let record = |(peer, info): &(Peer, [u8; INFORM_INFO])| {
                    [&peer.gid()[..], &[0; 8], info, &[0; 4]].concat()
                };
                self.subscriptions.iter().map(record).collect()
            }
            SM_INFO_RECORD => {
                const MASTER: u8 = 3;
                let mut record = vec![0; 32];
                put(&mut record, 4, FIRST_GUID.to_be_bytes());
                put(&mut record, 20, self.activity.to_be_bytes());
                record[24] = MASTER;
                vec![record]
            }
            _ => Vec::new(),
        }
    }
}

fn node_record(lid: u16) -> Vec<u8> {
    let mut record = vec![0; 112];
    put(&mut record, 0, lid.to_be_bytes());
    // Both versions, a channel adapter, and one port.
    put(&mut record, 4, [1, 1, 1, 1]);
    for offset in [8, 16, 24] {
        put(&mut record, offset, guid(lid).to_be_bytes());
    }
    record[40] = 1;
    put(&mut record, 44, name(lid));
    record
}
