//! Omni-Path's (STL) attribute layouts, as in opa-ff's `stl_mad_types.h`, `stl_sa_types.h` and
//! `stl_sm_types.h`.

use zerocopy::big_endian::{U16, U32, U64};

use super::layouts;
use crate::id::{Description, Gid};

/// The length of a whole PortInfoRecord. opa-fm refuses a shorter request.
pub const PORT_INFO_RECORD_LEN: usize = 378;

layouts! {
    /// Asks the SA to start or stop forwarding one trap.
    struct InformInfo: 40 {
        pub gid: Gid,
        /// `0xffff_ffff` selects every issuer.
        pub lid_begin: U32,
        pub lid_end: U32,
        pub is_generic: u8,
        pub subscribe: u8,
        pub notice_type: U16,
        pub reserved: U16,
        pub trap: U16,
        /// QPN:24, reserved:3, RespTimeValue:5
        pub qpn_resp_time: U32,
        /// reserved:8, ProducerType:24
        pub producer: U32,
    }

    /// One subscription, as the SA holds it.
    struct InformInfoRecord: 48 {
        pub subscriber: U32,
        pub enumeration: U16,
        pub reserved: U16,
        pub info: InformInfo,
    }

    /// The body of a Report. opa-fm sends only the first 64 bytes.
    struct Notice: 96 {
        /// IsGeneric:1, Type:7, ProducerType or VendorID:24
        pub kind: U32,
        pub trap: U16,
        /// NoticeToggle:1, NoticeCount:15
        pub toggle_count: U16,
        pub issuer_lid: U32,
        pub reserved: U32,
        pub issuer_gid: Gid,
        pub details: [u8; 64],
    }

    /// One end port. A switch has one, for its port 0.
    struct NodeRecord: 116 {
        pub lid: U32,
        pub reserved1: U32,
        pub base_version: u8,
        pub class_version: u8,
        pub node_type: u8,
        pub num_ports: u8,
        pub reserved2: U32,
        pub system_image_guid: U64,
        pub node_guid: U64,
        pub port_guid: U64,
        pub partition_cap: U16,
        pub device_id: U16,
        pub revision: U32,
        pub local_port: u8,
        pub vendor_id: [u8; 3],
        pub description: Description,
    }

    /// The start of one port's settings. The whole record has [`PORT_INFO_RECORD_LEN`] bytes.
    struct PortInfoRecord: 76 {
        pub end_port_lid: U32,
        pub port: u8,
        pub unread1: [u8; 19],
        /// other:24, PortPhysicalState:4, PortState:4
        pub port_states: U32,
        pub unread2: [u8; 28],
        pub speed_supported: U16,
        pub speed_enabled: U16,
        pub speed_active: U16,
        pub width_supported: U16,
        pub width_enabled: U16,
        pub width_active: U16,
        pub downgrade_supported: U16,
        pub downgrade_enabled: U16,
        pub tx_width_active: U16,
        pub rx_width_active: U16,
    }

    /// One subnet manager.
    struct SmInfoRecord: 34 {
        pub lid: U32,
        pub reserved: U32,
        pub guid: U64,
        pub sm_key: U64,
        pub act_count: U32,
        pub elapsed_time: U32,
        /// Priority:4, ElevatedPriority:4, InitialPriority:4, SMState:4
        pub priorities_state: U16,
    }

    /// One direction of one cable.
    struct LinkRecord: 12 {
        pub from_lid: U32,
        pub from_port: u8,
        pub to_port: u8,
        pub reserved: U16,
        pub to_lid: U32,
    }

    /// One port's membership of a multicast group.
    struct McMemberRecord: 56 {
        pub mgid: Gid,
        pub port_gid: Gid,
        pub qkey: U32,
        pub reserved1: U16,
        pub mtu: u8,
        pub traffic_class: u8,
        pub pkey: U16,
        pub rate: u8,
        pub packet_life: u8,
        /// SL:5, reserved:19, HopLimit:8
        pub sl_hop: U32,
        /// Scope:4, JoinState:4
        pub scope_join: u8,
        pub reserved2: [u8; 3],
        pub mlid: U32,
    }
}
