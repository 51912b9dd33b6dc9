//! The ways in which people name a port or a group.

use std::fmt;
use std::str::FromStr;

use sa_core::Destination;
use sa_core::id::{Gid, GidError, Guid, Lid, ParseError};

use crate::model::host_list::Mistake;
use crate::model::name::{fold, names_of, strip_prefix};
use crate::{Error, Name, Peer, TargetList, Text};

/// A port, some ports, or a multicast group.
///
/// ```
/// use ibwatch_client::{Guid, Lid, Target};
///
/// assert_eq!("0x0c42a1030079989c".parse(), Ok(Target::Guid(Guid(0x0c42_a103_0079_989c))));
/// assert_eq!("lid:9".parse(), Ok(Target::Lid(Lid(9))));
/// assert_eq!("gpu017".parse(), Ok(Target::Name("gpu017".into())));
/// // A mistyped GUID is not taken for a name, which would silently match nothing.
/// assert!("0x0c42a1030079989g".parse::<Target>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The port with this GUID, under any subnet prefix.
    Guid(Guid),
    /// The port whose GUID this GID holds.
    Gid(Gid),
    /// The multicast group with this MGID.
    Group(Gid),
    /// The port that has, or last had, this base LID.
    Lid(Lid),
    /// Every port with this node description, or of the host or switch with this name.
    Name(Text),
}

/// Why some text is no [`Target`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TargetError {
    text: Text,
    cause: Cause,
}

impl TargetError {
    pub(super) fn new(text: &str, cause: Cause) -> Self {
        let text = Text::from_bytes(&text.as_bytes()[..text.len().min(Target::MAX_NAME)]);
        Self { text, cause }
    }
}

impl fmt::Display for TargetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::TooMany => self.cause.fmt(f),
            _ => write!(f, "bad target '{}': {}", self.text, self.cause),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("it is empty")]
    Empty,
    #[error("a name has at most {} bytes", Target::MAX_NAME)]
    TooLong,
    #[error("a number alone is ambiguous; write a LID as lid:N, and a GUID with 0x")]
    Number,
    #[error(transparent)]
    Malformed(#[from] ParseError),
    #[error(transparent)]
    Impossible(#[from] GidError),
    #[error(transparent)]
    HostList(#[from] Mistake),
    #[error("too many targets: there are more than {}", TargetList::MAX)]
    TooMany,
}

impl Target {
    /// The longest name, in bytes.
    pub const MAX_NAME: usize = 255;

    /// Reads a list as the commands do: targets and Slurm's host lists, separated by commas or
    /// line breaks. It must hold from 1 to 200,000 targets, and a host list at most 16,384.
    ///
    /// ```
    /// let targets = ibwatch_client::Target::parse_list("gpu[009-010],lid:9")?;
    /// let shown: Vec<_> = targets.iter().map(ToString::to_string).collect();
    /// assert_eq!(shown, ["gpu009", "gpu010", "lid:9"]);
    /// # Ok::<(), ibwatch_client::TargetError>(())
    /// ```
    pub fn parse_list(list: &str) -> Result<Vec<Self>, TargetError> {
        let mut targets = TargetList::default();
        targets.add_argument(list)?;
        targets.expand()
    }

    /// The GUID of the one port that this names, if it says so itself.
    pub fn guid(&self) -> Option<Guid> {
        match self {
            Self::Guid(guid) => Some(*guid),
            Self::Gid(gid) => Some(gid.guid()),
            _ => None,
        }
    }

    /// The far end of a path to it; `None` for a name or a group.
    pub(crate) fn destination(&self) -> Option<Destination> {
        match *self {
            Self::Guid(guid) => Some(Destination::Guid(guid)),
            Self::Gid(gid) => Some(Destination::Gid(gid)),
            Self::Lid(lid) => Some(Destination::Lid(lid)),
            Self::Group(_) | Self::Name(_) => None,
        }
    }

    /// Checks what parsing does, for a target that was built from its parts.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match *self {
            Self::Group(gid) => (gid.check_group()).map_err(|cause| Error::BadGid { gid, cause }),
            _ => self.check_port(),
        }
    }

    /// Checks that this could name a port.
    pub(crate) fn check_port(&self) -> Result<(), Error> {
        let gid = match *self {
            Self::Guid(guid) => Gid::new(Gid::DEFAULT_PREFIX, guid),
            Self::Gid(gid) | Self::Group(gid) => gid,
            Self::Lid(_) | Self::Name(_) => return Ok(()),
        };
        gid.check_port()
            .map_err(|cause| Error::BadGid { gid, cause })
    }

    /// Whether this names `peer`. Names match in any letter case.
    pub fn matches(&self, peer: &Peer) -> bool {
        match self {
            Self::Guid(_) | Self::Gid(_) => self.guid() == Some(peer.guid),
            Self::Group(_) => false,
            Self::Lid(lid) => peer.lid == Some(*lid),
            Self::Name(wanted) => candidates(peer, wanted)
                .flat_map(|(text, other)| Name::targets(text, other))
                .any(|target| is_same(&target, wanted)),
        }
    }
}

