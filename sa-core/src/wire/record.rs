//! Parsed attributes, which hide the differences between the dialects' layouts.

use super::{Dialect, Error, NodeType, ib, opa, view};
use crate::id::{Description, Gid, Guid, Lid, Pkey};

/// Reads the layout `$layout` of `$dialect` from `$bytes`, and evaluates `$value` on it.
///
/// The two dialects give their shared fields the same names, though not the same places.
macro_rules! in_dialect {
    ($dialect:expr, $bytes:expr, |$raw:ident: $layout:ident| $value:expr) => {
        match $dialect {
            Dialect::InfiniBand => {
                view(stringify!($layout), $bytes).map(|$raw: &ib::$layout| $value)
            }
            Dialect::OmniPath => {
                view(stringify!($layout), $bytes).map(|$raw: &opa::$layout| $value)
            }
        }
    };
}

fn lid(raw: impl Into<u32>) -> Lid {
    Lid(raw.into())
}

/// A request to start or stop forwarding notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct InformInfo {
    /// The issuer to listen to, or zero to use the LID range.
    pub gid: Gid,
    /// The first issuer of the range; all ones selects every issuer.
    pub lid_begin: Lid,
    /// The last issuer of the range.
    pub lid_end: Lid,
    /// Generic notices if true, vendors' notices if false.
    pub generic: bool,
    /// Subscribe if true, unsubscribe if false.
    pub subscribe: bool,
    /// The notice type, or `0xffff` for any.
    pub notice_type: u16,
    /// The trap number or vendor's device ID, or `0xffff` for any.
    pub trap: u16,
    /// The subscriber's queue pair. An untrusted reader of a record sees zero.
    pub qpn: u32,
    /// How soon the subscriber answers a Report, as a time code.
    pub resp_time: u8,
    /// The producer type or vendor ID, or `0xff_ffff` for any.
    pub producer: u32,
}

impl InformInfo {
    /// Reads the attribute at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        in_dialect!(dialect, bytes, |raw: InformInfo| Self {
            gid: raw.gid,
            lid_begin: lid(raw.lid_begin.get()),
            lid_end: lid(raw.lid_end.get()),
            generic: raw.is_generic != 0,
            subscribe: raw.subscribe != 0,
            notice_type: raw.notice_type.get(),
            trap: raw.trap.get(),
            qpn: raw.qpn_resp_time.get() >> 8,
            resp_time: raw.qpn_resp_time.get() as u8 & 0x1f,
            producer: raw.producer.get() & 0xff_ffff,
        })
    }
}

/// A subscription that the SA holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct InformRecord {
    /// The subscriber, as InfiniBand names it.
    pub subscriber_gid: Option<Gid>,
    /// The subscriber, as Omni-Path names it.
    pub subscriber_lid: Option<Lid>,
    /// Meant to distinguish one subscriber's records. OpenSM always sends zero
    /// (`osm_sa_informinfo.c`).
    pub enumeration: u16,
    /// What was asked for.
    pub info: InformInfo,
}

impl InformRecord {
    /// Reads the record at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        use zerocopy::IntoBytes;
        let (subscriber_gid, subscriber_lid, enumeration, info) = match dialect {
            Dialect::InfiniBand => {
                let raw: &ib::InformInfoRecord = view("InformInfoRecord", bytes)?;
                (
                    Some(raw.subscriber),
                    None,
                    raw.enumeration,
                    raw.info.as_bytes(),
                )
            }
            Dialect::OmniPath => {
                let raw: &opa::InformInfoRecord = view("InformInfoRecord", bytes)?;
                (
                    None,
                    Some(lid(raw.subscriber)),
                    raw.enumeration,
                    raw.info.as_bytes(),
                )
            }
        };
        let info = InformInfo::parse(dialect, info)?;
        Ok(Self {
            subscriber_gid,
            subscriber_lid,
            enumeration: enumeration.get(),
            info,
        })
    }
}

