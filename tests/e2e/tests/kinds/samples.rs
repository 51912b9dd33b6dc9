//! The samples, in an order in which a fabric of four live ports could produce them.

use std::time::Duration;

use ibwatch_lab::Value;
use sa_core::event::{
    Cable, ClearedCause, End, ErrorCounter, ErrorReading, Event, EventKind, Evidence, GapCause,
    LocalChange, Port, State, UnknownCause,
};
use sa_core::id::{Gid, Guid, Lid, Pkey};
use sa_core::traps::{Topic, Traps};
use sa_core::wire::{Dialect, Notice, Status};
use serde_json::json;

pub(crate) struct Sample {
    /// `event` and the kind's own fields.
    pub(crate) fields: Value,
    /// A part of its text that no fallback wording has.
    pub(crate) text: &'static str,
    /// An event of the same kind as the core makes it, if it does.
    pub(crate) core: Option<Event>,
}

impl Sample {
    /// `parts` are JSON objects, whose fields are joined.
    fn new(kind: &str, text: &'static str, parts: &[Value]) -> Self {
        let mut fields = json!({"event": kind});
        for (name, value) in parts.iter().flat_map(|part| part.as_object().unwrap()) {
            fields[name] = value.clone();
        }
        Self {
            fields,
            text,
            core: None,
        }
    }

    fn core(self, event: impl Into<Event>) -> Self {
        Self {
            core: Some(event.into()),
            ..self
        }
    }

    pub(crate) fn kind(&self) -> &str {
        self.fields["event"].as_str().unwrap()
    }
}

