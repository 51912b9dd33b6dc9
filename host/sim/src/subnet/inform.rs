//! Subscriptions: which are identical, which are refused, and which notices each matches.

use std::mem::offset_of;

use sa_core::id::{Gid, Lid};
use sa_core::traps::Topic;
use sa_core::wire::{Dialect, InformInfo, Status, ib, opa};

use super::notice::NoticeHeader;
use super::serve::Request;
use super::transport::ClientAddress;
use super::{Subnet, record};
use crate::SubscriptionView;
use crate::topology::NodeId;

const ANY: u16 = 0xffff;
const ANY_PRODUCER: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub(super) struct Subscription {
    pub peer: ClientAddress,
    /// The dialect of the Set, in which its Reports go.
    pub format: Dialect,
    pub info: InformInfo,
}

impl Subscription {
    fn has_lid_range(&self) -> bool {
        self.info.lid_begin
            != match self.format {
                Dialect::InfiniBand => Lid(0xffff),
                Dialect::OmniPath => Lid(u32::MAX),
            }
    }

    /// OpenSM compares the whole address, and nearly every field.
    fn same_to_opensm(&self, other: &Self) -> bool {
        let identity = |Self { peer, info, .. }: &Self| {
            let range = (info.gid == Gid::ZERO).then_some((info.lid_begin, info.lid_end));
            let filter = (info.generic, info.notice_type, info.trap, info.producer);
            (*peer, info.gid, range, filter, info.qpn, info.resp_time)
        };
        identity(self) == identity(other)
    }

    /// opa-fm leaves out the Type, IsGeneric, GID and LID range.
    fn same_to_opa_fm(&self, other: &Self) -> bool {
        let identity = |Self { peer, info, .. }: &Self| {
            let subscriber = (peer.node, peer.lid, info.qpn);
            (subscriber, info.trap, info.producer, info.resp_time)
        };
        identity(self) == identity(other)
    }
}

impl Subnet {
    pub(super) fn set_inform_info(&mut self, request: &Request<'_>) {
        let (format, data) = (request.mad.dialect, request.mad.data);
        let Ok(info) = InformInfo::parse(format, data) else {
            return self.refuse(request, Status::INVALID_REQUEST);
        };
        let mut requested = Subscription {
            peer: request.from,
            format,
            info,
        };
        if info.subscribe {
            requested.info.qpn = request.from.qpn;
        }
        let status = match self.refusal(request, &requested) {
            Some(status) => status,
            None if self.is_over_quota(&requested) => match self.settings.over_quota {
                Some(status) => status,
                None => return,
            },
            None => self.store(requested),
        };
        if !self.config.is_omni_path() {
            return self.reply(request, status, data);
        }
        let mut echo = requested.info;
        echo.subscribe &= status == Status::OK;
        if format == Dialect::InfiniBand {
            // opa-fm garbles the range on the way back.
            (echo.lid_begin, echo.lid_end) = (Lid(0), echo.lid_begin);
        }
        self.reply(request, status, &record::inform_info(format, &echo));
    }

    fn refusal(&self, request: &Request<'_>, requested: &Subscription) -> Option<Status> {
        let info = &requested.info;
        let subscribe = request.mad.data[match requested.format {
            Dialect::InfiniBand => offset_of!(ib::InformInfo, subscribe),
            Dialect::OmniPath => offset_of!(opa::InformInfo, subscribe),
        }];
        let needs_trust = match self.config.dialect {
            Dialect::InfiniBand => (256..=259).contains(&info.trap),
            Dialect::OmniPath => info.notice_type == 2,
        };
        let visible = |id: NodeId| self.nodes[requested.peer.node].may_see(&self.nodes[id]);
        let issuers_exist = if info.gid != Gid::ZERO {
            let issuer = self.nodes.with_guid(info.gid.guid());
            issuer.is_some_and(|id| self.nodes[id].seen && visible(id))
        } else if requested.has_lid_range() {
            let in_range =
                |&id: &NodeId| (info.lid_begin..=info.lid_end).contains(&self.nodes[id].lid);
            info.lid_begin < self.nodes.next_lid() && self.nodes.ids().filter(in_range).all(visible)
        } else {
            true
        };
        if subscribe > 1 || !issuers_exist || (needs_trust && !request.trusted) {
            return Some(Status::INVALID_REQUEST);
        }
        self.faults.refuse.filter(|_| info.subscribe)
    }

