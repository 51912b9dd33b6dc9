//! Builds the fat tree that a [`Config`] describes.

use sa_core::event::Capabilities;
use sa_core::id::Guid;
use sa_core::rate::{Rate, Speed, Width};
use sa_core::wire::{Dialect, NodeType};

use crate::Config;
use crate::topology::{NodeId, Topology};

/// How many hosts are cabled to a leaf, and how many leaves to a pair of spines.
const FAN_OUT: usize = 32;

/// The capabilities of every port, which include ClientReregister.
pub(crate) const CAPABILITIES: Capabilities = Capabilities::from_bits_retain(0x0251_4868);

/// A subnet's hardware, with its managers' ports and the local ports.
pub(crate) struct Layout {
    pub topology: Topology,
    pub managers: [NodeId; 2],
    pub local_ports: Vec<NodeId>,
}

/// An adapter's Linux device name, without its number.
pub(crate) fn driver(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::InfiniBand => "mlx5",
        Dialect::OmniPath => "hfi1",
    }
}

/// How many end ports [`build`] would make.
pub(crate) fn port_count(config: &Config) -> u64 {
    let (hosts, rails) = (u64::from(config.hosts), u64::from(config.rails));
    let leaves = hosts.div_ceil(FAN_OUT as u64) * rails + 1;
    let spines = 2 * leaves.div_ceil(FAN_OUT as u64);
    let cores = if spines > 2 { 2 } else { 0 };
    2 + hosts * rails + u64::from(config.storage) + leaves + spines + cores
}

/// Builds the `subnet`th subnet of `config`.
pub(crate) fn build(config: &Config, subnet: u32) -> Layout {
    let extended = config.extended_lids && config.is_omni_path();
    let mut builder = Builder {
        topology: Topology::new(if extended { 0x1_0001 } else { 1 }),
        dialect: config.dialect,
        subnet,
        switches: 0,
    };

    let managers = [1, 2].map(|n| builder.adapter(&format!("sm{n:02}"), n, subnet));
    let mut groups = Vec::new();
    let mut local_ports = Vec::new();
    for rail in 0..config.rails {
        let device = subnet * config.rails + rail;
        let adapters: Vec<_> = (1..=config.hosts)
            .map(|n| builder.adapter(&format!("gpu{n:03}"), 0x100 + n, device))
            .collect();
        local_ports.extend((rail < config.local_ports).then_some(adapters[0]));
        groups.extend(adapters.chunks(FAN_OUT).map(<[_]>::to_vec));
    }
    let mut services = managers.to_vec();
    for n in 1..=config.storage {
        let target = builder.adapter(&format!("store{n:02}"), 0x10 + n, subnet);
        builder.topology[target].capabilities |= Capabilities::DEVICE_MANAGEMENT;
        services.push(target);
    }
    groups.push(services);

    let leaves = builder.tier("leaf", groups.iter().map(Vec::as_slice));
    let spines = builder.tier("spine", leaves.chunks(FAN_OUT).flat_map(|pod| [pod, pod]));
    if spines.len() > 2 {
        builder.tier("core", [&spines[..], &spines[..]].into_iter());
    }

    let mut topology = builder.topology;
    for manager in managers {
        topology[manager].capabilities |= Capabilities::IS_SM;
    }
    topology.find_components();
    Layout {
        topology,
        managers,
        local_ports,
    }
}

struct Builder {
    topology: Topology,
    dialect: Dialect,
    subnet: u32,
    switches: u64,
}

impl Builder {
    /// Adds adapter number `device` of the host with this name and serial number.
    fn adapter(&mut self, host: &str, serial: u32, device: u32) -> NodeId {
        let base = match self.dialect {
            Dialect::InfiniBand => 0x0c42_a103_0078_4a10,
            Dialect::OmniPath => 0x0011_7501_0170_3a10,
        };
        let guid = Guid(base + u64::from(serial) * 0x148 + u64::from(device) * 4);
        let name = format!("{host} {}_{device}", driver(self.dialect));
        self.topology.add(guid, NodeType::CA, &name)
    }

    /// Adds one switch above each group of nodes.
    fn tier<'a>(&mut self, role: &str, groups: impl Iterator<Item = &'a [NodeId]>) -> Vec<NodeId> {
        let base = match self.dialect {
            Dialect::InfiniBand => 0xb859_9f03_00fc_6d80,
            Dialect::OmniPath => 0x0011_7501_0b0c_2e80,
        };
        let speed = match self.dialect {
            Dialect::InfiniBand => Speed::Hdr,
            Dialect::OmniPath => Speed::Edr,
        };
        let mut tier = Vec::new();
        for (n, group) in (1..).zip(groups) {
            let guid = Guid(base + (u64::from(self.subnet) << 20) + self.switches * 0x40);
            self.switches += 1;
            let name = format!("{role}{:02}", 100 * self.subnet + n);
            let switch = self.topology.add(guid, NodeType::SWITCH, &name);
            for &below in group {
                self.topology
                    .connect(switch, below, Rate::new(Width::X4, speed));
            }
            tier.push(switch);
        }
        tier
    }
}
