//! The settings in which sites' subnet managers differ from a default OpenSM.

use sa_core::wire::Status;

/// How a subnet's managers are set up, by [`Action::Configure`](crate::Action::Configure).
/// The default is OpenSM's.
///
/// Those of NVIDIA's SM are modelled on its manuals and headers. It has not been run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// NVIDIA's `sa_enhanced_trust_model`: without the key, the SA answers only for ClassPortInfo,
    /// InformInfo, paths and multicast groups.
    pub enhanced_trust: bool,
    /// NVIDIA's `sa_etm_max_num_event_subs`: the most subscriptions that one port may hold.
    pub max_subscriptions: Option<usize>,
    /// The answer to one more. With `None` there is no answer.
    pub over_quota: Option<Status>,
    /// NVIDIA's `aguid_inout_notice`: alias GUIDs raise traps 64 and 65.
    pub reports_aliases: bool,
    /// The LID mask count. It gives no port more LIDs here, but OpenSM applies it to the LID in a
    /// query for LinkRecords.
    pub lmc: u8,
    /// Whether the cable of a host that is a full member of no partition is left out of the
    /// LinkRecords. OpenSM does that when it copies hosts' P_Keys to their switch ports.
    pub hides_limited_cables: bool,
}
