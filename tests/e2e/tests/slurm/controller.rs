//! When the controller, `scontrol` or the daemon fails.

use std::fs;
use std::path::Path;

use ibwatch_lab::eventually;

use crate::site::Site;

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_drain_is_tried_again_after_a_failure_a_hang_and_the_controllers_absence() {
    let mut site = Site::start(4);
    let options = "--apply --hold 0 --every 1h --breaker 0";
    let mut keeper = site.keeper(options);
    fs::write(site.slurm.path("fail"), "").unwrap();
    site.pull(&["n1-0"]);
    keeper.expect_stderr("scontrol failed: out of order");
    site.expect_drained("n1", "leaf0 port 1");
    assert!(keeper.terminate().success());

    fs::write(site.slurm.path("hang"), "").unwrap();
    site.pull(&["n2-0"]);
    let mut keeper = site.keeper(&format!("{options} --slurm-timeout 3s"));
    keeper.expect_stderr("cannot run scontrol: no answer within 3s");
    site.slurm.controller.terminate();
    fs::remove_file(site.slurm.path("hang")).unwrap();
    let before = site.calls("").len();
    eventually("it has tried without a controller", || {
        site.calls("").len() > before + 1
    });
    site.slurm.restart_controller();
    eventually("it is drained", || {
        site.slurm.node("n2").1.contains("leaf0 port 2")
    });

    for pid in fs::read_to_string(site.slurm.path("hung")).unwrap().lines() {
        assert!(!Path::new("/proc").join(pid).exists());
    }
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn nothing_is_done_while_the_daemon_is_away() {
    let mut site = Site::start(2);
    site.pull(&["n1-0"]);
    assert!(site.daemon.process.terminate().success());
    let mut keeper = site.spawn("--apply --hold 0 --every 1s --breaker 0 --timeout 1000");
    keeper.expect_stderr("Slurm's nodes are left as they are");
    site.daemon = site.home.start_on(&site.lab.machine("admin-0"));
    keeper.expect_stderr("the fabric is known again");
    site.expect_drained("n1", "leaf0 port 1");

    // What it last knew is that n1 is faulty and n2 sound.
    site.daemon.process.kill();
    keeper.expect_stderr("Slurm's nodes are left as they are");
    let before = site.calls("").len();
    site.update("n1", &["State=RESUME"]);
    site.drain("n2", "ibwatch: InfiniBand port down");
    // Time itself is tested: two rounds would have been due.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(site.calls("").len(), before);

    site.daemon = site.home.start_on(&site.lab.machine("admin-0"));
    site.expect_in_service("n2");
    eventually("it is drained again", || !site.is_in_service("n1"));
}
