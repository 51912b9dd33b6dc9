//! Finds a subnet's stream, judges its servers, and finds the reader's place in it.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::stream::{DiscardPolicy, Info, PeerInfo};
use futures_util::TryStreamExt;

use crate::connection::Connection;
use crate::message::USUAL_SIZE;
use crate::{Error, Subnet};

/// A replica answers its leader each second, so one that has not for this long is taken for lost.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(2);
/// By then the watchers that used a lost server have moved to another.
const WATCHERS_MOVED_AFTER: Duration = Duration::from_secs(10);

/// The stream of `wanted`, or of the only subnet that there is.
pub(super) async fn find(
    connection: &Connection,
    wanted: Option<&Subnet>,
) -> Result<(Subnet, Info), Error> {
    // This needs only the stream's leader, while the list needs the cluster's.
    if let Some(wanted) = wanted
        && let Ok(info) = describe(connection, wanted).await
    {
        return Ok((wanted.clone(), info));
    }
    let names = connection.jetstream.stream_names().try_collect::<Vec<_>>();
    let names = connection.request("list its streams", names).await?;
    let subnets = names.iter().filter_map(|name| Subnet::of_stream(name));
    let mut known: Vec<_> = subnets.collect();
    known.sort();
    let subnet = match (wanted, &known[..]) {
        (Some(wanted), _) if known.contains(wanted) => wanted,
        (None, [only]) => only,
        (None, [_, _, ..]) => return Err(Error::SeveralSubnets(known)),
        _ => {
            let wanted = wanted.cloned();
            return Err(Error::NoSubnet { wanted, known });
        }
    };
    Ok((subnet.clone(), describe(connection, subnet).await?))
}

/// The stream, as its leader describes it.
pub(super) async fn describe(connection: &Connection, subnet: &Subnet) -> Result<Info, Error> {
    const DOING: &str = "describe the stream";
    let stream = connection.jetstream.get_stream(subnet.stream());
    let stream = connection.request(DOING, stream).await?;
    let info = stream.cached_info();
    let leader = info.cluster.as_ref().and_then(|one| one.leader.as_ref());
    if info.config.num_replicas > 1 && leader.is_none_or(String::is_empty) {
        return Err(Error::jetstream(DOING)("its servers have no leader"));
    }
    Ok(info.clone())
}

/// Whether a watcher that is alive would have been able to store a message.
pub(super) fn can_store(info: &Info) -> bool {
    let replicas = info.cluster.as_ref().map_or(&[][..], |one| &one.replicas);
    has_stable_majority(replicas) && !info.config.sealed && !is_full(info)
}

/// Whether the stream has reached a limit, and refuses new messages rather than delete old ones.
fn is_full(Info { config, state, .. }: &Info) -> bool {
    let exceeds = |amount, limit| u64::try_from(limit).is_ok_and(|limit| amount > limit);
    config.discard == DiscardPolicy::New
        && (exceeds(state.messages + 1, config.max_messages)
            || exceeds(state.bytes + USUAL_SIZE as u64, config.max_bytes))
}

/// `replicas` are those besides the leader, which goes on answering for a while without them.
fn has_stable_majority(replicas: &[PeerInfo]) -> bool {
    // A replica that the leader has never heard from has a time of zero.
    let answers = |one: &&PeerInfo| !one.active.is_zero() && one.active < REPLICA_TIMEOUT;
    let is_just_lost =
        |one: &PeerInfo| (REPLICA_TIMEOUT..WATCHERS_MOVED_AFTER).contains(&one.active);
    2 * replicas.iter().filter(answers).count() >= replicas.len()
        && !replicas.iter().any(is_just_lost)
}

/// How far a stream has been read.
#[derive(Clone, Copy)]
pub(super) struct Bookmark {
    /// When the stream was made. One that is made anew counts from 1 again.
    created: SystemTime,
    /// The last message that has been read, and when it was stored.
    pub(super) place: u64,
    pub(super) time: SystemTime,
}

impl Bookmark {
    pub(super) fn at_end(info: &Info) -> Self {
        Self {
            created: info.created.into(),
            place: info.state.last_sequence,
            time: info.state.last_timestamp.into(),
        }
    }

    /// The same place in the stream as it is now, or its start if it has been made anew.
    pub(super) fn resumed(self, info: &Info) -> Self {
        let (created, state) = (info.created.into(), &info.state);
        // Replicas can disagree on `created`, but not on the time of a message.
        let is_older = state.messages > 0 && SystemTime::from(state.first_timestamp) <= self.time;
        let is_same_stream = created == self.created || is_older;
        Self {
            created,
            place: if is_same_stream { self.place } else { 0 },
            time: self.time,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_can_store_with_a_majority_once_no_server_has_just_been_lost() {
        for (silent_ms, expected) in [
            (&[][..], true),
            (&[500, 900], true),
            (&[500, 3_000], false),
            (&[500, 60_000], true),
            (&[500, 0], true),
            (&[60_000, 0], false),
            (&[60_000], false),
            (&[500, 60_000, 60_000], false),
            (&[500, 500, 60_000, 60_000], true),
        ] {
            let replica = |ms: &u64| PeerInfo {
                active: Duration::from_millis(*ms),
                ..PeerInfo::default()
            };
            let replicas: Vec<_> = silent_ms.iter().map(replica).collect();
            assert_eq!(has_stable_majority(&replicas), expected, "{silent_ms:?}");
        }
    }
}
