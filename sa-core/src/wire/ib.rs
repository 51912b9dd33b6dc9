//! InfiniBand's attribute layouts, as in OpenSM's `include/iba/ib_types.h`.

use zerocopy::big_endian::{U16, U32, U64};

use super::layouts;
use crate::id::{Description, Gid};

layouts! {
    /// Asks the SA to start or stop forwarding one trap.
    struct InformInfo: 36 {
        /// Selects by the notice's issuer, not by its subject. If it is zero, the LID range is
        /// used.
        pub gid: Gid,
        /// `0xffff` selects every issuer; `lid_end` is then ignored.
        pub lid_begin: U16,
        pub lid_end: U16,
        pub reserved: U16,
        pub is_generic: u8,
        pub subscribe: u8,
        pub notice_type: U16,
        pub trap: U16,
        /// QPN:24, reserved:3, RespTimeValue:5
        pub qpn_resp_time: U32,
        /// reserved:8, ProducerType:24
        pub producer: U32,
    }

    /// One subscription, as the SA holds it.
    struct InformInfoRecord: 60 {
        pub subscriber: Gid,
        pub enumeration: U16,
        pub reserved: [u8; 6],
        pub info: InformInfo,
    }

    /// The body of a Report.
    struct Notice: 80 {
        /// IsGeneric:1, Type:7, ProducerType or VendorID:24
        pub kind: U32,
        pub trap: U16,
        pub issuer_lid: U16,
        /// NoticeToggle:1, NoticeCount:15
        pub toggle_count: U16,
        pub details: [u8; 54],
        pub issuer_gid: Gid,
    }

    /// The first fields of ClassPortInfo, which gives a class manager's capabilities.
    struct ClassPortInfo: 8 {
        pub base_version: u8,
        pub class_version: u8,
        pub capability_mask: U16,
        /// CapabilityMask2:27, RespTimeValue:5
        pub mask2_resp_time: U32,
    }

    /// One end port. A switch has one, for its port 0.
    struct NodeRecord: 108 {
        pub lid: U16,
        pub reserved: U16,
        pub base_version: u8,
        pub class_version: u8,
        pub node_type: u8,
        pub num_ports: u8,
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

    /// One port's settings. Omni-Path's manager answers in this form too.
    struct PortInfoRecord: 68 {
        pub end_port_lid: U16,
        pub port: u8,
        pub options: u8,
        pub m_key: U64,
        pub gid_prefix: U64,
        pub lid: U16,
        pub master_sm_lid: U16,
        pub capability_mask: U32,
        pub diag_code: U16,
        pub m_key_lease: U16,
        pub local_port: u8,
        pub link_width_enabled: u8,
        pub link_width_supported: u8,
        pub link_width_active: u8,
        /// LinkSpeedSupported:4, PortState:4
        pub speed_state: u8,
        /// PortPhysicalState:4, LinkDownDefaultState:4
        pub physical_state: u8,
        /// A [`PortInfoRest`].
        pub rest: [u8; 30],
    }

    /// The end of a [`PortInfoRecord`].
    struct PortInfoRest: 30 {
        /// M_KeyProtectBits:2, reserved:3, LMC:3
        pub lmc: u8,
        /// LinkSpeedActive:4, LinkSpeedEnabled:4
        pub speed: u8,
        pub unread1: [u8; 20],
        /// reserved:1, LinkSpeedExtActive2:2, LinkSpeedExtSupported2:2, LinkSpeedExtEnabled2:3
        pub speed_ext2: u8,
        pub unread2: [u8; 3],
        pub capability_mask2: U16,
        /// LinkSpeedExtActive:4, LinkSpeedExtSupported:4
        pub speed_ext: u8,
        /// reserved:3, LinkSpeedExtEnabled:5
        pub speed_ext_enabled: u8,
    }

    /// One subnet manager.
    struct SmInfoRecord: 25 {
        pub lid: U16,
        pub reserved: U16,
        pub guid: U64,
        pub sm_key: U64,
        pub act_count: U32,
        /// Priority:4, SMState:4
        pub priority_state: u8,
    }

    /// One direction of one cable.
    struct LinkRecord: 6 {
        pub from_lid: U16,
        pub from_port: u8,
        pub to_port: u8,
        pub to_lid: U16,
    }

    /// A route between two ports. Omni-Path has no form of its own.
    struct PathRecord: 64 {
        pub service_id: U64,
        pub dgid: Gid,
        pub sgid: Gid,
        pub dlid: U16,
        pub slid: U16,
        /// RawTraffic:1, reserved:3, FlowLabel:20, HopLimit:8
        pub flow_hop: U32,
        pub traffic_class: u8,
        /// Reversible:1, NumbPath:7
        pub reversible_paths: u8,
        pub pkey: U16,
        /// QoSClass:12, SL:4
        pub qos_sl: U16,
        pub mtu: u8,
        pub rate: u8,
        pub packet_life: u8,
        pub preference: u8,
        pub reserved: [u8; 6],
    }

    /// One port's membership of a multicast group.
    struct McMemberRecord: 52 {
        pub mgid: Gid,
        pub port_gid: Gid,
        pub qkey: U32,
        pub mlid: U16,
        pub mtu: u8,
        pub traffic_class: u8,
        pub pkey: U16,
        pub rate: u8,
        pub packet_life: u8,
        /// SL:4, FlowLabel:20, HopLimit:8
        pub sl_flow_hop: U32,
        /// Scope:4, JoinState:4
        pub scope_join: u8,
        pub reserved: [u8; 3],
    }
}
