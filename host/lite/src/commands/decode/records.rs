//! The fields of each kind of record. Keys are left out.

use std::fmt::{self, Display, LowerHex};

use sa_core::id::Pkey;
use sa_core::wire::{
    Attribute, Dialect, Error, GroupRecord, InformInfo, InformRecord, NodeRecord, PortRecord,
    SmRecord, SpeedFields, ib, opa, view,
};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// Named values in a fixed order: a JSON object, or `name=value` text.
#[derive(Default)]
pub(super) struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.0.push((name, value.into()));
        self
    }

    pub(super) fn number(self, name: &'static str, value: impl Into<u64>) -> Self {
        self.with(name, value.into())
    }

    pub(super) fn flag(self, name: &'static str, value: bool) -> Self {
        self.with(name, value)
    }

    pub(super) fn text(self, name: &'static str, value: impl Display) -> Self {
        self.with(name, value.to_string())
    }

    /// `0x` and as many digits as the type has.
    pub(super) fn hex<T: LowerHex>(self, name: &'static str, value: T) -> Self {
        self.with(
            name,
            format!("{value:#0width$x}", width = 2 + 2 * size_of::<T>()),
        )
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (name, value)) in self.0.iter().enumerate() {
            let gap = if at == 0 { "" } else { " " };
            match value.as_str() {
                Some(text) if text.is_empty() || text.contains(' ') => {
                    write!(f, "{gap}{name}=\"{text}\"")?
                }
                Some(word) => write!(f, "{gap}{name}={word}")?,
                None => write!(f, "{gap}{name}={value}")?,
            }
        }
        Ok(())
    }
}

/// `None` for an attribute whose layout we do not know, and which might hold a key.
pub(super) fn fields(
    dialect: Dialect,
    attribute: Attribute,
    bytes: &[u8],
) -> Result<Option<Fields>, Error> {
    let what = attribute.name().unwrap_or("a record");
    Ok(Some(match (attribute, dialect) {
        (Attribute::CLASS_PORT_INFO, _) => class_port_info(view(what, bytes)?),
        (Attribute::INFORM_INFO, _) => {
            inform_info(Fields::default(), &InformInfo::parse(dialect, bytes)?)
        }
        (Attribute::INFORM_INFO_RECORD, _) => subscription(&InformRecord::parse(dialect, bytes)?),
        (Attribute::NODE_RECORD, _) => node(&NodeRecord::parse(dialect, bytes)?),
        (Attribute::SM_INFO_RECORD, _) => manager(&SmRecord::parse(dialect, bytes)?),
        (Attribute::MC_MEMBER_RECORD, _) => group(&GroupRecord::parse(dialect, bytes)?),
        (Attribute::PATH_RECORD, Dialect::InfiniBand) => path(view(what, bytes)?),
        (Attribute::PORT_INFO_RECORD, Dialect::InfiniBand) => rates(
            port_info(view(what, bytes)?),
            &PortRecord::parse(dialect, bytes)?,
        ),
        (Attribute::PORT_INFO_RECORD, Dialect::OmniPath) => {
            let r = PortRecord::parse(dialect, bytes)?;
            let port = Fields::default()
                .number("end_port_lid", r.lid.0)
                .number("port", r.port);
            rates(port, &r)
        }
        (Attribute::LINK_RECORD, Dialect::InfiniBand) => {
            let r: &ib::LinkRecord = view(what, bytes)?;
            link(
                (r.from_lid.get().into(), r.from_port),
                (r.to_lid.get().into(), r.to_port),
            )
        }
        (Attribute::LINK_RECORD, Dialect::OmniPath) => {
            let r: &opa::LinkRecord = view(what, bytes)?;
            link((r.from_lid.get(), r.from_port), (r.to_lid.get(), r.to_port))
        }
        _ => return Ok(None),
    }))
}

