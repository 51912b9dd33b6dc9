//! Command lines that give every documented exit status, and what they print.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ibwatch_lab::{Machine, Process, Value};
use serde_json::json;

use crate::build::Executables;
use crate::json;
use crate::release::Release;

/// What `freeze` records. The checks run the lines of each release's own record.
pub const LINES: &str = "\
ibwatch --version
ibwatch --no-such-option
ibwatch wtach
ibwatch watch
ibwatch watch --json --sim tour
ibwatch watch --sim no-such-scenario
ibwatch watch --sim quiet --reconcile 1ms
ibwatch watch --sim quiet --targets-file missing
ibwatch nodes --json --sim quiet -t 60000
ibwatch --json --sim quiet -t 60000 nodes gpu[001-002],leaf01 --fabric opa
ibwatch nodes --json --sim quiet -t 60000 --Ca sim0 --Port 1 lid:3
ibwatch nodes --json --sim quiet -t 60000 --node-name-map names --targets-file targets
ibwatch nodes --json --sim quiet -t 60000 --ibdiag-conf ibdiag.conf --smkey-file key 0c42:a103:0079:9358
ibwatch nodes --json --sim quiet -t 60000 0x1234
ibwatch nodes --json --sim silent -t 100
ibwatch nodes --json --from unix:missing
ibwatch reachable --json --sim quiet -t 60000 gpu001 fe80::c42:a103:79:9358
ibwatch reachable --json --sim quiet -t 60000 --pkey 0xffff 0x1234
ibwatch reachable --json --sim silent -t 100 0x1234
ibwatch wait --json --sim quiet -t 60000 gpu001 --up
ibwatch wait --json --sim quiet -t 60000 0x1234 --down
ibwatch wait --json --sim quiet -t 60000 gpu001 --down --for 5s
ibwatch wait --json --sim silent -t 100 0x1234 --down
ibwatch wait --sim quiet gpu001
ibwatch ports --json --sim quiet
ibwatch doctor --json --sim quiet -t 60000
ibwatch doctor --json --sim silent -t 100
ibwatch decode --json report_64.hex report_65.hex report_66.hex report_128.hex report_144.hex
ibwatch decode --json report_145.hex report_256.hex report_257.hex getresp_noderecord.hex
ibwatch decode names
ibwatch daemon --check --sim quiet --config ibwatch.toml
ibwatch daemon --check --sim quiet --config names
ibwatch log --state-dir missing
ibwatch asyncwatch -G -s
ibwatch completions bash
ibwatch manpages man
ibwatch-dpu --version
ibwatch-dpu --no-such-option
ibwatch-dpu --listen 127.0.0.1:0";

/// The files that the lines name, besides the release's captures of MADs.
const FILES: &[(&str, &str)] = &[
    ("key", "0x1\n"),
    ("names", "0x0c42a10300799358 \"renamed\"\n"),
    ("targets", "# A comment\n\"gpu001 mlx5_0\", lid:4\n"),
    ("ibdiag.conf", "timeout=3000\n"),
    (
        "ibwatch.toml",
        r#"state_dir = "state"
fabric = { all_ports = false, kind = "ib", traps = [64, 65], vendor = false, reconcile = "5m", node_name_map = "names", smkey_file = "key", probe = true, probe_targets = ["gpu001"], heartbeat = "5s" }
flaps = { threshold = 5, window = "1h" }
journal = { max_age = "90d", max_size = "1GiB" }
socket = { path = "socket", mode = "0660", max_clients = 1024 }
metrics = { listen = "127.0.0.1:0", per_port = true }
hook = [{ name = "none", command = ["true"], events = ["port_down"], targets = [], hold = "10s", batch = "0s", timeout = "30s", concurrency = 1, dry_run = false, breaker_ports = 100, breaker_percent = 30, breaker_window = "1m" }]
"#,
    ),
];

/// A machine with no RDMA device and no daemon, and a folder with the files that the lines name.
#[derive(Debug)]
pub struct Shell(Machine);

impl Shell {
    /// Makes one with the release's files.
    pub fn new(release: &Release) -> Self {
        let shell = Self(Machine::new([]));
        fs::create_dir(shell.folder()).unwrap();
        for (name, text) in FILES {
            fs::write(shell.folder().join(name), text).unwrap();
        }
        for capture in fs::read_dir(release.source().join("sa-core/tests/captures")).unwrap() {
            let capture = capture.unwrap();
            fs::copy(capture.path(), shell.folder().join(capture.file_name())).unwrap();
        }
        shell
    }

    fn folder(&self) -> PathBuf {
        self.0.folder().join("work")
    }

    /// A program with arguments that are separated by spaces.
    pub fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = self.0.command(program);
        command.current_dir(self.folder()).stdin(Stdio::null());
        command.args(arguments.split_whitespace());
        command
    }

    /// Runs a line, and returns it with its exit status and the JSON that it printed.
    pub fn record(&self, executables: &Executables, line: &str) -> Value {
        let (program, arguments) = match line.split_once(' ') {
            Some(("ibwatch", arguments)) => (&executables.ibwatch, arguments),
            Some(("ibwatch-dpu", arguments)) => (&executables.agent, arguments),
            _ => panic!("`{line}` runs no known program"),
        };
        let mut process = Process::spawn(&mut self.command(program, arguments));
        let status = process.wait().code();
        let printed = line
            .contains("--json")
            .then(|| json::lines(&process.stdout()));
        json!({"line": line, "status": status, "printed": printed})
    }
}