/// The names of `peer` that contain the start of `wanted`. This rules out most names at a fraction
/// of the cost of parsing them.
pub(super) fn candidates<'a>(
    peer: &'a Peer,
    wanted: &'a str,
) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    let stem = wanted.split(['.', '/']).next().unwrap_or_default();
    names_of(peer).filter(move |(text, _)| {
        if !text.is_ascii() || !stem.is_ascii() || stem.is_empty() {
            return true;
        }
        let mut windows = text.as_bytes().windows(stem.len());
        windows.any(|window| window.eq_ignore_ascii_case(stem.as_bytes()))
    })
}

pub(super) fn is_same(a: &str, b: &str) -> bool {
    fold(a).eq(fold(b))
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let text = text.trim();
        parse(text).map_err(|cause| TargetError::new(text, cause))
    }
}

fn parse(text: &str) -> Result<Target, Cause> {
    if text.is_empty() {
        return Err(Cause::Empty);
    }
    if text.len() > Target::MAX_NAME {
        return Err(Cause::TooLong);
    }
    if let Some(lid) = strip_prefix(text, "lid:") {
        return Ok(Target::Lid(lid.trim_start().parse()?));
    }
    // Neither padded nor unpadded: it has lost a digit, and would be called down.
    if strip_prefix(text, "0x0").is_some_and(|rest| rest.len() == 14) {
        return Err(ParseError::Guid.into());
    }
    // As at the end of an IPoIB address. It would pass for a GID.
    if text.split(':').map(str::len).eq([2; 8]) {
        return Ok(Target::Guid(text.replace(':', "").parse()?));
    }
    if let Ok(guid) = text.parse() {
        return Ok(Target::Guid(guid));
    }
    match text.parse::<Gid>() {
        Ok(gid) if gid.is_multicast() => Ok(gid.check_group().map(|()| Target::Group(gid))?),
        Ok(gid) => Ok(gid.check_port().map(|()| Target::Gid(gid))?),
        Err(_) => mistake(text).map_or_else(|| Ok(Target::Name(text.into())), Err),
    }
}

