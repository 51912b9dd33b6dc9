//! An unreliable datagram, and its form on the socket wire.

use std::path::{Path, PathBuf};

use crate::mad::{GSI_QKEY, array, be16, be32};

/// The longest MAD: that of Omni-Path.
pub const MAX_MAD: usize = 2048;
/// The longest encoded [`Datagram`].
pub const MAX_ENCODED: usize = HEADER + MAX_MAD;
const HEADER: usize = 56;

/// The addresses in a global route header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grh {
    /// The sender's GID.
    pub sgid: u128,
    /// The receiver's GID.
    pub dgid: u128,
}

/// One packet between two queue pairs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The sender's LID. A work completion shows only its low 16 bits.
    pub slid: u32,
    /// The receiver's LID. An address handle can give only 16 bits.
    pub dlid: u32,
    /// The sender's QP number.
    pub sqp: u32,
    /// The receiver's QP number.
    pub dqp: u32,
    /// The Q_Key that the receiver must hold.
    pub qkey: u32,
    /// The sender's P_Key.
    pub pkey: u16,
    /// The service level.
    pub sl: u8,
    /// The global route header, if there is one.
    pub grh: Option<Grh>,
    /// The payload: at most [`MAX_MAD`] bytes.
    pub mad: Vec<u8>,
}

impl Datagram {
    /// The packet in which a manager would send `mad` back to the sender of this one.
    pub fn reply(&self, mad: impl Into<Vec<u8>>) -> Self {
        Self {
            slid: self.dlid,
            dlid: self.slid,
            sqp: self.dqp,
            dqp: self.sqp,
            qkey: GSI_QKEY,
            pkey: self.pkey | 0x8000,
            sl: self.sl,
            grh: self.grh.map(|grh| Grh {
                sgid: grh.dgid,
                dgid: grh.sgid,
            }),
            mad: mad.into(),
        }
    }

    /// The bytes that stand for this packet on the socket wire.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER + self.mad.len());
        for word in [self.slid, self.dlid, self.sqp, self.dqp, self.qkey] {
            bytes.extend(word.to_be_bytes());
        }
        bytes.extend(self.pkey.to_be_bytes());
        bytes.extend([self.sl, self.grh.is_some().into()]);
        for gid in self.grh.map_or([0, 0], |grh| [grh.sgid, grh.dgid]) {
            bytes.extend(gid.to_be_bytes());
        }
        bytes.extend(&self.mad);
        bytes
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (header, mad) = bytes.split_at_checked(HEADER)?;
        let gid = |at| u128::from_be_bytes(array(header, at));
        Some(Self {
            slid: be32(header, 0),
            dlid: be32(header, 4),
            sqp: be32(header, 8),
            dqp: be32(header, 12),
            qkey: be32(header, 16),
            pkey: be16(header, 20),
            sl: header[22],
            grh: (header[23] != 0).then(|| Grh {
                sgid: gid(24),
                dgid: gid(40),
            }),
            mad: mad.to_vec(),
        })
    }
}

/// Where the test listens, in the folder of a socket wire.
pub fn fabric_socket(folder: &Path) -> PathBuf {
    folder.join("fabric")
}

/// Where a QP listens, in the folder of a socket wire.
pub fn qp_socket(folder: &Path, qpn: u32) -> PathBuf {
    folder.join(format!("qp-{qpn}"))
}
