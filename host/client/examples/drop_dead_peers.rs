//! Drops each peer when its port dies, and ends when none is left.
//!
//! Usage: `drop_dead_peers GID...`

use std::error::Error;
use std::sync::Arc;

use ibwatch_client::{Gid, Interest, Kind, Message, Options, Watcher};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = std::env::args().skip(1);
    let mut peers: Vec<Gid> = arguments.map(|gid| gid.parse()).collect::<Result<_, _>>()?;

    // A process that a signal kills would leave its subscriptions behind.
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let watcher = Arc::new(Watcher::open(Options::default())?);
    let closer = Arc::downgrade(&watcher);
    std::thread::spawn(move || {
        signals
            .forever()
            .next()
            .and(closer.upgrade())
            .map(|w| w.close())
    });

    watcher.register(Interest::ports(&peers)?)?;
    while !peers.is_empty() {
        match watcher.wait(None) {
            Ok(Some(Message::Event(event))) => match event.kind {
                Kind::PortDown(dead) => {
                    println!("dropping {}", dead.peer.gid);
                    peers.retain(|peer| peer.guid() != dead.peer.guid);
                }
                // Keep every peer: those that died meanwhile are reported when the gap ends.
                Kind::Gap { cause, .. } => println!("blind: {cause}"),
                Kind::Synced { ports, .. } => println!("watching: {ports} up"),
                _ => {}
            },
            Ok(Some(Message::Diagnostic(trouble))) => eprintln!("{trouble}; {}", trouble.remedy),
            Ok(_) => {}
            Err(ibwatch_client::Error::Closed) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
