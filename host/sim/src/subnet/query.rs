//! Get and GetTable: which records match. They show the last sweep, not the present.

use sa_core::id::{Gid, Guid, Lid, Pkey};
use sa_core::wire::{
    Attribute, Dialect, GroupRecord, InformRecord, Method, NodeRecord, SmRecord, Status, ib, opa,
    view,
};
use zerocopy::IntoBytes;

use super::serve::Request;
use super::{Subnet, record};
use crate::topology::{Node, NodeId};

/// Records of one kind, each padded to a multiple of 8 bytes.
#[derive(Default)]
struct Rows {
    stride: usize,
    data: Vec<u8>,
}

impl FromIterator<Vec<u8>> for Rows {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(records: I) -> Self {
        let mut rows = Self::default();
        for mut record in records {
            rows.stride = record.len().next_multiple_of(8);
            record.resize(rows.stride, 0);
            rows.data.append(&mut record);
        }
        rows
    }
}

type Found = Result<Rows, Status>;

impl Request<'_> {
    /// `value`, if this bit of the component mask selects it.
    fn selects<T>(&self, bit: u32, value: T) -> Option<T> {
        (self.mad.header.component_mask.get() >> bit & 1 != 0).then_some(value)
    }
}

/// Whether a field equals the value that the query selects, if it selects one.
fn field_matches<T: PartialEq>(wanted: Option<T>, value: T) -> bool {
    wanted.is_none_or(|wanted| wanted == value)
}

fn too_short(_: sa_core::wire::Error) -> Status {
    Status::INVALID_REQUEST
}

impl Subnet {
    pub(super) fn query(&mut self, request: &Request<'_>) {
        let omni_path = self.config.is_omni_path();
        let ib_form = request.mad.dialect == Dialect::InfiniBand;
        let found = match request.mad.header.attribute() {
            Attribute::CLASS_PORT_INFO => Ok(Rows::from_iter([record::class(request.mad.dialect)])),
            Attribute::NODE_RECORD => self.node_records(request),
            Attribute::SM_INFO_RECORD => self.sm_records(request),
            Attribute::INFORM_INFO_RECORD => self.inform_records(request),
            Attribute::MC_MEMBER_RECORD => self.group_records(request),
            Attribute::LINK_RECORD => self.link_records(request),
            Attribute::PATH_RECORD if ib_form => self.path_records(request),
            Attribute::PORT_INFO_RECORD if ib_form => self.port_records(request),
            Attribute::PORT_INFO_RECORD => self.omni_path_port_records(request),
            Attribute::INFORM_INFO => Err(Status::UNSUPPORTED),
            _ if omni_path => Err(Status::UNSUPPORTED),
            _ => return,
        };
        let table = request.mad.header.method() == Method::GET_TABLE;
        match found {
            Err(status) if table && omni_path => self.send_table(request, status, 0, Vec::new()),
            Err(status) => self.refuse(request, status),
            Ok(rows) if table => {
                // It is not known whether opa-fm answers an empty table with OK or NO_RECORDS, so a
                // client must accept both.
                let as_error = omni_path && rows.data.is_empty() && self.rng.bool();
                let status = if as_error {
                    Status::NO_RECORDS
                } else {
                    Status::OK
                };
                self.send_table(request, status, rows.stride, rows.data);
            }
            Ok(rows) if rows.data.is_empty() => self.refuse(request, Status::NO_RECORDS),
            Ok(rows) if rows.data.len() > rows.stride => {
                self.refuse(request, Status::TOO_MANY_RECORDS)
            }
            Ok(rows) => self.reply(request, Status::OK, &rows.data),
        }
    }

    fn is_visible(&self, request: &Request<'_>, id: NodeId) -> bool {
        self.nodes[id].seen && self.nodes[request.from.node].may_see(&self.nodes[id])
    }

    /// The ports that the requester may see, narrowed by GUID and LID without a search.
    fn visible(
        &self,
        request: &Request<'_>,
        guid: Option<Guid>,
        lid: Option<Lid>,
    ) -> impl Iterator<Item = NodeId> {
        let only = |id: Option<NodeId>| id.map_or(0..0, |id| id..id + 1);
        let candidates = match (guid, lid) {
            (Some(guid), _) => only(self.nodes.with_guid(guid)),
            (None, Some(lid)) => only(self.nodes.with_lid(lid)),
            (None, None) => self.nodes.ids(),
        };
        candidates.filter(move |&id| {
            self.is_visible(request, id) && field_matches(lid, self.nodes[id].lid)
        })
    }

