//! A real slurmctld, munged and several slurmd, unpacked and never installed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use ibwatch_lab::{Process, TIMEOUT, Unpacked, eventually, poll_until, succeed, unpack};
use rustix::fs::{FlockOperation, flock};
use tempfile::TempDir;

const PACKAGES: [&str; 6] = [
    "slurmctld",
    "slurmd",
    "slurm-client",
    "slurm-wlm-basic-plugins",
    "munge",
    "libnss-wrapper",
];
/// The machine's name as Slurm's programs see it. They listen on its address.
const HOST: &str = "slurm-lab";

/// A node, as `slurm.conf` names it.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    /// `NodeName`.
    pub name: &'a str,
    /// `NodeHostName`.
    pub host_name: &'a str,
    /// `NodeAddr`: a name, which the lab resolves.
    pub address: &'a str,
}

impl<'a> Node<'a> {
    /// A node that has one name for all three.
    pub fn named(name: &'a str) -> Self {
        Self {
            name,
            host_name: name,
            address: name,
        }
    }
}

/// A cluster on loopback, whose SlurmUser is the user of the test.
///
/// nss_wrapper gives its programs a host name and a hosts file of their own, so they neither
/// listen on the machine's real address nor ask its name service.
#[derive(Debug)]
pub struct Cluster {
    /// slurmctld.
    pub controller: Process,
    slurmds: BTreeMap<String, Process>,
    _munged: Process,
    /// Jobs run for as long as this file is locked.
    jobs_lock: Option<File>,
    files: Files,
}

impl Cluster {
    /// Starts it, and waits until every node is idle. The last node is in a hidden partition only.
    pub fn start(nodes: &[Node<'_>]) -> Self {
        let files = Files::create(nodes);
        let jobs_lock = File::create(files.path("jobs.lock")).expect("cannot make the lock");
        flock(&jobs_lock, FlockOperation::LockExclusive).expect("cannot lock a new file");
        let (munged, controller) = (files.munged(), files.slurmctld());
        let slurmd = |node: &Node<'_>| (node.name.to_owned(), files.slurmd(node.name, &[]));
        let cluster = Self {
            controller,
            slurmds: nodes.iter().map(slurmd).collect(),
            _munged: munged,
            jobs_lock: Some(jobs_lock),
            files,
        };
        for node in nodes {
            cluster.expect_node(node.name, "idle", "none");
        }
        cluster
    }

    /// A file in the cluster's folder. The output of job 7 is `job-7.out`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path(name)
    }

