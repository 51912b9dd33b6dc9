//! The command line.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dpu_firmware::DEFAULT_PORT;
use ibwatch_verbs::Selection;
use lexopt::prelude::*;
use sa_core::id::SmKey;
use sa_core::limits::{MAX_PROBE_FLOOR, PROBE_FLOOR};
use sa_core::traps::{Topic, Traps};

use crate::Failure;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

const HELP: &str = "\
Keeps an InfiniBand fabric's events on a DPU, for `ibwatch --from dpu:HOST:PORT` on its host.

Usage: ibwatch-dpu [OPTIONS]

Options:
  -C, --ca NAME           The local device [default: that of the first port that is up]
  -P, --port N            The local port
      --listen ADDR       IP:PORT, IP or PORT [default: 127.0.0.1:7465]
      --trap N[,N...]     What to subscribe to besides 64, 65 and 128, or `all` [default: 66,67,144,145]
      --vendor            Subscribe to vendors' notices too
      --probe             Early warning: ask a switch which cable it has lost when it reports a change
      --probe-floor TIME  Give a port at least this long to answer a probe, as 20ms or 1s
                          [default: 2ms, or 50ms on Omni-Path]
      --reconcile PERIOD  Compare the roster with the SA this often, as 90s, 5m or 1h [default: 5m]
      --counters PERIOD   Read every cable's error counters this often [default: 1m with --probe, or never]
      --smkey-file FILE   The SA key, for the security traps 256-259
  -h, --help              Print this
  -V, --version           Print the version

The stream is neither authenticated nor encrypted. Listen only on the link to the host.";

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "only one is ever made")]
pub(crate) enum Request {
    Run(Settings),
    Print(String),
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) selection: Selection,
    pub(crate) listen: SocketAddr,
    pub(crate) traps: Traps,
    pub(crate) sm_key: SmKey,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) probe: bool,
    pub(crate) probe_floor: Option<Duration>,
    pub(crate) reconcile_every: Option<Duration>,
    pub(crate) counters: Option<Duration>,
}

pub(crate) fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Request, Failure> {
    try_parse(lexopt::Parser::from_args(arguments)).map_err(Failure::usage)
}

fn try_parse(mut parser: lexopt::Parser) -> Result<Request, lexopt::Error> {
    let (mut selection, mut counters) = (Selection::default(), None);
    let mut listen = SocketAddr::new(LOOPBACK, DEFAULT_PORT);
    let (mut topics, mut vendor, mut sm_key) = (Vec::new(), None, SmKey::default());
    let mut key_file = None::<PathBuf>;
    let (mut probe, mut probe_floor, mut reconcile_every) = (false, None, None);
    while let Some(argument) = parser.next()? {
        match argument {
            Short('C') | Long("ca" | "Ca") => selection.device = Some(parser.value()?.string()?),
            Short('P') | Long("port" | "Port") => {
                selection.port = Some(parser.value()?.parse_with(port)?);
            }
            Long("listen") => listen = parser.value()?.parse_with(address)?,
            Long("trap") => topics.extend(parser.value()?.parse_with(trap_list)?),
            Long("vendor") => vendor = Some(Topic::Vendor),
            Long("probe") => probe = true,
            Long("probe-floor") => probe_floor = Some(parser.value()?.parse_with(floor)?),
            Long("reconcile") => reconcile_every = Some(parser.value()?.parse_with(period)?),
            Long("counters") => counters = Some(parser.value()?.parse_with(interval)?),
            Long("smkey-file") => sm_key = read_key(key_file.insert(parser.value()?.into()))?,
            Short('h') | Long("help") => return Ok(Request::Print(HELP.into())),
            Short('V') | Long("version") => {
                let version = concat!("ibwatch-dpu ", env!("CARGO_PKG_VERSION"));
                return Ok(Request::Print(version.into()));
            }
            _ => return Err(argument.unexpected()),
        }
    }
    if probe_floor.is_some() && !probe {
        return Err("--probe-floor needs --probe".into());
    }
    if topics.is_empty() {
        topics.extend(Traps::standard().topics());
    }
    // Readers rely on current ports and cables.
    topics.extend([64, 65].map(Topic::Trap).into_iter().chain(vendor));
    let with_cables = topics.iter().copied().chain([Topic::Trap(128)]);
    let traps = match Traps::from_topics(with_cables) {
        // The list has no room for 128, so only the periodic table finds a cable's change.
        Err(_) if !probe => Traps::from_topics(topics),
        traps => traps,
    };
    Ok(Request::Run(Settings {
        selection,
        listen,
        traps: traps.map_err(|error| error.to_string())?,
        sm_key,
        key_file,
        probe,
        probe_floor,
        reconcile_every,
        counters: counters.or(probe.then_some(sa_core::limits::DEFAULT_COUNTER_INTERVAL)),
    }))
}

fn port(text: &str) -> Result<u8, &'static str> {
    let number = text.parse().ok().filter(|number| *number > 0);
    number.ok_or("--port takes a number from 1 to 255")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = [('s', 1), ('m', 60), ('h', 3600)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    let number = number.parse::<u32>().ok().filter(|number| *number > 0);
    number
        .map(|number| Duration::from_secs(u64::from(number) * unit))
        .ok_or("--reconcile takes a whole number of seconds, minutes or hours, such as 90s or 5m")
}

