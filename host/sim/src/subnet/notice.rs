//! Notices, and their bytes as each manager writes them.

use sa_core::event::LocalChanges;
use sa_core::id::{Gid, Guid};
use sa_core::wire::{Dialect, ib, opa};
use zerocopy::IntoBytes;

use super::{Subnet, record};
use crate::topology::NodeId;

/// How much of a Notice opa-fm sends: its length leaves out 32 bytes of header.
const OPA_FM_NOTICE_LEN: usize = 64;

pub(super) enum Notice {
    Port {
        node: NodeId,
        up: bool,
    },
    Alias {
        node: NodeId,
        alias: Guid,
        up: bool,
    },
    GroupJoined(Gid),
    GroupLeft(Gid),
    /// The group's last member died.
    GroupOrphaned(Gid),
    Device(DeviceNotice),
}

/// A trap that a node sends to the SM, to be forwarded.
pub(super) struct DeviceNotice {
    pub issuer: NodeId,
    /// `None` for its vendor's own notice.
    pub trap: Option<u16>,
    pub details: Vec<u8>,
}

/// The fields of a notice that subscriptions are matched against.
pub(super) struct NoticeHeader {
    pub generic: bool,
    pub notice_type: u8,
    pub producer: u32,
    pub number: u16,
    pub issuer: NodeId,
    /// The port with which a subscriber must share a partition.
    pub subject: NodeId,
}

impl Subnet {
    /// Trap 128, which names the switch but not its port.
    pub(super) fn link_change(&self, switch: NodeId) -> DeviceNotice {
        let lid = self.nodes[switch].lid.0.to_be_bytes();
        DeviceNotice {
            issuer: switch,
            trap: Some(128),
            details: lid[if self.config.is_omni_path() { 0 } else { 2 }..].to_vec(),
        }
    }

    /// Trap 144.
    pub(super) fn local_change(&self, node: NodeId, changes: LocalChanges) -> DeviceNotice {
        let lid = &self.nodes[node].lid.0.to_be_bytes()[..];
        let mask = &self.nodes[node].capabilities.bits().to_be_bytes()[..];
        let flags = &changes.bits().to_be_bytes()[..];
        let details = match self.config.dialect {
            Dialect::InfiniBand => [lid, &[0, u8::from(!changes.is_empty())], mask, flags],
            Dialect::OmniPath => [lid, mask, &[0; 4], flags],
        };
        DeviceNotice {
            issuer: node,
            trap: Some(144),
            details: details.concat(),
        }
    }

    pub(super) fn notice_header(&self, notice: &Notice) -> NoticeHeader {
        let sm = self.managers.master.node;
        let (number, subject) = match *notice {
            Notice::Port { node, up } | Notice::Alias { node, up, .. } => {
                (if up { 64 } else { 65 }, node)
            }
            Notice::GroupJoined(_) => (66, sm),
            Notice::GroupLeft(_) | Notice::GroupOrphaned(_) => (67, sm),
            Notice::Device(DeviceNotice { issuer, trap, .. }) => {
                let node = &self.nodes[issuer];
                let (vendor, device) = record::vendor_and_device(self.config.dialect, node);
                return NoticeHeader {
                    generic: trap.is_some(),
                    notice_type: match trap {
                        Some(128..=131) => 1,
                        Some(256..=259) => 2,
                        _ => 4,
                    },
                    producer: trap.map_or(vendor, |_| node.kind.0.into()),
                    number: trap.unwrap_or(device),
                    issuer,
                    subject: issuer,
                };
            }
        };
        NoticeHeader {
            generic: true,
            notice_type: if self.config.is_omni_path() { 4 } else { 3 },
            producer: 4,
            number,
            issuer: sm,
            subject,
        }
    }

    /// The body of a Report to a subscriber that speaks `format`.
    pub(super) fn encode(&mut self, notice: &Notice, format: Dialect) -> Vec<u8> {
        let notice_header = self.notice_header(notice);
        let issuer = &self.nodes[notice_header.issuer];
        let (lid, mut issuer_gid) = (issuer.lid.0, issuer.gid());
        let omni_path = self.config.is_omni_path();
        // opa-fm copies an MGID in its host's byte order.
        let reversed = |mgid: Gid| Gid(u128::from_be_bytes(mgid.0).to_le_bytes());

        let (mut details, mut toggle_count) = ([0; 64], 0);
        let subject_gid = match *notice {
            Notice::Port { node, .. } => Some(self.nodes[node].gid()),
            Notice::Alias { alias, .. } => Some(Gid::new(self.prefix, alias)),
            Notice::GroupJoined(mgid) | Notice::GroupLeft(mgid) if omni_path => {
                issuer_gid = reversed(mgid);
                None
            }
            Notice::GroupOrphaned(mgid) if omni_path => Some(reversed(mgid)),
            Notice::GroupJoined(mgid) | Notice::GroupLeft(mgid) | Notice::GroupOrphaned(mgid) => {
                Some(mgid)
            }
            Notice::Device(ref device) => {
                copy_prefix(&mut details, &device.details);
                None
            }
        };
        if let Some(gid) = subject_gid {
            if !omni_path {
                // OpenSM leaves these uninitialised.
                self.rng.fill(&mut details);
                toggle_count = self.rng.u16(..);
            }
            let at = if format == Dialect::InfiniBand { 6 } else { 0 };
            copy_prefix(&mut details[at..], &gid.0);
        }

        let first = u8::from(notice_header.generic) << 7 | notice_header.notice_type;
        let kind = (u32::from(first) << 24 | notice_header.producer).into();
        let (trap, toggle_count) = (notice_header.number.into(), toggle_count.into());
        match format {
            Dialect::InfiniBand => {
                let mut raw = ib::Notice {
                    kind,
                    trap,
                    issuer_lid: (lid as u16).into(),
                    toggle_count,
                    issuer_gid,
                    ..Default::default()
                };
                copy_prefix(&mut raw.details, &details);
                raw.as_bytes().to_vec()
            }
            Dialect::OmniPath => {
                let raw = opa::Notice {
                    kind,
                    trap,
                    toggle_count,
                    issuer_lid: lid.into(),
                    issuer_gid,
                    details,
                    ..Default::default()
                };
                raw.as_bytes()[..OPA_FM_NOTICE_LEN].to_vec()
            }
        }
    }
}

fn copy_prefix(to: &mut [u8], from: &[u8]) {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
}