    /// Lets a command, and its children, run this cluster's `scontrol` and `squeue`. Programs in
    /// the folder `bin` come first.
    pub fn attach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.files.environment())
    }

    /// The path of one of Slurm's commands.
    pub fn program(&self, name: &str) -> PathBuf {
        self.files.slurm.program(name)
    }

    /// Runs one of Slurm's commands, which must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = succeed(self.files.command(program).args(arguments));
        output.trim_end().into()
    }

    /// A node's state as `sinfo` gives it in full, such as `idle+drain`, and its reason or `none`.
    #[track_caller]
    pub fn node(&self, name: &str) -> (String, String) {
        let format = "--Format=StateComplete:|,Reason:";
        let row = self.run(
            "sinfo",
            &["--all", "--noheader", "--Node", "--nodes", name, format],
        );
        let (state, reason) = row.split_once('|').expect("there is no such node");
        (state.into(), reason.into())
    }

    /// Waits until a node has this state and `text` in its reason, and returns the reason.
    #[track_caller]
    pub fn expect_node(&self, name: &str, state: &str, text: &str) -> String {
        let mut found = Default::default();
        let is_found = poll_until(TIMEOUT, || {
            found = self.node(name);
            found.0 == state && found.1.contains(text)
        });
        assert!(
            is_found,
            "{name} is {found:?}, and not {state} with {text:?}"
        );
        found.1
    }

    /// Submits a job that runs until the cluster or the test ends, and returns its ID.
    #[track_caller]
    pub fn submit(&self, options: &[&str]) -> String {
        // A job's slurmstepd, its parent, is no child of ours and would outlive its slurmd.
        let script = "--wrap=echo $PPID >>steps; echo started; \
                      flock --shared jobs.lock true && kill -KILL $PPID";
        self.submit_script(script, options)
    }

    /// The same with a script of the caller's, given as `--wrap=COMMAND`. It must end by itself.
    pub fn submit_script(&self, script: &str, options: &[&str]) -> String {
        let fixed = [
            "--parsable",
            "--output=job-%j.out",
            "--open-mode=append",
            script,
        ];
        self.run("sbatch", &[&fixed, options].concat())
    }

    /// One field of a job, by its name in `squeue --Format`.
    #[track_caller]
    pub fn job(&self, id: &str, field: &str) -> String {
        let format = format!("--Format={field}:");
        let options = ["--all", "--states=all", "--noheader", "--jobs", id, &format];
        self.run("squeue", &options)
    }

    /// Starts the controller again with its saved state, once its process has ended.
    pub fn restart_controller(&mut self) {
        self.controller = self.files.slurmctld();
    }

    /// Replaces a node's slurmd with one that reports a new boot time.
    pub fn reboot(&mut self, name: &str) {
        self.slurmds.remove(name).expect("there is no such node");
        let slurmd = self.files.slurmd(name, &["-b"]);
        self.slurmds.insert(name.into(), slurmd);
    }

    /// Whether the slurmstepd of any job is still running.
    fn has_steps(&self) -> bool {
        let steps = fs::read_to_string(self.path("steps")).unwrap_or_default();
        // A process that has ended has no command line.
        let command_line = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        steps
            .lines()
            .any(|pid| command_line(pid).starts_with(b"slurmstepd"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.slurmds.clear();
        self.jobs_lock = None;
        let have_ended = poll_until(TIMEOUT, || !self.has_steps());
        assert!(
            have_ended || thread::panicking(),
            "a job step is still running"
        );
    }
}

/// The programs, and the folder with their configuration and state.
#[derive(Debug)]
struct Files {
    slurm: Unpacked,
    folder: TempDir,
}

impl Files {
    fn create(nodes: &[Node<'_>]) -> Self {
        let files = Self {
            slurm: unpack(&PACKAGES),
            // Short enough for the path of a socket.
            folder: TempDir::with_prefix_in("ibwatch-slurm-", "/tmp")
                .expect("cannot make a folder"),
        };
        fs::set_permissions(&files.folder, Permissions::from_mode(0o700)).expect("it is ours");
        for name in ["bin", "spool", "state"] {
            fs::create_dir(files.path(name)).expect("cannot make a folder");
        }
        let names = nodes.iter().flat_map(|node| [node.host_name, node.address]);
        let line = |name| format!("{} {name}\n", crate::own_loopback());
        let hosts: String = [HOST].into_iter().chain(names).map(line).collect();
        fs::write(files.path("hosts"), hosts).expect("cannot write the hosts");
        fs::write(files.path("slurm.conf"), files.configuration(nodes))
            .expect("cannot write the configuration");
        files
    }

    fn configuration(&self, nodes: &[Node<'_>]) -> String {
        let bind = |_| TcpListener::bind((crate::own_loopback(), 0)).expect("no port is free");
        let listeners: Vec<_> = (0..=nodes.len()).map(bind).collect();
        let port = |at: usize| listeners[at].local_addr().expect("it is bound").port();
        let (folder, plugins) = (
            self.folder.path().display(),
            self.slurm.library("slurm-wlm"),
        );
        let user = succeed(Command::new("id").arg("-un"));
        // A requeued job waits for `cred_expire` seconds.
        let mut text = format!(
            "ClusterName=lab
             SlurmctldHost={HOST}({address})
             SlurmctldPort={port}
             SlurmUser={user}
             SlurmdUser={user}
             PluginDir={plugins}
             AuthType=auth/munge
             AuthInfo=socket={folder}/munge,cred_expire=15
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
             MessageTimeout=30
             StateSaveLocation={folder}/state
             SlurmdSpoolDir={folder}/spool/%n
             SlurmctldPidFile={folder}/slurmctld.pid
             SlurmdPidFile={folder}/slurmd-%n.pid
             ProctrackType=proctrack/linuxproc
             TaskPlugin=task/none
             MpiDefault=none
             SelectType=select/linear
             SchedulerParameters=batch_sched_delay=0,sched_interval=1
             SlurmdParameters=config_overrides
             ReturnToService=0
             RebootProgram=/bin/true
             ResumeTimeout=600
             MailProg=/bin/true\n",
            address = crate::own_loopback(),
            port = port(nodes.len()),
            user = user.trim(),
            plugins = plugins.display(),
        );
        // Jobs take the free nodes that come first.
        for (at, node) in nodes.iter().enumerate() {
            text += &format!(
                "NodeName={} NodeHostName={} NodeAddr={} Port={} CPUs=1 Weight={}\n",
                node.name,
                node.host_name,
                node.address,
                port(at),
                at + 1
            );
        }
        let names: Vec<_> = nodes.iter().map(|node| node.name).collect();
        let (hidden, visible) = names.split_last().expect("a cluster has nodes");
        let visible = visible.join(",");
        text += &format!("PartitionName=main Nodes={visible} Default=YES\n");
        text + &format!("PartitionName=hidden Nodes={hidden} Hidden=YES\n")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn environment(&self) -> [(&'static str, OsString); 6] {
        let join = |paths: &[&Path]| env::join_paths(paths).expect("no path has a colon");
        let plugins = self.slurm.library("slurm-wlm");
        let libraries = plugins.parent().expect("it is in a folder");
        let programs = self.slurm.root().join("usr/bin");
        let system = ["/usr/bin", "/bin"].map(Path::new);
        [
            ("SLURM_CONF", self.path("slurm.conf").into()),
            (
                "PATH",
                join(&[&self.path("bin"), &programs, system[0], system[1]]),
            ),
            ("LD_LIBRARY_PATH", join(&[libraries, &plugins])),
            ("LD_PRELOAD", self.slurm.library("libnss_wrapper.so").into()),
            ("NSS_WRAPPER_HOSTNAME", HOST.into()),
            ("NSS_WRAPPER_HOSTS", self.path("hosts").into()),
        ]
    }

    /// It has none of the caller's environment, whose variables may be those of a real cluster.
    fn command(&self, program: &str) -> Command {
        let mut command = self.slurm.command(program);
        command.env_clear().envs(self.environment());
        command.current_dir(&self.folder);
        command
    }

    fn munged(&self) -> Process {
        let key = self.path("munge.key");
        succeed(
            self.command("mungekey")
                .args(["--create", "--keyfile"])
                .arg(&key),
        );
        let mut munged = self.command("munged");
        // Without `--force` it wants a folder that every user can reach.
        munged.args(["--foreground", "--force"]);
        munged.arg("--key-file").arg(key);
        munged.arg("--socket").arg(self.path("munge"));
        munged.arg("--pid-file").arg(self.path("munge.pid"));
        munged.arg("--seed-file").arg(self.path("munge.seed"));
        let munged = Process::spawn(&mut munged);
        eventually("munged listens", || {
            self.path("munge.pid").exists() && self.path("munge").exists()
        });
        munged
    }

    fn slurmctld(&self) -> Process {
        let mut controller = Process::spawn(self.command("slurmctld-wlm").arg("-D"));
        controller.expect_stderr("Running as primary controller");
        eventually("the controller answers", || {
            let ping = self.command("scontrol").arg("ping").output();
            String::from_utf8_lossy(&ping.expect("cannot run scontrol").stdout).contains("is UP")
        });
        controller
    }

    fn slurmd(&self, name: &str, options: &[&str]) -> Process {
        let mut slurmd = self.command("slurmd-wlm");
        slurmd.args(["-D", "-N", name]).args(options);
        Process::spawn(slurmd.arg("-d").arg(self.slurm.program("slurmstepd-wlm")))
    }
}