fn floor(text: &str) -> Result<Duration, &'static str> {
    let floor = match text.strip_suffix("ms") {
        Some(millis) => millis.parse().ok().map(Duration::from_millis),
        None => period(text).ok(),
    };
    floor
        .filter(|floor| (PROBE_FLOOR..=MAX_PROBE_FLOOR).contains(floor))
        .ok_or("--probe-floor takes whole milliseconds or seconds, from 2ms to 2s")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.strip_prefix("localhost:").unwrap_or(text);
    text.parse()
        .ok()
        .or_else(|| Some(SocketAddr::new(text.parse().ok()?, DEFAULT_PORT)))
        .or_else(|| Some(SocketAddr::new(LOOPBACK, on_loopback.parse().ok()?)))
        .ok_or("--listen takes IP:PORT, IP or PORT, such as 192.168.100.2:7465")
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    period(text).or(Err(
        "--counters takes a whole number of seconds, minutes or hours, such as 30s or 5m",
    ))
}

fn trap_list(text: &str) -> Result<Vec<Topic>, &'static str> {
    let topic = |word: &str| match word.trim() {
        word if word.eq_ignore_ascii_case("all") => Some(Topic::AllTraps),
        word => word.parse().ok().map(Topic::Trap),
    };
    let topics: Option<_> = text.split(',').map(topic).collect();
    topics.ok_or("--trap takes numbers with commas between them, or `all`")
}

/// No message quotes the file, which may hold the key.
pub(crate) fn read_key(path: &Path) -> Result<SmKey, String> {
    const MAX_BYTES: u64 = 4096;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // A key is ASCII, so this also reads it from UTF-16, and past any byte-order mark.
    bytes.retain(|&byte| byte != 0);
    let marks: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];
    let text = marks.iter().find_map(|mark| bytes.strip_prefix(*mark));
    let key = String::from_utf8_lossy(text.unwrap_or(&bytes))
        .trim()
        .parse();
    key.map_err(|_| format!("{} must hold one number, the SA key", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(line: &str) -> Result<Settings, String> {
        match parse(line.split_whitespace().map(OsString::from)) {
            Ok(Request::Run(settings)) => Ok(settings),
            Ok(Request::Print(text)) => Err(text),
            Err(failure) => Err(failure.message),
        }
    }

    #[test]
    fn it_listens_on_loopback_unless_given_another_address() {
        for (line, address) in [
            ("", "127.0.0.1:7465"),
            ("--listen 9000", "127.0.0.1:9000"),
            ("--listen localhost:9000", "127.0.0.1:9000"),
            ("--listen 192.168.100.2", "192.168.100.2:7465"),
            ("--listen=[::1]:9000", "[::1]:9000"),
        ] {
            assert_eq!(settings(line).unwrap().listen.to_string(), address);
        }
    }

    #[test]
    fn changes_of_ports_and_links_are_always_subscribed_to() {
        assert_eq!(settings("").unwrap().traps, Traps::standard());
        let traps = settings("--trap 256 --vendor").unwrap().traps;
        assert!(
            traps
                .topics()
                .map(Topic::number)
                .eq([64, 65, 128, 256, 0xffff])
        );
    }

    #[test]
    fn a_full_list_of_traps_is_accepted_without_128() {
        let list: Vec<_> = (1..=30).map(|trap| trap.to_string()).collect();
        let traps = settings(&format!("--trap {}", list.join(",")))
            .unwrap()
            .traps;
        assert_eq!(traps.topics().count(), Traps::MAX_NAMED);
        assert!(traps.covers(Topic::Trap(65)) && !traps.covers(Topic::Trap(128)));
    }

    #[test]
    fn the_period_of_reconciling_has_a_unit_or_is_in_seconds() {
        assert_eq!(settings("").unwrap().reconcile_every, None);
        for (period, seconds) in [("1", 1), ("90s", 90), ("5m", 300), ("2h", 7200)] {
            let settings = settings(&format!("--reconcile {period}")).unwrap();
            assert_eq!(settings.reconcile_every, Some(Duration::from_secs(seconds)));
        }
    }

    #[test]
    fn the_floor_of_probes_needs_probing() {
        let floor = settings("--probe --probe-floor 20ms").unwrap().probe_floor;
        assert_eq!(floor, Some(Duration::from_millis(20)));
        assert!(settings("--probe-floor 1s").is_err());
    }

    #[test]
    fn counters_are_read_only_with_their_option_or_with_probe() {
        for (line, seconds) in [
            ("", None),
            ("--probe", Some(60)),
            ("--probe --counters 5s", Some(5)),
        ] {
            assert_eq!(
                settings(line).unwrap().counters,
                seconds.map(Duration::from_secs)
            );
        }
    }

    #[test]
    fn a_bad_value_is_quoted_with_its_option() {
        for (option, value) in [
            ("--port", "0"),
            ("--reconcile", "0s"),
            ("--reconcile", "250ms"),
            ("--probe-floor", "1ms"),
            ("--probe-floor", "20"),
            ("--counters", "0s"),
            ("--listen", "dpu"),
            ("--trap", "64,x"),
        ] {
            let message = settings(&format!("{option} {value}")).unwrap_err();
            assert!(
                message.contains(option) && message.contains(value),
                "{message}"
            );
        }
    }

    #[test]
    fn a_key_is_read_as_editors_save_it_and_never_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in [
            &b"0x2a"[..],
            b"\xef\xbb\xbf 0x2a\r\n",
            b"\xff\xfe0\0x\x002\0a\0\n\0",
        ] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(read_key(file.path()), Ok(SmKey::new(0x2a)));
        }
        std::fs::write(&file, "key=0x5ec2e7").unwrap();
        assert!(!read_key(file.path()).unwrap_err().contains("5ec2e7"));
    }
}
