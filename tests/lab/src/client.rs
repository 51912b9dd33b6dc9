//! A raw client of the SA, for checking what it holds and for making notices.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use ibwatch_lab_wire::ibsim::{Connection, Packet};
use ibwatch_lab_wire::mad::{self, attribute, be16, be32, class, method, put, rmpp};

use crate::{Lab, TIMEOUT};

/// OpenSM's default key, without which it hides the QP numbers in InformInfoRecords.
const TRUSTED: u64 = 1;
const NO_RECORDS: u16 = 0x0300;
const RETRY: Duration = Duration::from_secs(3);
const WINDOW: u32 = 64;

/// A number for a TID or a QP that no other client of this process has.
pub(crate) fn serial() -> u32 {
    static SERIAL: AtomicU32 = AtomicU32::new(1);
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

/// An InformInfoRecord.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// Whether it is for generic notices, not a vendor's.
    pub is_generic: bool,
    /// The trap number; 0xffff is every trap.
    pub trap: u16,
    /// The QP that Reports go to.
    pub qpn: u32,
}

/// The 80 bytes of a Notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice(pub [u8; 80]);

impl Notice {
    /// A generic notice with these details.
    pub fn generic(kind: u8, producer: u8, trap: u16, details: &[u8]) -> Self {
        let mut notice = [0; 80];
        put(&mut notice, 0, [0x80 | kind, 0, 0, producer]);
        put(&mut notice, 4, trap.to_be_bytes());
        put(&mut notice, 10, details);
        Self(notice)
    }

    /// Trap 64, 65, 66 or 67 about a GID, as OpenSM sends it.
    pub fn about(trap: u16, gid: u128) -> Self {
        Self::generic(
            3,
            4,
            trap,
            &[[0; 6].as_slice(), &gid.to_be_bytes()].concat(),
        )
    }

    /// An informational notice of a vendor.
    pub fn vendor(oui: u32, device: u16, details: &[u8]) -> Self {
        let mut notice = Self::generic(0, 0, device, details);
        put(&mut notice.0, 0, (4 << 24 | oui).to_be_bytes());
        notice
    }

    pub(crate) fn issued_by(mut self, lid: u16) -> [u8; 80] {
        put(&mut self.0, 6, lid.to_be_bytes());
        self.0
    }
}

/// A QP of the test's own at a node. It takes one of ibsim's slots until it is dropped.
#[derive(Debug)]
pub struct Client<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) node: String,
    pub(crate) connection: Connection,
    qpn: u32,
    key: u64,
}

impl<'a> Client<'a> {
    pub(crate) fn attach(lab: &'a Lab, node: &str) -> Self {
        // Above the numbers of every machine.
        let qpn = 0xf0_0000 | serial() & 0xffff;
        let connection = lab
            .simulator()
            .attach(lab.name(node), qpn)
            .expect("cannot attach to ibsim");
        Self {
            lab,
            node: node.into(),
            connection,
            qpn,
            key: TRUSTED,
        }
    }

    /// Sends the SA a request, retries until it answers, and returns the answer.
    pub fn ask(&self, method: u8, attribute: u16, mask: u64, record: &[u8]) -> [u8; mad::SIZE] {
        let start = Instant::now();
        loop {
            let tid = self.request(method, attribute, mask, record);
            if let Some(answer) = self.answer(tid, RETRY) {
                return answer;
            }
            assert!(
                start.elapsed() < TIMEOUT,
                "the SA does not answer {}",
                self.node
            );
        }
    }

    /// The number of its QP.
    pub fn qpn(&self) -> u32 {
        self.qpn
    }

    /// Gives its requests this SA key, and not OpenSM's default. 0 is no key.
    #[must_use]
    pub fn with_key(self, key: u64) -> Self {
        Self { key, ..self }
    }

    /// Sends the SA a request once, and returns its TID.
    pub fn request(&self, method: u8, attribute: u16, mask: u64, record: &[u8]) -> u32 {
        let tid = serial();
        let mut request = mad::sa(method, tid.into(), attribute, record);
        put(&mut request, mad::SM_KEY, self.key.to_be_bytes());
        put(&mut request, mad::COMPONENT_MASK, mask.to_be_bytes());
        self.send_to_sm(1, request);
        tid
    }

    /// Fetches a whole table by RMPP.
    pub fn table(&self, attribute: u16, mask: u64, record: &[u8]) -> Vec<Vec<u8>> {
        let mut segment = self.ask(method::GET_TABLE, attribute, mask, record);
        assert_eq!(be16(&segment, mad::STATUS), 0, "the SA refused a table");
        let (mut data, mut received) = (Vec::new(), 0);
        loop {
            let in_order = be32(&segment, rmpp::SEGMENT) == received + 1;
            let is_last = in_order && segment[rmpp::FLAGS] & rmpp::LAST != 0;
            if in_order {
                received += 1;
                let length = be32(&segment, rmpp::LENGTH_OR_WINDOW) as usize;
                let payload = &segment[mad::DATA..];
                data.extend(if is_last {
                    &payload[..length - rmpp::SA_HEADER]
                } else {
                    payload
                });
            }
            if is_last || !in_order || received % WINDOW == 1 {
                self.acknowledge(segment, received);
            }
            if is_last {
                let stride = usize::from(be16(&segment, mad::STRIDE)) * 8;
                return data.chunks(stride.max(1)).map(Vec::from).collect();
            }
            segment = self
                .answer(be32(&segment, mad::TID + 4), TIMEOUT)
                .expect("a table was cut short");
        }
    }

