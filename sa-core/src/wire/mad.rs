//! Whole datagrams, read and written.

use zerocopy::IntoBytes;

use super::{Dialect, Error, Header, SA_CLASS, Status, view};

const HEADER_LEN: usize = size_of::<Header>();

/// An SA datagram whose class, versions and size have been checked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mad<'a> {
    /// The dialect, determined from the versions in the header.
    pub dialect: Dialect,
    /// The first 56 bytes.
    pub header: &'a Header,
    /// All that follows: the attribute, and perhaps padding that is not zero.
    pub data: &'a [u8],
}

impl<'a> Mad<'a> {
    /// Checks `bytes`, which must end where the datagram ended.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header: &Header = view("an SA header", bytes)?;
        if header.class != SA_CLASS {
            return Err(Error::Class(header.class));
        }
        let (base, class) = (header.base_version, header.class_version);
        let dialect = [Dialect::InfiniBand, Dialect::OmniPath]
            .into_iter()
            .find(|dialect| dialect.versions() == (base, class))
            .ok_or(Error::Version { base, class })?;
        if bytes.len() > dialect.max_len() {
            return Err(Error::Long {
                max: dialect.max_len(),
                have: bytes.len(),
            });
        }
        Ok(Self {
            dialect,
            header,
            data: &bytes[HEADER_LEN..],
        })
    }
}

/// `bytes`, in `room` with a whole SA header if it is a refusal that has only the common header.
///
/// On Omni-Path that is how the kernel says that no SA runs on its port (Linux's `mad.c`).
pub(crate) fn pad_refusal<'a>(bytes: &'a [u8], room: &'a mut [u8; HEADER_LEN]) -> &'a [u8] {
    const COMMON_HEADER_LEN: usize = 24;
    if bytes.len() != COMMON_HEADER_LEN {
        return bytes;
    }
    room[..COMMON_HEADER_LEN].copy_from_slice(bytes);
    match view::<Header>("an SA header", room) {
        Ok(header) if header.status() == Status::UNSUPPORTED => room,
        _ => bytes,
    }
}

/// Room for one MAD of either dialect.
#[derive(Clone)]
pub struct MadBuf {
    bytes: [u8; Self::CAPACITY],
    len: usize,
}

impl MadBuf {
    /// The longest MAD that fits.
    pub const CAPACITY: usize = Dialect::OmniPath.max_len();

    /// An empty buffer.
    pub const fn new() -> Self {
        Self {
            bytes: [0; Self::CAPACITY],
            len: 0,
        }
    }

    /// Replaces the contents with a received datagram, cut to [`CAPACITY`](Self::CAPACITY).
    pub fn set(&mut self, datagram: &[u8]) {
        self.len = datagram.len().min(Self::CAPACITY);
        self.bytes[..self.len].copy_from_slice(&datagram[..self.len]);
    }

    /// Replaces the contents with a MAD, padded as the dialect of `header` requires:
    /// to 256 bytes on InfiniBand, and to a multiple of 8 on Omni-Path.
    ///
    /// Data beyond the dialect's longest MAD is left out.
    pub fn compose(&mut self, header: &Header, data: &[u8]) {
        self.len = if header.base_version == Dialect::OmniPath.versions().0 {
            (HEADER_LEN + data.len())
                .next_multiple_of(8)
                .min(Self::CAPACITY)
        } else {
            Dialect::InfiniBand.max_len()
        };
        let (head, body) = self.bytes[..self.len].split_at_mut(HEADER_LEN);
        let (used, padding) = body.split_at_mut(data.len().min(body.len()));
        head.copy_from_slice(header.as_bytes());
        used.copy_from_slice(&data[..used.len()]);
        padding.fill(0);
    }
}

impl Default for MadBuf {
    fn default() -> Self {
        Self::new()
    }
}

impl core::ops::Deref for MadBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl core::ops::DerefMut for MadBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

/// Shows no contents, which may include a key.
impl core::fmt::Debug for MadBuf {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("MadBuf")
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
