//! Everything that the client ever asks of the SA.

use zerocopy::IntoBytes;

use super::{Attribute, Dialect, Header, InformInfo, MadBuf, Method, ib, opa};
use crate::event::Capabilities;
use crate::id::{Gid, Guid, Lid, Pkey, SmKey};
use crate::port::PortState;
use crate::traps::Topic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Subscribe(Topic),
    Unsubscribe(Topic),
    /// Cancels the subscription of another queue pair on our port, by its number.
    UnsubscribeQp(Topic, u32),
    /// The SMInfoRecord of the SM that we talk to.
    SmInfo,
    /// A path to that SM's port, which an SA gives even to a client that it does not trust.
    SmPath {
        has_key: bool,
    },
    /// The SA's ClassPortInfo.
    ClassInfo,
    /// The table of our port's subscriptions.
    Subscriptions,
    /// Whether our port has any subscription; needs no RMPP.
    AnySubscription,
    /// The table of all end ports.
    Nodes,
    Node(Guid),
    /// A path from our port. Unlike [`Node`](Self::Node), it resolves alias GUIDs.
    Path(PathEnd, Option<Pkey>),
    Group(Gid),
    /// The table of ports that offer device management.
    DeviceManagers,
    /// The table of one switch's cables, or of all.
    Links(Option<Lid>),
    /// The cable in one port of the switch at a LID, or in any.
    Link(Lid, Option<u8>),
    /// The table of the ports of one switch or adapter, or of all.
    Ports(Option<Lid>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathEnd {
    Gid(Gid),
    /// A port on our own subnet.
    Guid(Guid),
    Lid(u16),
}

/// The fields that a request takes from its sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sender<'a> {
    pub(crate) port: &'a PortState,
    pub(crate) key: SmKey,
    pub(crate) sa_lid: Lid,
}

impl Request {
    pub(crate) fn method(self) -> Method {
        match self {
            Self::Subscribe(_) | Self::Unsubscribe(_) | Self::UnsubscribeQp(..) => Method::SET,
            Self::Subscriptions
            | Self::Nodes
            | Self::DeviceManagers
            | Self::Links(_)
            | Self::Ports(_) => Method::GET_TABLE,
            _ => Method::GET,
        }
    }

    pub(crate) fn attribute(self) -> Attribute {
        match self {
            Self::Subscribe(_) | Self::Unsubscribe(_) | Self::UnsubscribeQp(..) => {
                Attribute::INFORM_INFO
            }
            Self::SmInfo => Attribute::SM_INFO_RECORD,
            Self::Subscriptions | Self::AnySubscription => Attribute::INFORM_INFO_RECORD,
            Self::Nodes | Self::Node(_) => Attribute::NODE_RECORD,
            Self::ClassInfo => Attribute::CLASS_PORT_INFO,
            Self::Path(..) | Self::SmPath { .. } => Attribute::PATH_RECORD,
            Self::Group(_) => Attribute::MC_MEMBER_RECORD,
            Self::DeviceManagers | Self::Ports(_) => Attribute::PORT_INFO_RECORD,
            Self::Links(_) | Self::Link(..) => Attribute::LINK_RECORD,
        }
    }

    /// The form in which this is asked on a fabric of `dialect`.
    pub(crate) fn dialect(self, dialect: Dialect) -> Dialect {
        match self {
            Self::Path(..) | Self::SmPath { .. } | Self::DeviceManagers => Dialect::InfiniBand,
            _ => dialect,
        }
    }