    /// The subscriptions of the port with this GID.
    pub fn subscriptions(&self, gid: u128) -> Vec<Subscription> {
        let records = self.table(attribute::INFORM_INFO_RECORD, 1, &gid.to_be_bytes());
        let subscription = |info: &[u8]| Subscription {
            is_generic: info[22] != 0,
            trap: be16(info, 26),
            qpn: be32(info, 28) >> 8,
        };
        records
            .iter()
            .map(|record| subscription(&record[24..]))
            .collect()
    }

    /// Whether the SA has a NodeRecord for this port GUID.
    pub fn knows(&self, guid: u64) -> bool {
        let mut record = [0; 32];
        put(&mut record, 24, guid.to_be_bytes());
        match be16(
            &self.ask(method::GET, attribute::NODE_RECORD, 1 << 8, &record),
            mad::STATUS,
        ) {
            0 => true,
            NO_RECORDS => false,
            status => panic!("the SA answered with status {status:#06x}"),
        }
    }

    /// Joins a multicast group, such as `ff12:abcd:ffff::1`. The first member causes trap 66.
    pub fn join(&self, mgid: &str) {
        self.change_membership(method::SET, 0x1_30c7, mgid);
    }

    /// Leaves a multicast group. The last member causes trap 67.
    pub fn leave(&self, mgid: &str) {
        self.change_membership(method::DELETE, 0x1_0003, mgid);
    }

    /// Sets the port's IsSM capability and clears it again, which causes trap 144 twice.
    pub fn toggle_is_sm(&self) {
        for is_sm in [true, false] {
            self.connection
                .set_is_sm(is_sm)
                .expect("ibsim does not answer");
        }
        // If OpenSM was quick, it has asked us for SMInfo, and would wait for ever. Its own
        // request, sent back as the response, describes a manager that is not active.
        while let Some(mut question) = self.receive(Duration::from_millis(20)) {
            if question.mad[mad::CLASS] == class::SUBNET_DIRECTED {
                question.mad[mad::METHOD] = method::GET_RESP;
                question.mad[mad::STATUS] |= 0x80;
                put(
                    &mut question.mad,
                    mad::SMP_DATA,
                    self.lab.guid(&self.node).to_be_bytes(),
                );
                self.connection.send(&question).expect("ibsim has ended");
            }
        }
    }

    /// Sends the subnet manager a trap from this port. It forwards all but 129 to 131.
    pub fn send_trap(&self, notice: Notice) {
        let mut trap = mad::sa(method::TRAP, serial().into(), attribute::NOTICE, &[]);
        put(&mut trap, mad::CLASS, [class::SUBNET, 1]);
        put(
            &mut trap,
            mad::SMP_DATA,
            &notice.issued_by(self.lab.lid(&self.node))[..64],
        );
        self.send_to_sm(0, trap);
    }

    pub(crate) fn receive(&self, timeout: Duration) -> Option<Packet> {
        self.connection
            .socket()
            .set_read_timeout(Some(timeout))
            .ok()?;
        self.connection.receive().ok()
    }

    fn change_membership(&self, method: u8, mask: u64, mgid: &str) {
        let mut record = [0; 52];
        put(
            &mut record,
            0,
            mgid.parse::<std::net::Ipv6Addr>()
                .expect("an MGID is written like IPv6")
                .octets(),
        );
        put(&mut record, 16, self.lab.gid(&self.node).to_be_bytes());
        put(&mut record, 32, 0x1234_u32.to_be_bytes());
        put(&mut record, 40, [0xff, 0xff]);
        // Link scope, full member.
        record[48] = 0x21;
        let answer = self.ask(method, attribute::MC_MEMBER_RECORD, mask, &record);
        assert_eq!(
            be16(&answer, mad::STATUS),
            0,
            "the SA refused a change to {mgid}"
        );
    }

    fn acknowledge(&self, mut segment: [u8; mad::SIZE], received: u32) {
        segment[mad::METHOD] = method::GET_TABLE;
        put(&mut segment, rmpp::TYPE, [rmpp::ACK, rmpp::ACTIVE]);
        put(&mut segment, rmpp::SEGMENT, received.to_be_bytes());
        let window = received.saturating_sub(1) / WINDOW * WINDOW + WINDOW + 1;
        put(&mut segment, rmpp::LENGTH_OR_WINDOW, window.to_be_bytes());
        self.send_to_sm(1, segment);
    }

    fn send_to_sm(&self, dqp: u32, mad: [u8; mad::SIZE]) {
        let dlid = self.lab.port_number(&self.node, "smlid");
        let sqp = if dqp == 0 { 0 } else { self.qpn };
        self.connection
            .send(&Packet {
                dlid,
                slid: 0,
                dqp,
                sqp,
                mad,
            })
            .expect("ibsim has ended");
    }

    fn answer(&self, tid: u32, timeout: Duration) -> Option<[u8; mad::SIZE]> {
        let mut mads = std::iter::from_fn(|| self.receive(timeout)).map(|packet| packet.mad);
        mads.find(|mad| mad::is_response(mad) && be32(mad, mad::TID + 4) == tid)
    }
}
