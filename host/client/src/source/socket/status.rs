//! The request `status`: a daemon's verdict on its fabric, without a copy of its roster.

use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::connection::Connection;
use super::{Refusal, Reply, Request, Trouble, batches};
use crate::{Error, Target};

/// The lists of a report that may be spread over several replies.
const LISTS: [&str; 2] = ["problems", "muted"];

/// A daemon's answer to [`status`].
#[derive(Debug)]
#[non_exhaustive]
pub struct StatusAnswer<R> {
    /// The object of `ibwatch status --json`.
    pub report: R,
    /// Whether the fabric is simulated.
    pub simulated: bool,
    /// Why the daemon cannot see its fabric, if it knows.
    pub trouble: Option<Trouble>,
}

/// Asks the daemon on `path` what is wrong with `targets`, or with the fabric if there are none.
/// With `whole_hosts`, a target that names one port of a host names all of them.
/// `R` is `ibwatch_insight::Report`, and `timeout` the longest wait for each line.
///
/// `None` means that the caller must read the daemon's stream and judge for itself: the daemon is
/// too old to know the request, the targets do not fit one request, or this user is over the rate limit.
pub fn status<R: DeserializeOwned>(
    path: &Path,
    targets: &[Target],
    whole_hosts: bool,
    timeout: Duration,
) -> Result<Option<StatusAnswer<R>>, Error> {
    let mut batches = batches(targets);
    let targets = batches.pop().unwrap_or_default();
    if !batches.is_empty() {
        return Ok(None);
    }
    let mut connection = Connection::open(path)?;
    connection.send(&Request::Status {
        targets,
        whole_hosts,
    });
    let (mut is_simulated, mut lists) = (false, [Vec::new(), Vec::new()]);
    loop {
        let (mut report, trouble, more) = match connection.reply(timeout) {
            Ok(Reply::Hello { simulated, .. }) => {
                is_simulated = simulated;
                continue;
            }
            Ok(Reply::Status {
                report: Value::Object(report),
                trouble,
                more,
            }) => (report, trouble, more),
            Ok(_) => return Err(connection.garbled()),
            Err(Error::Refused {
                code: Refusal::BadRequest | Refusal::Rate,
                ..
            }) => return Ok(None),
            Err(error) => return Err(error),
        };
        for (name, list) in LISTS.into_iter().zip(&mut lists) {
            if let Some(Value::Array(items)) = report.get_mut(name) {
                list.append(items);
            }
            if !more {
                report.insert(name.into(), Value::Array(std::mem::take(list)));
            }
        }
        if !more {
            let report = R::deserialize(&Value::Object(report));
            return Ok(Some(StatusAnswer {
                report: report.map_err(|_| connection.garbled())?,
                simulated: is_simulated,
                trouble,
            }));
        }
    }
}
