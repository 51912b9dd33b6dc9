//! A TCP proxy between a reader and its agent, which can cut the connection or corrupt a byte.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// What happens to one byte from the agent.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Cut,
    Flip,
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Faults to come, each after so many good bytes; the next is last.
    faults: Vec<(usize, Fault)>,
    connections: usize,
    /// Where new connections go, if not to the first agent.
    redirect: Option<SocketAddr>,
    is_unplugged: bool,
    stays_cut: bool,
}

impl Proxy {
    pub(crate) fn to(agent: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<State>>::default(),
        );
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            for reader in listener.incoming().flatten() {
                let Some(state) = weak.upgrade() else { return };
                if !state.lock().unwrap().is_unplugged {
                    thread::spawn(move || forward(&reader, agent, &state));
                }
            }
        });
        Self { address, state }
    }

    /// Sends new connections to another agent, which readers take for a restart of the first.
    pub(crate) fn redirect(&self, agent: SocketAddr) {
        self.state.lock().unwrap().redirect = Some(agent);
    }

    pub(crate) fn plan(&self, faults: &[(usize, Fault)]) {
        self.state.lock().unwrap().faults = faults.iter().rev().copied().collect();
    }

    /// Whether, after a cut, connections fail too.
    pub(crate) fn stay_cut(&self, stays_cut: bool) {
        let mut state = self.state.lock().unwrap();
        (state.stays_cut, state.is_unplugged) = (stays_cut, false);
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }
}

fn forward(mut reader: &TcpStream, agent: SocketAddr, state: &Mutex<State>) -> io::Result<()> {
    let redirect = state.lock().unwrap().redirect;
    let mut agent = TcpStream::connect(redirect.unwrap_or(agent))?;
    state.lock().unwrap().connections += 1;
    let (mut requests, mut to_agent) = (reader.try_clone()?, agent.try_clone()?);
    thread::spawn(move || {
        let _either_end_has_gone = io::copy(&mut requests, &mut to_agent);
        to_agent.shutdown(Shutdown::Both)
    });
    let mut buffer = [0; 4096];
    while let len @ 1.. = ibwatch_lab::uninterrupted(|| agent.read(&mut buffer))? {
        let mut state = state.lock().unwrap();
        match state.faults.pop() {
            Some((after, fault)) if after >= len => state.faults.push((after - len, fault)),
            Some((at, Fault::Flip)) => {
                buffer[at] ^= 0x10;
                // The reader disconnects on this, and what follows must not use up later faults.
                drop(state);
                return reader
                    .write_all(&buffer[..len])
                    .and_then(|()| io::copy(&mut agent, &mut reader).map(drop));
            }
            Some((at, Fault::Cut)) => {
                state.is_unplugged = state.stays_cut;
                reader.write_all(&buffer[..at])?;
                break;
            }
            None => {}
        }
        drop(state);
        reader.write_all(&buffer[..len])?;
    }
    reader.shutdown(Shutdown::Both)
}
