//! A daemon whose main loop is stuck, here because nobody reads its standard error.

use ibwatch_e2e::daemon::{Home, Upstream};
use ibwatch_lab::eventually;

use crate::column;

const FLOOD: &str = r#"
[[hook]]
name = "flood"
command = ["sh", "-c", "yes $(printf %01023d 0) | head -c 500000"]
targets = ["node3"]
hold = 0
timeout = "10m"
"#;

#[test]
fn a_hung_daemon_gives_no_client_a_stale_roster_and_recovers() {
    let home = Home::configured(FLOOD);
    let (mut upstream, daemon) = Upstream::start(&home, 3);
    let (mut watch, mut connected) = (home.watch(""), home.connect().live());
    daemon.process.pause_stderr(true);
    upstream.change("port_down", [3]);
    // A handover is logged, and leaves the roster synced.
    eventually("the daemon counts as hung", || {
        let next = if upstream.device == "up0" {
            "up1"
        } else {
            "up0"
        };
        let from = std::mem::replace(&mut upstream.device, next.into());
        upstream.emit([format!(
            r#""event":"handover","from":{{"device":"{from}","port":1}}"#
        )]);
        daemon.metric("synced") == Some(0.0)
    });
    upstream.change("port_down", [1]);

    assert_eq!(connected.expect("error")["code"], "unavailable");
    assert_eq!(connected.read(), None);
    assert_eq!(watch.expect_event("gap")["cause"], "daemon_lost");
    let mut new = home.connect();
    new.send(r#"{"v":1,"request":"watch"}"#);
    assert_eq!(
        column(&new.read_until("error"), "reply"),
        ["hello", "error"]
    );
    home.run("wait node1 --up --from unix:socket --timeout 2000", 3);
    assert_eq!(daemon.metric(r#"ports{state="up"}"#), Some(0.0));

    daemon.process.pause_stderr(false);
    assert_eq!(watch.expect_event("port_down")["guid"], Upstream::guid(1));
    watch.expect_event("synced");
    let states: Vec<_> = home.states().into_values().collect();
    assert_eq!(states, ["down", "up", "down"]);
}
