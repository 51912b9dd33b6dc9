//! Questions on the stream of `ibwatch-dpu`, answered by real OpenSM.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use dpu_firmware::{News, Question, Receiver};
use ibwatch_e2e::dpu::Agent;
use ibwatch_lab::{Lab, TIMEOUT, Topology};
use sa_core::Destination;
use sa_core::Reachability::{self, Reachable, Unknown, Unreachable};
use sa_core::event::{Cable, EventKind};
use sa_core::id::Guid;

struct Reader {
    socket: BufReader<TcpStream>,
    receiver: Receiver,
    cables: Vec<Cable>,
}

impl Reader {
    /// Connects, and reads up to the first heartbeat.
    fn connect(agent: &Agent) -> Self {
        let (mut socket, mut receiver) = (
            TcpStream::connect(agent.address).unwrap(),
            Receiver::default(),
        );
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(&receiver.request()).unwrap();
        let mut reader = Self {
            socket: BufReader::new(socket),
            receiver,
            cables: Vec::new(),
        };
        loop {
            match reader.next() {
                News::Cable(cable, true) | News::CableRate { cable, .. } => {
                    reader.cables.push(cable)
                }
                News::Heartbeat(status) => {
                    assert!(status.synced && status.has_cables && status.answers_questions);
                    return reader;
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> News {
        let mut bytes = self.socket.by_ref().bytes();
        bytes
            .find_map(|byte| self.receiver.push(byte.unwrap()))
            .unwrap()
            .unwrap()
    }

    fn ask(&mut self, question: Question) -> Reachability {
        self.socket
            .get_mut()
            .write_all(&question.encode(7, TIMEOUT))
            .unwrap();
        loop {
            if let News::Answer {
                id,
                answer,
                sees_everything,
            } = self.next()
            {
                assert_eq!((id, sees_everything), (7, true));
                return answer;
            }
        }
    }
}

#[test]
fn a_new_agents_answers_about_cables_agree_with_the_events_of_one_that_watched() {
    let lab = Lab::start(Topology::small());
    let watching = Agent::start(&lab.machine("host1"));
    let mut witness = Reader::connect(&watching);
    assert_eq!(witness.cables.len(), 16 + 4 * 2);

    // A host's cable, an uplink, and both uplinks of leaf3, which cuts off its four hosts.
    lab.unlink("host5");
    for (leaf, port) in [("leaf2", 5), ("leaf3", 5), ("leaf3", 6)] {
        lab.unlink_port(leaf, port);
    }
    lab.sweep();
    let mut down = Vec::new();
    let deadline = std::time::Instant::now() + TIMEOUT;
    while down.len() < 4 {
        assert!(std::time::Instant::now() < deadline, "only {down:?}");
        if let News::Event { event, .. } = witness.next()
            && let EventKind::CableDown(cable) = event.kind
        {
            down.push(cable);
        }
    }

    let later = Agent::start(&lab.machine("host2"));
    let mut reader = Reader::connect(&later);
    for cable in witness.cables {
        let expected = match down.contains(&cable) {
            true => Unreachable,
            false if cable.switch.guid.0 == lab.guid("leaf3") => Unknown,
            false => Reachable,
        };
        assert_eq!(reader.ask(Question::Cable(cable)), expected, "{cable:?}");
    }
}

#[test]
fn a_reader_may_keep_asking_on_one_connection() {
    let lab = Lab::start(Topology::small());
    lab.unlink("host5");
    lab.sweep();
    let agent = Agent::start(&lab.machine("host1"));
    let mut reader = Reader::connect(&agent);
    for (host, answer) in [("host4", Reachable), ("host5", Unreachable)].repeat(100) {
        let to = Destination::Guid(Guid(lab.guid(host)));
        assert_eq!(reader.ask(Question::Path { to, pkey: None }), answer);
    }
}
