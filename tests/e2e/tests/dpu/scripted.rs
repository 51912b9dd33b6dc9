//! An agent with a tiny ring, whose journal a test writes itself.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use dpu_firmware::{Identity, Journal, Session};
use sa_core::event::{EventKind, Port, State};
use sa_core::id::{Description, Gid, Guid, Lid};
use sa_core::traps::Traps;

pub(crate) const RING: usize = 8;

pub(crate) struct ScriptedAgent {
    pub(crate) address: SocketAddr,
    script: Arc<Mutex<Script>>,
}

/// Nothing is sent while a test holds this.
pub(crate) struct Script(pub(crate) Journal<RING, 64>);

pub(crate) fn port(guid: u64) -> Port {
    let mut port = Port::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)));
    port.name = Some(Description::new(format!("node{guid}").as_bytes()));
    port
}

impl ScriptedAgent {
    /// An agent that has synced, and found these ports up.
    pub(crate) fn start(ports: &[u64]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let script = Script(Journal::new());
        script.boot(1, "mlx5_0", ports);
        let script = Arc::new(Mutex::new(script));
        let weak = Arc::downgrade(&script);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let weak = weak.clone();
                thread::spawn(move || serve(socket, &weak));
            }
        });
        Self { address, script }
    }

    pub(crate) fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }
}

impl Script {
    pub(crate) fn boot(&self, boot: u64, device: &str, ports: &[u64]) {
        self.0.begin(&Identity::new(boot, device, 1, Guid(1)));
        self.0.set_sees_everything(true);
        self.record(EventKind::Subscribed {
            sm_lid: Lid(1),
            traps: Traps::standard(),
        });
        ports
            .iter()
            .for_each(|&guid| self.record(EventKind::PortRow(port(guid), State::Up)));
        self.record(EventKind::Synced {
            ports: ports.len() as u32,
            changes: 0,
            blind: Duration::ZERO,
        });
    }

    pub(crate) fn record(&self, kind: EventKind) {
        self.0.record(Duration::from_secs(1000), &kind.into());
    }
}

fn serve(mut socket: TcpStream, script: &Weak<Mutex<Script>>) -> io::Result<()> {
    socket.set_read_timeout(Some(Duration::from_millis(10)))?;
    let (mut session, mut input) = (Session::default(), [0; 64]);
    loop {
        match ibwatch_lab::uninterrupted(|| socket.read(&mut input)) {
            Ok(0) => return Ok(()),
            Ok(len) => session
                .handle_input(&input[..len])
                .map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let Some(script) = script.upgrade() else {
            return Ok(());
        };
        let mut frames = Frames(Vec::new());
        let Script(journal) = &*script.lock().unwrap();
        journal.beat();
        let Ok(_) = session.transmit(journal, &mut frames);
        socket.write_all(&frames.0)?;
    }
}

struct Frames(Vec<u8>);

impl embedded_io::ErrorType for Frames {
    type Error = std::convert::Infallible;
}

impl embedded_io::WriteReady for Frames {
    fn write_ready(&mut self) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

impl embedded_io::Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Self::Error> {
        self.0.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}
