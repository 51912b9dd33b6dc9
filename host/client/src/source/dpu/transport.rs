//! The TCP connection on which an agent's stream is read.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use super::DpuAddress;
use super::asker::{DpuAsker, Line};
use super::decoder::Decoder;
use crate::source::relay::{LinkError, Outage, Transport, wait_readable};
use crate::source::{Demand, Update};
use crate::{Diagnostic, DiagnosticKind, LocalPort, Options, Role, Status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct DpuTransport {
    address: DpuAddress,
    decoder: Decoder,
    asker: Arc<DpuAsker>,
    socket: Option<Arc<TcpStream>>,
    buffer: Vec<u8>,
    /// Whether anything has been registered or asked yet.
    is_wanted: bool,
    /// Whether any registration has wanted events, as against only the roster.
    are_events_wanted: bool,
    /// What the asker has been told of this connection's agent.
    answers_questions: Option<bool>,
}

impl DpuTransport {
    pub(super) fn new(address: DpuAddress, options: &Options, asker: Arc<DpuAsker>) -> Self {
        Self {
            address,
            decoder: Decoder::new(options),
            asker,
            socket: None,
            buffer: vec![0; 16 << 10],
            is_wanted: false,
            are_events_wanted: false,
            answers_questions: None,
        }
    }

    fn diagnose(&self, cause: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(
            DiagnosticKind::Agent,
            format!("cannot read the DPU agent at {}: {cause}", self.address),
            "check that ibwatch-dpu runs there, and its --listen address; it is tried again each second",
        )
    }

    /// A child of `fork` has a copy of the descriptor, which would keep our place at the agent.
    fn hang_up(&mut self) {
        if let Some(socket) = self.socket.take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn read(&mut self, mut socket: &TcpStream, out: &mut Vec<Update>) -> io::Result<bool> {
        match socket.read(&mut self.buffer) {
            Ok(0) => Err(io::Error::other("it closed the connection")),
            Ok(len) => {
                let decoded = self.decoder.handle_bytes(&self.buffer[..len], out);
                decoded.map_err(io::Error::other)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Drop for DpuTransport {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Transport for DpuTransport {
    fn set_demand(&mut self, demand: &Demand, out: &mut Vec<Update>) -> Result<(), LinkError> {
        self.is_wanted = true;
        // The agent's past events may have gone by while only the roster was wanted.
        if !demand.traps.is_empty()
            && !std::mem::replace(&mut self.are_events_wanted, true)
            && self.decoder.rewind(out)
        {
            return Err(LinkError::Restart);
        }
        Ok(())
    }

    fn expect_questions(&mut self) {
        self.is_wanted = true;
    }

    fn is_needed(&self) -> bool {
        self.is_wanted
    }

    fn connect(&mut self) -> Result<(), LinkError> {
        let connected = self
            .address
            .connect(CONNECT_TIMEOUT)
            .and_then(|mut socket| {
                socket.set_nodelay(true)?;
                socket.set_write_timeout(Some(CONNECT_TIMEOUT))?;
                socket.write_all(&self.decoder.request())?;
                Ok(socket)
            });
        let socket = connected.map_err(|error| LinkError::Broken(self.diagnose(error)))?;
        self.socket = Some(socket.into());
        Ok(())
    }

    fn receive(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Duration,
        out: &mut Vec<Update>,
    ) -> Result<bool, LinkError> {
        let socket = self.socket.clone().ok_or(LinkError::Restart)?;
        if !wait_readable(&socket, wake, timeout) {
            return Ok(false);
        }
        let read = self.read(&socket, out);
        let has_progress = read.map_err(|error| LinkError::Broken(self.diagnose(error)))?;
        self.asker.deliver(self.decoder.take_answers());
        if has_progress && self.answers_questions.is_none() {
            self.answers_questions = self.decoder.answers_questions();
            match self.answers_questions {
                Some(true) => self.asker.set_line(Line::Ready(socket)),
                Some(false) => self.asker.set_line(Line::Unsupported),
                None => {}
            }
        }
        Ok(has_progress)
    }

    fn restart(&mut self) {
        self.hang_up();
        self.answers_questions = None;
        self.asker.set_line(Line::Waiting);
    }

    fn disconnect(&mut self, outage: Option<&Outage>, out: &mut Vec<Update>) {
        self.restart();
        if let Some(outage) = outage {
            self.decoder.lose_agent(outage.silent_for, out);
        }
    }

    fn silence(&self) -> Diagnostic {
        self.diagnose("it has sent no heartbeat for 5 s")
    }

    fn status(&self) -> Status {
        let address = self.address.to_string();
        let port = LocalPort {
            stall: self.decoder.stall(),
            ..LocalPort::new(address.as_str().into(), None, Role::Waiting)
        };
        Status {
            ports: vec![port],
            elected: true,
            ..Status::default()
        }
    }
}
