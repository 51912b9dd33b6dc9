//! Chooses the ports to probe, and finds their round trips in the tapped datagrams.

use std::time::{Duration, SystemTime};

use ibwatch_client::{Gid, Packet};
use sa_core::port::PortState;
use sa_core::wire::{Header, performance, view};

use super::fabric::SurveyedPort;

/// The most adapters that are asked. The core also asks the switch of each, and the neighbours of
/// a switch on which one is silent.
const MAX_SAMPLE: usize = 32;

/// A port that has been sent a probe.
pub(super) struct Probed {
    /// Its place among the surveyed ports.
    pub(super) index: usize,
    /// The TID and time of each probe, until one is answered.
    unanswered: Vec<(u64, SystemTime)>,
    /// That of the first probe to be answered.
    pub(super) round_trip: Option<Duration>,
}

/// Adapters from all over the range of GUIDs. The core finds them by their cables.
pub(super) fn sample(ports: &[SurveyedPort], ours: &PortState) -> Vec<Gid> {
    let candidates = || {
        ports.iter().filter(|port| {
            port.is_adapter() && port.has_cable && port.node.peer.guid != ours.gid.guid()
        })
    };
    let step = candidates().count().div_ceil(MAX_SAMPLE);
    let mut sample = Vec::new();
    for (nth, port) in candidates().enumerate() {
        if nth % step == 0 {
            sample.push(port.node.peer.gid);
        }
    }
    sample
}

/// Records a probe from the port `ours`, or the answer to one. Other datagrams are ignored.
pub(super) fn record(
    probed: &mut Vec<Probed>,
    ports: &[SurveyedPort],
    ours: &PortState,
    packet: &Packet,
) {
    let Ok(header) = view::<Header>("a MAD header", &packet.mad) else {
        return;
    };
    let is_ours = (packet.local.lid, packet.local.qpn) == (ours.lid, ours.qpn);
    if header.class != performance::CLASS || !is_ours {
        return;
    }
    let tid = header.tid.get();
    if !packet.sent {
        for port in probed {
            if let Some(&(_, sent)) = port.unanswered.iter().find(|probe| probe.0 == tid) {
                let time = packet.time.duration_since(sent).unwrap_or_default();
                port.round_trip.get_or_insert(time);
            }
        }
        return;
    }
    let is_addressee = |port: &SurveyedPort| port.node.peer.lid == Some(packet.remote.lid);
    let known = probed
        .iter_mut()
        .find(|known| is_addressee(&ports[known.index]));
    match known {
        Some(known) if known.round_trip.is_some() => {}
        Some(known) => known.unanswered.push((tid, packet.time)),
        None => {
            if let Some(index) = ports.iter().position(is_addressee) {
                probed.push(Probed {
                    index,
                    unanswered: vec![(tid, packet.time)],
                    round_trip: None,
                });
            }
        }
    }
}
