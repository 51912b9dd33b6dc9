//! Synthetic Reports from the subnet manager's address, and the time that their answers take.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_lab_wire::ibsim::Packet;
use ibwatch_lab_wire::mad::{self, attribute, be32, method};

use crate::client::serial;
use crate::{Client, Lab, Notice};

/// When no answer has come for this long, the remaining Reports count as unanswered.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// How fast Reports are injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Each when the last has been answered.
    OneAtATime,
    /// This many a second, answered or not.
    PerSecond(u32),
    /// As fast as the simulator takes them.
    BackToBack,
}

impl Lab {
    /// Sends each notice once, as a Report from the master's address, to a QP at a node. OpenSM
    /// knows nothing of them. Returns the time from each to its ReportResp, if one came.
    pub fn inject(
        &self,
        node: &str,
        qpn: u32,
        notices: impl IntoIterator<Item = Notice>,
        pace: Pace,
    ) -> Vec<Option<Duration>> {
        let master = self.master();
        let client = self.client(&master);
        let (slid, dlid) = (self.lid(&master), self.lid(node));
        let report = |notice: Notice| {
            let mad = mad::sa(
                method::REPORT,
                serial().into(),
                attribute::NOTICE,
                &notice.issued_by(slid),
            );
            Packet {
                dlid,
                slid,
                dqp: qpn,
                sqp: 1,
                mad,
            }
        };
        let reports: Vec<_> = notices.into_iter().map(report).collect();
        client
            .connection
            .socket()
            .set_read_timeout(Some(ANSWER_TIMEOUT))
            .expect("the timeout is valid");
        match pace {
            Pace::OneAtATime => reports
                .iter()
                .map(|report| client.round_trip(report))
                .collect(),
            Pace::PerSecond(rate) => client.stream(&reports, Duration::from_secs(1) / rate),
            Pace::BackToBack => client.stream(&reports, Duration::ZERO),
        }
    }
}

fn tid(packet: &Packet) -> u32 {
    be32(&packet.mad, mad::TID + 4)
}

impl Client<'_> {
    fn send_timed(&self, report: &Packet) -> Instant {
        let now = Instant::now();
        self.connection.send(report).expect("ibsim has ended");
        now
    }

    /// The TID and arrival of each ReportResp, until none comes for [`ANSWER_TIMEOUT`].
    fn answers(&self) -> impl Iterator<Item = (u32, Instant)> {
        std::iter::from_fn(|| self.connection.receive().ok())
            .filter(|packet| packet.mad[mad::METHOD] == method::REPORT_RESP)
            .map(|packet| (tid(&packet), Instant::now()))
    }

    fn round_trip(&self, report: &Packet) -> Option<Duration> {
        let sent = self.send_timed(report);
        self.answers()
            .find(|(answered, _)| *answered == tid(report))
            .map(|(_, arrived)| arrived - sent)
    }

    fn stream(&self, reports: &[Packet], interval: Duration) -> Vec<Option<Duration>> {
        thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let start = Instant::now();
                let send = |(index, report)| {
                    thread::sleep(
                        (start + interval * index).saturating_duration_since(Instant::now()),
                    );
                    self.send_timed(report)
                };
                (0..).zip(reports).map(send).collect::<Vec<_>>()
            });
            let mut arrivals = HashMap::with_capacity(reports.len());
            while arrivals.len() < reports.len() {
                let all_sent = sender.is_finished();
                match self.answers().next() {
                    Some((tid, arrived)) => _ = arrivals.entry(tid).or_insert(arrived),
                    None if all_sent => break,
                    None => {}
                }
            }
            let sent = sender.join().expect("the sender failed");
            reports
                .iter()
                .zip(sent)
                .map(|(report, sent)| Some(*arrivals.get(&tid(report))? - sent))
                .collect()
        })
    }
}
