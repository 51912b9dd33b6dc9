//! Behaviour of NVIDIA's subnet manager, which the MAD layer imposes on OpenSM.
//!
//! It follows NVIDIA's manuals. That manager itself has never run in the lab.

use serde::{Deserialize, Serialize};

/// The environment variable that gives the MAD layer its [`Quirks`], as JSON.
pub const VARIABLE: &str = "IBWATCH_LAB_QUIRKS";

/// Limits on requests that carry no SA key. By default there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quirks {
    /// `sa_enhanced_trust_model`: drops every request but those for ClassPortInfo, a single pair's
    /// PathRecords, multicast, services, and subscriptions to traps other than 256 to 259.
    pub enhanced_trust_model: bool,
    /// `sa_etm_max_num_event_subs`: how many subscriptions a port may hold, and what happens then.
    pub subscription_quota: Option<(usize, OverQuota)>,
}

/// What happens to a subscription beyond the quota. The manuals do not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverQuota {
    /// It gets no answer.
    Dropped,
    /// It is answered with status 0x0100.
    NoResources,
}
