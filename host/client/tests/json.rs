//! The JSON form of events, which scripts are written against.

use ibwatch_client::{Dialect, Event, Kind, Notice};

const HEAD: &str =
    r#"{"v":1,"seq":7,"time":"2026-12-25T04:00:00.123456Z","device":"mlx5_0","port":1,"#;

/// One event of each kind, after `HEAD`.
const KINDS: &str = r#"
"event":"port_up","source":"reconcile","gid":"fe80::1","guid":"0x0000000000000001"}
"event":"port_down","source":"report","trap":65,"gid":"fe80::c42:a103:79:989c","guid":"0x0c42a1030079989c","lid":9,"name":"gpu017 mlx5_2"}
"event":"port_unknown","gid":"fe80::1","guid":"0x0000000000000001","cause":"partition"}
"event":"port_state","gid":"fe80::1","guid":"0x0000000000000001","lid":2,"name":"a","type":"ca","state":"up"}
"event":"group_created","source":"report","trap":66,"mgid":"ff12::1"}
"event":"group_deleted","source":"reconcile","mgid":"ff12::1"}
"event":"link_changed","trap":128,"lid":3,"guid":"0x0000000000000002","name":"leaf"}
"event":"link_error","trap":129,"kind":"integrity","lid":3,"remote_port":7}
"event":"capabilities_changed","trap":144,"lid":3,"capability_mask":"0x00000002","capabilities":["IsSM"],"changes":["node_description"]}
"event":"system_image_changed","trap":145,"lid":3,"system_image_guid":"0x0000000000000000"}
"event":"bad_mkey","trap":256,"lid":3}
"event":"bad_pkey","trap":257,"lid1":1,"lid2":2,"gid1":"::","gid2":"fe80::2","qp1":5,"qp2":6,"sl":0,"key":"0x8001"}
"event":"bad_qkey","trap":258,"key":"0x80010000"}
"event":"notice","generic":false,"vendor_id":713,"device_id":4,"data":"00ff"}
"event":"subscribed","sm_lid":1,"traps":[64,65]}
"event":"subscription_refused","trap":256,"status":512}
"event":"local_port","change":"reregister"}
"event":"gap","cause":"sm_restarted"}
"event":"synced","ports":12,"changes":1,"blind_seconds":4.25}
"event":"lost","count":3}
"event":"srp_target","gid":"fe80::1","guid":"0x0000000000000001","lid":2,"pkeys":["0xffff"]}
"event":"port_suspect","gid":"fe80::1","guid":"0x0000000000000001","lid":2,"name":"a","switch_guid":"0x0000000000000002","switch_port":3,"switch_name":"leaf"}
"event":"port_cleared","gid":"fe80::1","guid":"0x0000000000000001","lid":2,"name":"a","switch_guid":"0x0000000000000002","switch_port":3,"cause":"answered"}
"event":"cable_state","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"state":"up"}
"event":"cable_up","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1}
"event":"cable_down","switch_guid":"0x0000000000000002","switch_port":3,"switch_name":"leaf","peer_guid":"0x0000000000000001","peer_port":1,"peer_name":"a"}
"event":"cable_bounced","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"count":2,"at_least":true,"counter":255}
"event":"incident","id":4,"kind":"cable","state":"open","summary":"cable down","guids":["0x0000000000000002","0x0000000000000001"],"hosts":[],"switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1}
"event":"flapping","switch_guid":"0x0000000000000002","switch_port":3,"switch_name":"leaf","peer_guid":"0x0000000000000001","peer_port":1,"peer_name":"a","count":5,"window_seconds":3600.0}
"event":"port_forgotten","gid":"fe80::1","guid":"0x0000000000000001"}
"event":"handover","from":{"device":"mlx5_1","port":1}}
"event":"retired"}
"event":"not_stored","count":3,"since":"2026-12-25T03:00:00.000000Z"}
"event":"cable_degraded","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"width":"1x","speed":"HDR","expected_width":"4x","expected_speed":"HDR","basis":"past"}
"event":"cable_restored","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"width":"4x","speed":"HDR","expected_width":"4x","expected_speed":"HDR","basis":"past"}
"event":"cable_errors","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"counters":{"PortRcvErrors":77},"window_seconds":60.0,"end":"switch"}
"event":"cable_counters","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"end":"peer","totals":{"PortRcvErrors":77},"window_seconds":60.0}
"event":"cable_suspect","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"evidence":"counter"}
"event":"cable_cleared","switch_guid":"0x0000000000000002","switch_port":3,"peer_guid":"0x0000000000000001","peer_port":1,"cause":"expired"}
"event":"problem_state","kind":"host_down","summary":"host a down","since":"2026-12-25T03:00:00.000000Z","guids":["0x0000000000000001"],"hosts":["a"],"key":"a","open":true}
"event":"muted","target":"a","until":"2026-12-25T03:00:00.000000Z","reason":"new fans"}
"event":"unmuted","target":"a","until":"2026-12-25T03:00:00.000000Z"}
"event":"host_down","host":"a","rails":1,"up":0,"down":1,"guids":["0x0000000000000001"],"summary":"host a down"}
"event":"host_degraded","host":"a","rails":2,"up":1,"down":1,"guids":["0x0000000000000001"],"summary":"host a lost mlx5_0"}
"event":"host_up","host":"a","rails":2,"up":2,"down":0,"guids":[],"summary":"host a is up again"}"#;

