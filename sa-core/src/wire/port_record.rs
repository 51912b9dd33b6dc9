//! What a PortInfoRecord says of a port's link.

use super::{Dialect, Error, ib, opa, view};
use crate::id::Lid;
use crate::rate::{Rate, RateSet, Speed, Width};

/// CapabilityMask: the extended speeds are valid, and CapabilityMask2 is.
const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;
const HAS_CAPABILITY_MASK2: u32 = 1 << 15;
/// CapabilityMask2: the second set of extended speeds is valid.
const HAS_EXTENDED_SPEEDS2: u16 = 1 << 11;
/// LinkSpeedExtEnabled: every extended speed is switched off.
const NO_EXTENDED_SPEEDS: u8 = 30;
/// PortState: the lowest in which the link is up.
const INITIALIZE: u8 = 2;

/// The width of each bit of a LinkWidth field, lowest first.
const IB_WIDTHS: [Width; 5] = [Width::X1, Width::X4, Width::X8, Width::X12, Width::X2];
const OPA_WIDTHS: [Width; 4] = [Width::X1, Width::X2, Width::X3, Width::X4];

/// Which of a port's speed fields are valid. For a switch's port, port 0 says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpeedFields {
    extended: bool,
    extended2: bool,
}

impl SpeedFields {
    /// For a port whose capabilities are not known. A field that it lacks is reserved, so zero.
    pub const ALL: Self = Self {
        extended: true,
        extended2: true,
    };
}

/// One port's link, as the SM last read it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PortRecord {
    /// The port's LID; for a switch's port, the switch's.
    pub lid: Lid,
    /// The port's number.
    pub port: u8,
    /// Whether its link is up. If not, its rate means nothing.
    pub is_up: bool,
    /// What its own capability masks say.
    pub fields: SpeedFields,
    active: RateSet,
    enabled: RateSet,
    has_extended_support: bool,
}

impl PortRecord {
    /// Reads the record at the start of `bytes`.
    pub fn parse(dialect: Dialect, bytes: &[u8]) -> Result<Self, Error> {
        match dialect {
            Dialect::InfiniBand => view("PortInfoRecord", bytes).map(Self::from_infiniband),
            Dialect::OmniPath => view("PortInfoRecord", bytes).map(Self::from_omni_path),
        }
    }

    fn from_infiniband(raw: &ib::PortInfoRecord) -> Self {
        let rest: ib::PortInfoRest = zerocopy::transmute!(raw.rest);
        let mask = raw.capability_mask.get();
        let speeds =
            |plain: u8, ext: u8, ext2: u8| plain & 0x7 | (ext & 0xf) << 3 | (ext2 & 1) << 7;
        let supported = speeds(raw.speed_state >> 4, rest.speed_ext, rest.speed_ext2 >> 3);
        let ext_enabled = Some(rest.speed_ext_enabled & 0x1f).filter(|&e| e != NO_EXTENDED_SPEEDS);
        let enabled = speeds(rest.speed, ext_enabled.unwrap_or(0), rest.speed_ext2);
        Self {
            lid: raw.end_port_lid.get().into(),
            port: raw.port,
            is_up: raw.speed_state & 0xf >= INITIALIZE,
            fields: SpeedFields {
                extended: mask & HAS_EXTENDED_SPEEDS != 0,
                extended2: mask & HAS_CAPABILITY_MASK2 != 0
                    && rest.capability_mask2.get() & HAS_EXTENDED_SPEEDS2 != 0,
            },
            active: RateSet::new(
                selected(&IB_WIDTHS, raw.link_width_active),
                speeds(rest.speed >> 4, rest.speed_ext >> 4, rest.speed_ext2 >> 5),
            ),
            enabled: RateSet::new(
                selected(
                    &IB_WIDTHS,
                    raw.link_width_enabled & raw.link_width_supported,
                ),
                enabled & supported,
            ),
            has_extended_support: rest.speed_ext & 0xf != 0,
        }
    }

    fn from_omni_path(raw: &opa::PortInfoRecord) -> Self {
        // Its lanes of 12.5 and 25 Gb/s count as FDR and EDR.
        let set = |widths: u16, speeds: u16| {
            RateSet::new(selected(&OPA_WIDTHS, widths as u8), (speeds as u8 & 3) << 3)
        };
        // A link gives up lanes in each direction while it stays up.
        let widths = [raw.width_active, raw.tx_width_active, raw.rx_width_active];
        let narrowest = widths.iter().map(|w| w.get()).filter(|&w| w != 0).min();
        Self {
            lid: Lid(raw.end_port_lid.get()),
            port: raw.port,
            is_up: raw.port_states.get() as u8 & 0xf >= INITIALIZE,
            fields: SpeedFields::ALL,
            active: set(narrowest.unwrap_or(0), raw.speed_active.get()),
            enabled: set(
                raw.width_enabled.get() & raw.width_supported.get(),
                raw.speed_enabled.get() & raw.speed_supported.get(),
            ),
            has_extended_support: true,
        }
    }

    /// What the link runs at. `None` if it is down, or its fields name no rate.
    pub fn active(&self, fields: SpeedFields) -> Option<Rate> {
        fields.limit(self.active).best().filter(|_| self.is_up)
    }

    /// The best rate that this end enables.
    pub fn best_enabled(&self, fields: SpeedFields) -> Option<Rate> {
        self.enabled(fields).best()
    }

    pub(crate) fn enabled(&self, fields: SpeedFields) -> RateSet {
        fields.limit(self.enabled)
    }

    /// Whether the link may be faster than it seems. A port shows QDR and no extended speeds to an
    /// SM that does not ask for those, as OpenSM's first read may not (`osm_port_info_rcv.c`).
    pub(crate) fn is_doubtful(&self, fields: SpeedFields) -> bool {
        let speed = self.active(fields).map(|rate| rate.speed);
        fields.extended && !self.has_extended_support && speed == Some(Speed::Qdr)
    }
}

impl SpeedFields {
    fn limit(self, set: RateSet) -> RateSet {
        set.up_to(match (self.extended, self.extended2) {
            (_, true) => Speed::Xdr,
            (true, false) => Speed::Ndr,
            (false, false) => Speed::Qdr,
        })
    }
}

fn selected(widths: &[Width], bits: u8) -> impl Iterator<Item = Width> {
    let numbered = widths.iter().enumerate();
    numbered.filter_map(move |(bit, &width)| (bits >> bit & 1 != 0).then_some(width))
}
