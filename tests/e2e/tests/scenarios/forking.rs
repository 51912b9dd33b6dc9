//! On a kernel that needs it, the provider's queues are protected from `fork`.

use ibwatch_lab::{Device, Machine, Process, artifacts};
use rustix::io::Errno;

use crate::support::*;

/// Opens every port, in a process to which the kernel gives its version as 2.6.
fn open_ports_on_an_old_kernel(machine: &Machine) {
    let mut command = machine.command("setarch");
    command.arg("--uname-2.6").arg(artifacts::ibwatch());
    Process::run(command.args(["ports", "--ibdiag-conf", "/dev/null"]), 0);
    assert_eq!(machine.refusals(), NONE);
}

#[test]
fn ibv_fork_init_is_called_once_before_any_queue_is_made() {
    let machine = machine_with(unconnected_port());
    machine.add_device(Device::new("mlx5_1", [unconnected_port()]));
    open_ports_on_an_old_kernel(&machine);
    let counts = machine.counts();
    assert_eq!((counts.fork_inits, counts.qps), (1, 2));
}

#[test]
fn a_port_opens_although_it_is_too_late_for_ibv_fork_init() {
    let machine = machine_with(unconnected_port());
    machine.configure(|config| config.fork_init_error = Some(Errno::INVAL.raw_os_error()));
    open_ports_on_an_old_kernel(&machine);
    let counts = machine.counts();
    assert_eq!((counts.fork_inits, counts.qps), (1, 1));
}
