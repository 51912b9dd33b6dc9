//! Finding frames among any bytes.

use dpu_firmware::frame::{self, Decoder, Error, MAX_BODY};
use proptest::prelude::*;

use crate::seeded;

/// The sequence number of each frame among `bytes`, or the error.
fn decode(bytes: &[u8]) -> Vec<Result<u16, Error>> {
    let mut decoder = Decoder::default();
    let push = |&byte| Some(decoder.push(byte)?.map(|frame| frame.sequence));
    bytes.iter().filter_map(push).collect()
}

fn frames(count: u16) -> Vec<frame::Encoded> {
    (0..count)
        .map(|n| frame::encode(3, n, b"a body\0with zeros\0\0"))
        .collect()
}

#[test]
fn a_reader_that_joins_anywhere_gets_every_later_frame() {
    let frames = frames(3);
    let stream = frames.concat();
    for start in 2..frames[0].len() {
        let found: Vec<_> = decode(&stream[start..]).into_iter().flatten().collect();
        assert_eq!(found, [1, 2], "from byte {start}");
    }
}

#[test]
fn any_flipped_bit_costs_only_its_own_frame_and_is_noticed() {
    let frames = frames(3);
    for bit in 0..8 * frames[1].len() {
        let mut stream = frames.concat();
        stream[frames[0].len() + bit / 8] ^= 1 << (bit % 8);
        let found = decode(&stream);
        assert!(found.contains(&Err(Error::Damaged)), "bit {bit}");
        assert!(found.into_iter().flatten().eq([0, 2]), "bit {bit}");
    }
}

#[test]
fn a_body_of_any_length_with_no_zero_in_it_makes_a_whole_frame() {
    for len in 0..=MAX_BODY {
        let mut body = [0u8; MAX_BODY];
        body[..len].fill(0xff);
        assert_eq!(decode(&frame::encode(3, 7, &body)), [Ok(7)], "{len} bytes");
    }
}

#[test]
fn an_endless_frame_is_one_error() {
    let stream = [&[0xff; 10_000][..], &frames(1)[0]].concat();
    assert_eq!(decode(&stream), [Err(Error::Damaged), Ok(0)]);
}

#[test]
fn a_frame_within_a_body_is_not_taken_for_one() {
    let mut body = [1; 100];
    let inner = frame::encode(3, 666, b"forged");
    body[10..][..inner.len()].copy_from_slice(&inner);
    let outer = frame::encode(3, 1, &body);
    for start in 2..outer.len() {
        assert!(
            decode(&outer[start..]).iter().all(Result::is_err),
            "from byte {start}"
        );
    }
}

#[test]
fn another_version_is_named() {
    let mut plain = vec![2, 3, 0, 0];
    plain.extend(
        crc::Crc::<u32>::new(&crc::CRC_32_ISCSI)
            .checksum(&plain)
            .to_be_bytes(),
    );
    let mut stuffed = [0; 16];
    cobs::encode(&plain, &mut stuffed);
    assert_eq!(decode(&stuffed), [Err(Error::Version(2))]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_body_of_any_length_survives_any_noise_before_it(
        noise in prop::collection::vec(any::<u8>(), 0..1200),
        content in prop::collection::vec(prop_oneof![200 => 1..=255u8, 1 => Just(0)], 0..=MAX_BODY),
    ) {
        let mut body = [0; MAX_BODY];
        body[..content.len()].copy_from_slice(&content);
        let mut decoder = Decoder::default();
        let stream = noise.into_iter().chain(frame::encode(9, 1, &body));
        let found: Vec<[u8; MAX_BODY]> = stream.filter_map(|byte| Some(decoder.push(byte)?.ok()?.read())).collect();
        prop_assert_eq!(found, [body]);
    }
}
