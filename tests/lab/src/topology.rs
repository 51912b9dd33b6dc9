//! Fabrics for ibsim: generated, built by hand, or read from an `ibnetdiscover` dump.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use ibwatch_lab_wire::ibsim::DESCRIPTION_FILE;

/// One end of a cable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cable {
    /// The port that it is plugged into.
    pub port: u8,
    /// The name of the node at the other end.
    pub peer: String,
    /// The port there.
    pub peer_port: u8,
}

/// A switch or an adapter.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its name in the lab's methods.
    pub name: String,
    /// Its NodeDescription.
    pub description: String,
    /// Whether it is a switch.
    pub is_switch: bool,
    /// Its cables.
    pub cables: Vec<Cable>,
    ports: u8,
    raw_description: Option<Vec<u8>>,
}

/// A fabric. OpenSM runs on its first adapter, which the generated ones call `host0`.
///
/// Adapter `hostN` is described as `hostN mlx5_0`, and a switch by its name.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    nodes: Vec<Node>,
    by_name: HashMap<String, usize>,
    /// The text of the file that it was loaded from, which has details that `nodes` lacks.
    source: Option<String>,
    /// The rate of every cable, and of single ones by the index and port of each end.
    usual_rate: Option<String>,
    rates: HashMap<(usize, u8), String>,
}

impl Topology {
    /// `host0` to `host15`, four on each of `leaf0` to `leaf3`, under `spine0` and `spine1`.
    pub fn small() -> Self {
        Self::two_levels(16, 4, 2)
    }

    /// Up to 5,080 hosts, twenty to a leaf, under half as many spines as leaves (2 to 20).
    pub fn fat_tree(hosts: usize) -> Self {
        Self::two_levels(hosts, 20, (hosts / 40).clamp(2, 20))
    }

    /// `host0` to `host3` on the switch `near`, and exactly `ports` ports, those of switches
    /// included, behind the cable in port 1 of `near`. Pulling it makes a burst of that size.
    pub fn behind_one_link(ports: usize) -> Self {
        let mut fabric = Self::default();
        fabric
            .add_switch("near")
            .add_switch("far")
            .connect("near", "far");
        for host in 0..4 {
            fabric.add_host(host, "near");
        }
        let mut edge = String::new();
        for index in 0..ports.saturating_sub(1) {
            if index % 33 == 0 {
                edge = format!("edge{}", index / 33);
                fabric.add_switch(&edge).connect(&edge, "far");
            } else {
                fabric.add_host(3 + index - index / 33, &edge);
            }
        }
        fabric
    }

    /// GPU servers with eight adapters each, under `spine0` to `spine3`. Adapter `gpu017-2`,
    /// described as `gpu017 mlx5_2`, is on `rail2-leaf1`: a leaf serves one rail of 16 servers.
    /// `host0` to `host3` are on the switch `admin`.
    pub fn eight_rails(servers: usize) -> Self {
        const SPINES: usize = 4;
        let mut fabric = Self::with_spines(SPINES);
        fabric
            .add_switch("admin")
            .connect_to_spines("admin", SPINES);
        for host in 0..4 {
            fabric.add_host(host, "admin");
        }
        for server in 0..servers {
            for rail in 0..8 {
                let leaf = format!("rail{rail}-leaf{}", server / 16);
                if server % 16 == 0 {
                    fabric.add_switch(&leaf).connect_to_spines(&leaf, SPINES);
                }
                let name = format!("gpu{server:03}-{rail}");
                fabric
                    .add_adapter(&name, &format!("gpu{server:03} mlx5_{rail}"))
                    .connect(&name, &leaf);
            }
        }
        fabric
    }