fn class_port_info(r: &ib::ClassPortInfo) -> Fields {
    Fields::default()
        .number("base_version", r.base_version)
        .number("class_version", r.class_version)
        .hex("capability_mask", r.capability_mask.get())
        .hex("capability_mask2", r.mask2_resp_time.get() >> 5)
        .number("resp_time", r.mask2_resp_time.get() & 0x1f)
}

fn inform_info(fields: Fields, r: &InformInfo) -> Fields {
    fields
        .flag("subscribe", r.subscribe)
        .flag("generic", r.generic)
        .number("trap", r.trap)
        .number("notice_type", r.notice_type)
        .number("producer", r.producer)
        .text("gid", r.gid)
        .number("lid_begin", r.lid_begin.0)
        .number("lid_end", r.lid_end.0)
        .number("qpn", r.qpn)
        .number("resp_time", r.resp_time)
}

fn subscription(r: &InformRecord) -> Fields {
    let mut fields = Fields::default();
    if let Some(gid) = r.subscriber_gid {
        fields = fields.text("subscriber_gid", gid);
    }
    if let Some(lid) = r.subscriber_lid {
        fields = fields.number("subscriber_lid", lid.0);
    }
    inform_info(fields.number("enum", r.enumeration), &r.info)
}

fn node(r: &NodeRecord) -> Fields {
    Fields::default()
        .number("lid", r.lid.0)
        .text("guid", r.port_guid)
        .text("name", r.description)
        .text("type", r.node_type)
        .number("port", r.local_port)
        .number("ports", r.num_ports)
        .text("node_guid", r.node_guid)
        .text("system_image_guid", r.system_image_guid)
        .number("partition_cap", r.partition_cap)
        .number("vendor_id", r.vendor_id)
        .number("device_id", r.device_id)
        .number("revision", r.revision)
}

fn manager(r: &SmRecord) -> Fields {
    Fields::default()
        .number("lid", r.lid.0)
        .text("guid", r.guid)
        .number("act_count", r.act_count)
        .number("priority", r.priority)
        .number("state", r.state)
}

fn group(r: &GroupRecord) -> Fields {
    Fields::default()
        .text("mgid", r.mgid)
        .text("port_gid", r.port_gid)
        .number("mlid", r.mlid.0)
        .hex("qkey", r.qkey)
        .text("pkey", r.pkey)
        .number("scope", r.scope)
        .number("join_state", r.join_state)
}

fn path(r: &ib::PathRecord) -> Fields {
    Fields::default()
        .text("dgid", r.dgid)
        .text("sgid", r.sgid)
        .number("dlid", r.dlid.get())
        .number("slid", r.slid.get())
        .text("pkey", Pkey(r.pkey.get()))
        .number("sl", r.qos_sl.get() & 0xf)
        .flag("reversible", r.reversible_paths & 0x80 != 0)
        .hex("mtu", r.mtu)
        .hex("rate", r.rate)
        .hex("packet_life", r.packet_life)
}

fn port_info(r: &ib::PortInfoRecord) -> Fields {
    Fields::default()
        .number("end_port_lid", r.end_port_lid.get())
        .number("port", r.port)
        .number("lid", r.lid.get())
        .number("sm_lid", r.master_sm_lid.get())
        .hex("gid_prefix", r.gid_prefix.get())
        .hex("capability_mask", r.capability_mask.get())
        .number("state", r.speed_state & 0xf)
        .number("physical_state", r.physical_state >> 4)
}

/// Adds the rates of a port that has a link. A switch's port has no capability masks of its own.
fn rates(mut fields: Fields, r: &PortRecord) -> Fields {
    if let Some(rate) = r.active(SpeedFields::ALL) {
        fields = fields.text("rate", rate);
        if let Some(enabled) = r.best_enabled(SpeedFields::ALL) {
            fields = fields.text("enabled_rate", enabled);
        }
    }
    fields
}

fn link(from: (u32, u8), to: (u32, u8)) -> Fields {
    Fields::default()
        .number("from_lid", from.0)
        .number("from_port", from.1)
        .number("to_lid", to.0)
        .number("to_port", to.1)
}
