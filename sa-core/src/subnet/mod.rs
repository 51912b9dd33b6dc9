//! Verdicts that span subnets: whether two rosters are of the same one, which saved roster a
//! port gets, and what a denial proves on a host with several.
//!
//! Nothing on the wire names a subnet: prefixes repeat, and the SM's port can change. So the
//! ports themselves are the evidence.

mod coverage;
mod saved;

#[doc(hidden)]
pub use coverage::{Coverage, coverage, denial_proves_death, judge_listed};
#[doc(hidden)]
pub use saved::{SavedRoster, choose_saved};

/// How two rosters overlap, counting the ports that each has seen alive at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Overlap {
    /// The ports of the older roster.
    pub old: usize,
    /// The ports of the newer roster.
    pub new: usize,
    /// The ports that are in both.
    pub shared: usize,
}

impl Overlap {
    /// Whether most of the smaller roster is also in the larger.
    ///
    /// An outage or a cut table leaves a subset, which passes. A few hosts that were moved from
    /// one subnet to another do not.
    pub fn is_same_subnet(self) -> bool {
        2 * self.shared > self.old.min(self.new)
    }
}
