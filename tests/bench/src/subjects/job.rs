//! From a host's death to the end of a real torchrun job, with and without `ibwatch run`.
//!
//! gloo's traffic does not cross the simulated fabric, so this joins two faults: it freezes a
//! worker as it pulls the cables of that worker's host.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::Event;
use ibwatch_e2e::JobSite;
use ibwatch_lab::{Process, Signal, artifacts, succeed};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, kill_process, pidfd_open};

use crate::bench::Bench;
use crate::measure::median;
use crate::row::{Figure, Row, grouped};

const SERVERS: usize = 36;
const ROUNDS: usize = 5;
/// The job's hosts are the first three. The last of them dies.
const NODES: usize = 3;
const VICTIM: &str = "gpu002";
/// Twice the collective time-out in `worker.py`.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const PYTORCH: &str = "pytorch-cpu=2.13";

pub(super) fn run(bench: &mut Bench) {
    let torchrun = install_pytorch();
    let mut site = JobSite::start(SERVERS);
    let ports = grouped(site.lab.topology().nodes().len() as u64);
    let baseline = fail(&site, &torchrun, None);
    let [rounds, killed] = ["", "--signal KILL"]
        .map(|options| [(); ROUNDS].map(|()| fail(&site, &torchrun, Some(options))));
    let median_of = |part: fn(&Times) -> Duration| median(rounds.iter().map(part));

    let unwrapped = "without `run`";
    let workers = Row::new(
        format!("A host's death to the surviving workers' end, {ports} ports"),
        median_of(|it| it.workers_ended),
    );
    let workers = workers.against(unwrapped, baseline.workers_ended);
    bench.report(workers.times_faster(50.0));
    bench.report(Row::new(
        "Of that, until the last `port_down`",
        median_of(|it| it.known),
    ));
    let signal = Row::new(
        "From there to the signal",
        median_of(|it| it.signalled.saturating_sub(it.known)),
    );
    bench.report(signal.at_most(Duration::from_millis(10)));
    let launchers = || {
        let ended = median_of(|it| it.launchers_ended);
        Row::new("The same death, until each torchrun has exited too", ended)
    };
    bench.report(launchers().at_most(Duration::from_secs(1)));
    let launchers = launchers().against(unwrapped, baseline.launchers_ended);
    bench.report(launchers.with_ratio());
    let ended = median(killed.iter().map(|it| it.launchers_ended));
    let killed = Row::new("The same with `--signal KILL`", ended);
    bench.report(
        killed
            .against(unwrapped, baseline.launchers_ended)
            .times_faster(50.0),
    );

    let (mut nodes, _) = start(&site, &torchrun, [Some(""); NODES]);
    site.disturb("gpu001", "gpu020");
    fs::write(site.home.path("done"), "").expect("cannot end the job");
    let finished = nodes
        .iter_mut()
        .map(Process::wait)
        .filter(|it| it.success());
    let measure = "Nodes that finish through a flap, a bystander's death, a restart and a failover";
    bench.report(
        Row::new(measure, Figure::share(finished.count(), NODES)).at_least(Figure::Share(1.0)),
    );
}

/// Each counts from the fault.
struct Times {
    /// When the daemon learnt of the last rail's death.
    known: Duration,
    /// When the last survivor's wrapper said that it had sent the signal.
    signalled: Duration,
    workers_ended: Duration,
    launchers_ended: Duration,
}

/// `wrapper` has the options of `ibwatch run`, if that is used.
fn fail(site: &JobSite, torchrun: &Path, wrapper: Option<&str>) -> Times {
    let is_wrapped = wrapper.is_some();
    // The victim has no wrapper, which would end its worker and so close gloo's connections.
    let (mut nodes, workers) = start(site, torchrun, [wrapper, wrapper, None]);
    let mut watch = site.home.watch(VICTIM);
    site.lab.sweep();

    let exits = workers.map(|it| pidfd_open(it, PidfdFlags::empty()).expect("the worker runs"));
    let (start, start_time) = (Instant::now(), SystemTime::now());
    kill_process(workers[NODES - 1], Signal::STOP).expect("the worker runs");
    site.unlink_server(VICTIM);
    for exit in &exits[..NODES - 1] {
        let limit = LONGEST_WAIT.try_into().expect("it is in range");
        let ready = poll(&mut [PollFd::new(exit, PollFlags::IN)], Some(&limit));
        assert_eq!(ready, Ok(1), "a surviving worker has not ended");
    }
    let workers_ended = start.elapsed();
    let (survivors, victim) = nodes.split_at_mut(NODES - 1);
    let mut signalled = Duration::ZERO;
    for survivor in survivors.iter_mut() {
        let status = survivor.wait().code();
        assert_eq!(status, Some(if is_wrapped { 75 } else { 1 }));
    }
    let launchers_ended = start.elapsed();
    for survivor in survivors.iter_mut().filter(|_| is_wrapped) {
        survivor.expect_stderr("has no rail left");
        signalled = signalled.max(survivor.matched_at() - start);
    }
    let last = (0..8).map(|_| watch.expect_event("port_down")).last();
    let last: Event =
        serde_json::from_value(last.expect("there are eight")).expect("it is an event");
    let known = last
        .time
        .duration_since(start_time)
        .expect("the clock has not been set");

    kill_process(workers[NODES - 1], Signal::KILL).expect("the worker is only stopped");
    victim[0].wait();
    site.relink_server(VICTIM);
    Times {
        known,
        signalled,
        workers_ended,
        launchers_ended,
    }
}

/// Starts torchrun for each node, and waits until all train. Gives their workers too.
fn start(
    site: &JobSite,
    torchrun: &Path,
    wrappers: [Option<&str>; NODES],
) -> ([Process; NODES], [Pid; NODES]) {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
    let port = free.expect("loopback has a free port").port();
    let mut nodes: [_; NODES] = std::array::from_fn(|rank| {
        let mut command = Command::new(torchrun);
        if let Some(options) = wrappers[rank] {
            command = site.run(&format!("--peers gpu[000-002] {options}"));
            command.arg(torchrun);
        }
        let options = format!(
            "--nnodes={NODES} --node-rank={rank} --master-addr=127.0.0.1 --master-port={port}"
        );
        command
            .args(options.split(' '))
            .arg(artifacts::workspace().join("tests/bench/worker.py"));
        command
            .env("GLOO_SOCKET_IFNAME", "lo")
            .env("OMP_NUM_THREADS", "1");
        Process::spawn(command.current_dir(site.home.path("")))
    });
    let workers = nodes.each_mut().map(|node| {
        let id = node.expect_event("training")["pid"].as_i64();
        id.and_then(|id| Pid::from_raw(id as i32))
            .expect("the worker gives its id")
    });
    (nodes, workers)
}

/// Installs it under `target` if it is missing, and gives the path of `torchrun`.
fn install_pytorch() -> PathBuf {
    let prefix = artifacts::target_dir().join("bench/torch");
    if !prefix.join("bin/torchrun").exists() {
        eprintln!("Installing {PYTORCH} from conda-forge, with micromamba");
        let mut create = Command::new("micromamba");
        create.args(
            "create --yes --quiet --override-channels --channel=conda-forge --prefix".split(' '),
        );
        succeed(create.arg(&prefix).args([PYTORCH, "python=3.12", "numpy"]));
    }
    prefix.join("bin/torchrun")
}
