//! One run of the guest under QEMU.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs};

use ibwatch_lab::{Process, Unpacked, artifacts, poll_until, unpack};

use super::{MARKER, image};

/// Software emulation on a busy machine is slow, and only a hung guest takes this long.
const RUN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Boots the guest, lets it run the tests, and returns its console output.
pub(crate) fn run() -> String {
    let kernel = kernel();
    let folder =
        tempfile::tempdir_in(artifacts::target_dir()).expect("cannot make a folder in target/");
    let initramfs = image::build(&kernel, folder.path());
    let kernel_log = folder.path().join("kernel.log");

    let qemu = unpack(&[
        "qemu-system-x86",
        "qemu-system-common",
        "qemu-system-data",
        "seabios",
    ]);
    let mut command = qemu.command("qemu-system-x86_64");
    command
        .env("QEMU_MODULE_DIR", qemu.library("qemu"))
        .stdin(Stdio::null());
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(qemu.root().join(firmware));
    }
    command.args([
        "-accel",
        "tcg",
        "-m",
        "768",
        "-no-user-config",
        "-nodefaults",
        "-nic",
        "none",
    ]);
    command.args(["-display", "none", "-no-reboot"]);
    // The kernel has a serial port of its own, so that its messages never split a test's result line.
    command
        .arg("-serial")
        .arg(format!("file:{}", kernel_log.display()))
        .args(["-serial", "stdio"]);
    command
        .arg("-kernel")
        .arg(image::find(kernel.root(), "vmlinuz").expect("the package holds a kernel"))
        .arg("-initrd")
        .arg(initramfs);
    command.args([
        "-append",
        &format!("console=ttyS0 quiet panic=-1 mitigations=off {MARKER}"),
    ]);

    let (mut guest, start) = (Process::spawn(&mut command), Instant::now());
    if !poll_until(RUN_TIMEOUT, || !guest.is_running()) {
        guest.kill();
    }
    let status = guest.wait();
    let kernel_log = fs::read_to_string(kernel_log).unwrap_or_default();
    format!(
        "{}--- the kernel\n{kernel_log}--- QEMU ({status}, after {:.0?})\n{}",
        guest.stdout(),
        start.elapsed(),
        guest.stderr()
    )
}

/// Debian's current kernel. Its smaller cloud flavour lacks Soft-RoCE.
fn kernel() -> Unpacked {
    const LATEST: &str = "linux-image-amd64";
    assert_eq!(
        env::consts::ARCH,
        "x86_64",
        "the guest runs this machine's executables, and is x86-64"
    );
    // This package is empty but for a link to the documents of the kernel package that it depends on.
    let link = unpack(&[LATEST]).root().join("usr/share/doc").join(LATEST);
    let package = fs::read_link(link).expect("cannot tell which kernel is Debian's latest");
    unpack(&[&package.to_string_lossy()])
}
