//! What is kept of each end's rate, and how the two ends of a cable give one.

use crate::rate::{Rate, RateSet, Speed};
use crate::wire::{PortRecord, SpeedFields};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        /// Its record is to be read, and until then its cable is not reported.
        const TO_READ = 1;
        /// Its record says that it has no link.
        const DOWN = 1 << 1;
        /// Its record may lack an extended speed.
        const DOUBTFUL = 1 << 2;
        /// It has come up, and its cables are yet to be marked for reading.
        const RETURNED = 1 << 3;
        /// Its cable's rate may differ from the one that was reported.
        const TO_CHECK = 1 << 4;
        /// Its cable's rate is to be reported even if it has not changed.
        const TO_REPEAT = 1 << 5;
        /// It has sent a trap, and its switch is yet to be found.
        const CHANGED = 1 << 6;
    }
}

/// Room for the rate of one port in the roster.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortRate {
    active: Option<Rate>,
    enabled: RateSet,
    pub(super) flags: Flags,
}

/// Room for the rate of the switch port in one [`CableSlot`](crate::memory::CableSlot).
#[derive(Clone, Copy, Debug, Default)]
pub struct RateSlot {
    pub(super) port: PortRate,
    /// What was last reported of the cable: its rate, and the best that both ends enable.
    pub(super) reported: Option<(Rate, Option<Rate>)>,
}

const _: () = assert!(size_of::<PortRate>() == 5 && size_of::<RateSlot>() <= 10);

impl PortRate {
    /// Takes the port's record. Returns whether that is not believed until it is read again.
    pub(super) fn update(&mut self, record: &PortRecord, fields: SpeedFields) -> bool {
        let is_doubtful = record.is_doubtful(fields);
        let was_extended = self.active.is_some_and(|rate| rate.speed > Speed::Qdr);
        let is_held = is_doubtful && was_extended;
        self.forget();
        self.flags.set(Flags::DOWN, !record.is_up);
        self.flags.set(Flags::DOUBTFUL, is_doubtful);
        self.active = record.active(fields).filter(|_| !is_held);
        if record.is_up && !is_doubtful {
            self.enabled = record.enabled(fields);
        }
        is_held
    }

    /// Takes the lack of a record, as when a partition hides the port.
    pub(super) fn forget(&mut self) {
        (self.active, self.enabled) = (None, RateSet::default());
        self.flags
            .remove(Flags::TO_READ | Flags::DOWN | Flags::DOUBTFUL);
    }

    pub(super) fn is_to_read(self) -> bool {
        self.flags.contains(Flags::TO_READ)
    }

    pub(super) fn is_unasked(self) -> bool {
        self.active.is_none() && !self.is_to_read()
    }

    /// Whether the two ends of a cable say the same, as they do once the SM has read both.
    pub(super) fn agrees_with(self, other: Self) -> bool {
        self.active == other.active
    }

    /// The rate of the cable between two ends, and the best that both enable.
    ///
    /// If they differ, one record is stale. The lower is taken, so that a cable never seems to be
    /// sound before both ends say so.
    pub(super) fn cable_rate(self, other: Self) -> Option<(Rate, Option<Rate>)> {
        if (self.flags | other.flags).intersects(Flags::TO_READ | Flags::DOWN | Flags::RETURNED) {
            return None;
        }
        let rates = [self, other].into_iter().filter_map(|end| {
            let is_doubtful = end.flags.contains(Flags::DOUBTFUL);
            end.active.map(|rate| (is_doubtful, rate))
        });
        let (_, active) = rates.min_by_key(|(is_doubtful, rate)| (*is_doubtful, rate.mbps()))?;
        Some((active, self.enabled.shared_with(other.enabled).best()))
    }
}

#[cfg(test)]
mod tests {
    use std::string::{String, ToString};

    use zerocopy::IntoBytes;

    use super::*;
    use crate::wire::{Dialect, ib};

    /// Each is a LinkWidthActive, and then LinkSpeedExtActive with LinkSpeedExtSupported.
    const HDR: (u8, u8) = (2, 0x47);
    const NARROW: (u8, u8) = (1, 0x47);
    const QDR: (u8, u8) = (2, 0x07);
    const DOUBTFUL: (u8, u8) = (2, 0);
    const DOWN: (u8, u8) = (0, 0);

    /// An end whose records have said these things in turn.
    fn end(history: &[(u8, u8)]) -> PortRate {
        let mut end = PortRate::default();
        for &(width, speed_ext) in history {
            let rest = ib::PortInfoRest {
                speed: 0x47,
                speed_ext,
                ..Default::default()
            };
            let raw = ib::PortInfoRecord {
                link_width_active: width,
                speed_state: if width == 0 { 0x71 } else { 0x74 },
                rest: zerocopy::transmute!(rest),
                ..Default::default()
            };
            let record = PortRecord::parse(Dialect::InfiniBand, raw.as_bytes()).unwrap();
            end.update(&record, SpeedFields::ALL);
        }
        end
    }

    fn rate(near: &[(u8, u8)], far: &[(u8, u8)]) -> String {
        let (near, far) = (end(near), end(far));
        assert_eq!(near.cable_rate(far), far.cable_rate(near));
        let rate = near.cable_rate(far);
        rate.map_or("none".into(), |(active, _)| active.to_string())
    }

    #[test]
    fn a_stale_record_at_one_end_does_not_make_a_cable_seem_sound() {
        assert_eq!(rate(&[NARROW], &[HDR]), "1xHDR");
        assert_eq!(rate(&[DOWN], &[HDR]), "none");
        assert_eq!(rate(&[], &[HDR]), "4xHDR");
    }

    #[test]
    fn a_record_with_no_extended_speeds_is_believed_only_if_nothing_speaks_against_it() {
        assert_eq!(rate(&[DOUBTFUL], &[HDR]), "4xHDR");
        assert_eq!(rate(&[DOUBTFUL], &[DOUBTFUL]), "4xQDR");
        assert_eq!(rate(&[HDR, DOUBTFUL], &[HDR, DOUBTFUL]), "none");
        assert_eq!(rate(&[HDR, DOUBTFUL, DOUBTFUL], &[HDR, DOUBTFUL]), "4xQDR");
        assert_eq!(rate(&[HDR, QDR], &[HDR, QDR]), "4xQDR");
    }
}