pub(crate) fn samples() -> Vec<Sample> {
    [
        rows(),
        ports_and_groups(),
        notices(),
        cables(),
        health(),
        watcher(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn rows() -> Vec<Sample> {
    let row = json!({"name": "renamed HCA-1", "type": "ca", "state": "up"});
    let rates =
        json!({"state": "up", "rate": "1xHDR", "enabled_rate": "4xHDR", "best_rate": "4xHDR"});
    let rate = EventKind::CableRate {
        cable: CABLE,
        active: "1xHDR".parse().unwrap(),
        enabled: "4xHDR".parse().ok(),
    };
    let errors = json!({"SymbolErrorCounter": 5000});
    let counters = json!({"end": "peer", "totals": errors, "rise": errors, "window_seconds": 60.0});
    let mut reading = ErrorReading::new(CABLE, true);
    reading.totals[ErrorCounter::SymbolError] = 5000;
    let problem = json!({
        "kind": "degraded", "summary": "a narrow cable", "since": "2026-01-01T00:00:00.000000Z",
        "guids": [guid(4)], "hosts": ["node4"], "key": "sample", "open": true,
    });
    vec![
        Sample::new("port_state", "fe80::1 ca up", &[peer(1), row])
            .core(EventKind::PortRow(PORT, State::Up)),
        Sample::new("cable_state", "port 1 up", &[cable(), rates]).core(rate),
        Sample::new("cable_counters", "5000", &[cable(), counters])
            .core(EventKind::CableCounters(reading)),
        Sample::new("problem_state", "a narrow cable", &[cable(), problem]),
    ]
}

fn ports_and_groups() -> Vec<Sample> {
    let report = |trap: u16| json!({"source": "report", "trap": trap});
    let (mgid, group) = (Gid::new(0xff12 << 48, Guid(1)), json!({"mgid": "ff12::1"}));
    let plug = json!({"switch_guid": guid(1), "switch_port": 7, "switch_name": "renamed HCA-1"});
    let (port, switch) = (PORT, CABLE.switch);
    let host = |kind, summary, guids: &[String]| {
        let counts = json!({"rails": 2, "up": 2 - guids.len(), "down": guids.len()});
        let rest = json!({"host": "node2", "guids": guids, "summary": summary});
        Sample::new(kind, summary, &[counts, rest])
    };
    vec![
        host("host_degraded", "host node2 lost HCA-1", &[guid(2)]),
        host("host_down", "host node2 down", &[guid(2), guid(3)]),
        host("host_up", "host node2 is up again", &[]),
        Sample::new("port_down", "fe80::2 (trap 65)", &[report(65), peer(2)])
            .core(EventKind::PortDown(port)),
        Sample::new("port_up", "fe80::2 (trap 64)", &[report(64), peer(2)])
            .core(EventKind::PortUp(port)),
        Sample::new(
            "port_unknown",
            "the SA refused",
            &[peer(3), json!({"cause": "refused"})],
        )
        .core(EventKind::PortUnknown(port, UnknownCause::Refused)),
        Sample::new("port_forgotten", "gid fe80::3", &[peer(3)]),
        Sample::new(
            "srp_target",
            "pkeys 0xffff",
            &[peer(4), json!({"pkeys": ["0xffff"]})],
        )
        .core(EventKind::SrpTarget {
            port,
            pkeys: [Pkey::DEFAULT].into_iter().collect(),
        }),
        Sample::new("port_suspect", "port 7 is silent", &[peer(4), plug.clone()])
            .core(EventKind::PortSuspect { port, switch }),
        Sample::new(
            "port_cleared",
            "it has answered",
            &[peer(4), plug, json!({"cause": "answered"})],
        )
        .core(EventKind::PortCleared {
            port,
            switch,
            cause: ClearedCause::Answered,
        }),
        Sample::new(
            "group_created",
            "ff12::1 (trap 66)",
            &[report(66), group.clone()],
        )
        .core(EventKind::GroupCreated(mgid)),
        Sample::new("group_deleted", "ff12::1 (trap 67)", &[report(67), group])
            .core(EventKind::GroupDeleted(mgid)),
    ]
}

fn notices() -> Vec<Sample> {
    let sample = |kind, trap: u16, text, fields| {
        // A generic InfiniBand Notice whose details are all zero.
        let mut bytes = [0; 80];
        bytes[0] = 0x80;
        bytes[4..6].copy_from_slice(&trap.to_be_bytes());
        let notice = Notice::parse(Dialect::InfiniBand, &bytes).unwrap();
        Sample::new(kind, text, &[json!({"trap": trap, "lid": 4}), fields])
            .core(Event::from_notice(notice))
    };
    let capabilities =
        json!({"capability_mask": "0x00000002", "capabilities": ["IsSM"], "changes": []});
    vec![
        sample("link_changed", 128, "switch lid 4", json!({})),
        sample(
            "link_error",
            129,
            "integrity at lid 4 port 2",
            json!({"kind": "integrity", "remote_port": 2}),
        ),
        sample("capabilities_changed", 144, "[IsSM]", capabilities),
        sample(
            "system_image_changed",
            145,
            "now in system",
            json!({"system_image_guid": guid(9)}),
        ),
        sample("bad_mkey", 256, "from lid 4", json!({})),
        sample("bad_pkey", 257, "from lid 2", json!({"lid1": 2})),
        sample("bad_qkey", 258, "to lid 2", json!({"lid2": 2})),
        sample(
            "notice",
            999,
            "data 0102",
            json!({"generic": true, "data": "0102"}),
        ),
    ]
}

fn cables() -> Vec<Sample> {
    let incident = json!({
        "id": 1, "kind": "ports", "state": "open", "summary": "a sample",
        "guids": [guid(3)], "hosts": ["node3"],
    });
    let bounced = EventKind::CableBounced {
        cable: CABLE,
        count: 2,
        at_least: false,
        counter: 9,
    };
    vec![
        Sample::new("cable_down", "port 5 to", &[cable()]).core(EventKind::CableDown(CABLE)),
        Sample::new("cable_up", "port 5 to", &[cable()]).core(EventKind::CableUp(CABLE)),
        Sample::new(
            "cable_bounced",
            "2 times, counter at 9",
            &[cable(), json!({"count": 2, "counter": 9})],
        )
        .core(bounced),
        Sample::new(
            "flapping",
            "5 times in 1m",
            &[cable(), json!({"count": 5, "window_seconds": 60.0})],
        ),
        Sample::new("incident", "open: a sample", &[incident]),
    ]
}

fn health() -> Vec<Sample> {
    let rate = |width: &str| {
        json!({
            "width": width, "speed": "HDR", "expected_width": "4x", "expected_speed": "HDR",
            "basis": "past",
        })
    };
    let errors =
        json!({"counters": {"PortRcvErrors": 77}, "window_seconds": 60.0, "end": "switch"});
    let mute =
        json!({"target": "node2", "until": "2200-01-01T00:00:00.000000Z", "reason": "new fans"});
    let mut suspect = Event::from(EventKind::CableSuspect(CABLE));
    suspect.evidence = Some(Evidence::Counter);
    vec![
        Sample::new("cable_degraded", "1x", &[cable(), rate("1x")]),
        Sample::new("cable_restored", "4x", &[cable(), rate("4x")]),
        Sample::new("cable_errors", "PortRcvErrors", &[cable(), errors]),
        Sample::new(
            "cable_suspect",
            "port 5 to",
            &[cable(), json!({"evidence": "counter"})],
        )
        .core(suspect),
        Sample::new(
            "cable_cleared",
            "port 5 to",
            &[cable(), json!({"cause": "expired"})],
        )
        .core(EventKind::CableCleared(CABLE, ClearedCause::Expired)),
        Sample::new("muted", "new fans", std::slice::from_ref(&mute)),
        Sample::new("unmuted", "node2", &[mute]),
    ]
}

fn watcher() -> Vec<Sample> {
    let since = "2026-01-01T00:00:00.000000Z";
    let from = json!({"from": {"device": "up0", "port": 1}});
    let counts = json!({"ports": 3, "changes": 0, "blind_seconds": 1.5});
    let refused = EventKind::SubscriptionRefused {
        topic: Topic::Trap(256),
        status: Status(0x200),
    };
    let synced = EventKind::Synced {
        ports: 3,
        changes: 0,
        blind: Duration::from_millis(1500),
    };
    vec![
        Sample::new(
            "subscription_refused",
            "needs the SA key",
            &[json!({"trap": 256, "status": 512})],
        )
        .core(refused),
        Sample::new(
            "local_port",
            "partitions changed",
            &[json!({"change": "pkey"})],
        )
        .core(EventKind::LocalPort(LocalChange::Pkey)),
        Sample::new("lost", "7 events", &[json!({"count": 7})]).core(EventKind::Lost { count: 7 }),
        Sample::new(
            "not_stored",
            "lacks 3 events",
            &[json!({"count": 3, "since": since})],
        ),
        Sample::new(
            "gap",
            "manager restarted",
            &[json!({"cause": "sm_restarted"})],
        )
        .core(EventKind::Gap(GapCause::SmRestarted)),
        Sample::new(
            "subscribed",
            "at SM lid 7",
            &[json!({"sm_lid": 7, "traps": [65535]})],
        )
        .core(EventKind::Subscribed {
            sm_lid: Lid(7),
            traps: Traps::standard(),
        }),
        Sample::new("synced", "ports up", &[counts]).core(synced),
        Sample::new("handover", "roster of up0 port 1", &[from]),
        Sample::new("retired", "no longer watches", &[]),
    ]
}

const PORT: Port = Port::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(2)));
const CABLE: Cable = Cable {
    switch: End {
        guid: Guid(1),
        port: 5,
    },
    peer: End {
        guid: Guid(4),
        port: 1,
    },
};

fn guid(number: u64) -> String {
    Guid(number).to_string()
}

/// A port of the scripted upstream daemon.
fn peer(number: u64) -> Value {
    let (gid, name) = (format!("fe80::{number}"), format!("node{number} HCA-1"));
    json!({"gid": gid, "guid": guid(number), "lid": number, "name": name})
}

fn cable() -> Value {
    json!({"switch_guid": guid(1), "switch_port": 5, "peer_guid": guid(4), "peer_port": 1})
}
