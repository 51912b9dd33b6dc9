//! The RDMA hardware that the verbs stand-in presents, and the requests that change it.
//!
//! Both travel as JSON through the machine's folder: a process reads [`CONFIG_FILE`] when it
//! starts, and from then on takes a [`ControlRequest`] per connection on its socket in
//! [`PROCESSES`].

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::mad;

/// The environment variable that names the machine's folder.
pub const FOLDER_VARIABLE: &str = "IBWATCH_LAB_MACHINE";
/// The file that holds the current [`Config`].
pub const CONFIG_FILE: &str = "config.json";
/// The file of [counters](crate::counters).
pub const COUNTERS_FILE: &str = "counters";
/// The file in which the stand-in gives the reason for each refusal, one to a line.
pub const REFUSALS_FILE: &str = "refusals";
/// The folder with a listening socket for each process.
pub const PROCESSES: &str = "processes";
/// The folder that corresponds to `/sys`.
pub const SYSFS: &str = "sys";

/// The link-local subnet prefix.
pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

/// A device's folder under the machine's stand-in for `/sys`.
pub fn ibdev_path(folder: &Path, device: &str) -> PathBuf {
    folder.join(SYSFS).join("class/infiniband").join(device)
}

/// The folder of a device's verbs node, which a program may watch to notice a removal.
pub fn uverbs_path(folder: &Path, device: &str) -> PathBuf {
    ibdev_path(folder, device).join("device/infiniband_verbs/uverbs0")
}

/// One machine's RDMA hardware and limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// The devices, in the order in which they are listed.
    pub devices: Vec<Device>,
    /// The errno of listing devices; a kernel without RDMA gives `ENOSYS`.
    pub list_error: Option<i32>,
    /// The errno of `ibv_fork_init`; a process that has registered memory gets `EINVAL`.
    pub fork_init_error: Option<i32>,
    /// Refuses Q_Keys with the top bit set, as for a process without `CAP_NET_RAW`.
    pub unprivileged: bool,
    /// The bytes that a process may have registered at once.
    pub memlock: Option<usize>,
    /// The most work requests that a queue holds, if fewer than usual.
    pub max_qp_wr: Option<u32>,
    /// Makes changes to ports raise no event.
    pub quiet: bool,
    /// Leaves sends in their queue, as a link without credits does. Their buffers and address
    /// handles are read only when this is cleared.
    pub sends_held: bool,
    /// The packets to drop. Each process counts its own matches.
    pub losses: Vec<Loss>,
    /// The number of the machine's first QP; later ones count up from it.
    pub first_qpn: u32,
}

impl Config {
    /// The device of that name.
    pub fn device(&self, name: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.name == name)
    }
}

/// An adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Its name, such as `mlx5_0`. One that begins with `hfi1` makes it an Omni-Path adapter.
    pub name: String,
    /// Its ports, from port 1.
    pub ports: Vec<Port>,
    /// The errno of opening it.
    pub open_error: Option<i32>,
}

impl Device {
    /// A device that can be opened.
    pub fn new(name: &str, ports: impl IntoIterator<Item = Port>) -> Self {
        Self {
            name: name.into(),
            ports: ports.into_iter().collect(),
            open_error: None,
        }
    }

    /// The port of that number.
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number).checked_sub(1)?)
    }

    /// Whether this is an Omni-Path adapter.
    pub fn is_omni_path(&self) -> bool {
        self.name.starts_with("hfi1")
    }

    /// The node GUID, which ibsim too places just below the first port's.
    pub fn guid(&self) -> u64 {
        self.ports
            .first()
            .map_or(0, |port| port.guid.wrapping_sub(1))
    }
}

/// The logical state of a port, numbered as in `ibv_port_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortState {
    /// No link.
    Down = 1,
    /// A link, not yet configured.
    Init = 2,
    /// Configured, not yet switched on.
    Armed = 3,
    /// In service.
    Active = 4,
}

/// What a port's cable leads to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wire {
    /// Nothing: what is sent vanishes.
    None,
    /// A node of a running ibsim.
    Ibsim {
        /// The simulator's `IBSIM_SOCKNAME`.
        socket: String,
        /// The node's name in the topology.
        node: String,
    },
    /// The test process, through [datagram](crate::datagram) sockets in this folder.
    Socket(PathBuf),
}

/// A port. A change raises the asynchronous events that an adapter would raise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Where its packets go.
    pub wire: Wire,
    /// The state that the fabric has given it.
    pub state: PortState,
    /// Makes it down, and drops its packets, whatever its state in the fabric.
    pub held_down: bool,
    /// Its GUID.
    pub guid: u64,
    /// The subnet prefix.
    pub prefix: u64,
    /// Its LID. Verbs report one above 16 bits as 0; sysfs has the full value.
    pub lid: u32,
    /// The subnet manager's LID, reported likewise.
    pub sm_lid: u32,
    /// The subnet manager's service level.
    pub sm_sl: u8,
    /// The P_Key table; 0 is a hole.
    pub pkeys: Vec<u16>,
    /// Whether the link layer is Ethernet.
    pub ethernet: bool,
    /// Whether every address needs a global route header.
    pub grh_required: bool,
}

