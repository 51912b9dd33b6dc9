//! Runs a tool to its end, with no time limit.

use std::io;
use std::process::Command;

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    match run(command) {
        Ok(stdout) => stdout,
        Err(error) => panic!("{error}"),
    }
}

/// Runs a command and returns its standard output. An error quotes both outputs.
pub(crate) fn run(command: &mut Command) -> io::Result<String> {
    let output = command
        .output()
        .map_err(|error| io::Error::other(format!("cannot run {command:?}: {error}")))?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !output.status.success() {
        let status = output.status;
        return Err(io::Error::other(format!(
            "{command:?}: {status}\n{stdout}{stderr}"
        )));
    }
    Ok(stdout.into())
}
