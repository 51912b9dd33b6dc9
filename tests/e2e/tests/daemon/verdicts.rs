//! A client of the daemon gets the verdicts that a local port gives.

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::{column, set_alias};
use ibwatch_lab::{Lab, Topology, artifacts, eventually};

#[test]
fn a_new_client_gets_no_old_death_from_a_view_that_is_in_a_gap() {
    let home = Home::default();
    let _daemon = home.start("--sim standby --all-ports");
    eventually("gpu006 has lost a port", || {
        !home.log("gpu006 --event port_down").is_empty()
    });
    let watch = home.watch("");
    assert_eq!(watch.events_named("gap").len(), 1);
    assert_eq!(watch.events_named("port_down"), [""; 0]);
    assert_eq!(watch.events_named("port_up"), [""; 0]);
}

#[test]
fn a_second_death_is_passed_on_although_the_return_was_not_subscribed_to() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let command = lab.machine("host1").command(artifacts::ibwatch());
    let _daemon = Daemon::synced(home.daemon(command, "--trap 65"));
    let mut watch = home.watch("--trap 65");
    for _ in 0..2 {
        lab.unlink("host5");
        assert_eq!(watch.expect_event("port_down")["trap"], 65);
        lab.relink("host5");
        let ask = format!("reachable {} --from unix:socket", lab.guid_text("host5"));
        eventually("it is back", || {
            home.command(&ask).output().unwrap().status.success()
        });
    }
    assert_eq!(home.log("--event port_down").len(), 2);
}

#[test]
fn a_listed_alias_is_up_until_it_goes_and_never_reaches_the_journal() {
    const ALIAS: u64 = 0x0014_0500_0000_00a1;
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    set_alias(&lab, "host5", ALIAS);
    let _daemon = home.start_on(&lab.machine("host1"));
    let alias = format!("{ALIAS:#018x}");
    home.run(&format!("wait {alias} --up --from unix:socket"), 0);
    let mut watch = home.watch(&alias);
    assert_eq!(watch.events_named("port_down"), [""; 0]);

    set_alias(&lab, "host5", 0);
    assert_eq!(watch.expect_event("port_down")["guid"], alias);
    home.run(&format!("wait {alias} --down --from unix:socket"), 0);
    assert_eq!(home.log("--event port_down"), [""; 0]);
}

#[test]
fn a_dead_host_is_reported_by_name_as_by_guid_and_synced_counts_only_the_listed() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let _daemon = home.start_on(&lab.machine("host1"));
    lab.unlink("host5");
    home.run("wait host5 --down --from unix:socket", 0);
    let [dead, live] = ["host5", "host6"].map(|host| lab.guid_text(host));
    for target in ["host5", &dead] {
        let deaths = home.watch(target).events_named("port_down");
        assert_eq!(column(&deaths, "guid"), [dead.as_str()]);
    }
    let synced = home.watch(&format!("{dead} {live}")).events_named("synced");
    assert_eq!([&synced[0]["ports"], &synced[0]["changes"]], [1, 1]);
}
