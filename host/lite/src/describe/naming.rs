//! How ports and cables are named in a line of text.

use ibwatch_client::event::{Cable, Suspect};
use ibwatch_client::{Guid, Name, Peer, Text};
use ibwatch_insight::switch_label;

use super::facts::part;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    /// With every identifier.
    Full,
    /// By name alone, for a terminal. What has no name of its own keeps its GUID.
    Brief,
}

impl Naming {
    pub(super) fn peer(self, peer: &Peer) -> String {
        if self == Self::Brief {
            return label(peer.name.as_ref(), peer.guid);
        }
        let lid = peer.lid.map(|lid| format!("lid {lid} "));
        format!(
            "{}{}guid {} gid {}",
            quoted(peer.name.as_ref()),
            part("", lid),
            peer.guid,
            peer.gid
        )
    }

    pub(super) fn suspect(self, port: &Suspect) -> String {
        let (name, guid) = (port.switch_name.as_ref(), port.switch_guid);
        let switch = match self {
            Self::Full => format!("{}guid {guid}", quoted(name)),
            Self::Brief => label(name, guid),
        };
        format!(
            "{} at {switch} port {}",
            self.peer(&port.peer),
            port.switch_port
        )
    }

    pub(super) fn cable(self, cable: &Cable) -> String {
        if self == Self::Full {
            return cable.to_string();
        }
        let switch = label(cable.switch_name.as_ref(), cable.switch_guid);
        let peer = label(cable.peer_name.as_ref(), cable.peer_guid);
        let is_adapter = cable
            .peer_name
            .as_deref()
            .is_some_and(|name| matches!(Name::parse(name), Name::Host { rail: Some(_), .. }));
        let peer_port = (!is_adapter || cable.peer_port != 1).then_some(cable.peer_port);
        format!(
            "{switch} port {} to {peer}{}",
            cable.switch_port,
            part(" port ", peer_port)
        )
    }
}

fn quoted(name: Option<&Text>) -> String {
    name.map_or_else(String::new, |name| format!("\"{name}\" "))
}

fn label(name: Option<&Text>, guid: Guid) -> String {
    let label = name.and_then(|name| switch_label(name));
    label.unwrap_or_else(|| guid.to_string())
}
