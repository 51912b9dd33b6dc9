//! The DPU stream: the frame decoder, and the reader and the agent's session behind it.

use dpu_firmware::frame::{self, Decoder, MAX_BODY};
use dpu_firmware::{Cables, Identity, Journal, News, Receiver, Session};
use sa_core::id::Guid;

const FIXTURES: [&str; 3] = [
    include_str!("../../../dpu-firmware/tests/stream/version_1.hex"),
    include_str!("../../../dpu-firmware/tests/stream/extensions.hex"),
    include_str!("../../../dpu-firmware/tests/stream/questions.hex"),
];

const RESUME: u8 = 1;
const EVENT: u8 = 3;

/// Reads `input` as raw bytes from a line, and again as the kind and body of a valid frame,
/// since a fuzzer would never get past the checksum by itself.
pub fn run(input: &[u8]) {
    let mut decoder = Decoder::default();
    for &byte in input {
        let _any_result = decoder.push(byte);
    }

    let (&kind, content) = input.split_first().unwrap_or((&0, &[]));
    let body: [u8; MAX_BODY] = std::array::from_fn(|at| content.get(at).copied().unwrap_or(0));
    let valid = frame::encode(kind, 1, &body);
    let last = valid.iter().filter_map(|&byte| {
        let frame = decoder.push(byte)?.ok()?;
        Some((frame.kind, frame.read::<[u8; MAX_BODY]>()))
    });
    assert_eq!(last.last(), Some((kind, body)), "no recovery after noise");

    let hello = fixture().next().expect("the fixture has frames");
    for rest in [input, &valid] {
        let mut receiver = Receiver::default();
        let stream = hello.iter().chain(rest);
        let news: Vec<_> = stream.filter_map(|&byte| receiver.push(byte)).collect();
        assert!(matches!(news[0], Ok(News::Hello { .. })));
        serve(rest);
    }
}

/// Sends `input` to a session many times. Its stream must stay sound, and every question must be
/// answered once, here because the agent restarts.
fn serve(input: &[u8]) {
    const REPEATS: usize = 2 * dpu_firmware::MAX_OPEN_QUESTIONS;
    let journal = Journal::<2, 2, Cables<2>>::new();
    let (mut session, mut receiver) = (Session::default(), Receiver::default());
    let request = receiver.request();
    session
        .handle_input(&request)
        .expect("the request is sound");
    let results = [(); REPEATS].map(|()| session.handle_input(input));
    let mut answers = 0;
    for boot in 1..=2 {
        journal.begin(&Identity::new(boot, "mlx5_0", 1, Guid(1)));
        let mut output = [0; 8192];
        let sent = session.transmit(&journal, &mut &mut output[..]);
        assert_eq!(sent, Ok(true));
        for news in output.iter().filter_map(|&byte| receiver.push(byte)) {
            answers += u64::from(matches!(
                news.expect("the stream is sound"),
                News::Answer { .. }
            ));
        }
    }
    // Another request cancels questions, and an error may drop some.
    let mut decoder = Decoder::default();
    let is_request = |&byte| matches!(decoder.push(byte), Some(Ok(frame)) if frame.kind == RESUME);
    if results.iter().all(Result::is_ok) && !input.repeat(2).iter().any(is_request) {
        assert_eq!(answers, session.questions_received());
    }
}

/// Each frame of the fixture in both forms. Every event is renumbered as the first.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut decoder = Decoder::default();
    let bodies = fixture().flatten().filter_map(|byte| {
        let frame = decoder.push(byte)?.ok()?;
        let mut seed = [&[frame.kind], frame.body].concat();
        if frame.kind == EVENT {
            seed[8] = 1;
        }
        Some(seed)
    });
    bodies.chain(fixture()).collect()
}

fn fixture() -> impl Iterator<Item = Vec<u8>> {
    let byte = |line: &str, at| u8::from_str_radix(&line[at..at + 2], 16).expect("it is hex");
    let lines = FIXTURES
        .iter()
        .flat_map(|fixture| fixture.lines())
        .filter(|line| !line.starts_with('#'));
    lines.map(move |line| {
        (0..line.len())
            .step_by(2)
            .map(|at| byte(line, at))
            .collect()
    })
}
