//! GIDs, and their text.

use std::ffi::{c_char, c_int};

use ibwatch_client::{Gid, Guid, Text};

use crate::arguments::{output, required};
use crate::error::{Failure, guard};

/// The buffer size that the text of any GID needs, with its NUL.
pub const IBWATCH_GID_TEXT_SIZE: usize = 46;

/// A port's GID or a group's MGID, in network order: the bytes of a `union ibv_gid`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ibwatch_gid {
    /// The subnet prefix, then the GUID.
    pub raw: [u8; 16],
}

impl From<ibwatch_gid> for Gid {
    fn from(gid: ibwatch_gid) -> Self {
        Self(gid.raw)
    }
}

/// Reads a GID, an MGID, or a GUID, which is given the prefix fe80::.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_gid_parse(text: *const c_char, gid: *mut ibwatch_gid) -> c_int {
    guard(|| {
        // SAFETY: the header asks for a C string and room for a GID.
        let (text, gid) = unsafe { (crate::arguments::text(text), output("gid", gid)?) };
        let text = text.ok_or_else(|| Failure::null("text"))?;
        let as_guid = text
            .parse()
            .map(|guid: Guid| Gid::new(Gid::DEFAULT_PREFIX, guid));
        let Gid(raw) = as_guid.or_else(|_| text.parse()).map_err(|cause| {
            Failure::invalid(format_args!("'{}': {cause}", Text::from(text.as_str())))
        })?;
        gid.write(ibwatch_gid { raw });
        Ok(0)
    })
}

/// Writes a GID as compressed text. Gives -ENOSPC if `size` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_gid_format(
    gid: *const ibwatch_gid,
    text: *mut c_char,
    size: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the header asks for a GID.
        let written = format!("{}\0", Gid::from(*unsafe { required("gid", gid) }?));
        if text.is_null() {
            return Err(Failure::null("text"));
        }
        if written.len() > size {
            let message = format_args!("the text needs {} bytes, not {size}", written.len());
            return Err(Failure::new(libc::ENOSPC, message));
        }
        // SAFETY: the caller has `size` bytes there, and `written` is ours.
        unsafe { text.copy_from_nonoverlapping(written.as_ptr().cast(), written.len()) };
        Ok(0)
    })
}
