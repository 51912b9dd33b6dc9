//! The libibverbs stand-in is as strict as an adapter, and applies the faults that tests ask for.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use ibwatch_lab::{
    Datagram, Device, Lab, Machine, Port, PortState, Process, SocketWire, TIMEOUT, Topology,
    artifacts, event, eventually,
};

const SEND: &str = "send 0x80010000 256";
const RECEIVED: &str = "received 256 tid 0xfedcba9876543210";
const SA_GID: &str = "0xfe800000000000000200000000000002";
const EPERM: &str = "errno 1";
const EIO: &str = "errno 5";
const ENOMEM: &str = "errno 12";
const EINVAL: &str = "errno 22";

/// A program on rdma-sys that calls one verb for each line of input.
struct Shell {
    input: UnixStream,
    process: Process,
    machine: Machine,
}

impl Shell {
    fn on(machine: Machine) -> Self {
        let (input, theirs) = UnixStream::pair().unwrap();
        let program = artifacts::executable("ibwatch-lab-echo", "verbs-shell");
        let process = Process::spawn(machine.command(program).stdin(OwnedFd::from(theirs)));
        Self {
            input,
            process,
            machine,
        }
    }

    fn on_wire(wire: &SocketWire) -> Self {
        Self::on(Machine::new([Device::new("mlx5_0", [wire.port(0x11)])]))
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.input, "{line}").unwrap();
        self.process.expect_line("")
    }

    #[track_caller]
    fn run(&mut self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.ask(line), "ok", "{line}");
        }
    }

    fn ready(mut self) -> Self {
        self.run(&["open", "init 0x80010000 0", "rtr", "rts", "address"]);
        self
    }

    fn send(&mut self, line: &str) {
        self.run(&[line]);
        assert_eq!(self.ask("poll"), "sent");
    }

    /// Sends a request, and returns the reply that a manager would make.
    fn exchange(&mut self, wire: &SocketWire) -> Datagram {
        self.send(SEND);
        let request = wire.receive(TIMEOUT).unwrap();
        request.reply(request.mad.clone())
    }

    fn next(&mut self, question: &str) -> String {
        let mut answer = String::new();
        eventually("the answer is not `none`", || {
            answer = self.ask(question);
            answer != "none"
        });
        answer
    }

    fn events(&mut self) -> Vec<u32> {
        std::iter::from_fn(|| self.ask("event").parse().ok()).collect()
    }

    #[track_caller]
    fn expect_refusal(&self, text: &str) {
        eventually(text, || {
            self.machine
                .refusals()
                .iter()
                .any(|line| line.contains(text))
        });
    }
}

#[test]
fn only_the_right_keys_and_size_reach_opensm() {
    let lab = Lab::start(Topology::small());
    let mut shell = Shell::on(lab.machine("host1")).ready();
    shell.send("send 0x1234 256");
    shell.expect_refusal("Q_Key");
    shell.send("send 0x80010000 100");
    shell.expect_refusal("256 bytes");
    shell
        .machine
        .configure_port("mlx5_0", 1, |port| port.pkeys = vec![0x8012, 0, 0xffff]);
    shell.send(SEND);
    shell.expect_refusal("default partition");
    shell.run(&["reset", "init 0x80010000 1", "rtr", "rts"]);
    shell.send(SEND);
    shell.expect_refusal("hole");
    assert_eq!(shell.machine.counts().sent, 0);

    shell.run(&["reset", "init 0x80010000 2", "rtr", "rts", "receive"]);
    shell.send(SEND);
    assert_eq!(shell.next("poll"), RECEIVED);
}

#[test]
fn a_port_that_requires_a_grh_reaches_opensm_only_with_one() {
    let lab = Lab::start(Topology::small());
    let port = Port {
        grh_required: true,
        ..lab.port("host1")
    };
    let mut shell = Shell::on(lab.machine_with([Device::new("mlx5_0", [port])]));
    shell.run(&["open", "init 0x80010000 0", "rtr", "rts", "receive"]);
    assert_eq!(shell.ask("address"), EINVAL);
    shell.run(&["address 0x99"]);
    shell.send(SEND);
    shell.expect_refusal("well-known GID");
    shell.run(&[&format!("address {SA_GID}")]);
    shell.send(SEND);
    assert_eq!(shell.next("poll"), format!("{RECEIVED} from {SA_GID}"));
}

#[test]
fn verbs_in_the_wrong_state_are_refused() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire);
    shell.run(&["open", "address"]);
    for line in ["receive", "rtr", "rts", SEND, "init 0x80010000 1"] {
        assert_eq!(shell.ask(line), EINVAL, "{line}");
    }
    shell.run(&["init 0x80010000 0", "receive", "rtr"]);
    assert_eq!(shell.ask(SEND), EINVAL);
}

#[test]
fn full_queues_are_refused() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    shell.run(&["receive"; 8]);
    assert_eq!(shell.ask("receive"), ENOMEM);
    shell.run(&[SEND; 64]);
    assert_eq!(shell.ask(SEND), ENOMEM);
    assert_eq!(shell.ask("poll"), "sent");
    shell.run(&[SEND]);
}

#[test]
fn unregistered_buffers_fail() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    let reply = shell.exchange(&wire);
    shell.run(&["corrupt-key", SEND]);
    assert_eq!(shell.ask("poll"), "status 4");
    shell.run(&["receive"]);
    assert!(wire.send(&reply));
    assert_eq!(shell.next("poll"), "status 4");
    assert_eq!(shell.machine.counts().exchanged(), 1);
}

