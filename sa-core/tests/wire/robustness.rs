//! Seeded properties that hold for any input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use sa_core::event::Event;
use sa_core::id::{Description, Gid, Guid, Lid, Pkey, SmKey};
use sa_core::wire::{
    GroupRecord, InformInfo, InformRecord, Mad, NodeRecord, Notice, SmRecord, redact,
};

use crate::captures::{capture, index};
use crate::{infiniband, omni_path};

/// Valid datagrams with some bytes changed, then truncated or extended. Wholly random bytes would
/// seldom get past the version check.
fn damaged_mad() -> impl Strategy<Value = Vec<u8>> {
    let mut good: Vec<_> = index().iter().map(|entry| capture(entry.name)).collect();
    for trap in (64..=69)
        .chain(128..=131)
        .chain(144..=145)
        .chain(256..=259)
        .chain([2048])
    {
        good.extend([infiniband::report(trap, ""), omni_path::report(trap, "")]);
    }
    let length = proptest::option::of(prop_oneof![0..260_usize, 2040..2060_usize]);
    (select(good), vec(any::<(Index, u8)>(), 0..40), length).prop_map(
        |(mut mad, changes, length)| {
            for (place, byte) in changes {
                *place.get_mut(&mut mad) = byte;
            }
            mad.resize(length.unwrap_or(mad.len()), 0xff);
            mad
        },
    )
}

/// Runs every decoder, and returns the event if the bytes hold a notice.
fn decode(bytes: &[u8]) -> Option<Event> {
    let Mad { dialect, data, .. } = Mad::parse(bytes).ok()?;
    let _ = InformInfo::parse(dialect, data);
    let _ = InformRecord::parse(dialect, data);
    let _ = NodeRecord::parse(dialect, data);
    let _ = SmRecord::parse(dialect, data);
    let _ = GroupRecord::parse(dialect, data);
    Notice::parse(dialect, data).ok().map(Event::from_notice)
}

proptest! {
    #![proptest_config(Config {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_notice_reads_back_from_its_own_bytes(mad in damaged_mad()) {
        if let Some(notice) = decode(&mad).and_then(|event| event.notice) {
            prop_assert_eq!(Notice::parse(notice.dialect(), notice.as_bytes()), Ok(notice));
        }
    }

    #[test]
    fn redacting_any_bytes_only_zeroes_some(mad in damaged_mad()) {
        let mut clean = mad.clone();
        redact(&mut clean);
        prop_assert!(mad.iter().zip(&clean).all(|(old, new)| new == old || *new == 0));
        prop_assert_eq!(decode(&clean).is_some(), decode(&mad).is_some());
    }

    #[test]
    fn no_description_shows_a_control_character(bytes in vec(any::<u8>(), 0..80)) {
        prop_assert!(!Description::new(&bytes).to_string().contains(char::is_control));
    }

    #[test]
    fn whatever_parses_as_an_identifier_reads_back_from_its_display(
        text in "(0[xX])?[0-9a-fA-F:é]{0,34}"
    ) {
        let _ = text.parse::<SmKey>();
        macro_rules! reads_back {
            ($($id:ty),+) => {$(
                if let Ok(id) = text.parse::<$id>() {
                    prop_assert_eq!(id.to_string().parse(), Ok(id));
                }
            )+};
        }
        reads_back!(Gid, Guid, Lid, Pkey);
    }
}
