//! The jobs of a node that has no rail left.

use std::time::Duration;
use std::{fs, thread};

use ibwatch_lab::{artifacts, eventually};

use crate::site::Site;

fn output(site: &Site, job: &str) -> String {
    fs::read_to_string(site.slurm.path(&format!("job-{job}.out"))).unwrap_or_default()
}

/// Submits a job, and waits until it runs.
fn start(site: &Site, options: &[&str]) -> String {
    let job = site.slurm.submit(options);
    eventually("the job starts", || output(site, &job).contains("started"));
    job
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn the_job_of_a_dead_node_is_told_once() {
    const OPTIONS: &str = "--apply --hold 0 --every 1s --jobs tell";
    let site = Site::start(4);
    let (job, bystander) = (start(&site, &["--nodes=2"]), start(&site, &[]));
    let comment = [
        "update",
        &format!("JobId={job}"),
        "AdminComment=the site's own",
    ];
    site.slurm.run("scontrol", &comment);
    site.pull(&["n2-0", "n2-1", "n3-0"]);

    let mut keeper = site.keeper(OPTIONS);
    let told = "ibwatch: node n2 has no rail left: ";
    eventually("the job is told", || output(&site, &job).contains(told));
    assert!(output(&site, &job).contains("port 2"));
    site.await_round();
    assert!(keeper.terminate().success());
    let _successor = site.keeper(OPTIONS);
    site.await_round();

    assert_eq!(site.calls("notify").len(), 1);
    let comment = site.slurm.job(&job, "admin_comment");
    assert!(
        comment.starts_with(&format!("the site's own; {told}")),
        "{comment}"
    );
    for job in [job, bystander] {
        assert_eq!(site.slurm.job(&job, "State"), "RUNNING");
    }
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_requeued_job_starts_again_without_the_dead_node() {
    let site = Site::start(7);
    let job = start(&site, &["--nodes=2"]);
    let fixed = start(&site, &["--no-requeue"]);
    // The last task has the array's own number.
    let array = start(&site, &["--array=1-2"]);
    let tasks = [1, 2].map(|task| format!("{array}_{task}"));
    let nodes = [&job, &fixed, &tasks[0], &tasks[1]].map(|job| site.slurm.job(job, "NodeList"));
    assert_eq!(nodes, ["n[1-2]", "n3", "n4", "n5"]);

    // The first drain fails, and the requeue must wait for the one that succeeds.
    fs::write(site.slurm.path("fail"), "").unwrap();
    site.pull(&["n1-0", "n1-1"]);
    let mut keeper = site.keeper("--apply --every 1s --jobs requeue");
    keeper.expect_line(&format!("requeued job {job}"));
    let calls = site.calls("");
    let before_requeue = calls.iter().take_while(|call| !call.starts_with("requeue"));
    let drains = before_requeue.filter(|call| call.contains("State=DRAIN"));
    assert!(drains.count() >= 2, "{calls:?}");

    site.pull(&["n3-0", "n3-1", "n5-0", "n5-1"]);
    keeper.expect_line(&format!("requeued job {}", tasks[1]));
    keeper.expect_stderr(&format!("job {fixed} cannot be requeued"));
    eventually("the job starts again", || {
        output(&site, &job).matches("started").count() == 2
    });
    assert_eq!(site.slurm.job(&job, "NodeList"), "n[2,6]");
    assert!(
        site.slurm
            .job(&job, "admin_comment")
            .contains("node n1 has no rail left")
    );

    site.await_round();
    assert_eq!(site.calls("requeue").len(), 2);
    let restarts =
        [&job, &fixed, &tasks[0], &tasks[1]].map(|job| site.slurm.job(job, "RestartCnt"));
    assert_eq!(restarts, ["1", "0", "0", "1"]);
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_job_that_run_has_ended_is_requeued_and_an_earlier_failure_is_not() {
    let site = Site::start(4);
    let earlier = site.slurm.submit_script("--wrap=false", &["--nodelist=n2"]);
    let has_state = |job: &str, state: &str| site.slurm.job(job, "State") == state;
    eventually("a job fails", || has_state(&earlier, "FAILED"));
    thread::sleep(Duration::from_secs(7));

    // Its second start ends at once.
    let script = format!(
        "--wrap=exec {} run --from unix:{} -- sh -c \
         'echo started; [ -n \"$SLURM_RESTART_COUNT\" ] || sleep 60'",
        artifacts::ibwatch().display(),
        site.home.path("socket").display(),
    );
    let job = site.slurm.submit_script(&script, &["--nodes=2"]);
    eventually("the job starts", || output(&site, &job).contains("started"));
    site.pull(&["n2-0", "n2-1"]);
    eventually("`run` ends the job", || has_state(&job, "FAILED"));

    let _keeper = site.keeper("--apply --every 1s --jobs requeue");
    eventually("it runs again", || has_state(&job, "COMPLETED"));
    assert_eq!(site.slurm.job(&job, "NodeList"), "n[1,3]");
    let comment = site.slurm.job(&job, "admin_comment");
    assert!(comment.contains("node n2 has no rail left"), "{comment}");
    assert_eq!(site.calls("requeue"), [format!("requeue {job}")]);
}
