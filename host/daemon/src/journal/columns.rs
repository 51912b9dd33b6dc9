//! How times and groups are stored in integer columns.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ibwatch_client::{Gid, Guid};

pub(crate) fn to_micros(time: SystemTime) -> i64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn from_micros(micros: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0))
}

/// The key of a group in the table of subjects. The low half of an MGID may well equal a port's
/// GUID, so it is inverted.
pub(crate) fn subject_of(mgid: Gid) -> Guid {
    Guid(!mgid.guid().0)
}

pub(super) fn day_of(time: SystemTime) -> i64 {
    to_micros(time) / (24 * 3600 * 1_000_000)
}