/// An end port that the SM found in its last sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct NodeRecord {
    /// The port's base LID.
    pub lid: Lid,
    /// The kind of device.
    pub node_type: NodeType,
    /// How many ports the device has.
    pub num_ports: u8,
    /// Which of them this is.
    pub local_port: u8,
    /// The chassis's GUID.
    pub system_image_guid: Guid,
    /// The device's GUID.
    pub node_guid: Guid,
    /// The port's GUID.
    pub port_guid: Guid,
    /// The size of the port's P_Key table.
    pub partition_cap: u16,
    /// The maker's IEEE OUI.
    pub vendor_id: u32,
    /// The maker's number for the model.
    pub device_id: u16,
    /// The maker's revision of the model.
    pub revision: u32,
    /// The node description.
    pub description: Description,
}

impl NodeRecord {
    /// Reads the record at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        in_dialect!(dialect, bytes, |raw: NodeRecord| Self {
            lid: lid(raw.lid.get()),
            node_type: NodeType(raw.node_type),
            num_ports: raw.num_ports,
            local_port: raw.local_port,
            system_image_guid: Guid(raw.system_image_guid.get()),
            node_guid: Guid(raw.node_guid.get()),
            port_guid: Guid(raw.port_guid.get()),
            partition_cap: raw.partition_cap.get(),
            vendor_id: raw
                .vendor_id
                .iter()
                .fold(0, |id, &byte| id << 8 | u32::from(byte)),
            device_id: raw.device_id.get(),
            revision: raw.revision.get(),
            description: Description::new(raw.description.bytes()),
        })
    }
}

/// A subnet manager, without its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct SmRecord {
    /// Its port's LID.
    pub lid: Lid,
    /// Its port's GUID.
    pub guid: Guid,
    /// ActCount: rises while the SM runs, and starts again when the SM restarts.
    pub act_count: u32,
    /// The SM with the highest priority becomes master.
    pub priority: u8,
    /// 0 inactive, 1 discovering, 2 standby, 3 master.
    pub state: u8,
}

impl SmRecord {
    /// Reads the record at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        let (lid, guid, act_count, [priority, state]) = match dialect {
            Dialect::InfiniBand => {
                let raw: &ib::SmInfoRecord = view("SMInfoRecord", bytes)?;
                (
                    lid(raw.lid),
                    raw.guid,
                    raw.act_count,
                    [raw.priority_state; 2],
                )
            }
            Dialect::OmniPath => {
                let raw: &opa::SmInfoRecord = view("SMInfoRecord", bytes)?;
                (
                    lid(raw.lid),
                    raw.guid,
                    raw.act_count,
                    raw.priorities_state.to_bytes(),
                )
            }
        };
        Ok(Self {
            lid,
            guid: Guid(guid.get()),
            act_count: act_count.get(),
            priority: priority >> 4,
            state: state & 0xf,
        })
    }
}

/// A membership of a multicast group (MCMemberRecord).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct GroupRecord {
    /// The group.
    pub mgid: Gid,
    /// The member. An untrusted reader sees zero.
    pub port_gid: Gid,
    /// The group's multicast LID.
    pub mlid: Lid,
    /// The group's Q_Key.
    pub qkey: u32,
    /// The group's partition.
    pub pkey: Pkey,
    /// The multicast scope: 2 link, 5 site, 8 organisation, 0xe global.
    pub scope: u8,
    /// 1 full member, 2 non-member, 4 send-only, 8 send-only full member.
    pub join_state: u8,
}

impl GroupRecord {
    /// Reads the record at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        in_dialect!(dialect, bytes, |raw: McMemberRecord| Self {
            mgid: raw.mgid,
            port_gid: raw.port_gid,
            mlid: lid(raw.mlid.get()),
            qkey: raw.qkey.get(),
            pkey: Pkey(raw.pkey.get()),
            scope: raw.scope_join >> 4,
            join_state: raw.scope_join & 0xf,
        })
    }
}

/// One direction of one cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct LinkRecord {
    /// The near end's LID.
    pub from_lid: Lid,
    /// The near end's port number.
    pub from_port: u8,
    /// The far end's LID.
    pub to_lid: Lid,
    /// The far end's port number.
    pub to_port: u8,
}

impl LinkRecord {
    /// Reads the record at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        in_dialect!(dialect, bytes, |raw: LinkRecord| Self {
            from_lid: lid(raw.from_lid.get()),
            from_port: raw.from_port,
            to_lid: lid(raw.to_lid.get()),
            to_port: raw.to_port,
        })
    }
}
