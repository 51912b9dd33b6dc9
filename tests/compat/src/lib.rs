//! Checks that programs written against a release of ibwatch keep working.
//!
//! A release's sources and executables come from Git's history. What they cannot give, its API
//! and its transcripts, is recorded once by the program `freeze` and kept in `releases/`. This
//! library is what `freeze` and the checks share. As in the lab, whatever goes wrong panics.

pub mod api;
pub mod build;
pub mod commands;
pub mod json;
pub mod release;
pub mod session;

use std::process::Command;

/// Runs a command, and returns its standard output; or, if it fails, all that it printed.
pub fn try_run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(format!("{program}: {}\n{stdout}{stderr}", output.status))
    }
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    try_run(command).unwrap_or_else(|error| panic!("{error}"))
}
