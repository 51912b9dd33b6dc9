//! `redact` zeroes every key, and changes nothing else.

use sa_core::wire::redact;

use crate::captures::capture;
use crate::{classify, hex, infiniband, omni_path, padded};

const KEY: &str = "a1a2a3a4a5a6a7a8";
const NO_KEY: &str = "0000000000000000";

fn redacted(mut mad: Vec<u8>) -> Vec<u8> {
    redact(&mut mad);
    mad
}

/// A DATA segment of a table.
fn segment(versions: &str, attribute: &str, number: usize, stride: usize, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{versions} 92 | 0000 0000 | 0000000000000001 | {attribute} 0000 00000000 \
         | 01 01 01 00 {number:08x} 00000000 | {NO_KEY} | {:04x}",
        stride / 8
    );
    [&padded(&header, 56), data].concat()
}

#[test]
fn the_key_of_a_request_is_zeroed() {
    let plain = capture("set_subscribe_256");
    let mut trusted = plain.clone();
    trusted[36..44].copy_from_slice(&hex(KEY));
    assert_eq!(redacted(trusted), plain);
}

#[test]
fn the_m_key_of_trap_256_is_zeroed_in_both_dialects() {
    let ib = |key| {
        infiniband::report(
            256,
            &format!("0000 0304 ffff 0200 0015 00000007 {key} 0082"),
        )
    };
    assert_eq!(redacted(ib(KEY)), ib(NO_KEY));
    let opa = |key| {
        omni_path::report(
            256,
            &format!("00020003 ffffffff 0282 0015 00000007 {key} 0103"),
        )
    };
    assert_eq!(redacted(opa(KEY)), opa(NO_KEY));
}

#[test]
fn the_memory_that_opensm_leaks_around_a_gid_is_zeroed() {
    for name in ["report_65", "report_66", "reportresp_65"] {
        let leaky = capture(name);
        let mut clean = leaky.clone();
        clean[64..72].fill(0);
        clean[88..120].fill(0);
        assert_ne!(leaky, clean, "{name}");
        assert_eq!(classify(&leaky), classify(&clean), "{name}");
        assert_eq!(redacted(leaky), clean, "{name}");
    }
}

#[test]
fn a_key_is_zeroed_wherever_its_record_falls_in_a_table() {
    for (versions, room, attribute, stride, key_at) in [
        ("01 03 02", 200, "0012", 72, 4),
        ("01 03 02", 200, "0018", 32, 12),
        ("80 03 80", 1992, "0018", 40, 16),
    ] {
        let table = |key| {
            let mut record = vec![0x5a; stride];
            record[key_at..][..8].copy_from_slice(&hex(key));
            record.repeat(120)
        };
        let (secret, public) = (table(KEY), table(NO_KEY));
        for (at, (secret, public)) in secret.chunks(room).zip(public.chunks(room)).enumerate() {
            let mad = |data| segment(versions, attribute, at + 1, stride, data);
            assert_eq!(
                redacted(mad(secret)),
                mad(public),
                "{attribute}, segment {}",
                at + 1
            );
        }
    }
}

#[test]
fn a_datagram_without_secrets_is_unchanged() {
    for name in [
        "getresp_noderecord",
        "getresp_pathrecord",
        "report_144",
        "report_257",
    ] {
        assert_eq!(redacted(capture(name)), capture(name), "{name}");
    }
}
