//! The simulated SA behind the real verbs code, for fabrics that OpenSM on ibsim cannot simulate.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ibwatch_lab::mad::GSI_QKEY;
use ibwatch_lab::{Datagram, Device, Machine, Port, SocketWire};
use ibwatch_sim::{BareSa, Config, Fabric};
use sa_core::id::Lid;
use sa_core::port::Address;
use sa_core::wire::{Dialect, MadBuf};

/// How often the server looks for an action on the fabric, or a request to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The lowest LID that needs more than the local route header.
const FIRST_EXTENDED_LID: u32 = 0xc000;
/// What precedes the LID in the GUID that carries an extended one.
const EXTENDED_LID_GUID: u128 = 0x00_066a << 40;

/// A simulated fabric on the real clock, and a machine whose one port is cabled to it.
///
/// The port stays as it was at the start. A packet that is not addressed to the SA fails the test.
#[derive(Debug)]
pub struct WiredSim {
    /// The fabric, to act on and to inspect.
    pub fabric: Fabric,
    /// The machine, whose device is `mlx5_0`, or `hfi1_0` on Omni-Path.
    pub machine: Machine,
    server: Option<(Sender<()>, JoinHandle<()>)>,
}

impl WiredSim {
    /// Builds the fabric, and serves it until this is dropped.
    pub fn start(config: &Config) -> Self {
        let fabric = Fabric::new(config).expect("the simulator takes this configuration");
        let local = fabric.local_ports()[0];
        let wire = SocketWire::new();
        let port = Port {
            lid: local.lid.0,
            sm_lid: fabric.manager().lid.0,
            ..wire.port(local.guid.0)
        };
        let device = match config.dialect {
            Dialect::InfiniBand => "mlx5_0",
            Dialect::OmniPath => "hfi1_0",
        };
        let machine = Machine::new([Device::new(device, [port.clone()])]);
        let server = Server {
            sa: BareSa::new(&fabric, local.guid).expect("a local port is an adapter's"),
            fabric: fabric.clone(),
            wire,
            port,
        };
        let (stop, stopped) = mpsc::channel();
        Self {
            fabric,
            machine,
            server: Some((stop, thread::spawn(move || server.serve(&stopped)))),
        }
    }
}

impl Drop for WiredSim {
    fn drop(&mut self) {
        let (stop, server) = self.server.take().expect("it is dropped once");
        drop(stop);
        let served = server.join();
        assert!(served.is_ok() || thread::panicking(), "the SA failed");
    }
}

struct Server {
    fabric: Fabric,
    sa: BareSa,
    wire: SocketWire,
    port: Port,
}

impl Server {
    fn serve(mut self, stopped: &Receiver<()>) {
        let start = Instant::now();
        let now = || sa_core::time::Instant::ZERO + start.elapsed();
        let mut last_from_qp = HashMap::new();
        let mut mad = MadBuf::new();
        while stopped.try_recv() == Err(TryRecvError::Empty) {
            let arrival = self
                .wire
                .receive(POLL_INTERVAL.min(self.fabric.poll_at() - now()));
            self.fabric.advance(now());
            if let Some(packet) = arrival {
                self.deliver(&packet);
                last_from_qp.insert(packet.sqp, packet);
            }
            while let Some(to) = self.sa.poll_transmit(&mut mad) {
                let mut reply = last_from_qp[&to.qpn].reply(&mad[..]);
                (reply.slid, reply.dlid) = (self.port.sm_lid, self.port.lid);
                self.wire.send(&reply);
            }
        }
    }

    /// The rules of addressing are written out here, so as not to share the core's mistakes.
    fn deliver(&mut self, packet: &Datagram) {
        let sm_lid = self.port.sm_lid;
        let sm_gid = u128::from(self.port.prefix) << 64 | EXTENDED_LID_GUID | u128::from(sm_lid);
        let is_extended = sm_lid.max(self.port.lid) >= FIRST_EXTENDED_LID;
        assert_eq!(
            (packet.dqp, packet.qkey, packet.pkey, packet.dlid),
            (1, GSI_QKEY, 0xffff, sm_lid & 0xffff),
        );
        assert_eq!(
            packet.grh.map(|grh| grh.dgid),
            is_extended.then_some(sm_gid)
        );
        let from = Address {
            lid: Lid(self.port.lid),
            qpn: packet.sqp,
            sl: packet.sl,
            gid: None,
        };
        self.sa
            .handle_datagram(from, &packet.mad)
            .expect("the simulated device works");
    }
}
