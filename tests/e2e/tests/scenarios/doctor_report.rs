//! `doctor --report`, as `tar` and `decode` read it.

use std::fs;
use std::path::Path;
use std::process::Command;

use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Machine, Process, succeed};

use crate::support::*;

/// Unpacks the archive beside it, and returns a reader of its files.
fn unpack(archive: &Path) -> impl Fn(&str) -> String + use<> {
    let folder = archive.parent().unwrap().to_owned();
    let mut tar = Command::new("tar");
    let listed = succeed(tar.current_dir(&folder).arg("-xvf").arg(archive));
    assert_eq!(
        listed.replace("ibwatch-report/", ""),
        "README\nfindings.txt\nversions.txt\ncapture.pcap\n"
    );
    move |name| fs::read_to_string(folder.join("ibwatch-report").join(name)).unwrap()
}

#[test]
fn it_holds_the_findings_the_versions_and_a_whole_capture_but_no_key() {
    const KEY: u64 = 0x7ac3_51e9_b2d4_86f1;
    let lab = lab_with(&format!("sa_key {KEY:#x}\nsm_key {KEY:#x}"));
    let folder = lab.folder().display();
    let options = format!("--smkey {KEY:#x} --report {folder}/r.tar --pcap {folder}/own.pcap");
    let doctor = run(
        &lab.machine("host1"),
        &format!("doctor {options} {LONG_TIMEOUT}"),
        0,
    );
    assert!(doctor.stderr().contains("names, GUIDs"));

    let read = unpack(&lab.folder().join("r.tar"));
    assert!(read("README").contains("names, GUIDs"));
    assert_eq!(read("findings.txt").trim_end(), doctor.stdout().trim_end());
    let versions = read("versions.txt");
    assert!(versions.starts_with("ibwatch: ") && versions.contains("\nkernel: "));

    let capture = format!("{folder}/ibwatch-report/capture.pcap");
    assert_eq!(
        fs::read(&capture).unwrap(),
        fs::read(format!("{folder}/own.pcap")).unwrap()
    );
    let mads = Process::run(&mut without_rdma(&format!("decode --json {capture}")), 0);
    assert!(mads.stdout().contains("host5 mlx5_0"));
    let events = mads.events();
    let sets = events.iter().filter(|mad| mad["method"] == "Set");
    assert!(
        sets.count() >= 2 * STANDARD_TRAPS.len(),
        "it lacks the unsubscribing"
    );

    let archive = fs::read(lab.folder().join("r.tar")).unwrap();
    let texts = [format!("{KEY:x}"), KEY.to_string()].map(String::into_bytes);
    for key in texts
        .into_iter()
        .chain([KEY.to_be_bytes().into(), KEY.to_le_bytes().into()])
    {
        assert!(!archive.windows(key.len()).any(|bytes| bytes == key));
    }
}

#[test]
fn it_is_written_on_a_host_with_no_device() {
    let machine = Machine::new([]);
    let archive = machine.folder().join("r.tar");
    run(
        &machine,
        &format!("doctor --json --report {}", archive.display()),
        1,
    );
    assert!(unpack(&archive)("findings.txt").contains("FAIL  device"));
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_any_check() {
    let machine = machine_with(unconnected_port());
    let folder = machine.folder().display();
    let key = machine.folder().join("key");
    std::fs::write(&key, "1").unwrap();
    for (options, cause) in [
        (
            format!("--report {folder}/./key --smkey-file {folder}/key"),
            "the same file",
        ),
        (format!("--report {folder}/key --sim nosuch"), "nosuch"),
        (format!("--report {folder}/absent/r.tar"), "cannot write"),
        (
            format!("--report {folder}/r --pcap {folder}/r"),
            "the same file",
        ),
    ] {
        let doctor = run(&machine, &format!("doctor {options}"), 2);
        assert!(doctor.stderr().contains(cause), "{}", doctor.stderr());
    }
    assert_eq!(std::fs::read_to_string(key).unwrap(), "1");
    assert_eq!(machine.counts().qps, 0);
}
