//! The shape of a fabric, and how its subnet manager is set up.

use std::time::Duration;

use sa_core::wire::Dialect;

use crate::Error;

/// What [`Fabric::new`](crate::Fabric::new) builds: a rail-optimised fat tree.
///
/// Hosts `gpu001`, `gpu002`, ... have one adapter on each rail (`gpu001 mlx5_0`, or
/// `gpu001 hfi1_0` on Omni-Path). Each rail has a switch (`leaf01`, ...) for every 32 hosts.
/// A last leaf holds the two subnet managers (`sm01` is master) and the storage (`store01`, ...).
/// Leaves are cabled to pairs of spines (`spine01`, ...). Names, GUIDs and LIDs do not depend on the seed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Whose behaviour to imitate: OpenSM's, the default, or opa-fm's.
    pub dialect: Dialect,
    /// Determines every delay, fault and uninitialised byte.
    pub seed: u64,
    /// How many hosts there are; 8 by default. A subnet holds at most 49,151 ports in all.
    pub hosts: u32,
    /// How many adapters each host has on each subnet, from 1 (the default) to 16.
    pub rails: u32,
    /// How many SRP targets there are, from 0 (the default) to 200.
    pub storage: u32,
    /// How many separate subnets join the hosts, from 1 (the default) to 4.
    /// They have the same prefix and LIDs, as real ones often do.
    pub subnets: u32,
    /// How many of `gpu001`'s adapters on each subnet count as [local](crate::Fabric::local_ports);
    /// 1 by default.
    pub local_ports: u32,
    /// Whether LIDs start at `0x10001`. Only Omni-Path has such LIDs; InfiniBand ignores this.
    pub extended_lids: bool,
    /// Whether adapters must address the SA with a GRH, as some virtual functions do.
    pub grh_required: bool,
    /// How many datagrams a queue pair holds unread. `None` is 4,096, or 256 on Omni-Path.
    pub receives: Option<u32>,
    /// The key that makes the SA trust a request; 1 by default.
    pub sm_key: u64,
    /// Whether a new SM asks clients to subscribe again (ClientReregister), as it does by default.
    pub reregister: bool,
    /// Whether OpenSM forgets the subscriptions of a port that it loses. opa-fm always does.
    pub drop_subscriptions: bool,
    /// The time between the SM's light sweeps; 10 s by default, and at least 1 s.
    pub sweep_interval: Duration,
    /// What the SM's activity count counts.
    pub act_count: ActCount,
}

/// What an SM counts in the ActCount of its SMInfo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ActCount {
    /// The subnet management packets that it sends, as OpenSM does.
    #[default]
    SmPackets,
    /// Those, and the SA's requests and table segments. A restart does not reset the SA's share.
    AllPackets,
    /// The milliseconds since the simulation began.
    Milliseconds,
    /// Nothing.
    Constant,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            dialect: Dialect::InfiniBand,
            seed: 0,
            hosts: 8,
            rails: 1,
            storage: 0,
            subnets: 1,
            local_ports: 1,
            extended_lids: false,
            grh_required: false,
            receives: None,
            sm_key: 1,
            reregister: true,
            drop_subscriptions: false,
            sweep_interval: Duration::from_secs(10),
            act_count: ActCount::default(),
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let need = |holds: bool, what| holds.then_some(()).ok_or(Error::Config(what));
        need(self.hosts > 0, "at least one host")?;
        need((1..=16).contains(&self.rails), "1 to 16 rails")?;
        need(self.storage <= 200, "at most 200 storage targets")?;
        need((1..=4).contains(&self.subnets), "1 to 4 subnets")?;
        need(
            (1..=self.rails).contains(&self.local_ports),
            "at least one local port, and no more than it has rails",
        )?;
        need(
            self.sweep_interval.as_secs() >= 1,
            "at least a second between sweeps",
        )?;
        need(self.receives != Some(0), "room for at least one receive")?;
        need(
            crate::layout::port_count(self) <= 49_151,
            "at most 49,151 ports on a subnet, switches included",
        )
    }

    pub(crate) fn is_omni_path(&self) -> bool {
        self.dialect == Dialect::OmniPath
    }

    pub(crate) fn receives(&self) -> u32 {
        let usual = if self.is_omni_path() { 256 } else { 4096 };
        self.receives.unwrap_or(usual)
    }
}