fn read(tail: &str) -> serde_json::Result<Event> {
    serde_json::from_str(&format!("{HEAD}{tail}"))
}

fn round_trip(tail: &str) -> Event {
    let event = read(tail).unwrap();
    assert_eq!(
        serde_json::to_string(&event).unwrap(),
        format!("{HEAD}{tail}")
    );
    event
}

fn json_of_notice(start: &[u8]) -> String {
    let mut bytes = [0; 80];
    bytes[..start.len()].copy_from_slice(start);
    let notice = Notice::parse(Dialect::InfiniBand, &bytes).unwrap();
    serde_json::to_string(&Kind::from_notice(&notice)).unwrap()
}

#[test]
fn every_kind_is_written_exactly_as_it_was_read() {
    let events: Vec<_> = KINDS.trim().lines().map(round_trip).collect();
    let names: Vec<_> = events.iter().map(|event| event.kind.name()).collect();
    assert_eq!(names, Kind::NAMES);
    assert!(events.iter().all(|event| event.extra.is_empty()));
}

#[test]
fn what_a_newer_version_wrote_is_passed_on() {
    let kind = round_trip(r#""simulated":true,"event":"eclipse","depth":[1,{"a":null}]}"#).kind;
    assert_eq!(kind.name(), "eclipse");
    let event = round_trip(r#""event":"gap","cause":"sunspots","until":5}"#);
    assert!(matches!(event.kind, Kind::Gap { .. }));
    assert_eq!(event.extra["until"], 5);
}

#[test]
fn a_known_kind_with_a_bad_field_is_an_error() {
    for (tail, cause) in [
        (r#""event":"lost"}"#, "count"),
        (
            r#""event":"group_created","source":"report","mgid":"x"}"#,
            "a GID is",
        ),
        (
            r#""event":"synced","ports":1,"changes":1,"blind_seconds":-1}"#,
            "negative",
        ),
        (r#""count":1}"#, "event"),
    ] {
        let message = read(tail).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn text_read_from_json_is_escaped_wherever_it_stands() {
    let tail = r#""event":"link_changed","trap":128,"lid":3,"name":"a\u001b[2J","new":["\u009b"]}"#;
    let line = serde_json::to_string(&read(tail).unwrap()).unwrap();
    assert!(
        line.ends_with(r#""name":"a\\x1b[2J","new":["\\u{9b}"]}"#),
        "{line}"
    );
}

#[test]
fn a_notice_alone_gives_its_kind() {
    let mut trap_65 = vec![
        0x83, 0, 0, 4, 0, 65, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0xfe, 0x80,
    ];
    trap_65.extend([0; 13].into_iter().chain([7]));
    assert_eq!(
        json_of_notice(&trap_65),
        r#"{"event":"port_down","source":"report","trap":65,"gid":"fe80::7","guid":"0x0000000000000007"}"#
    );
    assert_eq!(
        json_of_notice(&[
            0x84, 0, 0, 1, 0, 144, 0, 5, 0, 0, 0, 0, 0, 5, 0, 1, 0, 0, 0, 2, 0, 1
        ]),
        r#"{"event":"capabilities_changed","trap":144,"lid":5,"capability_mask":"0x00000002","capabilities":["IsSM"],"changes":["node_description"]}"#
    );
}

#[test]
fn path_traps_and_vendor_notices_are_notices() {
    assert!(
        json_of_notice(&[0x83, 0, 0, 4, 0, 68, 0, 1, 0, 0, 0xab])
            .starts_with(r#"{"event":"notice","generic":true,"trap":68,"lid":1,"data":"ab00"#)
    );
    assert!(
        json_of_notice(&[0x04, 0, 2, 0xc9, 0, 65])
            .starts_with(r#"{"event":"notice","generic":false,"vendor_id":713,"device_id":65,"#)
    );
}
