//! Monotonic time, which the caller passes in.

use core::ops::{Add, Sub};
use core::time::Duration;

/// A reading of a monotonic clock, in microseconds from any fixed origin.
///
/// Never derive it from the wall clock, whose steps would break every timeout.
/// Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant(u64);

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);

    /// The instant `micros` microseconds after the origin.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the origin.
    pub const fn as_micros(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let micros = u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(micros))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// The span that a five-bit time code stands for: 4.096 µs × 2^`code`.
pub const fn from_code(code: u8) -> Duration {
    Duration::from_nanos(4096 << (code & 0x1f))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_code_has_a_span_even_below_eight() {
        assert_eq!(from_code(0), Duration::from_nanos(4096));
        assert_eq!(from_code(7), Duration::from_nanos(524_288));
        assert_eq!(from_code(18).as_millis(), 1073);
        assert_eq!(from_code(31).as_secs(), 8796);
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!((Instant::ZERO + Duration::MAX).as_micros(), u64::MAX);
        assert_eq!(Instant::ZERO - Instant::from_micros(5), Duration::ZERO);
    }
}