    fn node_records(&self, request: &Request<'_>) -> Found {
        let format = request.mad.dialect;
        let asked = NodeRecord::parse(format, request.mad.data).map_err(too_short)?;
        let shift = u32::from(format == Dialect::OmniPath);
        let port_guid = request.selects(8 + shift, asked.port_guid);
        let visible = self.visible(request, port_guid, request.selects(0, asked.lid));
        let matching = visible.map(|id| &self.nodes[id]).filter(|node| {
            field_matches(request.selects(4, asked.node_type), node.kind)
                && field_matches(request.selects(7 + shift, asked.node_guid), node.guid)
                && field_matches(request.selects(14 + shift, asked.description), node.name)
        });
        Ok(matching
            .map(|node| record::node(format, self.config.dialect, node))
            .collect())
    }

    fn sm_records(&self, request: &Request<'_>) -> Found {
        let format = request.mad.dialect;
        let asked = SmRecord::parse(format, request.mad.data).map_err(too_short)?;
        let managers = [(&self.managers.master, 3), (&self.managers.standby, 2)];
        let records = managers.into_iter().filter_map(|(sm, state)| {
            let node = &self.nodes[sm.node];
            let visible =
                sm.running && node.seen && field_matches(request.selects(0, asked.lid), node.lid);
            visible.then(|| record::manager(format, node, self.act_count(sm), state))
        });
        Ok(records.collect())
    }

    fn inform_records(&self, request: &Request<'_>) -> Found {
        let format = request.mad.dialect;
        let asked = InformRecord::parse(format, request.mad.data).map_err(too_short)?;
        let omni_path = self.config.is_omni_path();
        let held = (1..=u16::MAX).zip(&self.managers.master.subscriptions);
        let records = held.filter_map(|(nth, subscription)| {
            let (peer, mut info) = (subscription.peer, subscription.info);
            let subscriber = &self.nodes[peer.node];
            let enumeration = if omni_path { nth } else { 0 };
            // OpenSM honours only the subscriber and Enum.
            let narrow = |bit| request.selects(bit, asked.info).filter(|_| omni_path);
            let matches =
                field_matches(
                    request.selects(0, asked.subscriber_gid).flatten(),
                    subscriber.gid(),
                ) && field_matches(request.selects(0, asked.subscriber_lid).flatten(), peer.lid)
                    && field_matches(request.selects(1, asked.enumeration), enumeration)
                    && field_matches(narrow(10).map(|wanted| wanted.trap), info.trap)
                    && field_matches(narrow(11).map(|wanted| wanted.qpn), info.qpn)
                    && self.nodes[request.from.node].may_see(subscriber);
            if !request.trusted {
                info.qpn = 0;
            }
            matches
                .then(|| record::inform(format, (subscriber.gid(), peer.lid), enumeration, &info))
        });
        Ok(records.collect())
    }

    fn group_records(&self, request: &Request<'_>) -> Found {
        let format = request.mad.dialect;
        let asked = GroupRecord::parse(format, request.mad.data).map_err(too_short)?;
        let groups = (1..).zip(self.groups.keys());
        let matching =
            groups.filter(|(_, mgid)| field_matches(request.selects(0, asked.mgid), **mgid));
        Ok(matching
            .map(|(nth, mgid)| record::group(format, *mgid, nth))
            .collect())
    }

