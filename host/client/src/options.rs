//! How a watcher is opened.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, SystemTime};

use sa_core::id::{Guid, Pkey, SmKey};
use sa_core::port::{Address, SaAddress};
use sa_core::wire::Dialect;
use serde::{Deserialize, Serialize};

use crate::source::Update;
use crate::source::relay::Profile;
use crate::{Bookmark, NamePattern, Node, Origin, Roster, Status, json};

/// How to open a [`Watcher`](crate::Watcher). The default uses one port on each subnet.
///
/// ```
/// let mut options = ibwatch_client::Options::default();
/// options.device = Some("mlx5_0".into());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Use only this device. Simulated ones are `sim0`, `sim1` and so on.
    pub device: Option<String>,
    /// Use only the port with this number, on each device.
    pub port: Option<u8>,
    /// Watch from every port, and so get each event once for each port on its subnet.
    pub all_ports: bool,
    /// The kind of fabric, which is otherwise inferred from the device's driver.
    pub dialect: Option<Dialect>,
    /// The key that makes the SA trust us, as the security traps and NVIDIA's trust model need.
    pub sm_key: SmKey,
    /// Where the SA is, for a port that cannot say.
    pub sa_address: Option<SaAddress>,
    /// How often to compare the roster with the SA when nothing calls for it; otherwise 5 minutes.
    pub reconcile_every: Option<Duration>,
    /// Names to use in place of node descriptions, by node GUID, as in a node-name-map.
    pub names: HashMap<Guid, String>,
    /// Finds hosts and rails in names of a site's own scheme, after `names` has been applied. It is
    /// for local ports and DPU agents: a daemon or a NATS watcher applies its own.
    pub name_pattern: Option<NamePattern>,
    /// Gets a copy of every datagram sent and received, and is dropped when the watcher closes.
    /// What it has no room for is [counted](crate::Status::tap_dropped) and not waited for.
    pub tap: Option<SyncSender<Packet>>,
    /// The rosters of an earlier watcher, by its local ports. If all ports are registered, what has
    /// changed since is reported as changes. A roster goes to the local port that it lists.
    pub remembered: BTreeMap<Origin, Vec<Node>>,
    /// The cables between those ports, and whether each was up.
    pub remembered_cables: Vec<(crate::event::Cable, crate::State)>,
    /// The rates of those cables, in the same order. It may be shorter.
    #[doc(hidden)]
    pub remembered_rates: Vec<crate::event::Rates>,
    /// The problems and mutes that an earlier watcher had from its source.
    #[doc(hidden)]
    pub remembered_findings: Vec<crate::Kind>,
    /// The incidents that were open under an earlier watcher, and the highest id that it used.
    #[doc(hidden)]
    pub remembered_incidents: (Vec<crate::event::Incident>, u64),
    /// Whether to wait for a daemon that does not answer yet, instead of failing to open.
    #[doc(hidden)]
    pub wait_for_source: bool,
    /// The journal that `after` is a number of, if it may not be the daemon's present one.
    #[doc(hidden)]
    pub journal: Option<String>,
    /// The queue pairs of an earlier watcher that did not close. On Omni-Path, their subscriptions
    /// to the traps that are registered now are cancelled. OpenSM does not allow that.
    pub stranded: Vec<Subscriber>,
    /// From a daemon, first take the events after this [`journal_seq`](crate::Event::journal_seq).
    pub after: Option<u64>,
    /// From a DPU agent, take only the events after this [`bookmark`](crate::Event::bookmark).
    pub bookmark: Option<Bookmark>,
}

impl Options {
    /// A source's first update, which gives the replica what is remembered.
    #[doc(hidden)]
    pub fn begin(&self, relay: Option<&'static Profile>) -> Update {
        let mut saved = Box::<Roster>::default();
        for (origin, nodes) in &self.remembered {
            let ports = nodes.iter().map(|node| (node.clone(), node.state));
            saved.restore_view(origin, None, ports);
        }
        let rates = |at: usize| self.remembered_rates.get(at).copied().unwrap_or_default();
        let cables = self.remembered_cables.iter().cloned().enumerate();
        saved.restore_cables(cables.map(|(at, (cable, state))| (cable, state, rates(at))));
        if relay.is_some_and(|relay| relay.finds_incidents) {
            saved.restore_findings(self.remembered_findings.iter().cloned());
        }
        let (open, last_id) = &self.remembered_incidents;
        saved.restore_incidents(open.iter().cloned(), *last_id);
        Update::Begin { saved, relay }
    }
}

/// A queue pair that holds subscriptions. Save it as JSON, for [`Options::stranded`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subscriber {
    /// Its local port.
    #[serde(with = "json")]
    pub guid: Guid,
    /// Its number.
    pub qpn: u32,
}

impl Subscriber {
    /// Those of a watcher.
    pub fn all_in(status: &Status) -> Vec<Self> {
        let subscribed = status.ports.iter().filter(|port| port.subscribed);
        let states = subscribed.filter_map(|port| port.state.as_ref());
        let of = |state: &sa_core::port::PortState| Self {
            guid: state.gid.guid(),
            qpn: state.qpn,
        };
        states.map(of).collect()
    }
}

/// A datagram that a [tap](Options::tap) saw.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// When it was sent or read.
    pub time: SystemTime,
    /// Whether we sent it.
    pub sent: bool,
    /// Our end. It has a GID if the other has.
    pub local: Address,
    /// The other end.
    pub remote: Address,
    /// Our key of the partition in which it travelled.
    pub pkey: Pkey,
    /// The MAD, with every SM_Key and M_Key zeroed.
    pub mad: Vec<u8>,
}
