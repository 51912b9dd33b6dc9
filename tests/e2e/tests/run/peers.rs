//! What ends a command, and what does not.

use std::fs;
use std::process::Command;

use ibwatch_e2e::JobSite;
use ibwatch_e2e::daemon::Home;
use ibwatch_lab::{Process, eventually};

use crate::{expect_id, state_of};

/// Runs until the file `done` exists.
const JOB: &str = "echo started $$; until [ -e done ]; do sleep 0.05; done";

fn start(mut run: Command, script: &str) -> (Process, u32) {
    let mut job = Process::spawn(run.args(["sh", "-c", script]));
    let id = expect_id(&mut job, "started");
    (job, id)
}

#[test]
fn a_dead_peer_ends_the_command_and_is_named_with_its_switch_ports() {
    let site = JobSite::start(4);
    let mut from_slurm = site.run("--signal USR1");
    from_slurm.env("SLURM_JOB_NODELIST", "gpu[000-001]");
    let (mut polite, _) = start(
        from_slurm,
        &format!("trap 'echo got USR1; exit 0' USR1; {JOB}"),
    );
    let (mut stubborn, id) = start(
        site.run("--peers gpu001 --grace 0.2"),
        &format!("trap '' TERM; {JOB}"),
    );
    let (mut bystander, _) = start(site.run("--peers gpu[002-003] --hold 0"), JOB);

    site.unlink_server("gpu001");
    for job in [&mut polite, &mut stubborn] {
        assert_eq!(job.wait().code(), Some(75));
        let message = job.stderr();
        assert!(
            message.contains("peer gpu001 has no rail left"),
            "{message}"
        );
        assert!(message.contains("rail0-leaf0 port"), "{message}");
    }
    assert!(polite.stdout().contains("got USR1"));
    assert_eq!(state_of(id), None);

    let late = Process::run(
        site.run("--peers gpu[000-003]").args(["echo", "started"]),
        75,
    );
    assert!(late.stderr().contains("the command was not started"));
    assert_eq!(late.stdout(), "");

    fs::write(site.home.path("done"), "").unwrap();
    assert_eq!(bystander.wait().code(), Some(0));
    assert_eq!(bystander.stderr(), "");
}

#[test]
fn one_rail_ends_the_command_only_after_the_hold_and_unless_it_is_muted() {
    let site = JobSite::start(2);
    let (mut patient, _) = start(site.run("--peers gpu001 --hold 1h"), JOB);
    let (mut job, _) = start(site.run("--peers gpu001 --hold 1s"), JOB);
    site.lab.unlink("gpu001-5");
    assert_eq!(job.wait().code(), Some(75));
    let message = job.stderr();
    assert!(
        message.contains("peer gpu001 has lacked a rail for 1s"),
        "{message}"
    );
    assert!(
        message.contains("mlx5_5") && message.contains("rail5-leaf0 port"),
        "{message}"
    );

    let mut short_job = site.run("--peers gpu001 --hold 0");
    Process::run(short_job.arg("true"), 75);
    site.home.run("mute gpu001 --for 1h --from unix:socket", 0);
    let mut on_muted_peer = site.run("--peers gpu001 --hold 0");
    Process::run(on_muted_peer.arg("true"), 0);

    fs::write(site.home.path("done"), "").unwrap();
    assert_eq!(patient.wait().code(), Some(0));
}

#[test]
fn without_a_source_the_command_runs_and_is_watched_once_there_is_one() {
    let lab = ibwatch_lab::Lab::start(ibwatch_lab::Topology::eight_rails(2));
    let home = Home::default();
    let (mut job, _) = start(
        home.command("run --from unix:socket --peers gpu001,typo --"),
        JOB,
    );
    let _daemon = home.start_on(&lab.machine("host1"));
    eventually("it watches", || {
        job.stderr().contains("no port matches these peers")
    });
    (0..8).for_each(|rail| lab.unlink(&format!("gpu001-{rail}")));
    assert_eq!(job.wait().code(), Some(75));
    assert_eq!(
        job.stderr().matches("are not watched").count(),
        1,
        "{}",
        job.stderr()
    );
}

#[test]
fn a_silent_subnet_manager_delays_the_start_only_by_the_timeout() {
    let run = Home::default().run(
        "run --sim silent --timeout 200 --peers gpu001 -- echo started",
        0,
    );
    assert_eq!(run.stdout().trim_end(), "started");
    assert_eq!(run.stderr().matches("are not watched").count(), 1);
}

#[test]
#[ignore = "slow: a flap of 5 s and a failover"]
fn a_job_outlasts_a_flap_a_bystanders_death_a_restart_and_a_failover() {
    let mut site = JobSite::start(4);
    let [(mut finishes, _), (mut still_watches, _)] = ["gpu[000-001]", "gpu[000-002]"]
        .map(|peers| start(site.run(&format!("--peers {peers}")), JOB));
    site.disturb("gpu001", "gpu003");
    assert!(still_watches.is_running());
    site.unlink_server("gpu002");
    assert_eq!(still_watches.wait().code(), Some(75));
    fs::write(site.home.path("done"), "").unwrap();
    assert_eq!(finishes.wait().code(), Some(0));
}

#[test]
fn a_peer_that_only_the_daemons_plan_has_is_dead() {
    let home = Home::default();
    let leaf = home
        .run("nodes leaf01 --json --sim quiet --timeout 60000", 0)
        .events();
    let leaf = &leaf[0]["guid"].as_str().unwrap()[2..];
    let plan =
        format!("Switch 36 \"S-{leaf}\"\n[30] \"H-99\"[1](99) # \"gpu099 mlx5_0\" lid 9 4xHDR\n");
    fs::write(home.path("plan"), plan).unwrap();
    let _daemon = home.start("--sim quiet --plan plan");
    let run = home.run(
        "run --from unix:socket --timeout 60000 --peers gpu099 -- echo started",
        75,
    );
    assert!(
        run.stderr().contains("port 30 to gpu099"),
        "{}",
        run.stderr()
    );
}
