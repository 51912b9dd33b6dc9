//! A device's asynchronous events, as libibverbs reports them.

use std::os::fd::{AsFd, BorrowedFd};

use sa_core::event::LocalChange;

use crate::error::{Error, ErrorKind};
use crate::raw::Context;
use crate::scan;

/// The values of `ibv_event_type` that matter here.
pub(crate) mod number {
    pub(crate) const CQ_ERR: u32 = 0;
    pub(crate) const QP_FATAL: u32 = 1;
    pub(crate) const QP_ACCESS_ERR: u32 = 3;
    pub(crate) const DEVICE_FATAL: u32 = 8;
    pub(crate) const PORT_ACTIVE: u32 = 9;
    pub(crate) const PORT_ERR: u32 = 10;
    pub(crate) const LID_CHANGE: u32 = 11;
    pub(crate) const PKEY_CHANGE: u32 = 12;
    pub(crate) const SM_CHANGE: u32 = 13;
    pub(crate) const QP_LAST_WQE_REACHED: u32 = 16;
    pub(crate) const CLIENT_REREGISTER: u32 = 17;
    pub(crate) const GID_CHANGE: u32 = 18;

    /// The events whose element is a queue pair.
    pub(crate) const OF_QP: [u32; 8] = [1, 2, 3, 4, 5, 6, 7, QP_LAST_WQE_REACHED];
    /// The events whose element is a port number.
    pub(crate) const OF_PORT: [u32; 7] = [
        PORT_ACTIVE,
        PORT_ERR,
        LID_CHANGE,
        PKEY_CHANGE,
        SM_CHANGE,
        CLIENT_REREGISTER,
        GID_CHANGE,
    ];
}

const NAMES: [&str; 21] = [
    "IBV_EVENT_CQ_ERR",
    "IBV_EVENT_QP_FATAL",
    "IBV_EVENT_QP_REQ_ERR",
    "IBV_EVENT_QP_ACCESS_ERR",
    "IBV_EVENT_COMM_EST",
    "IBV_EVENT_SQ_DRAINED",
    "IBV_EVENT_PATH_MIG",
    "IBV_EVENT_PATH_MIG_ERR",
    "IBV_EVENT_DEVICE_FATAL",
    "IBV_EVENT_PORT_ACTIVE",
    "IBV_EVENT_PORT_ERR",
    "IBV_EVENT_LID_CHANGE",
    "IBV_EVENT_PKEY_CHANGE",
    "IBV_EVENT_SM_CHANGE",
    "IBV_EVENT_SRQ_ERR",
    "IBV_EVENT_SRQ_LIMIT_REACHED",
    "IBV_EVENT_QP_LAST_WQE_REACHED",
    "IBV_EVENT_CLIENT_REREGISTER",
    "IBV_EVENT_GID_CHANGE",
    "IBV_EVENT_WQ_FATAL",
    "IBV_EVENT_DEVICE_SPEED_CHANGE",
];

/// One asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    /// Its value in `ibv_event_type`, known to us or not.
    pub number: u32,
    /// What it is about.
    pub element: Element,
}

/// What an [`AsyncEvent`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// The port with this number.
    Port(u8),
    /// A queue pair.
    Qp {
        /// Its number.
        qpn: u32,
    },
    /// A completion queue.
    Cq {
        /// Its size: `cqe` in libibverbs.
        entries: u32,
    },
    /// The whole device, or something else.
    Other,
}

impl AsyncEvent {
    /// Its name in libibverbs, such as `IBV_EVENT_PORT_ACTIVE`, unless it is newer than this crate.
    pub fn name(&self) -> Option<&'static str> {
        NAMES.get(self.number as usize).copied()
    }

    /// The change that this event reports for `port`, if any.
    pub(crate) fn change_of(&self, port: u8) -> Option<LocalChange> {
        let change = match self.number {
            number::PORT_ACTIVE => LocalChange::Active,
            number::PORT_ERR => LocalChange::Down,
            number::LID_CHANGE => LocalChange::Lid,
            number::PKEY_CHANGE => LocalChange::Pkey,
            number::SM_CHANGE => LocalChange::Sm,
            number::CLIENT_REREGISTER => LocalChange::Reregister,
            number::GID_CHANGE => LocalChange::Gid,
            _ => return None,
        };
        (self.element == Element::Port(port)).then_some(change)
    }
}

/// The events of every port of one device, whatever its link layer. It needs no privilege.
///
/// Its descriptor is readable when there is an event. The kernel sends the events of a queue pair
/// or completion queue only to the context that created it, and this one creates none.
#[derive(Debug)]
pub struct AsyncEvents {
    context: Context,
    device: String,
}

impl AsyncEvents {
    /// Opens the named device, or else the first.
    pub fn open(device: Option<&str>) -> Result<Self, Error> {
        let (device, context) = scan::open_device(device)?;
        Ok(Self { context, device })
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Takes the next event, or `None` when the caller may sleep.
    ///
    /// Call it every second or two even if the descriptor is not readable: a device's removal may
    /// raise no event, and may block until this is dropped. After an `Err` there are no more
    /// events.
    pub fn next_event(&mut self) -> Result<Option<AsyncEvent>, Error> {
        let kind = match self.context.next_event() {
            Ok(None) if self.context.is_being_removed() => ErrorKind::DeviceRemoved,
            Ok(event) => return Ok(event),
            Err(errno) => scan::diagnose(&self.device, ErrorKind::during("read events")(errno)),
        };
        Err(Error::new(Some(&self.device), None, kind))
    }
}

impl AsFd for AsyncEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.context.as_fd()
    }
}
