//! A new adapter retires its predecessor, and a moved cable retires nothing.

use ibwatch_lab::{Topology, eventually};

use crate::site::Site;

/// The kinds of the problems that the journal has opened and not closed.
fn open_problems(site: &Site) -> Vec<String> {
    let mut open = std::collections::BTreeMap::new();
    for row in site.history("log --event problem_state") {
        let [key, kind] = ["key", "kind"].map(|field| row[field].as_str().unwrap().to_owned());
        match row["open"] == true {
            true => open.insert(key, kind),
            false => open.remove(&key),
        };
    }
    open.into_values().collect()
}

#[test]
fn only_a_new_adapter_of_the_same_host_retires_a_dead_one() {
    let mut fabric = Topology::eight_rails(3);
    fabric.add_adapter("spare", "gpu001 mlx5_2");
    let site = Site::on(fabric);
    let lab = &site.lab;
    let (_daemon, mut client) = site.daemon("");
    let plug = |adapter, in_place_of| {
        let port = lab.topology().node(in_place_of).cables[0].peer_port;
        lab.console(&format!(r#"Link "{adapter}"[1] "rail2-leaf0"[{port}]"#));
    };
    let is_cable_up = |event: &ibwatch_lab::Value, adapter| {
        event["event"] == "cable_up" && event["peer_guid"] == lab.guid_text(adapter)
    };

    lab.unlink("gpu001-2");
    client.expect_event("cable_down");
    lab.unlink("gpu002-2");
    client.expect_event("cable_down");
    plug("gpu002-2", "gpu001-2");
    client.expect(|event| is_cable_up(event, "gpu002-2"));
    eventually("one rail is down", || open_problems(&site) == ["rail_down"]);
    assert!(client.events_named("port_forgotten").is_empty());

    lab.unlink("gpu002-2");
    client.expect_event("cable_down");
    plug("spare", "gpu001-2");
    let forgotten = client.expect_event("port_forgotten");
    assert_eq!(forgotten["guid"], lab.guid_text("gpu001-2"));
    assert_eq!(forgotten["replaced_by"], lab.guid_text("spare"));
    plug("gpu002-2", "gpu002-2");
    eventually("all is sound", || open_problems(&site).is_empty());
    assert_eq!(client.events_named("port_forgotten").len(), 1);
}
