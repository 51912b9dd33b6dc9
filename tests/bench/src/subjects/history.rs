//! Queries of the last hour, in a journal that has a million events of the last 82 days.

use std::process::Command;
use std::time::Duration;

use ibwatch_e2e::daemon::{Connection, Home, Upstream};
use ibwatch_lab::succeed;

use crate::bench::Bench;
use crate::measure::{median, time_to_exit};
use crate::row::Row;

const PORTS: u32 = 2500;
/// The first port is the switch of every cable.
const SWITCH: u32 = 1;
const PAST_ROUNDS: u32 = 204;
/// How many times a round repeats its 98 events.
const PAST_SIZE: u32 = 50;
const RECENT_SIZE: u32 = 5;

pub(super) fn run(bench: &mut Bench) {
    let home = Home::default();
    let (upstream, daemon) = Upstream::start(&home, PORTS);
    let mut script = Script {
        upstream,
        client: home.connect().live(),
        last_id: 1,
    };
    script.set_age(PAST_ROUNDS * 576 + 180);
    script.upstream.incidents("open", [(1, PORTS)]);
    for round in (0..PAST_ROUNDS).rev() {
        script.set_age(round * 576 + 180);
        script.round(PAST_SIZE);
    }
    script.set_age(10);
    script.round(RECENT_SIZE);

    let recent = RECENT_SIZE as usize;
    for (command, word, count) in [
        ("incidents --open", "down", 1),
        ("log --since 1h", " port_down ", 30 * recent),
        ("incidents --since 1h", "down", 1 + 10 * recent),
        ("flaps --since 1h", "\"node1 ", 18 * recent),
    ] {
        for (how, source) in [
            ("", "--state-dir state"),
            (" --from unix:", "--from unix:socket"),
        ] {
            let time = median((0..11).map(|_| {
                let (time, text) = time_to_exit(&mut home.command(&format!("{command} {source}")));
                assert_eq!(text.matches(word).count(), count, "{command}");
                time
            }));
            let row = Row::new(format!("`{command}{how}`, among 1,000,000 events"), time);
            bench.report(row.at_most(Duration::from_millis(100)));
        }
    }
    daemon.stop();
}

struct Script {
    upstream: Upstream,
    client: Connection,
    last_id: u32,
}

impl Script {
    fn set_age(&mut self, minutes: u32) {
        let when = format!("{minutes} minutes ago");
        let time = succeed(Command::new("date").args(["-u", "-d", &when, "+%FT%TZ"]));
        self.upstream.time = time.trim().into();
    }

    /// Each 98 events are 30 deaths and their returns, 10 incidents and 18 bounces. A gap follows.
    /// The daemon dates its `synced` by its own clock, so the last hour has one from every round.
    fn round(&mut self, size: u32) {
        let ports = |count| (SWITCH + 1..).take((count * size) as usize);
        let ids = ports(10).map(|port| (self.last_id + port - SWITCH, port));
        let ids: Vec<_> = ids.collect();
        self.last_id += 10 * size;
        let upstream = &mut self.upstream;
        upstream.change("port_down", ports(30));
        upstream.incidents("open", ids.iter().copied());
        upstream.change("port_up", ports(30));
        upstream.incidents("closed", ids.iter().copied());
        // On ports that have not died, so that each counts as a flap.
        upstream.emit(ports(18).map(|port| bounce(port + 30 * size)));
        upstream.emit([
            r#""event":"gap","cause":"sa_silent""#,
            r#""event":"synced","ports":0,"changes":0,"blind_seconds":0.0"#,
        ]);
        let mut lines = std::iter::from_fn(|| self.client.text());
        assert!(lines.any(|line| line.contains(r#""event":"synced""#)));
    }
}

fn bounce(port: u32) -> String {
    let [switch, peer] = [SWITCH, port].map(Upstream::guid);
    let number = port % 250 + 1;
    format!(
        r#""event":"cable_bounced","switch_guid":"{switch}","switch_port":{number},"peer_guid":"{peer}","peer_port":1,"count":1,"counter":1"#
    )
}
