//! The processes and readers of a run, and how they are connected.
//!
//! ```text
//! gpu001 ─┬─ Direct ──────────────────────── reader
//!         └─ WatcherA ─┬─ socket ─────────── reader
//!                      ├─ socket ─ Chained ─ reader
//!                      └─┐
//! gpu002 ─┬─ WatcherB ───┴─ NATS ─────────── reader
//!         └─ Agent ──────── DPU stream ───── reader
//! ```

/// A program that passes events on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Process {
    /// The direct reader's own connection to the SA. It starts with that reader, and never fails.
    Direct,
    /// A daemon on gpu001's ports, which also publishes to NATS.
    WatcherA,
    /// A daemon on gpu002's first port, which only publishes to NATS.
    WatcherB,
    /// The DPU agent, on gpu002's first port.
    Agent,
    /// A daemon that reads the socket of `WatcherA`.
    Chained,
    NatsServer,
}

/// The way from the SA to a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Path {
    Direct,
    Socket,
    Chain,
    Dpu,
    Nats,
}

impl Path {
    pub(crate) const ALL: [Self; 5] = [
        Self::Direct,
        Self::Socket,
        Self::Chain,
        Self::Dpu,
        Self::Nats,
    ];

    /// The processes on this path that talk to the SA.
    pub(crate) fn sources(self) -> &'static [Process] {
        match self {
            Self::Direct => &[Process::Direct],
            Self::Socket | Self::Chain => &[Process::WatcherA],
            Self::Dpu => &[Process::Agent],
            Self::Nats => &[Process::WatcherA, Process::WatcherB],
        }
    }

    /// Whether a daemon finds the incidents. Otherwise the reader does, as `ibwatch watch` does.
    pub(crate) fn relays_incidents(self) -> bool {
        !matches!(self, Self::Direct | Self::Dpu)
    }

    pub(crate) fn has_process(self, process: Process) -> bool {
        match process {
            Process::Chained => self == Self::Chain,
            Process::NatsServer => self == Self::Nats,
            _ => self.sources().contains(&process),
        }
    }

    pub(crate) fn has_wire(self, wire: Wire) -> bool {
        match wire {
            Wire::Reader(path) => path == self,
            Wire::Chained => self == Self::Chain,
            Wire::Publisher(_) => self == Self::Nats,
        }
    }
}

/// A connection between two programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wire {
    /// The last one of a path.
    Reader(Path),
    /// From `WatcherA` to `Chained`.
    Chained,
    /// From a watcher to the NATS server.
    Publisher(Process),
}
