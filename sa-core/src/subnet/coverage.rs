//! What a host's watching ports can prove together.
//!
//! Each function takes the [election](crate::election)'s seats, and the clients in the same order.

use crate::election::{Role, Seat};
use crate::event::State;
use crate::id::{Guid, Pkey};
use crate::memory::Memory;
use crate::port::{LinkState, PortState};
use crate::roster::Sighting;
use crate::{Client, Destination};

/// How much of the fabric a host's watching ports see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Coverage {
    /// Every port of every subnet that the host is known to be on.
    Complete,
    /// A watcher is a limited member of the default partition, so the SA may hide live ports.
    LimitedMember,
    /// One of the host's ports is on a subnet that cannot be asked now.
    SubnetOutOfSight,
    /// Some port has yet to find out which subnet it is on.
    Pending,
}

fn watcher_indices(seats: &[Seat]) -> impl Iterator<Item = usize> + Clone {
    (0..seats.len()).filter(|&port| seats[port].role() == Role::Watching)
}

fn watchers<'a, M: Memory + 'a, E: Memory + 'a>(
    seats: &'a [Seat],
    clients: &'a [impl AsRef<Client<M, E>>],
) -> impl Iterator<Item = &'a Client<M, E>> + Clone {
    watcher_indices(seats).map(|port| clients[port].as_ref())
}

/// How much the watchers see, going by the last reading of each port.
///
/// `has_saved_subnet` says whether an earlier run saw a local port on a subnet that has no
/// watcher now.
pub fn coverage<M: Memory, E: Memory>(
    seats: &[Seat],
    clients: &[impl AsRef<Client<M, E>>],
    has_saved_subnet: impl Fn(Guid) -> bool,
) -> Coverage {
    let mut watchers = watchers(seats, clients);
    let mut waiting = seats
        .iter()
        .zip(clients)
        .filter(|(seat, _)| seat.role() == Role::Waiting);
    let is_out_of_sight = |(seat, client): (&Seat, &_)| {
        let port = AsRef::<Client<M, E>>::as_ref(client).local_port();
        let was_here = |watcher: &Client<M, E>| {
            let manager = watcher.manager_guid();
            watcher.roster().sighting(port.gid.guid()) == Sighting::Here
                || (manager.is_some() && manager == seat.last_manager())
        };
        let is_cabled_elsewhere = || {
            port.link != LinkState::Down
                || watchers
                    .clone()
                    .all(|watcher| has_foreign_address(port, watcher))
                || has_saved_subnet(port.gid.guid())
        };
        !watchers.clone().any(was_here) && is_cabled_elsewhere()
    };

    if watchers.clone().next().is_none()
        || watchers.clone().any(|client| !client.roster().is_located())
        || waiting.clone().any(|(seat, _)| seat.is_usable())
    {
        Coverage::Pending
    } else if watchers.clone().any(|client| !client.can_send()) || waiting.any(is_out_of_sight) {
        Coverage::SubnetOutOfSight
    } else if watchers.all(|client| client.local_port().partitions.sees_everything()) {
        Coverage::Complete
    } else {
        Coverage::LimitedMember
    }
}

/// Whether a port that is down still has an address that the subnet of `watcher` did not give it.
/// A spare port has no address at all.
fn has_foreign_address<M: Memory, E: Memory>(port: &PortState, watcher: &Client<M, E>) -> bool {
    let ours = watcher.local_port();
    port.sm_lid.assigned().is_some()
        && ((port.gid.prefix(), port.sm_lid) != (ours.gid.prefix(), ours.sm_lid)
            || port.lid == ours.lid
            || watcher.roster().at_lid(port.lid).is_some())
}

/// Whether `to` is down if every watcher is denied a path to it, within `pkey` if that is given.
///
/// This also takes [`Coverage::Complete`], from before the question until after a reading of
/// the ports that follows the answers.
pub fn denial_proves_death<M: Memory, E: Memory>(
    seats: &[Seat],
    clients: &[impl AsRef<Client<M, E>>],
    to: Destination,
    pkey: Option<Pkey>,
) -> bool {
    let mut watchers = watchers(seats, clients);
    let guid = match to {
        // A live port need not be in any other partition.
        _ if pkey.is_some_and(|pkey| !pkey.same_partition(Pkey::DEFAULT)) => return false,
        Destination::Lid(_) => return true,
        Destination::Guid(guid) => guid,
        Destination::Gid(gid) => {
            // An SA denies a live port under any prefix but its own.
            let has_prefix =
                |client: &Client<M, E>| client.local_port().gid.prefix() == gid.prefix();
            if !watchers.clone().all(has_prefix) {
                return false;
            }
            gid.guid()
        }
    };
    watchers.any(|client| client.roster().sighting(guid) == Sighting::Here)
        || !was_seen(clients, guid)
}

/// Whether any client has ever seen a port. One that no longer watches keeps that much.
fn was_seen<M: Memory, E: Memory>(clients: &[impl AsRef<Client<M, E>>], guid: Guid) -> bool {
    let mut rosters = clients.iter().map(|client| client.as_ref().roster());
    rosters.any(|roster| roster.sighting(guid).was_seen())
}

/// Gives a verdict on each listed port that every watcher has denied and none has ever seen.
/// One watcher emits it, before its `Synced` if that is still to come.
///
/// Call it when a client [`awaits_verdicts`](Client::awaits_verdicts), and after an election's
/// change. Then drain the watchers.
pub fn judge_listed<M: Memory, E: Memory>(
    seats: &[Seat],
    clients: &mut [impl AsRef<Client<M, E>> + AsMut<Client<M, E>>],
    coverage: Coverage,
) {
    for port in watcher_indices(seats) {
        let mut cursor = 0;
        while let Some(guid) = clients[port].as_ref().roster().next_denied(&mut cursor) {
            judge_port(seats, clients, port, guid, coverage);
        }
    }
    for client in clients {
        client.as_mut().finish_verdicts();
    }
}

/// Judges `guid`, which the watcher `port` has denied.
fn judge_port<M: Memory, E: Memory>(
    seats: &[Seat],
    clients: &mut [impl AsRef<Client<M, E>> + AsMut<Client<M, E>>],
    port: usize,
    guid: Guid,
    coverage: Coverage,
) {
    let sighting = |client: &Client<M, E>| client.roster().sighting(guid);
    if watchers(seats, clients).any(|client| sighting(client).was_seen()) {
        return clients[port].as_mut().roster_mut().retract_verdict(guid);
    }
    let all_deny = watchers(seats, clients).all(|client| sighting(client) == Sighting::Denied);
    let (state, may_be_elsewhere) = match coverage {
        _ if !all_deny => return,
        Coverage::Pending => return,
        // Its watcher has been recabled into a subnet that had one already.
        _ if was_seen(clients, guid) => (State::Unknown, true),
        Coverage::SubnetOutOfSight => (State::Unknown, true),
        Coverage::LimitedMember => (State::Unknown, false),
        Coverage::Complete => (State::Down, false),
    };
    // The watcher that gave the last verdict gives the next, so that none is repeated.
    let reporter = watcher_indices(seats).max_by_key(|&port| {
        let client = clients[port].as_ref();
        let state = client.roster().get(guid).map(|(_, state)| state);
        let is_down = state == Some(State::Down);
        (is_down, state.is_some(), client.is_synced_pending())
    });
    let roster = clients[reporter.unwrap_or(port)].as_mut().roster_mut();
    roster.set_verdict(guid, state, may_be_elsewhere);
}
