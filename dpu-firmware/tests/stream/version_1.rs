//! Version 1 of the stream, byte for byte. `version_1.hex` is released: add to it only at its
//! end, and never change a line.

use std::time::Duration;

use dpu_firmware::{News, Receiver};
use sa_core::event::{
    ClearedCause, End, Event, EventKind, GapCause, LocalChange, Port, Stall, State, UnknownCause,
};
use sa_core::id::{Description, Gid, Guid, Lid};
use sa_core::traps::{Topic, Traps};
use sa_core::wire::{Dialect, NodeType, Notice, Status};

use crate::{Reader, events, from_hex, identity, journal, port};

const TIME: Duration = Duration::from_micros(1_798_171_200_123_456);
const STALL: Stall = Stall::SaSilent {
    sm_lid: Lid(1),
    tries: 4,
    waited: Duration::from_secs(5),
    status: Some(Status(1)),
};

fn fixture() -> Vec<u8> {
    from_hex(include_str!("version_1.hex")).concat()
}

fn gpu() -> Port {
    let mut gpu = port(0x0c42_a103_0079_989c);
    gpu.lid = Some(Lid(9));
    gpu.name = Some(Description::new(b"gpu017 mlx5_2"));
    gpu.node_guid = Some(Guid(0x0c42_a103_0079_9890));
    gpu.node_type = Some(NodeType::CA);
    gpu
}

fn notice(dialect: Dialect, trap: u8, details: &[u8]) -> Notice {
    let mut bytes = vec![0x83, 0, 0, 4, 0, trap];
    bytes.resize(if dialect == Dialect::OmniPath { 32 } else { 10 }, 0);
    bytes.extend(details);
    if dialect == Dialect::InfiniBand {
        bytes.resize(80, 0);
    }
    Notice::parse(dialect, &bytes).unwrap()
}

/// One event of each kind and cause.
fn samples() -> Vec<Event> {
    let reported = |kind, notice| {
        let mut event = Event::from_notice(notice);
        event.kind = kind;
        event
    };
    let (gpu, mgid) = (gpu(), Gid::new(0xff12_401b_ffff_0000, Guid(1)));
    let switch = End {
        guid: Guid(0x20),
        port: 3,
    };
    let link_changed = EventKind::LinkChanged {
        lid: Lid(2),
        switch: Some(port(0x20)),
    };
    let mut samples = vec![
        reported(
            EventKind::PortDown(gpu),
            notice(Dialect::InfiniBand, 65, &[&[0; 6][..], &gpu.gid.0].concat()),
        ),
        reported(link_changed, notice(Dialect::InfiniBand, 128, &[0, 2])),
        Event::from_notice(notice(Dialect::OmniPath, 129, &[0, 1, 0, 9, 7])),
    ];
    let changes = {
        use LocalChange::*;
        [Active, Down, Lid, Sm, Pkey, Gid, Reregister, Fatal, Removed]
    };
    let causes = {
        use GapCause::*;
        [
            QpError,
            Overflow,
            SaSilent,
            SmRestarted,
            SmChanged,
            SubscriptionLost,
            Handover,
            LocalPort(LocalChange::Down),
        ]
    };
    let refused = |topic| EventKind::SubscriptionRefused {
        topic,
        status: Status(0x0700),
    };
    let cleared = |cause| EventKind::PortCleared {
        port: gpu,
        switch,
        cause,
    };
    let kinds = changes
        .map(EventKind::LocalPort)
        .into_iter()
        .chain(causes.map(EventKind::Gap))
        .chain([Topic::Trap(256), Topic::AllTraps, Topic::Vendor].map(refused))
        .chain(
            [
                ClearedCause::Answered,
                ClearedCause::Expired,
                ClearedCause::Gap,
            ]
            .map(cleared),
        )
        .chain([
            EventKind::PortSuspect { port: gpu, switch },
            EventKind::PortUnknown(gpu, UnknownCause::Partition),
            EventKind::PortUnknown(gpu, UnknownCause::Refused),
            EventKind::PortUp(gpu),
            EventKind::GroupCreated(mgid),
            EventKind::GroupDeleted(mgid),
            EventKind::Lost { count: 3 },
            EventKind::Subscribed {
                sm_lid: Lid(1),
                traps: traps(),
            },
            EventKind::Synced {
                ports: 22,
                changes: 2,
                blind: Duration::from_millis(1500),
            },
        ]);
    samples.extend(kinds.map(Event::from));
    samples
}

fn traps() -> Traps {
    Traps::from_topics([Topic::Trap(64), Topic::Trap(65), Topic::Vendor]).unwrap()
}

#[test]
fn the_agent_writes_the_fixture() {
    let journal = journal::<64, 4>();
    journal.set_sees_everything(true);
    samples()
        .iter()
        .for_each(|event| journal.record(TIME, event));
    journal.record(TIME, &EventKind::Stalled(STALL).into());
    let mut reader = Reader::connected();
    let mut bytes = reader.bytes(&journal, usize::MAX);
    (0..65).for_each(|_| journal.record(TIME, &samples()[0]));
    bytes.extend(
        reader
            .bytes(&journal, usize::MAX)
            .split_inclusive(|&byte| byte == 0)
            .take(2)
            .flatten(),
    );
    assert_eq!(bytes, fixture());
}

#[test]
fn the_reader_reads_the_fixture() {
    let news = Reader::connected().take(&fixture());
    assert_eq!(events(&news), samples());
    let [
        hello,
        News::Event { time, .. },
        ..,
        row,
        News::Heartbeat(status),
        lost,
    ] = &news[..]
    else {
        panic!("{news:#?}");
    };
    assert_eq!(
        *hello,
        News::Hello {
            agent: identity(7),
            restarted: false
        }
    );
    assert_eq!(
        (*time, row, lost),
        (Some(TIME), &News::Row(gpu(), State::Up), &News::Lost(1))
    );
    assert_eq!(
        (status.synced, status.complete, status.stall),
        (true, true, Some(STALL))
    );
    assert_eq!(status.subscription, Some((Lid(1), traps())));
}

#[test]
fn the_reader_asks_in_the_released_form() {
    let mut reader = Reader::connected();
    reader.take(&fixture());
    assert_eq!(
        Receiver::default().request(),
        *b"\x00\x03\x01\x01\x01\x05\x30\x63\x73\x01\x00"
    );
    assert_eq!(reader.receiver.request(), *b"\x00\x03\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01\x02\x07\x01\x01\x01\x01\x01\x01\x06\x25\xe0\x91\xb9\xbc\x00");
}