    /// Reads the output of `ibnetdiscover`.
    pub fn load(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let bytes = fs::read(path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        let text = String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .replace('\r', "");
        let mut fabric = Self::default();
        for (index, line) in text.lines().enumerate() {
            fabric.read_line(line).unwrap_or_else(|| {
                panic!("{}:{}: cannot read `{line}`", path.display(), index + 1)
            });
        }
        Self {
            source: Some(text),
            ..fabric
        }
    }

    /// Adds a switch.
    pub fn add_switch(&mut self, name: &str) -> &mut Self {
        self.add(name, name, true, 0)
    }

    /// Adds an adapter with one port.
    pub fn add_adapter(&mut self, name: &str, description: &str) -> &mut Self {
        self.add(name, name, false, 1).describe(name, description)
    }

    /// Runs a cable between the next free ports of two nodes.
    pub fn connect(&mut self, one: &str, other: &str) -> &mut Self {
        let next = |name| match u8::try_from(self.node(name).cables.len() + 1) {
            Ok(port @ ..=254) => port,
            _ => panic!("{name} would need more than 254 ports"),
        };
        let ends = [(one, next(one)), (other, next(other))];
        for [(name, port), (peer, peer_port)] in [ends, [ends[1], ends[0]]] {
            let node = self.node_mut(name);
            node.cables.push(Cable {
                port,
                peer: peer.into(),
                peer_port,
            });
            node.ports = port;
        }
        self
    }

    /// Sets the description of a generated node to any 64 bytes at all.
    pub fn describe(&mut self, name: &str, description: impl AsRef<[u8]>) -> &mut Self {
        let bytes = description.as_ref();
        assert!(bytes.len() <= 64, "a node description has at most 64 bytes");
        assert!(self.source.is_none(), "a loaded fabric cannot be changed");
        let plain = (1..64).contains(&bytes.len())
            && bytes
                .iter()
                .all(|byte| matches!(byte, b' '..=b'~') && *byte != b'"');
        let node = self.node_mut(name);
        node.description = String::from_utf8_lossy(bytes).into();
        node.raw_description = (!plain).then(|| bytes.into());
        self
    }

    /// Declares the rate of every generated cable, such as `4xHDR`. Without it they run at 4x SDR.
    /// ibsim knows no speed above HDR.
    #[must_use]
    pub fn with_rate(mut self, rate: &str) -> Self {
        assert!(self.source.is_none(), "a loaded fabric cannot be changed");
        self.usual_rate = Some(rate.into());
        self
    }

    /// Declares another rate for the cable in one port. Both of its ends then enable no more.
    pub fn set_rate(&mut self, name: &str, port: u8, rate: &str) -> &mut Self {
        assert!(self.source.is_none(), "a loaded fabric cannot be changed");
        let cable = self
            .node(name)
            .cables
            .iter()
            .find(|cable| cable.port == port);
        let cable = cable.unwrap_or_else(|| panic!("{name} has no cable in port {port}"));
        for end in [
            (self.index(name), port),
            (self.index(&cable.peer), cable.peer_port),
        ] {
            self.rates.insert(end, rate.into());
        }
        self
    }

    /// Every node.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The adapters.
    pub fn adapters(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.is_switch)
    }

