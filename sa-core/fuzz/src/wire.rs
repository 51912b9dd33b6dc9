//! Runs every decoder on one datagram.

use std::collections::BTreeMap;

use sa_core::event::Event;
use sa_core::id::{Description, Gid, Guid, Lid, Pkey, SmKey};
use sa_core::wire::{
    GroupRecord, InformInfo, InformRecord, LinkRecord, Mad, NodeRecord, Notice, PortRecord,
    SmRecord, redact,
};

use crate::client;

/// Reads `input` as a datagram of every kind, and as text.
pub fn run(input: &[u8]) {
    identifiers(input);
    let mut redacted = input.to_vec();
    redact(&mut redacted);
    let once = redacted.clone();
    redact(&mut redacted);
    assert_eq!(redacted, once, "redacting twice changes nothing more");

    let Ok(Mad { dialect, data, .. }) = Mad::parse(input) else {
        return;
    };
    let header = Mad::parse(&redacted)
        .expect("a redacted datagram still parses")
        .header;
    assert_eq!(header.sm_key.get(), 0);

    if let Ok(notice) = Notice::parse(dialect, data) {
        assert_eq!(Notice::parse(dialect, notice.as_bytes()), Ok(notice));
        assert!(notice.details().len() < notice.as_bytes().len());
        assert_eq!(Event::from_notice(notice).notice, Some(notice));
    }
    if let Ok(record) = NodeRecord::parse(dialect, data) {
        assert!(!record.description.to_string().contains(char::is_control));
    }
    std::hint::black_box((
        InformInfo::parse(dialect, data).ok(),
        InformRecord::parse(dialect, data).ok(),
        SmRecord::parse(dialect, data).ok(),
        GroupRecord::parse(dialect, data).ok(),
        LinkRecord::parse(dialect, data).ok(),
        PortRecord::parse(dialect, data)
            .map(|port| port.active(port.fields))
            .ok(),
    ));
}

/// Whatever is accepted must read back from its own printed form.
fn identifiers(input: &[u8]) {
    assert!(
        !Description::new(input)
            .to_string()
            .contains(char::is_control)
    );
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    macro_rules! round_trip {
        ($($identifier:ty),+) => {$(
            if let Ok(value) = text.parse::<$identifier>() {
                assert_eq!(value.to_string().parse(), Ok(value));
            }
        )+};
    }
    round_trip!(Gid, Guid, Lid, Pkey);
    std::hint::black_box(text.parse::<SmKey>().ok());
}

/// One datagram of each kind that the simulated SA sends, and an identifier of each kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut by_kind = BTreeMap::new();
    for mad in client::seeds()
        .iter()
        .flat_map(|seed| client::datagrams(seed))
    {
        // Versions, method, attribute and, in a Report, the trap number.
        let trap = (mad[3] == 0x06).then(|| [mad[60], mad[61]]);
        by_kind.insert((mad[0], mad[3], mad[17], trap), mad);
    }
    let texts = [
        "fe80::c42:a103:79:989c",
        "0c42:a103:0079:989c",
        "0x8001",
        "17",
    ];
    by_kind.into_values().chain(texts.map(Vec::from)).collect()
}
