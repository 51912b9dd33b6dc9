//! Decides which requests reach the SA, under the lab's [`Quirks`].

use std::collections::{HashMap, HashSet};
use std::env;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use ibwatch_lab_wire::mad::{self, attribute, inform_info, method};
use ibwatch_lab_wire::quirks::{self, OverQuota, Quirks};

use crate::umad::Peer;

const SECURITY_TRAPS: RangeInclusive<u16> = 256..=259;
/// The bits of a PathRecord's component mask that name one end, by GID or by LID.
const PATH_DESTINATION: u64 = 1 << 2 | 1 << 4;
const PATH_SOURCE: u64 = 1 << 3 | 1 << 5;
const NO_RESOURCES: u16 = 0x0100;

static QUIRKS: LazyLock<Quirks> = LazyLock::new(|| {
    env::var(quirks::VARIABLE).map_or_else(
        |_| Quirks::default(),
        |json| serde_json::from_str(&json).expect("cannot parse the lab's quirks"),
    )
});

pub(crate) enum Verdict {
    Admit,
    Drop,
    Answer(Vec<u8>),
}

/// What tells one subscription of a port from another: its QP, whether it is generic, and its trap.
type Subscription = (u32, bool, u16);

/// The subscriptions that have been let through, by LID. Unlike OpenSM, this keeps those of a
/// port that dies.
#[derive(Default)]
pub(crate) struct Admission(HashMap<u16, HashSet<Subscription>>);

impl Admission {
    pub(crate) fn handle_request(&mut self, from: Peer, request: &[u8]) -> Verdict {
        let has_key = mad::be64(request, mad::SM_KEY) != 0;
        if QUIRKS.enhanced_trust_model && !has_key && !needs_no_key(request) {
            return Verdict::Drop;
        }
        let is_set = request[mad::METHOD] == method::SET && is_inform_info(request);
        let Some((quota, over_quota)) = QUIRKS.subscription_quota.filter(|_| is_set) else {
            return Verdict::Admit;
        };
        let (held, wanted) = (
            self.0.entry(from.lid).or_default(),
            subscription(from, request),
        );
        if request[inform_info::SUBSCRIBE] == 0 {
            held.remove(&wanted);
        } else if has_key || held.len() < quota {
            held.insert(wanted);
        } else if !held.contains(&wanted) {
            return refusal(over_quota, request);
        }
        Verdict::Admit
    }

    /// A subscription that OpenSM refuses does not count.
    pub(crate) fn handle_response(&mut self, to: Peer, response: &[u8]) {
        if is_inform_info(response)
            && mad::be16(response, mad::STATUS) != 0
            && let Some(held) = self.0.get_mut(&to.lid)
        {
            held.remove(&subscription(to, response));
        }
    }
}

fn refusal(over_quota: OverQuota, request: &[u8]) -> Verdict {
    match over_quota {
        OverQuota::Dropped => Verdict::Drop,
        OverQuota::NoResources => {
            let mut answer = request.to_vec();
            answer[mad::METHOD] = method::GET_RESP;
            mad::put(&mut answer, mad::STATUS, NO_RESOURCES.to_be_bytes());
            Verdict::Answer(answer)
        }
    }
}

fn is_inform_info(mad: &[u8]) -> bool {
    mad::be16(mad, mad::ATTRIBUTE) == attribute::INFORM_INFO && mad.len() >= inform_info::END
}

fn subscription(peer: Peer, mad: &[u8]) -> Subscription {
    let is_generic = mad[inform_info::IS_GENERIC] != 0;
    (peer.qpn, is_generic, mad::be16(mad, inform_info::TRAP))
}

fn needs_no_key(request: &[u8]) -> bool {
    match mad::be16(request, mad::ATTRIBUTE) {
        attribute::CLASS_PORT_INFO | attribute::SERVICE_RECORD | attribute::MC_MEMBER_RECORD => {
            true
        }
        attribute::INFORM_INFO => !SECURITY_TRAPS.contains(&mad::be16(request, inform_info::TRAP)),
        attribute::PATH_RECORD => {
            let mask = mad::be64(request, mad::COMPONENT_MASK);
            let names_both_ends = mask & PATH_DESTINATION != 0 && mask & PATH_SOURCE != 0;
            request[mad::METHOD] == method::GET || names_both_ends
        }
        _ => false,
    }
}