    pub(crate) fn encode(self, tid: u64, sender: Sender<'_>, buf: &mut MadBuf) {
        let Sender { port, key, sa_lid } = sender;
        let dialect = self.dialect(port.dialect);
        let mut header = Header::new(dialect, self.method(), self.attribute(), tid);
        if !matches!(self, Self::SmPath { has_key: false }) {
            header.sm_key = key.0.into();
        }
        if matches!(self, Self::DeviceManagers) {
            // Bit 31 matches ports that have all of the mask's bits, rather than exactly the mask.
            header.attribute_modifier = (1 << 31).into();
        }
        let mut send = |mask: u64, record: &[u8]| {
            header.component_mask = mask.into();
            buf.compose(&header, record);
        };
        macro_rules! send {
            ($mask:expr, $dialect:ident::$layout:ident { $($field:ident: $value:expr),* }) => {
                send($mask, $dialect::$layout { $($field: $value,)* ..Default::default() }.as_bytes())
            };
        }

        use Dialect::{InfiniBand, OmniPath};
        match (self, dialect) {
            (
                Self::Subscribe(topic) | Self::Unsubscribe(topic) | Self::UnsubscribeQp(topic, _),
                _,
            ) => {
                let subscribe = self == Self::Subscribe(topic);
                // The SA takes the QPN from the packet to subscribe, but from this field to
                // unsubscribe (OpenSM's `osm_sa_informinfo.c`, opa-fm's `sa_InformInfo.c`).
                let qpn = match self {
                    Self::Subscribe(_) => 0,
                    Self::UnsubscribeQp(_, qpn) => qpn,
                    _ => port.qpn,
                };
                let qpn_resp_time = (qpn << 8 | u32::from(resp_time(topic))).into();
                let is_generic = (topic != Topic::Vendor).into();
                macro_rules! inform_info {
                    ($dialect:ident, $lid_begin:expr, $lid_end:expr) => {
                        send!(
                            0,
                            $dialect::InformInfo {
                                lid_begin: $lid_begin.into(),
                                lid_end: $lid_end.into(),
                                is_generic: is_generic,
                                subscribe: subscribe.into(),
                                notice_type: ANY_TYPE.into(),
                                trap: topic.number().into(),
                                qpn_resp_time: qpn_resp_time,
                                producer: ANY_PRODUCER.into()
                            }
                        )
                    };
                }
                match dialect {
                    InfiniBand => inform_info!(ib, u16::MAX, qpn_tag(port.qpn)),
                    OmniPath => inform_info!(opa, u32::MAX, 0),
                }
            }
            (Self::SmInfo, InfiniBand) => send!(
                1,
                ib::SmInfoRecord {
                    lid: (sa_lid.0 as u16).into()
                }
            ),
            (Self::SmInfo, OmniPath) => send!(
                1,
                opa::SmInfoRecord {
                    lid: sa_lid.0.into()
                }
            ),
            (Self::Subscriptions | Self::AnySubscription, InfiniBand) => {
                send!(
                    1,
                    ib::InformInfoRecord {
                        subscriber: port.gid
                    }
                );
            }
            (Self::Subscriptions | Self::AnySubscription, OmniPath) => {
                send!(
                    1,
                    opa::InformInfoRecord {
                        subscriber: port.lid.0.into()
                    }
                );
            }
            (Self::Nodes, InfiniBand) => send!(0, ib::NodeRecord {}),
            (Self::Nodes, OmniPath) => send!(0, opa::NodeRecord {}),
            (Self::Node(guid), InfiniBand) => send!(
                1 << 8,
                ib::NodeRecord {
                    port_guid: guid.0.into()
                }
            ),
            (Self::Node(guid), OmniPath) => send!(
                1 << 9,
                opa::NodeRecord {
                    port_guid: guid.0.into()
                }
            ),
            (Self::Group(mgid), InfiniBand) => send!(1, ib::McMemberRecord { mgid: mgid }),
            (Self::Group(mgid), OmniPath) => send!(1, opa::McMemberRecord { mgid: mgid }),
            (Self::Links(from), InfiniBand) => {
                send!(
                    from.is_some().into(),
                    ib::LinkRecord {
                        from_lid: (from.unwrap_or_default().0 as u16).into()
                    }
                );
            }
            (Self::Links(from), OmniPath) => {
                send!(
                    from.is_some().into(),
                    opa::LinkRecord {
                        from_lid: from.unwrap_or_default().0.into()
                    }
                );
            }
            (Self::Link(from, from_port), InfiniBand) => send!(
                1 | u64::from(from_port.is_some()) << 1,
                ib::LinkRecord {
                    from_lid: (from.0 as u16).into(),
                    from_port: from_port.unwrap_or_default()
                }
            ),
            (Self::Link(from, from_port), OmniPath) => send!(
                1 | u64::from(from_port.is_some()) << 1,
                opa::LinkRecord {
                    from_lid: from.0.into(),
                    from_port: from_port.unwrap_or_default()
                }
            ),
            // Each layout begins with the LID, and the rest of the request is zero.
            (Self::Ports(lid), InfiniBand) => send(
                lid.is_some().into(),
                &(lid.unwrap_or_default().0 as u16).to_be_bytes(),
            ),
            (Self::Ports(lid), OmniPath) => {
                let mut record = [0; opa::PORT_INFO_RECORD_LEN];
                record[..4].copy_from_slice(&lid.unwrap_or_default().0.to_be_bytes());
                send(lid.is_some().into(), &record);
            }
            (Self::DeviceManagers, _) => {
                send!(
                    1 << 7,
                    ib::PortInfoRecord {
                        capability_mask: Capabilities::DEVICE_MANAGEMENT.bits().into()
                    }
                );
            }
            (Self::ClassInfo, _) => send(0, &[]),
            (Self::SmPath { .. }, _) => {
                // A PathRecord has no room for an extended LID. Our own port serves then.
                let to = match u16::try_from(sa_lid.0) {
                    Ok(lid @ 1..) if !sa_lid.is_extended() => PathEnd::Lid(lid),
                    _ => PathEnd::Gid(port.gid),
                };
                let (mask, record) = path(port.gid, to, None);
                send(mask, record.as_bytes());
            }
            (Self::Path(to, pkey), _) => {
                let (mask, record) = path(port.gid, to, pkey);
                send(mask, record.as_bytes());
            }
        }
    }
}

