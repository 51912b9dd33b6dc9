//! What an operator says that a sound fabric has. It overrides what is inferred.

use std::time::Duration;

use ibwatch_client::Target;
use ibwatch_client::event::{Cable, ErrorCounter, ErrorCounts, Rate};

/// What a sound fabric has. The default leaves everything to inference.
///
/// In `rails` and `rate`, an entry with no targets is for every host. An entry that names a host
/// comes before it, and of several that do, the last counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expectations {
    /// How many rails these hosts have, at least.
    pub rails: Vec<(Vec<Target>, u32)>,
    /// What the cables of these hosts or switches run at, at least.
    pub rate: Vec<(Vec<Target>, Rate)>,
    /// The cables that there should be.
    pub plan: Option<CablePlan>,
    /// How many errors a cable may have.
    pub errors: ErrorThresholds,
}

/// The cables of a fabric from when it was right.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CablePlan {
    /// Each cable once. One between two switches may be given from either end.
    pub cables: Vec<PlannedCable>,
}

/// A cable that there should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedCable {
    /// Its ends, with their names. An adapter is given by its port's GUID.
    pub cable: Cable,
    /// What it should run at.
    pub rate: Option<Rate>,
}

/// How far the error counters at one end of a cable may rise.
///
/// By default, within an hour: SymbolErrorCounter by 120 and LocalLinkIntegrityErrors not at all,
/// as in NVIDIA's NVSentinel; LinkErrorRecoveryCounter and PortRcvErrors by 10, the totals in the
/// sample thresholds of infiniband-diags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ErrorThresholds {
    /// The largest rise of each counter that is no problem.
    pub limits: ErrorCounts,
    /// The time in which rises are added up. A problem closes this long after its last rise above
    /// a limit.
    pub window: Duration,
}

impl Default for ErrorThresholds {
    fn default() -> Self {
        let mut limits = ErrorCounts::default();
        limits[ErrorCounter::SymbolError] = 120;
        limits[ErrorCounter::LinkErrorRecovery] = 10;
        limits[ErrorCounter::PortRcvErrors] = 10;
        Self {
            limits,
            window: Duration::from_secs(3600),
        }
    }
}

impl ErrorThresholds {
    /// Those of the rises within `span` that are above their limits. For a span longer than the
    /// window, the limits grow in proportion.
    pub(crate) fn excess(&self, rise: ErrorCounts, span: Duration) -> ErrorCounts {
        let window = self.window.as_millis().max(1);
        let mut excess = ErrorCounts::default();
        for (counter, count) in rise.nonzero() {
            let limit = u128::from(self.limits[counter]);
            if u128::from(count) > limit.saturating_mul(span.as_millis().max(window)) / window {
                excess[counter] = count;
            }
        }
        excess
    }
}
