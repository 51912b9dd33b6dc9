//! Our own port: its state, its partitions, and where that puts the SA.

mod local;
mod partitions;

use core::time::Duration;

pub(crate) use local::LocalPort;
pub use partitions::{Partition, Partitions};

use crate::event::Stall;
use crate::id::{Gid, Guid, Lid};
use crate::time;
use crate::wire::{Dialect, MANAGEMENT_QPN};

/// The other end of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Address {
    /// Its LID. Only the low 16 bits travel in the local route header.
    pub lid: Lid,
    /// Its queue pair.
    pub qpn: u32,
    /// The service level.
    pub sl: u8,
    /// Its GID, if the datagram has a global route header (GRH): one with hop limit 1,
    /// from the port's GID 0.
    pub gid: Option<Gid>,
}

/// Where to find the SA, for a port that cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SaAddress {
    /// At this LID, whatever the port's SM LID is.
    Lid(Lid),
    /// At this GID, with a GRH. The port then needs no SM LID.
    Gid(Gid),
}

/// How far a port has come up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum LinkState {
    /// It has no link.
    #[default]
    Down,
    /// It has a link, and waits for the SM (Initialize or Armed).
    Initializing,
    /// It carries traffic.
    Active,
}

/// Our port and queue pair as they are now.
///
/// It is read as a whole, not built from events: events arrive out of order, and some never do.
/// The default is a port that is down.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PortState {
    /// The kind of fabric.
    pub dialect: Dialect,
    /// How far the port has come up.
    pub link: LinkState,
    /// Entry 0 of its GID table.
    pub gid: Gid,
    /// Its base LID.
    pub lid: Lid,
    /// The master SM's LID, or zero.
    pub sm_lid: Lid,
    /// The service level on which to reach the SM.
    pub sm_sl: u8,
    /// How long a packet may live on the subnet, as a time code.
    pub subnet_timeout: u8,
    /// Whether every datagram needs a GRH, as on some virtual functions.
    pub grh_required: bool,
    /// Its P_Key table.
    pub partitions: Partitions,
    /// The number of our queue pair.
    pub qpn: u32,
    /// How many datagrams the queue pair can hold unread. A table's window is a quarter of this.
    pub receives: u32,
}

impl PortState {
    /// The GUID at which the SA listens on ports that require a GRH.
    const SA_GUID: Guid = Guid(0x0200_0000_0000_0002);
    /// Omni-Path carries an extended LID in a GUID that begins with this OUI
    /// (Linux `opa_addr.h`).
    const EXTENDED_LID_OUI: u64 = 0x00_066a;

    /// Where requests go, or why they cannot go yet.
    pub fn sa_address(&self, explicit: Option<SaAddress>) -> Result<Address, Stall> {
        match self.link {
            LinkState::Down => return Err(Stall::PortDown),
            LinkState::Initializing => return Err(Stall::NoSm),
            LinkState::Active => {}
        }
        self.partitions
            .management()
            .ok_or(Stall::NoDefaultPartition)?;
        let (lid, gid) = match explicit {
            Some(SaAddress::Gid(gid)) => (self.sm_lid, Some(gid)),
            Some(SaAddress::Lid(lid)) => (lid, self.grh_to(Self::SA_GUID, lid)),
            None => (
                self.sm_lid.assigned().ok_or(Stall::NoSm)?,
                self.grh_to(Self::SA_GUID, self.sm_lid),
            ),
        };
        Ok(Address {
            lid,
            qpn: MANAGEMENT_QPN,
            sl: self.sm_sl,
            gid,
        })
    }

    /// Where probes of another port go. Every subnet carries service level 0.
    pub(crate) fn peer_address(&self, guid: Guid, lid: Lid) -> Address {
        Address {
            lid,
            qpn: MANAGEMENT_QPN,
            sl: 0,
            gid: self.grh_to(guid, lid),
        }
    }