    fn link_records(&self, request: &Request<'_>) -> Found {
        let format = request.mad.dialect;
        let (from, to) = record::link_ends(format, request.mad.data).map_err(too_short)?;
        let lists_cable = |id: NodeId| {
            !self.settings.hides_limited_cables
                || self.nodes[id].pkeys.iter().any(|key| key.is_full())
        };
        let base_lid = Lid(from.0.0 >> self.settings.lmc << self.settings.lmc);
        let links = self
            .visible(request, None, request.selects(0, from.0))
            .flat_map(|id| {
                let visible = self.nodes.swept_links(id).filter(move |(_, cable)| {
                    self.is_visible(request, cable.peer)
                        && lists_cable(id)
                        && lists_cable(cable.peer)
                });
                visible.map(move |(port, cable)| {
                    (
                        (self.nodes[id].lid, port),
                        (self.nodes[cable.peer].lid, cable.peer_port),
                    )
                })
            });
        let matching = links.filter(|(near, far)| {
            field_matches(request.selects(0, base_lid), near.0)
                && field_matches(request.selects(1, from.1), near.1)
                && field_matches(request.selects(2, to.1), far.1)
                && field_matches(request.selects(3, to.0), far.0)
        });
        Ok(matching
            .map(|(near, far)| record::link(format, near, far))
            .collect())
    }

    fn port_records(&self, request: &Request<'_>) -> Found {
        let asked: &ib::PortInfoRecord = view("", request.mad.data).map_err(too_short)?;
        let lid = request
            .selects(0, asked.end_port_lid)
            .or(request.selects(5, asked.lid));
        let wanted = request.selects(7, asked.capability_mask.get());
        let at_least = request.mad.header.attribute_modifier.get() >> 31 != 0;
        let visible = self.visible(request, None, lid.map(|lid| lid.get().into()));
        let records = visible.flat_map(|id| self.infiniband_ports(id));
        let matching = records.filter(|record| {
            let compared = wanted.filter(|_| at_least).unwrap_or(u32::MAX);
            field_matches(wanted, record.capability_mask.get() & compared)
        });
        Ok(matching.map(|record| record.as_bytes().to_vec()).collect())
    }

    fn omni_path_port_records(&self, request: &Request<'_>) -> Found {
        let whole = request.mad.data.get(..opa::PORT_INFO_RECORD_LEN);
        let asked: &opa::PortInfoRecord = view("", whole.unwrap_or_default()).map_err(too_short)?;
        let lid = request.selects(0, Lid(asked.end_port_lid.get()));
        let visible = self.visible(request, None, lid);
        Ok(visible.flat_map(|id| self.omni_path_ports(id)).collect())
    }

    fn path_records(&self, request: &Request<'_>) -> Found {
        let asked: &ib::PathRecord = view("", request.mad.data).map_err(too_short)?;
        let source = request.selects(3, asked.sgid);
        let source = self.path_end(request, source, request.selects(5, asked.slid.get().into()))?;
        let target = request.selects(2, asked.dgid);
        let target = self.path_end(request, target, request.selects(4, asked.dlid.get().into()))?;
        let path = source.zip(target).and_then(|((sgid, from), (dgid, to))| {
            let wanted = request.selects(13, Pkey(asked.pkey.get()).partition());
            let pkey = from
                .shared_pkeys(to)
                .find(|key| field_matches(wanted, key.partition()))?;
            Some(record::path((sgid, from.lid), (dgid, to.lid), pkey))
        });
        Ok(path.iter().map(|path| path.as_bytes().to_vec()).collect())
    }

    /// Unlike a NodeRecord query, this resolves aliases.
    fn path_end(
        &self,
        request: &Request<'_>,
        gid: Option<Gid>,
        lid: Option<Lid>,
    ) -> Result<Option<(Gid, &Node)>, Status> {
        let id = match (gid, lid) {
            (Some(gid), _) if gid.prefix() != self.prefix => {
                return Err(Status::INVALID_GID);
            }
            (Some(gid), _) => {
                let alias = self.aliases.get(&gid.guid()).copied();
                self.nodes.with_guid(gid.guid()).or(alias)
            }
            (None, Some(lid)) => self.nodes.with_lid(lid),
            (None, None) => return Err(Status::INSUFFICIENT_COMPONENTS),
        };
        match id
            .filter(|&id| self.is_visible(request, id))
            .map(|id| &self.nodes[id])
        {
            Some(node) => Ok(Some((gid.unwrap_or(node.gid()), node))),
            // OpenSM releases differ on the status for an unknown GID; odd seeds use the other.
            None if gid.is_some() && self.config.seed % 2 == 1 => Err(Status::INVALID_GID),
            None => Ok(None),
        }
    }
}
