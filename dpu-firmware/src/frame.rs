//! Frames: the units of a stream. A decoder resynchronises after any damage.
//!
//! A frame is a header, a body and a CRC-32C of both. It is byte-stuffed (COBS) and stands
//! between two zeros. Since it then holds no zero itself, a decoder that is out of step waits
//! for the next zero, and no text from the fabric can be mistaken for a frame.
//!
//! A body travels without its trailing zeros, and is read as if they were there. So a later
//! release can append fields: old readers ignore them, and new ones read zero from old senders.

use crc::{CRC_32_ISCSI, Crc};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The version of the stream. New kinds of frame and longer bodies do not change it.
pub const VERSION: u8 = 1;
/// The longest body.
pub const MAX_BODY: usize = 512;

const MAX_PLAIN: usize = size_of::<Header>() + MAX_BODY + size_of::<U32>();
const MAX_STUFFED: usize = cobs::max_encoding_length(MAX_PLAIN);
static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// A frame as it travels, with the zero at each end.
pub type Encoded = heapless::Vec<u8, { MAX_STUFFED + 2 }>;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    version: u8,
    kind: u8,
    sequence: U16,
}

/// A frame whose checksum and version are right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// What the body is.
    pub kind: u8,
    /// Counts a session's frames, so that the loss of a whole frame is detected.
    pub sequence: u16,
    /// The body, without its trailing zeros.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// The body as a `T`: cut to that size, or filled up with zeros.
    pub fn read<T: FromBytes + IntoBytes>(&self) -> T {
        read_padded(self.body)
    }
}

pub(crate) fn read_padded<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    value
}

/// Makes a frame. A body longer than [`MAX_BODY`] does not compile.
pub fn encode<T: IntoBytes + Immutable>(kind: u8, sequence: u16, body: &T) -> Encoded {
    const { assert!(size_of::<T>() <= MAX_BODY) };
    encode_bytes(kind, sequence, body.as_bytes())
}

fn encode_bytes(kind: u8, sequence: u16, body: &[u8]) -> Encoded {
    let header = Header {
        version: VERSION,
        kind,
        sequence: sequence.into(),
    };
    let used = body.iter().rposition(|&byte| byte != 0);
    let body = &body[..used.map_or(0, |last| last + 1)];
    let end = size_of::<Header>() + body.len();

    let mut plain = [0; MAX_PLAIN];
    plain[..size_of::<Header>()].copy_from_slice(header.as_bytes());
    plain[size_of::<Header>()..end].copy_from_slice(body);
    let checksum = U32::new(CRC.checksum(&plain[..end]));
    plain[end..][..size_of::<U32>()].copy_from_slice(checksum.as_bytes());

    let mut encoded = Encoded::from([0; MAX_STUFFED + 2]);
    let len = cobs::encode_including_sentinels(&plain[..end + size_of::<U32>()], &mut encoded);
    encoded.truncate(len);
    encoded
}

/// Why the bytes between two zeros are rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// They are too many or too few, or fail their checksum.
    #[error("a frame is damaged")]
    Damaged,
    /// They are a frame of another version.
    #[error("the stream has version {0}, and this program reads version {VERSION}")]
    Version(u8),
    /// They are a question, from a reader that keeps asking without reading the answers.
    #[error("the reader sends questions faster than it reads their answers")]
    TooManyQuestions,
}

/// Finds the frames in a run of bytes, which may begin anywhere. No input makes it panic.
#[derive(Debug, Default)]
pub struct Decoder {
    stuffed: heapless::Vec<u8, MAX_STUFFED>,
    state: State,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Collecting,
    /// The buffer holds the frame that was returned last.
    Finished,
    /// Discarding a frame that is too long, up to the next zero.
    Skipping,
}

impl Decoder {
    /// Takes one byte, and returns the frame that it ends, if any. An error affects no later frame.
    pub fn push(&mut self, byte: u8) -> Option<Result<Frame<'_>, Error>> {
        match (&self.state, byte) {
            (State::Skipping, 1..) => return None,
            (State::Skipping | State::Finished, _) => *self = Self::default(),
            (State::Collecting, _) => {}
        }
        if byte != 0 {
            self.stuffed.push(byte).err()?;
            self.state = State::Skipping;
            return Some(Err(Error::Damaged));
        }
        if self.stuffed.is_empty() {
            return None;
        }
        self.state = State::Finished;
        Some(decode(&mut self.stuffed))
    }
}

fn decode(stuffed: &mut [u8]) -> Result<Frame<'_>, Error> {
    let len = cobs::decode_in_place(stuffed).or(Err(Error::Damaged))?;
    let (plain, checksum) = U32::read_from_suffix(&stuffed[..len]).or(Err(Error::Damaged))?;
    let (header, body) = Header::ref_from_prefix(plain).or(Err(Error::Damaged))?;
    if checksum.get() != CRC.checksum(plain) || body.len() > MAX_BODY {
        return Err(Error::Damaged);
    }
    if header.version != VERSION {
        return Err(Error::Version(header.version));
    }
    Ok(Frame {
        kind: header.kind,
        sequence: header.sequence.get(),
        body,
    })
}
