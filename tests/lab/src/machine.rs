//! The RDMA hardware that programs see through the libibverbs stand-in.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use ibwatch_lab_wire::config::{self, ControlRequest};
use tempfile::TempDir;

use crate::lab::lock;
use crate::simulator::Simulator;
use crate::{
    Config, Counts, Device, Loss, Port, TIMEOUT, Wire, artifacts, process, scratch_folder, sysfs,
    tools,
};

/// The QP numbers of one machine. Machines at the same node must not share any.
const QPNS: u32 = 1 << 12;

/// A machine's devices and limits, which a test can change while programs run on it.
///
/// A change has reached every running program when the call returns. Keep the machine, or the
/// [`Lab`](crate::Lab) that made it, for as long as they run.
#[derive(Clone, Debug)]
pub struct Machine(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    folder: TempDir,
    config: Mutex<Config>,
    /// Each node's P_Key table as ibsim last gave it. A table that a test has set is kept
    /// until this changes.
    simulated_pkeys: Mutex<HashMap<String, Vec<u16>>>,
}

impl Machine {
    /// A machine outside any lab, whose ports lead to a [`SocketWire`](crate::SocketWire) or nowhere.
    pub fn new(devices: impl IntoIterator<Item = Device>) -> Self {
        static MACHINES: AtomicU32 = AtomicU32::new(0);
        let first_qpn = 0x48 + MACHINES.fetch_add(1, Ordering::Relaxed) % 2048 * QPNS;
        let folder = scratch_folder();
        fs::create_dir(folder.path().join(config::PROCESSES))
            .expect("cannot make a machine's folder");
        let machine = Self(Arc::new(Inner {
            folder,
            config: Mutex::default(),
            simulated_pkeys: Mutex::default(),
        }));
        machine.configure(|config| {
            *config = Config {
                devices: devices.into_iter().collect(),
                first_qpn,
                ..Config::default()
            }
        });
        machine
    }

