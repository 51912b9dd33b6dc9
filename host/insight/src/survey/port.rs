//! One port of a survey, and its names.

use ibwatch_client::{Gid, Guid, Lid, Peer, State, Text};

use crate::Rail;
use crate::names::{ParsedName, switch_label};

/// An end port, or a switch.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its identity.
    pub guid: Guid,
    /// Its description.
    pub name: Option<Text>,
    /// Whether it is in service.
    pub state: State,
    /// Whether it is a switch's own port.
    pub is_switch: bool,
    pub(super) lid: Option<Lid>,
    pub(crate) parsed_name: ParsedName,
    /// Whether it is down, and another adapter has taken its place on its switch port.
    pub(crate) is_replaced: bool,
    /// Whether it is the SHARP aggregation node inside a switch.
    pub(crate) is_aggregation_node: bool,
    /// Of a renamed port's two names, the one that is not `name`.
    pub(crate) other_name: Option<Text>,
    /// An end port's cable: the one that is up, if any is.
    pub(crate) link: Option<u32>,
    /// Its host's index in `Survey::hosts`, and its host's name.
    pub(crate) host: Option<(u32, Text)>,
}

impl Port {
    /// Its host and adapter, if it belongs to a known host.
    pub fn rail(&self) -> Option<Rail<'_>> {
        let (_, host) = self.host.as_ref()?;
        let device = self.named_rail()?.device;
        Some(Rail { host, device })
    }

    /// The host and adapter in its own name.
    pub(crate) fn named_rail(&self) -> Option<Rail<'_>> {
        self.parsed_name.rail(self.name.as_ref()?)
    }

    /// Whether it has only one name, of which the first word is a host.
    pub(crate) fn has_plain_name(&self) -> bool {
        let first_word = self.name.as_ref().and_then(|it| it.split(' ').next());
        let is_host = |rail: Rail<'_>| Some(rail.host) == first_word;
        self.other_name.is_none() && self.named_rail().is_some_and(is_host)
    }

    pub(crate) fn swap_names(&mut self) {
        std::mem::swap(&mut self.name, &mut self.other_name);
        self.parsed_name = self.name.as_deref().map(ParsedName::of).unwrap_or_default();
    }

    /// Whether it is down, and another adapter now uses its switch port.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// Its label in messages. A name that is not unique is shown with the GUID.
    pub fn label(&self) -> String {
        let name = self.name.as_deref().map_or("", str::trim);
        match switch_label(name) {
            Some(label) if self.is_switch => label,
            _ if self.host.is_some() => name.into(),
            _ if self.is_switch || name.is_empty() => self.guid.to_string(),
            _ => format!("{} ({name})", self.guid),
        }
    }

    /// What a target is compared with.
    pub(crate) fn peer(&self) -> Peer {
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, self.guid));
        (peer.lid, peer.name) = (self.lid, self.name.clone());
        peer.description = self.other_name.clone();
        peer
    }
}
