//! The width and speed of a link.

use core::fmt;
use core::num::NonZeroU8;
use core::str::FromStr;

/// How many lanes a link uses. It is written `4x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Width(NonZeroU8);

impl Width {
    /// One lane.
    pub const X1: Self = Self::of(1).unwrap();
    /// Two lanes, as on a split cable.
    pub const X2: Self = Self::of(2).unwrap();
    /// Three lanes, to which an Omni-Path link can fall.
    pub const X3: Self = Self::of(3).unwrap();
    /// Four lanes, which is usual.
    pub const X4: Self = Self::of(4).unwrap();
    /// Eight lanes.
    pub const X8: Self = Self::of(8).unwrap();
    /// Twelve lanes.
    pub const X12: Self = Self::of(12).unwrap();

    /// The width of this many lanes. `None` for zero.
    pub const fn of(lanes: u8) -> Option<Self> {
        match NonZeroU8::new(lanes) {
            Some(lanes) => Some(Self(lanes)),
            None => None,
        }
    }

    /// The number of lanes.
    pub const fn lanes(self) -> u8 {
        self.0.get()
    }
}

/// The speed of one lane, slowest first. FDR10 cannot be told from QDR without an SMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Speed {
    /// 2.5 Gb/s.
    Sdr,
    /// 5 Gb/s.
    Ddr,
    /// 10 Gb/s.
    Qdr,
    /// 14 Gb/s.
    Fdr,
    /// 25 Gb/s.
    Edr,
    /// 50 Gb/s.
    Hdr,
    /// 100 Gb/s.
    Ndr,
    /// 200 Gb/s.
    Xdr,
    /// One that a newer version has named. It counts as faster than all the others.
    Newer,
}

/// Each known speed with its name, and its nominal Mb/s for one lane.
const SPEEDS: [(Speed, &str, u32); 8] = [
    (Speed::Sdr, "SDR", 2_500),
    (Speed::Ddr, "DDR", 5_000),
    (Speed::Qdr, "QDR", 10_000),
    (Speed::Fdr, "FDR", 14_000),
    (Speed::Edr, "EDR", 25_000),
    (Speed::Hdr, "HDR", 50_000),
    (Speed::Ndr, "NDR", 100_000),
    (Speed::Xdr, "XDR", 200_000),
];

impl Speed {
    /// Every speed that has a name, slowest first.
    pub fn known() -> impl DoubleEndedIterator<Item = Self> {
        SPEEDS.iter().map(|row| row.0)
    }

    /// Its name, such as `HDR`.
    pub fn name(self) -> &'static str {
        SPEEDS.get(self as usize).map_or("unknown", |row| row.1)
    }

    /// The nominal Mb/s of one lane, as operators count it: 50,000 for HDR.
    pub fn lane_mbps(self) -> Option<u32> {
        SPEEDS.get(self as usize).map(|row| row.2)
    }
}

/// The width and speed of a link. It is written `4xHDR`, as `ibnetdiscover` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rate {
    /// Its lanes.
    pub width: Width,
    /// The speed of each.
    pub speed: Speed,
}

impl Rate {
    /// A rate.
    pub const fn new(width: Width, speed: Speed) -> Self {
        Self { width, speed }
    }

    /// The nominal Mb/s of all lanes: 400,000 for 4x NDR.
    pub fn mbps(self) -> Option<u32> {
        Some(self.speed.lane_mbps()? * u32::from(self.width.lanes()))
    }

    /// Whether it carries less than `other`. 2x NDR is not below 4x HDR, and a speed that this
    /// version does not know is compared with nothing.
    pub fn is_below(self, other: Self) -> bool {
        matches!((self.mbps(), other.mbps()), (Some(own), Some(other)) if own < other)
    }
}

/// Every combination of some widths and some speeds, as a port enables them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RateSet {
    /// One bit for each of [`WIDTHS`], and one for each of [`SPEEDS`].
    widths: u8,
    speeds: u8,
}

const WIDTHS: [Width; 6] = [
    Width::X1,
    Width::X2,
    Width::X3,
    Width::X4,
    Width::X8,
    Width::X12,
];

impl RateSet {
    /// Bit 0 of `speeds` is SDR, and bit 7 is XDR.
    pub(crate) fn new(widths: impl Iterator<Item = Width>, speeds: u8) -> Self {
        let bits = widths.filter_map(|width| WIDTHS.iter().position(|&known| known == width));
        Self {
            widths: bits.fold(0, |set, bit| set | 1 << bit),
            speeds,
        }
    }

    pub(crate) fn shared_with(self, other: Self) -> Self {
        Self {
            widths: self.widths & other.widths,
            speeds: self.speeds & other.speeds,
        }
    }

    /// Leaves out the speeds above `limit`.
    pub(crate) fn up_to(self, limit: Speed) -> Self {
        Self {
            speeds: self.speeds & ((2u16 << limit as u16) - 1) as u8,
            ..self
        }
    }

    pub(crate) fn best(self) -> Option<Rate> {
        let width = WIDTHS.get(self.widths.checked_ilog2()? as usize)?;
        let speed = SPEEDS.get(self.speeds.checked_ilog2()? as usize)?;
        Some(Rate::new(*width, speed.0))
    }
}

/// The text is no width, speed or rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateError;

impl fmt::Display for RateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "a rate is a width (1x, 2x, 4x, 8x or 12x) and a speed (SDR to XDR), as in 4xNDR",
        )
    }
}

impl core::error::Error for RateError {}

impl FromStr for Width {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let lanes = text.strip_suffix(['x', 'X']).ok_or(RateError)?;
        lanes.parse().ok().and_then(Self::of).ok_or(RateError)
    }
}

impl FromStr for Speed {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let is_fdr10 = text.eq_ignore_ascii_case("FDR10");
        let named = Self::known().find(|speed| speed.name().eq_ignore_ascii_case(text));
        named.or(is_fdr10.then_some(Self::Qdr)).ok_or(RateError)
    }
}

impl FromStr for Rate {
    type Err = RateError;

    /// Reads `4xNDR`, in either case, with or without a space after the width.
    fn from_str(text: &str) -> Result<Self, RateError> {
        let (width, speed) = text.split_at(text.find(['x', 'X']).ok_or(RateError)? + 1);
        let rate = Self::new(width.parse()?, speed.trim_start().parse()?);
        let exists = matches!(rate.width.lanes(), 1..=4 | 8 | 12);
        exists.then_some(rate).ok_or(RateError)
    }
}

impl fmt::Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x", self.0)
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.width, self.speed)
    }
}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn a_rate_is_read_as_people_write_it() {
        for text in ["4xXDR", "4X XDR", "4xxdr"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), "4xXDR");
        }
        assert_eq!("4xFDR10".parse(), Ok(Rate::new(Width::X4, Speed::Qdr)));
        for text in ["", "4x", "NDR", "XDR", "0xNDR", "5xNDR", "400", "4xGDR"] {
            assert_eq!(text.parse::<Rate>(), Err(RateError), "{text}");
        }
    }

    #[test]
    fn rates_are_compared_by_what_they_carry() {
        let rate = |text: &str| text.parse::<Rate>().unwrap();
        assert_eq!(rate("4xNDR").mbps(), Some(400_000));
        assert!(rate("1xHDR").is_below(rate("4xEDR")));
        assert!(!rate("2xNDR").is_below(rate("4xHDR")));
        assert!(!rate("1xSDR").is_below(Rate::new(Width::X4, Speed::Newer)));
    }
}