// Managers disagree on a trap's type and producer (traps 64 to 67 have type 3 in OpenSM and 4 in
// opa-fm), so we use the wildcards.
const ANY_TYPE: u16 = 0xffff;
const ANY_PRODUCER: u32 = 0xff_ffff;

/// The RespTimeValue: one or two seconds. opa-fm does not count IsGeneric in a subscription's
/// identity (`sa_InformInfo.c`), so the vendor wildcard would replace the generic one unless this
/// differed.
fn resp_time(topic: Topic) -> u8 {
    if topic == Topic::Vendor { 18 } else { 19 }
}

/// OpenSM hides a record's QPN from untrusted readers (`osm_sa_informinfo.c`), so an audit could
/// not distinguish our subscriptions from those of other processes on the port. It does show
/// LIDRangeEnd, which is ignored when LIDRangeBegin is the wildcard, so we put the QPN there,
/// folded from 24 bits to 16. The audit allows for two QPs that have the same tag.
fn qpn_tag(qpn: u32) -> u16 {
    (qpn ^ qpn >> 16 << 8) as u16
}

fn path(from: Gid, to: PathEnd, pkey: Option<Pkey>) -> (u64, ib::PathRecord) {
    const DGID: u64 = 1 << 2;
    const SGID: u64 = 1 << 3;
    const DLID: u64 = 1 << 4;
    const REVERSIBLE: u64 = 1 << 11;
    const NUMB_PATH: u64 = 1 << 12;
    const PKEY: u64 = 1 << 13;

    let (end, dgid, dlid) = match to {
        PathEnd::Gid(gid) => (DGID, gid, 0),
        PathEnd::Guid(guid) => (DGID, Gid::new(from.prefix(), guid), 0),
        PathEnd::Lid(lid) => (DLID, Gid::ZERO, lid),
    };
    let record = ib::PathRecord {
        sgid: from,
        dgid,
        dlid: dlid.into(),
        reversible_paths: 0x80 | 1,
        pkey: pkey.unwrap_or_default().0.into(),
        ..Default::default()
    };
    (
        end | SGID | REVERSIBLE | NUMB_PATH | pkey.map_or(0, |_| PKEY),
        record,
    )
}

impl InformInfo {
    /// The topic, if this has the form in which this crate subscribes.
    pub(crate) fn topic(&self) -> Option<Topic> {
        let topic = match (self.generic, self.trap) {
            (false, _) => Topic::Vendor,
            (true, 0xffff) => Topic::AllTraps,
            (true, trap) => Topic::Trap(trap),
        };
        let form = (self.notice_type, self.producer, self.resp_time);
        (form == (ANY_TYPE, ANY_PRODUCER, resp_time(topic))).then_some(topic)
    }

    /// The topic, if this record could be a subscription of the queue pair of `port`.
    pub(crate) fn our_topic(&self, port: &PortState) -> Option<Topic> {
        self.topic().filter(|_| self.could_be_from(port))
    }

    fn could_be_from(&self, port: &PortState) -> bool {
        match (self.qpn, port.dialect) {
            (0, Dialect::InfiniBand) => self.lid_end == qpn_tag(port.qpn).into(),
            (0, Dialect::OmniPath) => true,
            (qpn, _) => qpn == port.qpn,
        }
    }
}