    /// The cables from a node to switches.
    pub fn uplinks<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Cable> + use<'a> {
        let cables = self.node(name).cables.iter();
        cables.filter(|cable| self.node(&cable.peer).is_switch)
    }

    /// The node of that name or, failing that, the first with that description.
    #[track_caller]
    pub fn node(&self, name: &str) -> &Node {
        &self.nodes[self.index(name)]
    }

    /// Writes ibsim's input into its working directory, and returns its arguments.
    pub(crate) fn write(&self, folder: &Path) -> Vec<String> {
        let text = self.source.clone().unwrap_or_else(|| self.render(folder));
        fs::write(folder.join("topology"), text).expect("cannot write the topology");
        let ports = self
            .nodes
            .iter()
            .map(|node| usize::from(node.ports) + 1)
            .sum();
        let limits = [
            ("-N", self.nodes.len()),
            ("-S", self.nodes.len() - self.adapters().count()),
            ("-P", ports),
        ];
        let limits = limits.map(|(flag, count)| format!("{flag}{}", count + 8));
        limits
            .into_iter()
            .chain(["-s".into(), "topology".into()])
            .collect()
    }

    fn render(&self, folder: &Path) -> String {
        let mut text = String::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let mut description = node.description.clone();
            if let Some(bytes) = &node.raw_description {
                description = format!("{DESCRIPTION_FILE}{index}");
                fs::write(folder.join(&description), bytes).expect("cannot write a description");
            }
            let kind = if node.is_switch { "Switch" } else { "Hca" };
            writeln!(
                text,
                "{kind} {} \"{}\" # \"{description}\"",
                node.ports, node.name
            )
            .unwrap();
            for Cable {
                port,
                peer,
                peer_port,
            } in &node.cables
            {
                write!(text, "[{port}] \"{peer}\"[{peer_port}]").unwrap();
                if let Some(rate) = self.rates.get(&(index, *port)).or(self.usual_rate.as_ref()) {
                    write!(text, " # lid 0 {rate}").unwrap();
                }
                text.push('\n');
            }
            text.push('\n');
        }
        text
    }

    fn read_line(&mut self, line: &str) -> Option<()> {
        let bracketed = |text: &str| text.strip_prefix('[')?.split(']').next()?.parse().ok();
        let parts: Vec<_> = line.split('"').collect();
        let mut words = line.split_whitespace();
        match words.next() {
            Some(kind @ ("Switch" | "Ca" | "Hca" | "Rt")) => {
                let name = parts.get(1)?;
                self.add(
                    name,
                    parts.get(3).unwrap_or(name),
                    kind == "Switch",
                    words.next()?.parse().ok()?,
                );
            }
            Some(word) if word.starts_with('[') => {
                let cable = Cable {
                    port: bracketed(word)?,
                    peer: (*parts.get(1)?).into(),
                    peer_port: bracketed(parts.get(2)?)?,
                };
                self.nodes.last_mut()?.cables.push(cable);
            }
            _ => {}
        }
        Some(())
    }

    fn two_levels(hosts: usize, per_leaf: usize, spines: usize) -> Self {
        let mut fabric = Self::with_spines(spines);
        for (number, first) in (0..hosts).step_by(per_leaf).enumerate() {
            let leaf = format!("leaf{number}");
            fabric.add_switch(&leaf);
            for host in first..hosts.min(first + per_leaf) {
                fabric.add_host(host, &leaf);
            }
            fabric.connect_to_spines(&leaf, spines);
        }
        fabric
    }

    fn with_spines(spines: usize) -> Self {
        let mut fabric = Self::default();
        for spine in 0..spines {
            fabric.add_switch(&format!("spine{spine}"));
        }
        fabric
    }

    fn connect_to_spines(&mut self, leaf: &str, spines: usize) {
        for spine in 0..spines {
            self.connect(leaf, &format!("spine{spine}"));
        }
    }

    fn add_host(&mut self, number: usize, switch: &str) {
        let name = format!("host{number}");
        self.add_adapter(&name, &format!("{name} mlx5_0"))
            .connect(&name, switch);
    }

    fn add(&mut self, name: &str, description: &str, is_switch: bool, ports: u8) -> &mut Self {
        assert!(
            name.len() < 32,
            "ibsim cannot attach at {name}: the name is too long"
        );
        assert!(
            self.by_name.insert(name.into(), self.nodes.len()).is_none(),
            "two nodes are named {name}"
        );
        self.nodes.push(Node {
            name: name.into(),
            description: description.into(),
            is_switch,
            cables: Vec::new(),
            ports,
            raw_description: None,
        });
        self
    }

    fn node_mut(&mut self, name: &str) -> &mut Node {
        let index = self.index(name);
        &mut self.nodes[index]
    }

    #[track_caller]
    fn index(&self, name: &str) -> usize {
        let described = || self.nodes.iter().position(|node| node.description == name);
        match self.by_name.get(name).copied().or_else(described) {
            Some(index) => index,
            None => panic!("the fabric has no node {name}"),
        }
    }
}
