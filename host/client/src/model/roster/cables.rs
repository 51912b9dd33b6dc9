//! The cables that one watching port sees, kept from events alone.

use std::collections::BTreeMap;

use sa_core::id::Guid;

use crate::event::Cable;

/// Cables by their switch. Each takes 16 bytes, for there may be 100,000.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cabling(BTreeMap<Guid, Vec<Socket>>);

#[derive(Clone, Copy, Debug)]
struct Socket {
    port: u8,
    peer: Guid,
    peer_port: u8,
    is_up: bool,
}

impl Cabling {
    pub(crate) fn set(&mut self, cable: &Cable, is_up: bool) {
        let new = Socket {
            port: cable.switch_port,
            peer: cable.peer_guid,
            peer_port: cable.peer_port,
            is_up,
        };
        let ends = |socket: &Socket| (socket.port, socket.peer, socket.peer_port);
        let sockets = self.0.entry(cable.switch_guid).or_default();
        match sockets.iter_mut().find(|old| ends(old) == ends(&new)) {
            Some(old) => *old = new,
            None => sockets.push(new),
        }
    }

    /// Forgets the cables that have an end for which `keep` is false.
    pub(crate) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        self.0.retain(|switch, sockets| {
            sockets.retain(|socket| keep(socket.peer));
            keep(*switch) && !sockets.is_empty()
        });
    }

    /// Each cable, without names, and whether it is up.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Cable, bool)> {
        self.0.iter().flat_map(|(&switch, sockets)| {
            sockets.iter().map(move |socket| {
                let cable = Cable::new((switch, socket.port), (socket.peer, socket.peer_port));
                (cable, socket.is_up)
            })
        })
    }
}
