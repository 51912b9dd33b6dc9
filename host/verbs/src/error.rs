//! Errors, each with a hint for the operator.

use std::{fmt, io};

use rustix::io::Errno;
use sa_core::event::LocalChange;

/// Why a device or port cannot be used. The message names the object and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    device: Option<String>,
    port: Option<u8>,
    kind: ErrorKind,
}

/// The cause of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The kernel has no RDMA support loaded.
    #[error("no RDMA device: the kernel has no RDMA support loaded")]
    NoRdma,
    /// The kernel supports RDMA, but libibverbs finds no device.
    #[error("no RDMA device was found")]
    NoDevice,
    /// No device has the name that was asked for.
    #[error("no such RDMA device (found: {})", present.join(", "))]
    NoSuchDevice {
        /// The devices that exist.
        present: Vec<String>,
    },
    /// The port number that was asked for is not among the device's.
    #[error("no such port (the highest is {highest})")]
    NoSuchPort {
        /// The device's highest port number.
        highest: u8,
    },
    /// This port's link layer is Ethernet.
    #[error("its link layer is Ethernet, which has no Subnet Administrator")]
    Ethernet,
    /// There are several ports, and the link layer of each is Ethernet.
    #[error("every RDMA port has an Ethernet link layer, which has no Subnet Administrator")]
    EthernetOnly,
    /// The device is listed, but cannot be opened.
    #[error("cannot open the device: {}", os_error(*errno))]
    CannotOpen {
        /// The error number.
        errno: i32,
    },
    /// The process lacks `CAP_NET_RAW`.
    #[error("using the management Q_Key needs CAP_NET_RAW")]
    NoCapNetRaw,
    /// Not even the smallest set of buffers can be locked.
    #[error("the memlock limit is too low to register any buffers")]
    Memlock,
    /// The device has reported a fatal error, or has stopped answering.
    #[error("the device has failed")]
    DeviceFatal,
    /// The device is gone.
    #[error("the device was removed")]
    DeviceRemoved,
    /// A completion queue has failed. Unlike a queue pair, it cannot be reset.
    #[error("a completion queue has failed")]
    CompletionQueue,
    /// Some other call into libibverbs failed.
    #[error("cannot {action}: {}", os_error(*errno))]
    Verbs {
        /// What the call was for.
        action: &'static str,
        /// The error number.
        errno: i32,
    },
}

fn os_error(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

fn is_permission_denied(errno: i32) -> bool {
    os_error(errno).kind() == io::ErrorKind::PermissionDenied
}

pub(crate) const MEMLOCK_HINT: &str = "raise the limit with `ulimit -l unlimited`, \
    `LimitMEMLOCK=infinity` in a systemd unit, or `--ulimit memlock=-1` for a container";

impl Error {
    pub(crate) fn new(device: Option<&str>, port: Option<u8>, kind: ErrorKind) -> Self {
        let device = device.map(str::to_owned);
        Self { device, port, kind }
    }

    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }

    /// The device concerned, if it is one device.
    pub fn device(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// The port concerned, if it is one port.
    pub fn port(&self) -> Option<u8> {
        self.port
    }

    /// The remedy, as a sentence for an operator.
    pub fn hint(&self) -> &'static str {
        match self.kind {
            ErrorKind::NoRdma => {
                "on a host with an InfiniBand or Omni-Path adapter, load its driver and \
                 `modprobe ib_uverbs`"
            }
            ErrorKind::NoDevice => {
                "check that `ibv_devices` lists the adapter: it needs its kernel driver, its \
                 libibverbs provider (ibverbs-providers) and, in a container, /dev/infiniband"
            }
            ErrorKind::NoSuchDevice { .. } => "name one of the devices found, or none to use any",
            ErrorKind::NoSuchPort { .. } => "ports are numbered from 1; `ibstat` lists them",
            ErrorKind::Ethernet | ErrorKind::EthernetOnly => {
                "use an InfiniBand or Omni-Path port; an adapter that can do both is switched \
                 with `mlxconfig` (LINK_TYPE_P1=IB)"
            }
            ErrorKind::CannotOpen { errno } if is_permission_denied(errno) => {
                "give this user, container or unit read and write access to /dev/infiniband/uverbs*"
            }
            ErrorKind::CannotOpen { .. } => {
                "check that its node in /dev/infiniband exists, and look for the driver's \
                 messages in `dmesg`"
            }
            ErrorKind::NoCapNetRaw => {
                "run as root, or grant the capability: `setcap cap_net_raw+ep` on the executable, \
                 or `AmbientCapabilities=CAP_NET_RAW` in a systemd unit. It must be held on the \
                 host, so root in a rootless container is not enough. On a kernel that has the \
                 switch, `rdma system set privileged-qkey on` lifts the need for every user"
            }
            ErrorKind::Memlock => MEMLOCK_HINT,
            ErrorKind::DeviceRemoved => "it can be used again once its driver has brought it back",
            ErrorKind::DeviceFatal | ErrorKind::CompletionQueue | ErrorKind::Verbs { .. } => {
                "look for the driver's messages in `dmesg`; the device may recover by itself"
            }
        }
    }

    /// Whether trying again later may succeed although nobody has acted on the [hint](Self::hint).
    ///
    /// An absent device counts as a permanent error. A caller that has seen the device before may
    /// still choose to wait for it.
    pub fn waiting_can_help(&self) -> bool {
        match self.kind {
            ErrorKind::DeviceFatal | ErrorKind::DeviceRemoved | ErrorKind::CompletionQueue => true,
            ErrorKind::CannotOpen { errno } | ErrorKind::Verbs { errno, .. } => {
                !is_permission_denied(errno) && os_error(errno).kind() != io::ErrorKind::Unsupported
            }
            ErrorKind::NoRdma
            | ErrorKind::NoDevice
            | ErrorKind::NoSuchDevice { .. }
            | ErrorKind::NoSuchPort { .. }
            | ErrorKind::Ethernet
            | ErrorKind::EthernetOnly
            | ErrorKind::NoCapNetRaw
            | ErrorKind::Memlock => false,
        }
    }

    /// The change to report for the local port when an open link ends with this error.
    pub fn local_change(&self) -> LocalChange {
        match self.kind {
            ErrorKind::DeviceRemoved => LocalChange::Removed,
            _ => LocalChange::Fatal,
        }
    }
}

impl ErrorKind {
    /// For `map_err`: the failure of the call that was meant to `action`.
    pub(crate) fn during(action: &'static str) -> impl Fn(Errno) -> Self {
        move |errno| Self::Verbs {
            action,
            errno: errno.raw_os_error(),
        }
    }

    pub(crate) fn errno(&self) -> Option<Errno> {
        match *self {
            Self::CannotOpen { errno } | Self::Verbs { errno, .. } => {
                Some(Errno::from_raw_os_error(errno))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.device().map(str::escape_debug), self.port) {
            (Some(device), Some(port)) => write!(f, "{device} port {port}: ")?,
            (Some(device), None) => write!(f, "{device}: ")?,
            (None, Some(port)) => write!(f, "port {port}: ")?,
            (None, None) => {}
        }
        self.kind.fmt(f)
    }
}

impl std::error::Error for Error {}