/// What is wrong with text that was meant as an identifier; `None` if it may be a name.
fn mistake(text: &str) -> Option<Cause> {
    // Containers are named by 12 hex digits, so only a longer run is taken for a GUID.
    const NEARLY_A_GUID: usize = 13;
    const LONGEST_GUID: usize = "0x0c42:a103:0079:989c".len();

    let count = |test: fn(&char) -> bool| text.chars().filter(test).count();
    let colons = count(|c| *c == ':');
    let digits = count(char::is_ascii_hexdigit);
    let strays = text.chars().count() - colons - digits;
    let meant = strip_prefix(text, "0x").is_some()
        || strip_prefix(text, "fe80:").is_some()
        || (!text.contains(' ') && (text.contains("::") || (colons >= 3 && strays <= 2)))
        || (colons > 0 && strays == 0)
        || (digits >= NEARLY_A_GUID && strays <= 1);
    if meant {
        let gid = text.contains("::") || text.len() > LONGEST_GUID + 3;
        Some(
            if gid {
                ParseError::Gid
            } else {
                ParseError::Guid
            }
            .into(),
        )
    } else {
        (count(char::is_ascii_digit) == text.len()).then_some(Cause::Number)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Guid(guid) => guid.fmt(f),
            Self::Gid(gid) | Self::Group(gid) => gid.fmt(f),
            Self::Lid(lid) => write!(f, "lid:{lid}"),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Node, State};

    const GUID: Guid = Guid(0x0c42_a103_0079_989c);
    const GID: Gid = Gid::new(Gid::DEFAULT_PREFIX, GUID);

    /// `description => name` is a port that a map has renamed.
    fn peer(guid: Guid, text: &str) -> Peer {
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, guid));
        let renamed = text.split_once(" => ");
        peer.name = Some(renamed.map_or(text, |(_, name)| name).into());
        peer.description = renamed.map(|(description, _)| description.into());
        peer
    }

    fn matches(target: &str, description: &str) -> bool {
        let peer = peer(GUID, description);
        let target = [target.parse::<Target>().unwrap()];
        let matches = target[0].matches(&peer);
        let interest = crate::Interest::targets(&target).unwrap();
        assert_eq!(interest.has_port(&peer), matches, "{description}");
        matches
    }

    #[test]
    fn every_form_is_read_in_any_case_and_written_so_that_it_reads_back() {
        let mgid = "ff12:4001:ffff::c:2238".parse().unwrap();
        for (text, target) in [
            ("0XC42A1030079989C", Target::Guid(GUID)),
            (" 0c42a1030079989c\r", Target::Guid(GUID)),
            ("0c42:a103:0079:989c", Target::Guid(GUID)),
            ("0c:42:a1:03:00:79:98:9c", Target::Guid(GUID)),
            ("FE80::C42:A103:79:989C", Target::Gid(GID)),
            ("0xfe800000000000000c42a1030079989c", Target::Gid(GID)),
            ("0xff12:4001:ffff::c:2238", Target::Group(mgid)),
            ("LID:0x9", Target::Lid(Lid(9))),
        ] {
            assert_eq!(text.parse().as_ref(), Ok(&target), "{text}");
            assert_eq!(target.to_string().parse(), Ok(target));
        }
    }

    #[test]
    fn a_mistyped_identifier_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "empty"),
            ("0x", "a GUID is"),
            ("0xZZ", "a GUID is"),
            ("0x0", "a GUID is"),
            ("c42a1030079989c", "a GUID is"),
            ("0x0c42a1030079989", "a GUID is"),
            ("0c42a1030079989g", "a GUID is"),
            ("0c42:a103:0079", "a GUID is"),
            ("0c42:a1o3:0079:989c", "a GUID is"),
            ("fe80:::1", "a GID is"),
            ("fe80::zz", "a GID is"),
            ("fe800000000000000c42a1030079989", "a GID is"),
            ("fe80::", "is zero"),
            ("ff13::1", "scope is 3"),
            ("lid:", "a LID is"),
            ("lid:0", "a LID is"),
            ("lid:nine", "a LID is"),
            ("9", "lid:N"),
            (&"n".repeat(256), "at most 255"),
        ] {
            let message = text.parse::<Target>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn real_names_are_not_taken_for_mistakes() {
        for name in [
            "cafe01",
            "3f2a9c0b7d11",
            "MF0;leaf12:MQM8700/U1",
            "lidar3",
            "db-1",
            "nœud",
        ] {
            assert_eq!(name.parse(), Ok(Target::Name(name.into())));
        }
    }

    #[test]
    fn a_host_name_matches_its_ports_and_no_others() {
        assert!(matches("GPU017", "gpu017 mlx5_2"));
        assert!(matches("gpu017 MLX5_2", "gpu017 mlx5_2"));
        assert!(matches("gpu017", "gpu017.cluster HCA-3"));
        assert!(matches("leaf12", "MF0;leaf12:MQM8700/U1"));
        assert!(!matches("gpu01", "gpu017 mlx5_2"));
        assert!(!matches("gpu017 mlx5_1", "gpu017 mlx5_2"));
        assert!(!matches("MT4123", "MT4123 ConnectX6 Mellanox Technologies"));
    }

    #[test]
    fn every_form_of_a_name_is_found_by_its_host_or_switch() {
        let sun = "SUN DCS 36P QDR rack1sw-iba0 192.0.2.11";
        let chip = "MF0;big-a:MCS8500/L02/U1";
        for (target, description, expected) in [
            ("alpha1", "alpha1_HCA-1", true),
            ("alpha1", "alpha1.mlx5_1", true),
            ("alpha1", "alpha1  MT4119 ConnectX5", true),
            ("alpha1", "alpha1 storage port", true),
            ("alpha1.example.org", "ALPHA1 mlx5_1", false),
            ("alpha1-ib0", "alpha1-ib0.example.org", true),
            ("alpha1-ib0", "alpha1-ib0 MT4119 ConnectX5", true),
            ("alpha1-ib0.lan", "alpha1-ib0.lan MT4119 ConnectX5", true),
            ("oss", "oss-ib1 HCA-1 => oss-ib1", false),
            ("oss-ib1", "oss-ib1 HCA-1 => oss-ib1", true),
            ("MT25408", "MT25408 ConnectX", true),
            ("alpha1.mlx5_0", "alpha1.mlx5_0", true),
            ("alpha1.mlx5_0", "alpha1.mlx5_1", false),
            ("a.site1.org", "a.site2.org mlx5_0", false),
            ("rack1sw-iba0", sun, true),
            ("SUN", sun, false),
            ("big-a", chip, true),
            ("big-a/L02", chip, true),
            ("big-a/l02/u1", chip, true),
            ("big-a/L02/U2", chip, false),
        ] {
            let found = matches(target, description);
            assert_eq!(found, expected, "{target} in {description}");
        }
    }

    #[test]
    fn a_host_is_not_down_while_a_port_that_may_be_its_own_is_up() {
        use State::{Down, Unknown, Up};
        for (target, dead, other, other_state, expected) in [
            ("alpha1", "alpha1 HCA-1", "alpha1-b", Up, Unknown),
            ("alpha1", "alpha1 HCA-1", "alpha1-b", Down, Down),
            ("alpha1", "alpha1 HCA-1", "alpha10", Up, Down),
            ("alpha1", "alpha1 HCA-1", "alpha1-b HCA-1", Up, Down),
            ("hpc", "hpc", "hpc-001", Up, Down),
            ("hpc", "hpc", "hpc-b HCA-1 => hpc-b", Up, Down),
            ("a", "a.p1", "a.p2", Up, Up),
            ("a.p1", "a.p1", "a.p2", Up, Down),
            ("a.site1.org", "a.site1.org HCA-1", "a HCA-2", Up, Unknown),
            ("a.site1.org", "a.site1.org HCA-1", "a HCA-2", Down, Down),
            ("a.site2.org", "a.site1.org HCA-1", "a HCA-2", Up, Unknown),
        ] {
            let mut roster = crate::Roster::default();
            for (guid, name, state) in [(1, dead, Down), (2, other, other_state)] {
                let origin = crate::Origin {
                    device: "mlx5_0".into(),
                    port: 1,
                };
                let row = crate::Kind::PortState(Node::new(peer(Guid(guid), name), state));
                roster.apply(&crate::Event::new(origin, row));
            }
            let state = roster.state(&Target::Name(target.into()));
            assert_eq!(state, expected, "{target} beside {other}");
        }
    }

    #[test]
    fn a_guid_matches_under_any_prefix() {
        assert!(Target::Guid(GUID).matches(&Peer::new(Gid::new(0xfec0 << 48, GUID))));
    }
}
