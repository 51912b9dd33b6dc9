//! The DPU stream: the frame decoder, and the reader behind it.

use dpu_firmware::frame::{self, Decoder, MAX_BODY};
use dpu_firmware::{News, Receiver};

const FIXTURE: &str = include_str!("../../../dpu-firmware/tests/stream/version_1.hex");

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
    }
}

/// Each frame of the fixture in both forms. Every event is renumbered as the first.
pub fn seeds() -> Vec<Vec<u8>> {
    const EVENT: u8 = 3;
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
    let lines = FIXTURE.lines().filter(|line| !line.starts_with('#'));
    lines.map(move |line| {
        (0..line.len())
            .step_by(2)
            .map(|at| byte(line, at))
            .collect()
    })
}
