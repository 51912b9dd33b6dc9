//! The ibsim process and its console.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use ibwatch_lab_wire::ibsim::{self, Connection};

use crate::process::ChildGuard;
use crate::{TIMEOUT, Topology, tools};

const PROMPT: &[u8] = b"sim> ";

#[derive(Debug)]
pub(crate) struct Simulator {
    /// Before the console, so that it is dropped first: ibsim spins at the end of its input.
    _process: ChildGuard,
    console: Mutex<UnixStream>,
    /// The base of the names of its sockets.
    pub(crate) socket: String,
}

impl Simulator {
    pub(crate) fn start(topology: &Topology, folder: &Path) -> Self {
        let socket = folder
            .file_name()
            .expect("the folder has a name")
            .to_string_lossy()
            .into_owned();
        let (mut console, theirs) = UnixStream::pair().expect("cannot make ibsim's console");
        console
            .set_read_timeout(Some(TIMEOUT))
            .expect("the timeout is valid");
        let log = folder.join("ibsim.log");
        let process = ChildGuard::spawn(
            tools::debian()
                .command("ibsim")
                .args(topology.write(folder))
                .current_dir(folder)
                .env("IBSIM_SOCKNAME", &socket)
                .env(
                    "LD_PRELOAD",
                    tools::preloads(folder, &[crate::artifacts::preload("ibsim_preload")]),
                )
                .stdin(OwnedFd::from(
                    theirs.try_clone().expect("cannot share ibsim's console"),
                ))
                .stdout(OwnedFd::from(theirs))
                .stderr(File::create(&log).expect("cannot create ibsim's log")),
        );
        if let Err(error) = read_reply(&mut console) {
            panic!(
                "ibsim did not start: {error}\n{}",
                fs::read_to_string(log).unwrap_or_default()
            );
        }
        let simulator = Self {
            _process: process,
            console: Mutex::new(console),
            socket,
        };
        // The first prompt comes before the sockets exist; the second comes after.
        simulator.console("").expect("ibsim does not answer");
        simulator
    }

    /// Enters a line, and returns the answer once the command has taken effect.
    pub(crate) fn console(&self, line: &str) -> io::Result<String> {
        assert!(line.len() < 126, "ibsim would cut this line: {line}");
        let mut console = self.console.lock().unwrap_or_else(PoisonError::into_inner);
        console.write_all(format!("{line}\n").as_bytes())?;
        read_reply(&mut console)
    }

    pub(crate) fn attach(&self, node: &str, qpn: u32) -> io::Result<Connection> {
        Connection::attach(&self.socket, node, qpn)
    }

    /// Frees the slots of clients that died without disconnecting.
    pub(crate) fn reap(&self) -> io::Result<()> {
        for (slot, id) in self.clients()? {
            // Look again: it may have disconnected by itself, and another may have its slot by now.
            if !ibsim::is_alive(&self.socket, id) && self.clients()?.contains(&(slot, id)) {
                self.console(&format!("X {slot}"))?;
            }
        }
        Ok(())
    }

    fn clients(&self) -> io::Result<Vec<(u32, u32)>> {
        let client = |line: &str| {
            let (slot, rest) = line.strip_prefix("Client ")?.split_once(": pid ")?;
            Some((slot.parse().ok()?, rest.split(' ').next()?.parse().ok()?))
        };
        Ok(self
            .console("Attached")?
            .lines()
            .filter_map(client)
            .collect())
    }
}

fn read_reply(console: &mut UnixStream) -> io::Result<String> {
    let (mut reply, mut chunk) = (Vec::new(), [0; 4096]);
    while !reply.ends_with(PROMPT) {
        match ibsim::uninterrupted(|| console.read(&mut chunk))? {
            0 => return Err(io::Error::other("it has ended")),
            length => reply.extend(&chunk[..length]),
        }
    }
    Ok(String::from_utf8_lossy(&reply[..reply.len() - PROMPT.len()]).into())
}
