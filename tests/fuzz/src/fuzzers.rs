//! One function for each parser, which panics if its input shows a bug.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use ibwatch_client::socket::MAX_TARGETS;
use ibwatch_client::{Interest, Target};
use jiff::ZonedDateTime;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::args::duration;
use crate::failure::{Exit, Failure, Result};
use crate::files::{Defaults, TargetList, read_names, read_plan, read_targets};
use crate::time::parse_time;

pub(crate) struct Fuzzer {
    pub(crate) name: &'static str,
    pub(crate) seeds: &'static [&'static str],
    pub(crate) run: fn(&[u8]),
}

pub(crate) const ALL: &[Fuzzer] = &[
    Fuzzer {
        name: "host-list",
        seeds: &[
            "gpu[001-004,006]",
            "r[1-2]n[9-10] mlx5_0",
            "g[1-99999999999]",
            "leaf[old]",
        ],
        run: host_list,
    },
    Fuzzer {
        name: "targets",
        seeds: &[
            "0x0c42a1030079989c lid:9 # two\r\n\"rack 1, top\",gpu[1-2,4]\n",
            "fe80::c42:a103:79:989c\tff12:401b:ffff::1,0c:42:a1:03:00:79:98:9c",
            "\u{feff}MF0;leaf12:MQM8700/U1,nœud",
        ],
        run: targets,
    },
    Fuzzer {
        name: "name-map",
        seeds: &["# a\n0x1f \"leaf #2\" # b\r\n31 c\n037 \"d\n0x0 \"\"\n0c42:a103:0079:989c “e”"],
        run: name_map,
    },
    Fuzzer {
        name: "plan",
        seeds: &[
            "switchguid=0xb0(b1)\nSwitch\t8 \"S-b0\" # \"leaf\"\n[1][ext 2]\t\"H-10\"[2](12) # \"a\" lid 5 4xNDR\n[2]\"S-b0\"[3]",
            "Switch 8 \"S-b0\"\r\nCa 2 \"H-10\" # \"a\"\r\n[2](12) \"S-b0\"[1] # lid 5 lmc 0 \"leaf\" lid 3 1xSDR",
            "SW 3 1 0xb0 4x NDR - CA 5 2 0x12 ( 'leaf' - 'a' )\nSW 3 2 0xb0 4x ??? 'leaf'",
        ],
        run: plan,
    },
    Fuzzer {
        name: "ibdiag",
        seeds: &["CA=\"mlx5_0\"\nPort=0x2 # a\ntimeout=50ms\r\nsa_key=?\n m_key=010\nMLX_EPI"],
        run: ibdiag,
    },
    Fuzzer {
        name: "times",
        seeds: &[
            "1h30m",
            "1.5e3",
            "2 days ago",
            "yesterday 22:00",
            "4:30:15.5",
            "@86400",
            "9999-12-31 8:15",
            "2026-12-20T08:15:00-01:00",
        ],
        run: times,
    },
    Fuzzer {
        name: "requests",
        seeds: &[
            r#"{"v":1,"request":"watch","after":7,"journal":"a","full":true}"#,
            r#"{"v":1,"request":"reachable","targets":["0x1","gpu1"],"pkey":"0x8001","timeout_ms":5}"#,
            r#"{"v":1,"request":"forget","targets":["lid:9","fe80::1"]}"#,
            r#"{"v":1,"request":"history","part":"events","after":0,"through":9,"guids":["0x1"]}"#,
            r#"{"v":1,"request":"history","part":"ports","after":"0x1"}"#,
        ],
        run: requests,
    },
];

fn host_list(input: &[u8]) {
    let mut list = TargetList::default();
    if accepted(list.add(&String::from_utf8_lossy(input))).is_some() {
        assert!(list.count() <= Interest::MAX_PORTS);
        check_expansion(&list);
    }
}

fn targets(input: &[u8]) {
    let mut list = TargetList::default();
    accepted(list.add_argument(&String::from_utf8_lossy(input)));
    accepted(as_file(input, |path| read_targets(path, &mut list)));
    check_expansion(&list);
}

fn check_expansion(list: &TargetList) {
    // Expanding a long list takes as long as thousands of other inputs.
    if list.count() <= 200
        && let Some(targets) = accepted(list.expand())
    {
        assert_eq!(targets.len(), list.count());
        targets.iter().for_each(check_target);
    }
}

/// Targets are sent to a daemon as text.
fn check_target(target: &Target) {
    let text = target.to_string();
    assert!(!text.contains(char::is_control), "{text:?}");
    // Escaping may have made a name longer than the limit, or like an identifier.
    // Eight groups of two digits are read as a GUID; no subnet has a GID of that form.
    if !text.contains('\\') && !text.split(':').map(str::len).eq([2; 8]) {
        assert_eq!(text.parse().as_ref(), Ok(target));
    }
}

fn name_map(input: &[u8]) {
    for (guid, name) in accepted(as_file(input, read_names)).unwrap_or_default() {
        assert!(guid.0 != 0 && (1..=Target::MAX_NAME).contains(&name.len()));
    }
}

fn plan(input: &[u8]) {
    if let Some(plan) = accepted(as_file(input, read_plan)) {
        assert!(!plan.cables.is_empty());
        for planned in &plan.cables {
            assert!(planned.cable.ends().iter().all(|(guid, _)| guid.0 != 0));
            assert!(!planned.cable.to_string().contains(char::is_control));
        }
    }
}

fn ibdiag(input: &[u8]) {
    if let Some(defaults) = accepted(as_file(input, |path| Defaults::load(Some(path)))) {
        assert!(defaults.port != Some(0) && defaults.device.as_deref() != Some(""));
        assert!(
            defaults
                .timeout
                .is_none_or(|limit| limit >= Duration::from_secs(2))
        );
    }
}

fn times(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let now: ZonedDateTime = "2026-12-25T05:00+02[+02]".parse().expect("it is a time");
    if let Ok(span) = duration(&text) {
        assert!(Instant::now().checked_add(span).is_some());
    }
    let since = parse_time(&text, &now, None);
    assert_eq!(parse_time(&text, &now, since), since);
}

fn requests(input: &[u8]) {
    if let Some(targets) = ibwatch_daemon::targets_of_request(input) {
        assert!(targets.len() <= MAX_TARGETS);
        targets.iter().for_each(check_target);
    }
}

/// A refusal must be one of bad input, in a message of bounded length.
fn accepted<T>(result: Result<T, impl Into<Failure>>) -> Option<T> {
    let result: Result<T> = result.map_err(Into::into);
    if let Err(failure) = &result {
        assert!(failure.exit == Exit::BadInput && failure.message.len() < 1500);
    }
    result.ok()
}

fn as_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = memfd_create("input", MemfdFlags::CLOEXEC).expect("cannot make a file in memory");
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::write(&path, bytes).expect("cannot write the input");
    read(Path::new(&path))
}
