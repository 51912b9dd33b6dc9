//! The aarch64 Linux executables on real OpenSM, through an Arm build of the verbs stand-in.

use std::process::Command;

use ibwatch_e2e::dpu::{Agent, watch};
use ibwatch_lab::{Lab, Process, Topology};

use crate::built;

/// The emulator is a program of this machine, so the Arm libraries go only to what it runs.
fn emulate(lab: &Lab, node: &str, program: &str) -> Command {
    let stand_in = built("ARM_STAND_IN");
    let libraries = [built("ARM_LIBRARIES"), stand_in.parent().unwrap().into()];
    let mut qemu = lab.command(node, "qemu-aarch64");
    qemu.env_remove("LD_PRELOAD")
        .arg("-L")
        .arg(built("ARM_C_LIBRARY"))
        .arg("-E")
        .arg(format!(
            "LD_LIBRARY_PATH={}",
            std::env::join_paths(libraries).unwrap().display()
        ))
        .arg("-E")
        .arg(format!(
            "LD_PRELOAD={}",
            stand_in.file_name().unwrap().display()
        ))
        .arg(built(program));
    qemu
}

#[test]
fn the_arm_agent_gets_a_report_and_readers_of_both_architectures_agree() {
    let lab = Lab::start(Topology::small());
    // As on BlueField's newer kernels.
    let mut agent =
        Agent::spawn(emulate(&lab, "host1", "ARM_AGENT").env("QEMU_PAGESIZE", "65536")).synced();
    let from = format!("--from=dpu:{}", agent.address);
    let mut on_arm =
        Process::spawn(emulate(&lab, "host2", "ARM_IBWATCH").args(["watch", "--json", &from]));
    on_arm.expect_event("synced");
    let mut here = watch(agent.address);

    lab.unlink("host5");
    let [mut death, mut on_arm] =
        [&mut here, &mut on_arm].map(|watch| watch.expect_event("port_down"));
    assert_eq!(
        (&death["guid"], &death["trap"]),
        (&lab.guid_text("host5").into(), &65.into())
    );
    assert_eq!((death["seq"].take(), death), (on_arm["seq"].take(), on_arm));

    assert!(agent.process.terminate().success());
    assert_eq!(lab.subscriptions("host1"), []);
    assert_eq!(lab.machine("host1").refusals(), [""; 0]);
}

#[test]
fn the_arm_command_watches_a_port_of_its_own() {
    let lab = Lab::start(Topology::small());
    let mut watch = Process::spawn(emulate(&lab, "host1", "ARM_IBWATCH").args(["watch", "--json"]));
    assert_eq!(watch.expect_event("synced")["ports"], 22);
    lab.unlink("host5");
    assert_eq!(
        watch.expect_event("port_down")["guid"],
        lab.guid_text("host5")
    );
    assert!(watch.terminate().success());
    assert_eq!(lab.subscriptions("host1"), []);
}
