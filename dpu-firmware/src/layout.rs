//! The bodies of frames. These are released: append fields and kinds, and change none.

use sa_core::id::{Description, Gid, Guid};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The kinds of frame. Those from `0x80` on are left to shells, for their own links.
pub(crate) mod kind {
    /// From the reader: a [`Position`](super::Position).
    pub(crate) const RESUME: u8 = 1;
    pub(crate) const HELLO: u8 = 2;
    pub(crate) const EVENT: u8 = 3;
    pub(crate) const ROW: u8 = 4;
    pub(crate) const HEARTBEAT: u8 = 5;
    /// The number of the oldest event that is left.
    pub(crate) const OVERRUN: u8 = 6;
    /// The agent has no room for another reader.
    pub(crate) const BUSY: u8 = 7;
    pub(crate) const CABLE: u8 = 8;
    /// From the reader.
    pub(crate) const QUESTION: u8 = 9;
    pub(crate) const ANSWER: u8 = 10;
    pub(crate) const COUNTERS: u8 = 11;
}

macro_rules! layouts {
    ($($(#[$meta:meta])* struct $name:ident: $size:literal { $($(#[$doc:meta])* $field:ident: $type:ty,)+ })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
        #[repr(C)]
        pub(crate) struct $name { $($(#[$doc])* pub(crate) $field: $type,)+ }

        impl $name {
            #[allow(dead_code, reason = "some are only ever built whole")]
            pub(crate) const ZERO: Self = zerocopy::transmute!([0u8; $size]);
        }
    )+};
}

layouts! {
    /// A position in an agent's stream. A new reader's is zero.
    struct Position: 16 {
        boot: U64,
        /// The number of the next event. The first is 1.
        next: U64,
    }

    /// Begins a session.
    struct Hello: 105 {
        /// The request that this answers.
        asked: Position,
        start: Position,
        guid: U64,
        port: u8,
        device: Description,
    }

    struct Numbered: 211 {
        number: U64,
        record: Record,
    }

    /// One event. [`crate::record`] has the codes.
    struct Record: 203 {
        /// Microseconds since 1970; zero from an agent without a wall clock.
        time: U64,
        kind: u8,
        cause: u8,
        /// 0 without a notice, 1 InfiniBand, 2 Omni-Path.
        dialect: u8,
        notice_len: u8,
        /// The subject: a port, a switch, or in `gid` a group.
        port: Port,
        /// The notice, or else the details of this kind of event.
        data: [u8; 96],
        /// As in a [`PortRow`].
        port_flags: u8,
    }

    struct PortRow: 95 {
        port: Port,
        /// Bit 0: it is an alias GUID.
        flags: u8,
    }

    struct CableRow: 23 {
        /// 1 up, 2 down.
        state: u8,
        cable: Cable,
        active: Rate,
        /// The best that both ends enable.
        enabled: Rate,
    }

    /// Zero if it is not known. [`crate::cable_rows`] has the codes.
    struct Rate: 2 {
        lanes: u8,
        speed: u8,
    }

    /// The last reading of one end's error counters, in the order of `ErrorCounter::ALL`.
    struct CountersRow: 123 {
        cable: Cable,
        is_peer: u8,
        window_micros: U64,
        /// A later release can append more.
        counters: [Counter; 4],
    }

    struct Counter: 24 {
        total: U64,
        rise: U64,
        /// Not zero if it is stuck at its maximum.
        stuck: U64,
    }

    struct Cable: 18 {
        switch: End,
        peer: End,
    }

    /// The details of `CableBounced`.
    struct Bounce: 21 {
        cable: Cable,
        count: u8,
        at_least: u8,
        counter: u8,
    }

    /// [`crate::question`] has the codes.
    struct Question: 30 {
        id: U32,
        timeout_millis: U32,
        kind: u8,
        has_pkey: u8,
        pkey: U16,
        /// A GID, GUID, LID or [`Cable`], as the kind says.
        subject: [u8; 18],
    }

    struct Answer: 6 {
        id: U32,
        /// 1 reachable, 2 unreachable. Anything else is unknown.
        answer: u8,
        /// Bit 0: the agent sees every port.
        flags: u8,
    }

    /// A port of the fabric. Whatever is not known is zero.
    struct Port: 94 {
        /// 1 up, 2 down. Only a row has it.
        state: u8,
        node_type: u8,
        gid: Gid,
        lid: U32,
        node_guid: U64,
        name: Description,
    }

    /// Says that every event and row has been sent, and gives the agent's status.
    struct Heartbeat: 90 {
        flags: u8,
        stall: Stall,
        subscription: Subscription,
    }

    struct Stall: 19 {
        cause: u8,
        /// Zero if the SA gave none.
        status: U16,
        sm_lid: U32,
        tries: U32,
        waited_micros: U64,
    }

    struct Subscription: 70 {
        sm_lid: U32,
        vendor: u8,
        count: u8,
        /// `0xffff` stands for all.
        traps: [U16; 32],
    }

    struct Refusal: 5 {
        vendor: u8,
        trap: U16,
        status: U16,
    }

    /// Where a cable is plugged in.
    struct End: 9 {
        guid: U64,
        port: u8,
    }

    struct Synced: 16 {
        ports: U32,
        changes: U32,
        blind_micros: U64,
    }
}

/// Which run of which agent a stream comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Chosen at random for each run, and never zero. Event numbers hold within one run.
    pub boot: u64,
    /// The name of the agent's device.
    pub device: Description,
    /// The number of its port.
    pub port: u8,
    /// The GUID of that port.
    pub guid: Guid,
}

impl Identity {
    /// An agent on this port, in the run that `random` stands for.
    pub fn new(random: u64, device: &str, port: u8, guid: Guid) -> Self {
        Self {
            boot: random.max(1),
            device: Description::new(device.as_bytes()),
            port,
            guid,
        }
    }
}