impl Port {
    /// An active full member of the default partition, at LID 2 under a manager at LID 1.
    pub fn new(wire: Wire, guid: u64) -> Self {
        Self {
            wire,
            state: PortState::Active,
            held_down: false,
            guid,
            prefix: DEFAULT_PREFIX,
            lid: 2,
            sm_lid: 1,
            sm_sl: 0,
            pkeys: vec![0xffff],
            ethernet: false,
            grh_required: false,
        }
    }

    /// An active RoCE port.
    pub fn ethernet(guid: u64) -> Self {
        Self {
            lid: 0,
            sm_lid: 0,
            ethernet: true,
            grh_required: true,
            ..Self::new(Wire::None, guid)
        }
    }

    /// The state that programs see.
    pub fn visible_state(&self) -> PortState {
        if self.held_down {
            PortState::Down
        } else {
            self.state
        }
    }

    /// Its GID.
    pub fn gid(&self) -> u128 {
        u128::from(self.prefix) << 64 | u128::from(self.guid)
    }
}

/// The way a packet travels, as the program sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// From the program.
    Sent,
    /// To the program.
    Received,
}

/// A choice of packets to drop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// The way they travel.
    pub direction: Direction,
    /// The bytes that they hold, by offset in the MAD.
    pub fields: Vec<(usize, Vec<u8>)>,
    /// How many matches to let through first.
    pub skip: u64,
    /// How many to drop then.
    pub count: u64,
}

impl Loss {
    /// Everything that the program sends.
    pub fn sent() -> Self {
        Self {
            direction: Direction::Sent,
            fields: Vec::new(),
            skip: 0,
            count: u64::MAX,
        }
    }

    /// Everything sent to the program.
    pub fn received() -> Self {
        Self {
            direction: Direction::Received,
            ..Self::sent()
        }
    }

    /// Every Report of one trap.
    pub fn reports_of(trap: u16) -> Self {
        Self::received()
            .method(mad::method::REPORT)
            .field(mad::DATA + 4, trap.to_be_bytes())
    }

    /// Only MADs with this method.
    pub fn method(self, method: u8) -> Self {
        self.field(mad::METHOD, [method])
    }

    /// Only MADs with this attribute.
    pub fn attribute(self, attribute: u16) -> Self {
        self.field(mad::ATTRIBUTE, attribute.to_be_bytes())
    }

    /// Only MADs with these bytes at this offset.
    pub fn field(mut self, offset: usize, bytes: impl Into<Vec<u8>>) -> Self {
        self.fields.push((offset, bytes.into()));
        self
    }

    /// Only after letting this many through.
    pub fn after(self, skip: u64) -> Self {
        Self { skip, ..self }
    }

    /// Only this many.
    pub fn times(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Whether a packet is of the chosen kind.
    pub fn matches(&self, direction: Direction, mad: &[u8]) -> bool {
        let holds = |(at, bytes): &(usize, Vec<u8>)| mad.get(*at..at + bytes.len()) == Some(bytes);
        direction == self.direction && self.fields.iter().all(holds)
    }
}

/// Numbers of asynchronous events, as in `ibv_event_type`.
pub mod event {
    /// A completion queue has overflowed.
    pub const CQ_ERR: u32 = 0;
    /// A QP has gone to the error state.
    pub const QP_FATAL: u32 = 1;
    /// The device is unusable.
    pub const DEVICE_FATAL: u32 = 8;
    /// The port has become active.
    pub const PORT_ACTIVE: u32 = 9;
    /// The port is no longer active.
    pub const PORT_ERR: u32 = 10;
    /// The port has a new LID.
    pub const LID_CHANGE: u32 = 11;
    /// The P_Key table has changed.
    pub const PKEY_CHANGE: u32 = 12;
    /// The subnet manager has a new address.
    pub const SM_CHANGE: u32 = 13;
    /// The subnet manager asks clients to register again.
    pub const CLIENT_REREGISTER: u32 = 17;
    /// The port has a new GID.
    pub const GID_CHANGE: u32 = 18;
}

/// A request from a test to the stand-in in a running process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ControlRequest {
    /// Apply this configuration. Open devices that it lacks fail without an event.
    Configure(Config),
    /// Raise an event and change nothing. One about QPs or CQs is raised for each of them.
    Raise {
        /// The device's name.
        device: String,
        /// The port that a port event names.
        port: u8,
        /// Any number, known to libibverbs or not.
        event: u32,
    },
    /// Move the named device's QPs to the error state, with `QP_FATAL`.
    FailQps(String),
    /// Kill the named device's open contexts, with `DEVICE_FATAL`.
    FailDevice(String),
}
