//! Runs a test's body in a process that has the stand-in preloaded.

use std::env;

use ibwatch_e2e::test_name;
use ibwatch_e2e::verbs::{LinkExt, open};
use ibwatch_lab::{Datagram, Device, Machine, Port, SocketWire, TIMEOUT, eventually, mad, succeed};
use ibwatch_lab_wire::config::FOLDER_VARIABLE;
use ibwatch_verbs::{Error, Selection, VerbsLink};
use sa_core::driver::Link;
use sa_core::id::Lid;
use sa_core::port::Address;

pub(crate) const DEVICE: &str = "mlx5_0";
pub(crate) const GUID: u64 = 0x0002_c903_0000_0011;
/// Where the SA of an unchanged port is.
pub(crate) const SA: Address = Address {
    lid: Lid(1),
    qpn: 1,
    sl: 0,
    gid: None,
};

/// A machine that begins with one active port, and the far end of its wire.
pub(crate) struct Rig {
    pub(crate) machine: Machine,
    pub(crate) wire: SocketWire,
}

/// Runs `body`, and checks that the stand-in had nothing to refuse.
///
/// A library can be preloaded only into a new process, so the test runs itself again.
pub(crate) fn on_stand_in(body: impl FnOnce(&Rig)) {
    on_stand_in_refusing(&[], body);
}

/// Like [`on_stand_in`], for a body that provokes these refusals, each any number of times.
pub(crate) fn on_stand_in_refusing(expected: &[&str], body: impl FnOnce(&Rig)) {
    if env::var_os(FOLDER_VARIABLE).is_none() {
        return run_preloaded();
    }
    let machine = Machine::new([]);
    #[allow(unsafe_code)]
    // SAFETY: this is the process's only test, and it has started no thread yet.
    unsafe {
        env::set_var(FOLDER_VARIABLE, machine.folder());
    }
    let rig = Rig {
        machine,
        wire: SocketWire::new(),
    };
    rig.machine
        .add_device(Device::new(DEVICE, [rig.wire.port(GUID)]));
    body(&rig);
    let mut refusals = rig.machine.refusals();
    refusals.dedup();
    assert_eq!(refusals, expected);
}

fn run_preloaded() {
    let machine = Machine::new([]);
    let mut command = machine.command(env::current_exe().unwrap());
    let output = succeed(command.args(["--exact", &test_name(), "--color=never"]));
    assert!(output.contains("ok. 1 passed"), "{output}");
}

/// A Report that is identified by its TID.
pub(crate) fn report(tid: u64) -> Vec<u8> {
    mad::sa(
        mad::method::REPORT,
        tid,
        mad::attribute::NOTICE,
        &tid.to_be_bytes(),
    )
    .into()
}

impl Rig {
    pub(crate) fn open(&self) -> VerbsLink {
        open(&Selection::default()).unwrap()
    }

    pub(crate) fn open_error(&self) -> Error {
        open(&Selection::default()).unwrap_err()
    }

    pub(crate) fn set_devices(&self, devices: impl IntoIterator<Item = Device>) {
        self.machine.configure(|config| config.devices.clear());
        self.machine
            .configure(|config| config.devices.extend(devices));
    }

    pub(crate) fn change_port(&self, change: impl FnOnce(&mut Port)) {
        self.machine
            .configure_port(&self.machine.config().devices[0].name, 1, change);
    }

    /// A packet from the SA to the newest queue pair.
    pub(crate) fn packet(&self, mad: Vec<u8>) -> Datagram {
        let dqp = self.machine.last_qpn();
        Datagram {
            slid: 1,
            dlid: 2,
            sqp: 1,
            dqp,
            qkey: mad::GSI_QKEY,
            pkey: 0xffff,
            sl: 0,
            grh: None,
            mad,
        }
    }

    /// Sends packets, and waits until the adapter has taken or dropped them all.
    pub(crate) fn deliver(&self, packets: impl IntoIterator<Item = Datagram>) {
        let arrived = || {
            let counts = self.machine.counts();
            counts.received + counts.overrun
        };
        let mut expected = arrived();
        for packet in packets {
            assert!(self.wire.send(&packet));
            expected += 1;
        }
        eventually("the packets arrive", || arrived() == expected);
    }

    pub(crate) fn deliver_reports(&self, tids: impl IntoIterator<Item = u64>) {
        let template = self.packet(Vec::new());
        self.deliver(tids.into_iter().map(|tid| Datagram {
            mad: report(tid),
            ..template.clone()
        }));
    }

    /// The next packet that the link has sent.
    pub(crate) fn sent(&self) -> Datagram {
        self.wire.receive(TIMEOUT).expect("nothing was sent")
    }

    /// Sends to wherever the port now says that the SA is, gets a reply, and returns the request.
    pub(crate) fn round_trip(&self, link: &mut VerbsLink) -> Datagram {
        let sa = link.port_state().unwrap().sa_address(None).unwrap();
        link.send(&sa, &report(1)).unwrap();
        let request = self.sent();
        assert_eq!(request.mad, report(1));
        self.deliver([request.reply(report(2))]);
        assert_eq!(link.next_datagram().1, report(2));
        request
    }
}