    fn is_over_quota(&self, requested: &Subscription) -> bool {
        let held = self.managers.master.subscriptions.iter();
        let others = held
            .filter(|old| old.peer.node == requested.peer.node && !old.same_to_opensm(requested));
        let limit = self.settings.max_subscriptions;
        requested.info.subscribe && limit.is_some_and(|limit| others.count() >= limit)
    }

    fn store(&mut self, requested: Subscription) -> Status {
        let is_mistaken = self.with_chance(self.faults.mistakes_sender);
        let (same, unknown): (fn(&Subscription, &Subscription) -> bool, _) =
            match self.config.dialect {
                Dialect::InfiniBand => (Subscription::same_to_opensm, Status::INVALID_REQUEST),
                Dialect::OmniPath => (Subscription::same_to_opa_fm, Status::NO_RECORDS),
            };
        let held = &mut self.managers.master.subscriptions;
        match (
            held.iter()
                .position(|old| same(old, &requested) && !is_mistaken),
            requested.info.subscribe,
        ) {
            (Some(at), true) => held[at] = requested,
            (None, true) => held.push(requested),
            (Some(at), false) => drop(held.remove(at)),
            (None, false) => return unknown,
        }
        Status::OK
    }

    /// The subscriptions that each get a Report of this notice.
    pub(super) fn subscribers_of(&mut self, notice: &NoticeHeader) -> Vec<Subscription> {
        let omni_path = self.config.is_omni_path();
        let issuer = &self.nodes[notice.issuer];
        let mut subscribers = Vec::new();
        self.managers.master.subscriptions.retain(|subscription| {
            let info = &subscription.info;
            let tolerated = info.producer == 0 || (info.producer == 1 && notice.producer == 4);
            let wanted = info.generic == notice.generic
                && [ANY, notice.number].contains(&info.trap)
                && [ANY, notice.notice_type.into()].contains(&info.notice_type)
                && ([ANY_PRODUCER, notice.producer].contains(&info.producer)
                    || omni_path && tolerated);
            // OpenSM matches these against the issuer, not the subject. opa-fm never applies them.
            let from_issuer = match info.gid {
                Gid::ZERO if !subscription.has_lid_range() => true,
                Gid::ZERO => (info.lid_begin..=info.lid_end).contains(&issuer.lid),
                gid => gid == issuer.gid(),
            };
            let subscriber = &self.nodes[subscription.peer.node];
            let hidden = !omni_path && !subscriber.may_see(&self.nodes[notice.subject]);
            if wanted && (omni_path || from_issuer) && !hidden {
                subscribers.push(*subscription);
            }
            // OpenSM silently deletes a subscription with a LID range on a partition mismatch.
            !(wanted && hidden && subscription.has_lid_range())
        });
        subscribers
    }

    pub(crate) fn subscription_views(&self) -> Vec<SubscriptionView> {
        let view = |Subscription { peer, info, .. }: &Subscription| SubscriptionView {
            port: self.nodes[peer.node].guid,
            lid: peer.lid,
            qpn: peer.qpn,
            topic: match (info.generic, info.trap) {
                (false, _) => Topic::Vendor,
                (true, ANY) => Topic::AllTraps,
                (true, trap) => Topic::Trap(trap),
            },
        };
        self.managers
            .master
            .subscriptions
            .iter()
            .map(view)
            .collect()
    }
}
