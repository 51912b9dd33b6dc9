//! Nothing that a lab starts outlives it, or the process that holds it.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use ibwatch_lab::{Lab, Process, Topology, artifacts, eventually};

/// Set in the copy of this program that holds a lab until it is killed.
const HOLDER: &str = "IBWATCH_LAB_TEST_HOLDER";

/// The living children of any thread of a process.
fn children(parent: u32) -> Vec<String> {
    let parent = format!("PPid:\t{parent}\n");
    let ids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|entry| entry.file_name().into_string());
    ids.filter(|id| living(id).is_some_and(|status| status.contains(&parent)))
        .collect()
}

fn living(id: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok();
    status.filter(|status| !status.contains("State:\tZ"))
}

#[test]
fn programs_end_when_their_lab_is_dropped_or_the_test_is_killed() {
    let lab = Lab::start(Topology::small());
    let echo = Process::spawn(&mut lab.command("host1", artifacts::echo()));
    if env::var_os(HOLDER).is_some() {
        println!(
            "holding {} {}",
            lab.folder().display(),
            lab.machine("host1").folder().display()
        );
        io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let folder = lab.folder().to_owned();
    assert_eq!(children(std::process::id()).len(), 3);
    drop((echo, lab));
    assert_eq!(children(std::process::id()), [""; 0]);
    assert!(!folder.exists());

    let (input, _open_until_the_end) = io::pipe().unwrap();
    let mut holder = Process::spawn(
        Command::new(env::current_exe().unwrap())
            .arg("--nocapture")
            .env(HOLDER, "1")
            .stdin(input),
    );
    let line = holder.expect_line("holding ");
    let programs = children(holder.id());
    assert_eq!(programs.len(), 3);
    holder.kill();
    eventually("its programs have ended", || {
        programs.iter().all(|id| living(id).is_none())
    });
    for folder in line.rsplit(' ').take(2).map(Path::new) {
        fs::remove_dir_all(folder).unwrap();
    }
}
