//! The details of traps that devices raise.

use crate::id::{Gid, Lid};

/// What is wrong with a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LinkFault {
    /// Too many physical errors (trap 129).
    Integrity,
    /// Too many buffer overruns (trap 130).
    BufferOverrun,
    /// No flow-control update in time (trap 131).
    FlowControl,
    /// Lanes were given up (Omni-Path's trap 2048).
    WidthDowngraded,
}

/// A packet that was refused for its P_Key or Q_Key.
///
/// A field is `None` if the notice marks it as invalid, or ends before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct KeyViolation {
    /// The key that it carried.
    pub key: Option<u32>,
    /// Its service level.
    pub sl: Option<u8>,
    /// Its source.
    pub lid1: Option<Lid>,
    /// Its destination.
    pub lid2: Option<Lid>,
    /// Its source.
    pub gid1: Option<Gid>,
    /// Its destination.
    pub gid2: Option<Gid>,
    /// Its source queue pair.
    pub qp1: Option<u32>,
    /// Its destination queue pair.
    pub qp2: Option<u32>,
    /// The LID and port of the switch that stopped it (InfiniBand's trap 259).
    pub switch: Option<(Lid, u8)>,
}

bitflags::bitflags! {
    /// A port's CapabilityMask.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// A subnet manager runs on the port.
        const IS_SM = 1 << 1;
        /// The port offers device management, which marks an SRP target.
        const DEVICE_MANAGEMENT = 1 << 19;
        /// The port passes on the SM's request to subscribe again.
        const CLIENT_REREGISTRATION = 1 << 25;
        const _ = !0;
    }

    /// The settings that trap 144 says have changed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct LocalChanges: u16 {
        /// The node description.
        const NODE_DESCRIPTION = 0x01;
        /// The link widths that are enabled.
        const LINK_WIDTH_ENABLED = 0x02;
        /// The link speeds that are enabled.
        const LINK_SPEED_ENABLED = 0x04;
        /// The priority of the port's SM.
        const SM_PRIORITY = 0x08;
        /// The hierarchy information.
        const HIERARCHY_INFO = 0x10;
        /// CapabilityMask2.
        const CAPABILITY_MASK2 = 0x20;
        /// The widths to which an Omni-Path link may downgrade.
        const WIDTH_DOWNGRADE_ENABLED = 0x8000;
    }
}

impl Capabilities {
    /// The specification's names of the bits that are set, lowest first.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        #[rustfmt::skip]
        const NAMES: [&str; 31] = [
            "IsSM", "Notice", "Trap", "OptionalIPD", "AutomaticMigration", "SLMapping", "MKeyNVRAM",
            "PKeyNVRAM", "LEDInfo", "SMDisabled", "SystemImageGUID", "PKeySwitchExternalPortTrap",
            "CableInfo", "ExtendedSpeeds", "CapabilityMask2", "CommunicationManagement",
            "SNMPTunneling", "Reinit", "DeviceManagement", "VendorClass", "DRNotice",
            "CapabilityMaskNotice", "BootManagement", "LinkRoundTripLatency", "ClientReregistration",
            "OtherLocalChangesNotice", "LinkSpeedWidthPairsTable", "VendorSpecificMADs",
            "MulticastPKeyTrapSuppression", "MulticastFDBTop", "HierarchyInfo",
        ];
        // Bit 0 is reserved.
        (1..)
            .zip(NAMES)
            .filter(move |(bit, _)| self.bits() >> bit & 1 != 0)
            .map(|(_, name)| name)
    }
}

// defmt cannot derive for the types that bitflags generates.
#[cfg(feature = "defmt")]
impl defmt::Format for Capabilities {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{=u32:#x}", self.bits());
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for LocalChanges {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{=u16:#x}", self.bits());
    }
}