    /// The GID for a GRH, if a datagram to that port needs one.
    fn grh_to(&self, guid: Guid, lid: Lid) -> Option<Gid> {
        let extended =
            self.dialect == Dialect::OmniPath && (self.lid.is_extended() || lid.is_extended());
        let guid = if extended {
            Guid(Self::EXTENDED_LID_OUI << 40 | u64::from(lid.0))
        } else {
            self.grh_required.then_some(guid)?
        };
        Some(Gid::new(self.gid.prefix(), guid))
    }

    /// How long the SA may leave a request unanswered before it counts as silent: a round
    /// trip and its own response time, but long enough for four tries.
    pub(crate) fn sa_timeout(&self) -> Duration {
        const SA_RESPONSE_TIME: Duration = time::from_code(16);
        let round_trip = 2 * time::from_code(self.subnet_timeout) + SA_RESPONSE_TIME;
        round_trip.clamp(Duration::from_secs(4), Duration::from_secs(10))
    }
}

impl Address {
    /// Whether a datagram from `sender` came from the SA at this address.
    pub(crate) fn is_source_of(&self, sender: &Address) -> bool {
        sender.qpn == self.qpn
            && match self.lid.assigned() {
                // A completion holds 16 bits of the LID, or else the GRH holds all of it.
                Some(lid) => {
                    lid.0 as u16 == sender.lid.0 as u16
                        || (lid.is_extended() && self.gid == sender.gid)
                }
                None => self.gid == sender.gid,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::Pkey;

    fn active() -> PortState {
        PortState {
            link: LinkState::Active,
            gid: "fec0::7".parse().unwrap(),
            lid: Lid(5),
            sm_lid: Lid(1),
            sm_sl: 3,
            partitions: Partitions::from_table([Pkey::DEFAULT]),
            ..PortState::default()
        }
    }

    #[test]
    fn the_sa_is_addressed_on_the_ports_own_sm_sl() {
        assert_eq!(
            active().sa_address(None),
            Ok(Address {
                lid: Lid(1),
                qpn: 1,
                sl: 3,
                gid: None
            })
        );
    }

    #[test]
    fn a_port_that_requires_a_grh_uses_the_well_known_guid() {
        let port = PortState {
            grh_required: true,
            ..active()
        };
        assert_eq!(
            port.sa_address(None).unwrap().gid,
            "fec0::200:0:0:2".parse().ok()
        );
    }

    #[test]
    fn an_extended_lid_at_either_end_puts_the_sm_lid_in_a_grh() {
        let opa = PortState {
            dialect: Dialect::OmniPath,
            ..active()
        };
        let gid = |port: PortState| port.sa_address(None).unwrap().gid;
        assert_eq!(gid(opa.clone()), None);
        assert_eq!(
            gid(PortState {
                lid: Lid(0xc000),
                ..opa.clone()
            }),
            "fec0::6:6a00:0:1".parse().ok()
        );
        assert_eq!(
            gid(PortState {
                sm_lid: Lid(0x1_0002),
                ..opa
            }),
            "fec0::6:6a00:1:2".parse().ok()
        );
    }

    #[test]
    fn an_unusable_port_says_why() {
        let why = |port: PortState| port.sa_address(None).unwrap_err();
        assert_eq!(why(PortState::default()), Stall::PortDown);
        assert_eq!(
            why(PortState {
                sm_lid: Lid(0),
                ..active()
            }),
            Stall::NoSm
        );
        assert_eq!(
            why(PortState {
                partitions: Partitions::default(),
                ..active()
            }),
            Stall::NoDefaultPartition
        );
    }

    #[test]
    fn an_explicit_gid_needs_no_sm_lid_and_is_the_only_sender_accepted() {
        let gid = "fe80::2".parse().unwrap();
        let port = PortState {
            sm_lid: Lid(0),
            ..active()
        };
        let sa = port.sa_address(Some(SaAddress::Gid(gid))).unwrap();
        assert!(sa.is_source_of(&sa));
        assert!(!sa.is_source_of(&Address {
            gid: "fe80::3".parse().ok(),
            ..sa
        }));
    }
}
