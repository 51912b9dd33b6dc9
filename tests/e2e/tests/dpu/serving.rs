//! How `ibwatch-dpu` treats its readers, and how it starts.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use dpu_firmware::{News, Receiver, StreamError};
use ibwatch_e2e::dpu::{Agent, read, watch};
use ibwatch_lab::{Lab, Machine, Notice, Pace, Process, TIMEOUT, Topology};

fn connect(agent: &Agent) -> TcpStream {
    let socket = TcpStream::connect(agent.address).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

/// Connects as a reader, and reads no further than the agent's first answer.
fn ask(agent: &Agent) -> (TcpStream, Result<News, StreamError>) {
    let (mut socket, mut receiver) = (connect(agent), Receiver::default());
    socket.write_all(&receiver.request()).unwrap();
    loop {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        if let Some(answer) = receiver.push(byte[0]) {
            return (socket, answer);
        }
    }
}

#[test]
fn garbage_and_silent_connections_do_not_disturb_a_reader() {
    let lab = Lab::start(Topology::small());
    let agent = Agent::start(&lab.machine("host1"));
    let mut earlier = watch(agent.address);
    let _silent: Vec<_> = (0..40).map(|_| connect(&agent)).collect();
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n\0"[..], &[0xff; 2000], &[0; 2000]] {
        let mut socket = connect(&agent);
        socket.write_all(garbage).unwrap();
        let answer =
            ibwatch_lab::uninterrupted(|| socket.read(&mut [0; 16])).map_err(|error| error.kind());
        assert!(
            matches!(answer, Ok(0) | Err(ErrorKind::ConnectionReset)),
            "{answer:?}"
        );
    }
    let mut later = watch(agent.address);
    lab.unlink("host5");
    for watch in [&mut earlier, &mut later] {
        watch.expect_event("port_down");
        assert_eq!(watch.events_named("gap").len(), 0);
    }
}

#[test]
fn the_seventeenth_reader_logs_why_it_must_wait() {
    let lab = Lab::start(Topology::small());
    let agent = Agent::start(&lab.machine("host1"));
    let mut readers: Vec<_> = (0..16).map(|_| ask(&agent)).collect();
    assert!(
        readers
            .iter()
            .all(|(_, answer)| matches!(answer, Ok(News::Hello { .. })))
    );

    let mut watch = read(agent.address, "watch --json");
    watch.expect_stderr("all the readers that it can serve");
    readers.pop();
    watch.expect_event("synced");
}

#[test]
#[ignore = "slow: more Reports than the ring holds"]
fn a_stalled_reader_delays_nobody_and_learns_what_it_lost() {
    const ROUNDS: usize = 14;
    const BURST: usize = 1000;
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    let agent = Agent::start(&machine);
    let mut steady = watch(agent.address);
    let (mut stalled, mut receiver) = (connect(&agent), Receiver::default());
    stalled.write_all(&receiver.request()).unwrap();

    for round in 0..ROUNDS {
        let mgid = |nth| 0xff12_401b_ffff << 80 | (round * BURST + nth + 1) as u128;
        let notices = (0..BURST).map(|nth| Notice::about(66, mgid(nth)));
        let answers = lab.inject("host1", machine.last_qpn(), notices, Pace::OneAtATime);
        assert!(answers.iter().all(Option::is_some));
        (0..BURST).for_each(|_| _ = steady.expect_event("group_created"));
    }
    assert_eq!(steady.events_named("lost").len(), 0);

    let (mut received, mut lost) = (0, 0);
    let mut bytes = std::io::BufReader::new(stalled).bytes();
    while received + lost < ROUNDS * BURST {
        match receiver
            .push(bytes.next().unwrap().unwrap())
            .transpose()
            .unwrap()
        {
            Some(News::Event { event, .. }) if event.notice.is_some() => received += 1,
            Some(News::Lost(count)) => lost += count as usize,
            _ => {}
        }
    }
    assert!(
        received >= 8192 && lost > 0,
        "{received} received, {lost} lost"
    );
    assert_eq!(received + lost, ROUNDS * BURST);
}

#[test]
fn a_start_that_cannot_succeed_names_the_cause_and_the_remedy() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("--listen={}", taken.local_addr().unwrap());
    for (argument, status, cause) in [
        ("--listen=127.0.0.1:0", 3, "no RDMA device"),
        (&taken, 3, "cannot listen on"),
        ("--lisen", 2, "--lisen"),
    ] {
        let machine = Machine::new([]);
        let mut agent = Process::spawn(Agent::command(&machine).arg(argument));
        assert_eq!(agent.wait().code(), Some(status));
        let message = agent.stderr();
        assert!(
            message.contains(cause) && message.contains("hint: "),
            "{message}"
        );
    }
}
