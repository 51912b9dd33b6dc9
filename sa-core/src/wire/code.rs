//! Wire codes. Each type keeps values that it has no name for, so newer peers still decode.

use core::fmt;

macro_rules! codes {
    ($(#[$meta:meta])* $name:ident($int:ty) { $($constant:ident = $value:literal $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(pub $int);

        impl $name {
            $(#[doc = $text] pub const $constant: Self = Self($value);)+

            /// The usual name, if this value has one.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some($text),)+
                    _ => None,
                }
            }
        }

        /// The name, or else the number in hex.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, "{:#01$x}", self.0, 2 + 2 * size_of::<$int>()),
                }
            }
        }
    };
}

codes! {
    /// A MAD's method.
    Method(u8) {
        GET = 0x01 "Get",
        SET = 0x02 "Set",
        SEND = 0x03 "Send",
        TRAP = 0x05 "Trap",
        REPORT = 0x06 "Report",
        TRAP_REPRESS = 0x07 "TrapRepress",
        GET_TABLE = 0x12 "GetTable",
        GET_TRACE_TABLE = 0x13 "GetTraceTable",
        GET_MULTI = 0x14 "GetMulti",
        DELETE = 0x15 "Delete",
        GET_RESP = 0x81 "GetResp",
        REPORT_RESP = 0x86 "ReportResp",
        GET_TABLE_RESP = 0x92 "GetTableResp",
        GET_MULTI_RESP = 0x94 "GetMultiResp",
        DELETE_RESP = 0x95 "DeleteResp",
    }
}

impl Method {
    /// Whether this answers a request.
    pub const fn is_response(self) -> bool {
        self.0 & 0x80 != 0
    }

    /// The method that answers this one. A Set is answered by a GetResp.
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESP,
            _ => Self(self.0 | 0x80),
        }
    }
}

codes! {
    /// A MAD's AttributeID, which identifies its data.
    Attribute(u16) {
        CLASS_PORT_INFO = 0x0001 "ClassPortInfo",
        NOTICE = 0x0002 "Notice",
        INFORM_INFO = 0x0003 "InformInfo",
        NODE_RECORD = 0x0011 "NodeRecord",
        PORT_INFO_RECORD = 0x0012 "PortInfoRecord",
        SM_INFO_RECORD = 0x0018 "SMInfoRecord",
        LINK_RECORD = 0x0020 "LinkRecord",
        GUID_INFO_RECORD = 0x0030 "GUIDInfoRecord",
        PATH_RECORD = 0x0035 "PathRecord",
        MC_MEMBER_RECORD = 0x0038 "MCMemberRecord",
        INFORM_INFO_RECORD = 0x00f3 "InformInfoRecord",
    }
}

codes! {
    /// The status of a response.
    Status(u16) {
        OK = 0x0000 "success",
        BUSY = 0x0001 "busy",
        REDIRECT = 0x0002 "redirect",
        BAD_VERSION = 0x0004 "bad version",
        BAD_METHOD = 0x0008 "method not supported",
        UNSUPPORTED = 0x000c "method and attribute not supported",
        BAD_FIELD = 0x001c "bad field value",
        NO_RESOURCES = 0x0100 "no resources",
        INVALID_REQUEST = 0x0200 "invalid request",
        NO_RECORDS = 0x0300 "no records",
        TOO_MANY_RECORDS = 0x0400 "too many records",
        INVALID_GID = 0x0500 "invalid GID",
        INSUFFICIENT_COMPONENTS = 0x0600 "insufficient components",
        DENIED = 0x0700 "denied",
        PRIORITY_SUGGESTED = 0x0800 "priority suggested",
        // Reserved bits, which no SA sets. It stands for a request that the SA ignores.
        UNANSWERED = 0x00e0 "no answer",
    }
}

impl Status {
    /// Whether the request was not processed, and is worth sending again.
    ///
    /// That includes [`UNSUPPORTED`](Self::UNSUPPORTED): the kernel of the SM's host answers with
    /// it while no SM is running there (Linux's `mad.c`).
    pub const fn is_transient(self) -> bool {
        self.0 & Self::BUSY.0 != 0 || matches!(self, Self::UNSUPPORTED | Self::NO_RESOURCES)
    }

    /// Whether a Get found its subject: `None` if the status does not say.
    pub const fn found(self) -> Option<bool> {
        match self {
            Self::OK | Self::TOO_MANY_RECORDS => Some(true),
            // OpenSM releases differ on which of these an unknown GID gets
            // (`osm_sa_path_record.c`).
            Self::NO_RECORDS | Self::INVALID_GID => Some(false),
            _ => None,
        }
    }
}

codes! {
    /// What kind of device a port belongs to.
    NodeType(u8) {
        CA = 1 "ca",
        SWITCH = 2 "switch",
        ROUTER = 3 "router",
    }
}
