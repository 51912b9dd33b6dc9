//! A local port, and reading its state.

use std::fs;
use std::time::{Duration, Instant};

use rdma_sys::{ibv_port_attr, ibv_port_state};
use sa_core::id::{Lid, Pkey};
use sa_core::port::{LinkState, Partitions, PortState};
use sa_core::wire::Dialect;

use crate::error::{Error, ErrorKind};
use crate::link::VerbsLink;
use crate::raw::Context;

// rdma-sys does not bind these two.
const IBV_LINK_LAYER_ETHERNET: u8 = 2;
const IBV_QPF_GRH_REQUIRED: u8 = 1;

/// How long a P_Key table is trusted without an event. Each entry costs a read from sysfs,
/// which some drivers turn into a firmware command.
const PKEY_TABLE_TTL: Duration = Duration::from_secs(30);

/// A port's link layer. Omni-Path ports report InfiniBand; their dialect distinguishes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand or Omni-Path.
    InfiniBand,
    /// RoCE or iWARP.
    Ethernet,
}

impl LinkLayer {
    pub(crate) fn of(attr: &ibv_port_attr) -> Self {
        // Old drivers leave it unspecified, and are all InfiniBand.
        match attr.link_layer {
            IBV_LINK_LAYER_ETHERNET => Self::Ethernet,
            _ => Self::InfiniBand,
        }
    }
}

/// A port that a [`scan`](crate::scan) found, with its state at that time. It holds nothing open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Its device's name, such as `mlx5_0`.
    pub device: String,
    /// Its number, from 1.
    pub number: u8,
    /// Its link layer.
    pub link_layer: LinkLayer,
    /// Its dialect, state, addresses and partitions. `qpn` and `receives` are zero.
    pub state: PortState,
    pkey_table_len: u16,
    pkey_table_read_at: Option<Instant>,
}

impl Port {
    /// Makes a queue pair on this port, which need not be up.
    pub fn open(&self) -> Result<VerbsLink, Error> {
        VerbsLink::open(self.clone())
    }

    /// A port whose state has not been read yet.
    pub(crate) fn new(device: &str, number: u8, link_layer: LinkLayer, dialect: Dialect) -> Self {
        let mut state = PortState::default();
        state.dialect = dialect;
        Self {
            device: device.to_owned(),
            number,
            link_layer,
            state,
            pkey_table_len: 0,
            pkey_table_read_at: None,
        }
    }

    pub(crate) fn error(&self, kind: ErrorKind) -> Error {
        Error::new(Some(&self.device), Some(self.number), kind)
    }

    /// The P_Key index for the queue pair. A port outside the default partition sends nothing, so
    /// index 0 will do. `None` if the port has no P_Key table.
    pub(crate) fn pkey_index(&self) -> Option<u16> {
        let management = self.state.partitions.management();
        management
            .map(|partition| partition.index)
            .or((self.pkey_table_len > 0).then_some(0))
    }

    /// Makes the next [`refresh`](Self::refresh) read the whole P_Key table, unless that was done
    /// less than `age` ago.
    pub(crate) fn expire_pkey_table(&mut self, age: Duration) {
        self.pkey_table_read_at.take_if(|at| at.elapsed() >= age);
    }

    /// Reads the state again, and returns whether the port's link or addresses have changed.
    pub(crate) fn refresh(&mut self, context: &Context) -> Result<bool, ErrorKind> {
        let attr = context
            .query_port(self.number)
            .map_err(ErrorKind::during("query the port"))?;
        let gid = context
            .query_gid(self.number)
            .map_err(ErrorKind::during("read the port's GID"))?;
        let link = match attr.state {
            ibv_port_state::IBV_PORT_ACTIVE | ibv_port_state::IBV_PORT_ACTIVE_DEFER => {
                LinkState::Active
            }
            ibv_port_state::IBV_PORT_INIT | ibv_port_state::IBV_PORT_ARMED => {
                LinkState::Initializing
            }
            _ => LinkState::Down,
        };
        let lid = self.full_lid(context, attr.lid, "lid");
        let sm_lid = self.full_lid(context, attr.sm_lid, "sm_lid");

        let state = &mut self.state;
        let changed = (state.link, state.gid, state.lid, state.sm_lid) != (link, gid, lid, sm_lid);
        (state.link, state.gid, state.lid, state.sm_lid) = (link, gid, lid, sm_lid);
        state.sm_sl = attr.sm_sl;
        state.subnet_timeout = attr.subnet_timeout;
        state.grh_required = attr.flags & IBV_QPF_GRH_REQUIRED != 0;

        if changed
            || attr.pkey_tbl_len != self.pkey_table_len
            || !self.pkey_table_seems_current(context)?
        {
            let table: Result<Vec<_>, _> = (0..attr.pkey_tbl_len)
                .map(|index| self.pkey(context, index))
                .collect();
            self.state.partitions = Partitions::from_table(table?);
            (self.pkey_table_len, self.pkey_table_read_at) =
                (attr.pkey_tbl_len, Some(Instant::now()));
        }
        Ok(changed)
    }

    fn pkey_table_seems_current(&self, context: &Context) -> Result<bool, ErrorKind> {
        if self
            .pkey_table_read_at
            .is_none_or(|at| at.elapsed() >= PKEY_TABLE_TTL)
        {
            return Ok(false);
        }
        match self.state.partitions.management() {
            Some(default) => Ok(self.pkey(context, default.index)? == default.pkey),
            None => Ok(true),
        }
    }

    fn pkey(&self, context: &Context, index: u16) -> Result<Pkey, ErrorKind> {
        context
            .query_pkey(self.number, index)
            .map_err(ErrorKind::during("read the P_Key table"))
    }

    /// Verbs report an extended Omni-Path LID as zero, but sysfs has all of it.
    fn full_lid(&self, context: &Context, reported: u16, file: &str) -> Lid {
        if reported != 0 || self.state.dialect != Dialect::OmniPath {
            return reported.into();
        }
        let text = fs::read_to_string(context.sysfs.join(format!("ports/{}/{file}", self.number)));
        text.ok()
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or_default()
    }
}