    /// A command that runs a program on this machine. Unless [`Process`](crate::Process) spawns
    /// it, it dies with the thread that does.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = process::command(program);
        // This host's own daemon and files are no part of the machine.
        command.env("IBWATCH_SOCKET", "");
        command.env("IBWATCH_SYSCONFDIR", "");
        command.env(
            "LD_PRELOAD",
            tools::preloads(self.folder(), &[artifacts::preload("verbs")]),
        );
        command.env(config::FOLDER_VARIABLE, self.folder());
        command
    }

    /// The machine's private folder.
    pub fn folder(&self) -> &Path {
        self.0.folder.path()
    }

    /// The machine as it is now.
    pub fn config(&self) -> Config {
        lock(&self.0.config).clone()
    }

    /// Changes anything. A device that is taken away raises no event, as with Soft-RoCE.
    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        await_applied(self.publish(change));
    }

    /// Changes a port, which raises the events that an adapter would.
    pub fn configure_port(&self, device: &str, port: u8, change: impl FnOnce(&mut Port)) {
        self.configure(|config| {
            let device = config
                .devices
                .iter_mut()
                .find(|candidate| candidate.name == device);
            change(&mut device.expect("the machine has that device").ports[usize::from(port) - 1]);
        });
    }

    /// Raises an asynchronous [event](crate::event) of any number, and changes nothing.
    pub fn raise(&self, device: &str, port: u8, event: u32) {
        await_applied(self.send(&ControlRequest::Raise {
            device: device.into(),
            port,
            event,
        }));
    }

    /// Moves a device's QPs to the error state, with `QP_FATAL`.
    pub fn fail_qps(&self, device: &str) {
        await_applied(self.send(&ControlRequest::FailQps(device.into())));
    }

    /// Raises `DEVICE_FATAL`. What is open on the device is dead, but it can be opened again.
    pub fn fail_device(&self, device: &str) {
        await_applied(self.send(&ControlRequest::FailDevice(device.into())));
    }

    /// Takes a device away, with `DEVICE_FATAL`, and returns it.
    pub fn remove_device(&self, name: &str) -> Device {
        let device = self
            .config()
            .device(name)
            .expect("the machine has that device")
            .clone();
        self.configure(|config| config.devices.retain(|device| device.name != name));
        self.fail_device(name);
        device
    }

    /// Plugs a device in. Only listing the devices again reveals it.
    pub fn add_device(&self, device: Device) {
        self.configure(|config| config.devices.push(device));
    }

    /// Drops the chosen packets from now on.
    pub fn lose(&self, loss: Loss) {
        self.configure(|config| config.losses.push(loss));
    }

    /// Drops no more packets.
    pub fn stop_losing(&self) {
        self.configure(|config| config.losses.clear());
    }

    /// What all programs on this machine, running or ended, have sent and received.
    pub fn counts(&self) -> Counts {
        Counts::read(&self.folder().join(config::COUNTERS_FILE))
    }

    /// The number of the QP that was created last.
    pub fn last_qpn(&self) -> u32 {
        let earlier = self
            .counts()
            .qps
            .checked_sub(1)
            .expect("a program has created a QP");
        self.config().first_qpn + earlier as u32
    }

    /// Every misuse of verbs that the stand-in has refused. A correct program leaves none.
    pub fn refusals(&self) -> Vec<String> {
        refusals(self.folder())
    }

    /// Brings the ports that are attached to ibsim up to date. It does not wait for the programs,
    /// since a test may have stopped one.
    pub(crate) fn refresh(&self, simulator: &Simulator) -> io::Result<()> {
        let mut result = Ok(());
        self.publish(|config| {
            let mut ports = config
                .devices
                .iter_mut()
                .flat_map(|device| &mut device.ports);
            result = ports.try_for_each(|port| self.refresh_port(simulator, port));
        });
        result
    }

    fn refresh_port(&self, simulator: &Simulator, port: &mut Port) -> io::Result<()> {
        let Wire::Ibsim { socket, node } = port.wire.clone() else {
            return Ok(());
        };
        if socket != simulator.socket {
            return Ok(());
        }
        let pkeys = port.pkeys.clone();
        simulator.attach(&node, 0)?.read_port(port)?;
        let before = lock(&self.0.simulated_pkeys).insert(node, port.pkeys.clone());
        if before.as_ref() == Some(&port.pkeys) {
            port.pkeys = pkeys;
        }
        Ok(())
    }

    fn publish(&self, change: impl FnOnce(&mut Config)) -> Vec<UnixStream> {
        let mut config = lock(&self.0.config);
        let before = config.clone();
        change(&mut config);
        if *config == before {
            return Vec::new();
        }
        sysfs::update(self.folder(), &before, &config);
        let json = serde_json::to_vec(&*config).expect("a configuration is plain data");
        sysfs::replace(&self.folder().join(config::CONFIG_FILE), json);
        self.send(&ControlRequest::Configure(config.clone()))
    }

    /// Sends a request to each program that still runs.
    fn send(&self, request: &ControlRequest) -> Vec<UnixStream> {
        let json = serde_json::to_vec(request).expect("a request is plain data");
        let send = |socket: fs::DirEntry| -> io::Result<UnixStream> {
            let mut connection = UnixStream::connect(socket.path())?;
            connection.write_all(&json)?;
            connection.shutdown(Shutdown::Write)?;
            Ok(connection)
        };
        let sockets = fs::read_dir(self.folder().join(config::PROCESSES))
            .expect("cannot list a machine's programs");
        sockets.flatten().flat_map(send).collect()
    }
}

/// Waits until each program has closed its connection: it has then applied the request, or ended.
fn await_applied(connections: Vec<UnixStream>) {
    for mut connection in connections {
        connection
            .set_read_timeout(Some(TIMEOUT))
            .expect("the timeout is valid");
        let hung_up = connection.read_to_end(&mut Vec::new());
        let timed_out = hung_up.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        assert!(
            !timed_out,
            "a program's stand-in does not answer; is it stopped?"
        );
    }
}

fn refusals(folder: &Path) -> Vec<String> {
    let log = fs::read_to_string(folder.join(config::REFUSALS_FILE)).unwrap_or_default();
    log.lines().map(String::from).collect()
}

impl Drop for Inner {
    fn drop(&mut self) {
        if thread::panicking() {
            for refusal in refusals(self.folder.path()).iter().take(20) {
                eprintln!("--- the verbs stand-in refused: {refusal}");
            }
        }
    }
}