#[test]
fn packets_with_a_wrong_key_or_no_receive_are_dropped() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    let reply = shell.exchange(&wire);
    wire.send(&reply);
    eventually("it is dropped", || shell.machine.counts().overrun == 1);
    shell.run(&["receive"]);
    wire.send(&Datagram {
        qkey: 7,
        ..reply.clone()
    });
    shell.expect_refusal("Q_Key");
    wire.send(&Datagram {
        pkey: 0x8012,
        ..reply.clone()
    });
    shell.expect_refusal("P_Key");
    assert_eq!(shell.ask("poll"), "none");
    wire.send(&reply);
    assert_eq!(shell.next("poll"), RECEIVED);
}

#[test]
fn a_cq_fires_once_and_only_for_what_follows_arming() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    shell.run(&[SEND, "arm"]);
    assert_eq!(shell.ask("fired"), "false");
    shell.run(&[SEND, SEND]);
    assert_eq!([shell.ask("fired"), shell.ask("fired")], ["true", "false"]);
}

#[test]
fn a_failed_qp_flushes_and_keeps_its_number_over_a_reset() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    let qpn = shell.ask("qpn");
    shell.run(&["receive"]);
    shell.machine.fail_qps("mlx5_0");
    assert_eq!(shell.events(), [event::QP_FATAL]);
    shell.run(&[SEND]);
    assert_eq!(
        ["poll"; 3].map(|poll| shell.ask(poll)),
        ["status 5", "status 5", "none"]
    );

    shell.run(&["reset", "init 0x80010000 0", "rtr", "rts"]);
    assert_eq!(shell.exchange(&wire).dqp.to_string(), qpn);
    shell.run(&["open"]);
    assert_ne!(shell.ask("qpn"), qpn);
}

#[test]
fn missing_devices_privileges_and_memory_give_their_errors() {
    let mut shell = Shell::on(Machine::new([]));
    assert_eq!(shell.ask("open"), "errno 19");
    shell
        .machine
        .configure(|config| config.list_error = Some(38));
    assert_eq!(shell.ask("open"), "errno 38");
    shell.machine.configure(|config| config.list_error = None);
    shell.machine.add_device(Device {
        open_error: Some(13),
        ..Device::new("mlx5_0", [Port::ethernet(0x11)])
    });
    assert_eq!(shell.ask("open"), "errno 13");
    shell
        .machine
        .configure(|config| (config.devices[0].open_error, config.memlock) = (None, Some(4096)));
    assert_eq!(shell.ask("open"), ENOMEM);
    shell
        .machine
        .configure(|config| (config.memlock, config.unprivileged) = (None, true));
    shell.run(&["open"]);
    assert_eq!(shell.ask("port"), "state 4 lid 0 sm 0 layer 2 flags 1");
    assert_eq!(shell.ask("init 0x80010000 0"), EPERM);
    shell.run(&["init 0x1234 0"]);
}

#[test]
fn changes_to_a_port_raise_events_and_a_down_port_is_mute() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    shell
        .machine
        .configure_port("mlx5_0", 1, |port| port.state = PortState::Down);
    assert_eq!(shell.events(), [event::PORT_ERR]);
    shell.send(SEND);
    assert_eq!(shell.machine.counts().sent, 0);

    shell.machine.configure_port("mlx5_0", 1, |port| {
        (port.state, port.lid, port.sm_lid) = (PortState::Active, 8, 9);
        port.pkeys.push(0x8001);
    });
    assert_eq!(
        shell.events(),
        [
            event::LID_CHANGE,
            event::PKEY_CHANGE,
            event::SM_CHANGE,
            event::PORT_ACTIVE
        ]
    );
    assert_eq!(shell.ask("port"), "state 4 lid 8 sm 9 layer 1 flags 0");
    for number in [event::CLIENT_REREGISTER, 99] {
        shell.machine.raise("mlx5_0", 1, number);
        assert_eq!(shell.events(), [number]);
    }
}

#[test]
fn a_removed_device_stays_dead_until_it_is_opened_again() {
    let wire = SocketWire::new();
    let mut shell = Shell::on_wire(&wire).ready();
    let device = shell.machine.remove_device("mlx5_0");
    assert_eq!([shell.ask("event"), shell.ask("event")], ["8", EIO]);
    shell.machine.add_device(device);
    assert_eq!(shell.ask("port"), EIO);
    assert_eq!(shell.ready().exchange(&wire).sqp, 1);
}

#[test]
fn omni_path_has_long_mads_and_its_extended_lids_only_in_sysfs() {
    let wire = SocketWire::new();
    let port = Port {
        lid: 0x1_0002,
        sm_lid: 0x1_0001,
        ..wire.port(0x11)
    };
    let mut shell = Shell::on(Machine::new([Device::new("hfi1_0", [port])])).ready();
    assert_eq!(shell.ask("port"), "state 4 lid 0 sm 0 layer 1 flags 0");
    let path = shell.ask("path");
    let read = |name| fs::read_to_string(format!("{path}/ports/1/{name}")).unwrap();
    assert_eq!([read("lid"), read("sm_lid")], ["0x10002\n", "0x10001\n"]);

    shell.run(&["address 0x99", "receive"]);
    shell.send("send 0x80010000 2048");
    let request = wire.receive(TIMEOUT).unwrap();
    assert_eq!((request.slid, request.mad.len()), (0x1_0002, 2048));
    wire.send(&request.reply(request.mad.clone()));
    assert_eq!(
        shell.next("poll"),
        "received 2048 tid 0xfedcba9876543210 from 0x99"
    );
}
