//! The executable as its users run it, on the simulated fabrics and on files.

mod asyncwatch;
mod capture;
mod decode;
mod files;
mod generated;
mod health;
mod incidents;
mod limits;
mod local;
mod questions;
mod stopping;
mod terminal;
mod usage;
mod watch;

use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use ibwatch_lab::{Process, Value};
use tempfile::TempDir;

const IBWATCH: &str = env!("CARGO_BIN_EXE_ibwatch");
/// No port of any scenario has it.
const ABSENT: &str = "0x00000000deadbeef";

/// `ibwatch` with these blank-separated arguments. `ARG~WITH~BLANKS` is one argument.
fn ibwatch(args: &str) -> Command {
    let mut command = Command::new(IBWATCH);
    command.args(args.split_whitespace().map(|arg| arg.replace('~', " ")));
    command
        .env("IBWATCH_SYSCONFDIR", "")
        .env_remove("CLICOLOR_FORCE");
    command
}

fn start(args: &str) -> Process {
    Process::spawn(&mut ibwatch(args))
}

/// Runs a command to its end, which must come with this status.
#[track_caller]
fn finish(command: &mut Command, status: i32) -> Process {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(status));
    process
}

#[track_caller]
fn run(args: &str, status: i32) -> Process {
    finish(&mut ibwatch(args), status)
}

/// Runs a command that the simulated SA will answer, however slow this machine is.
#[track_caller]
fn ask(args: &str, status: i32) -> Process {
    run(&format!("{args} --timeout 50000"), status)
}

/// Runs `test` with each value of `--fabric`, side by side.
fn on_both_fabrics(test: impl Fn(&str) + Sync) {
    thread::scope(|scope| {
        scope.spawn(|| test("ib"));
        scope.spawn(|| test("opa"));
    });
}

/// The rows of a host's two adapters, which are the same in all the small scenarios.
fn adapters(fabric: &str, host: &str) -> Vec<Value> {
    ask(
        &format!("nodes {host} --json --sim quiet --fabric {fabric}"),
        0,
    )
    .events()
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
}

/// One field of each row.
fn column<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    rows.iter().map(|row| text(&row[field])).collect()
}

/// A folder for a test's files.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A path in the form that [`ibwatch`] takes.
    fn path(&self, name: &str) -> String {
        self.file(name).to_str().unwrap().replace(' ', "~")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.file(name), contents).unwrap();
        self.path(name)
    }
}

/// `text` as Windows PowerShell saves it.
fn from_windows(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The InformInfo of each Set in a capture that starts or stops a subscription, by trap.
fn traps_set(capture: &str, subscribe: bool) -> Vec<u64> {
    let mads = run(&format!("decode --json {capture}"), 0).events();
    let sets = mads
        .iter()
        .filter(|mad| mad["method"] == "Set")
        .map(|mad| &mad["records"][0]);
    let mut traps: Vec<_> = sets
        .filter(|info| info["subscribe"] == subscribe)
        .map(|info| info["trap"].as_u64().unwrap())
        .collect();
    traps.sort_unstable();
    traps.dedup();
    traps
}
