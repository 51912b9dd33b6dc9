//! Pins the wire formats with bytes that our own encoder did not make.

mod captures;
mod infiniband;
mod links;
mod omni_path;
mod redaction;
mod robustness;

use sa_core::event::{Event, EventKind, KeyViolation};
use sa_core::id::Gid;
use sa_core::wire::{Mad, Notice};

/// The bytes of hex text, in which blanks and bars only separate fields.
fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<char> = text
        .chars()
        .filter(|&c| c != '|' && !c.is_whitespace())
        .collect();
    assert_eq!(digits.len() % 2, 0, "half a byte in {text}");
    let byte = |pair: &[char]| u8::from_str_radix(&String::from_iter(pair), 16).unwrap();
    digits.chunks(2).map(byte).collect()
}

/// The bytes of `text`, then zeros up to `len`.
fn padded(text: &str, len: usize) -> Vec<u8> {
    let mut bytes = hex(text);
    assert!(bytes.len() <= len, "more than {len} bytes in {text}");
    bytes.resize(len, 0);
    bytes
}

fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

fn notice(report: &[u8]) -> Notice {
    let mad = Mad::parse(report).unwrap();
    Notice::parse(mad.dialect, mad.data).unwrap()
}

fn classify(report: &[u8]) -> EventKind {
    Event::from_notice(notice(report)).kind
}

/// The fields of a key violation that are present, as `name=value` in hex.
fn violation(v: KeyViolation) -> String {
    let fields = [
        ("key", v.key.map(|key| format!("{key:x}"))),
        ("sl", v.sl.map(|sl| format!("{sl:x}"))),
        ("lid1", v.lid1.map(|lid| format!("{:x}", lid.0))),
        ("lid2", v.lid2.map(|lid| format!("{:x}", lid.0))),
        ("qp1", v.qp1.map(|qp| format!("{qp:x}"))),
        ("qp2", v.qp2.map(|qp| format!("{qp:x}"))),
        ("gid1", v.gid1.map(|gid| gid.to_string())),
        ("gid2", v.gid2.map(|gid| gid.to_string())),
        (
            "switch",
            v.switch.map(|(lid, port)| format!("{:x}/{port:x}", lid.0)),
        ),
    ];
    let present = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    present.collect::<Vec<_>>().join(" ")
}
