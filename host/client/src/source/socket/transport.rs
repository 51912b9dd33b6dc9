//! The connection on which a daemon's stream is read.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use super::SILENCE;
use super::connection::Connection;
use super::decoder::{Decoder, StreamEnd};
use crate::source::relay::{LinkError, Outage, Transport, wait_readable};
use crate::source::{Demand, Update};
use crate::{Diagnostic, DiagnosticKind, Error, LocalPort, Options, Role, Status};

pub(super) struct SocketTransport {
    path: PathBuf,
    decoder: Decoder,
    connection: Option<Connection>,
    /// Whether anything has been wanted yet. Until then the stream is not requested.
    is_wanted: bool,
    has_requested: bool,
}

impl SocketTransport {
    /// Reads the daemon's hello, unless `options` say to wait for the daemon.
    pub(super) fn open(path: PathBuf, options: &Options) -> Result<Self, Error> {
        let mut decoder = Decoder::new(options);
        let mut connection = None;
        if !options.wait_for_source {
            let open = connection.insert(Connection::open(&path)?);
            let _checked_below = decoder.handle_reply(open.reply(SILENCE)?, &mut Vec::new());
            decoder.is_simulated().ok_or_else(|| open.garbled())?;
        }
        Ok(Self {
            path,
            decoder,
            connection,
            is_wanted: false,
            has_requested: false,
        })
    }
}

impl Transport for SocketTransport {
    fn set_demand(&mut self, demand: &Demand, _: &mut Vec<Update>) -> Result<(), LinkError> {
        self.is_wanted |= !demand.is_empty();
        Ok(())
    }

    fn is_needed(&self) -> bool {
        self.is_wanted || self.decoder.is_simulated().is_none()
    }

    fn connect(&mut self) -> Result<(), LinkError> {
        if self.connection.is_none() {
            self.connection = Some(Connection::open(&self.path).map_err(broken)?);
        }
        Ok(())
    }

    fn receive(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Duration,
        out: &mut Vec<Update>,
    ) -> Result<bool, LinkError> {
        let connection = self.connection.as_mut().ok_or(LinkError::Restart)?;
        if self.is_wanted && !std::mem::replace(&mut self.has_requested, true) {
            connection.send(&self.decoder.request());
        }
        if !wait_readable(&connection.stream, wake, timeout) {
            return Ok(false);
        }
        connection.receive().map_err(broken)?;
        let mut has_progress = false;
        while let Some(line) = connection.line() {
            // A daemon that only says hello and hangs up is not working.
            has_progress |= !line.starts_with(br#"{"reply":"hello""#);
            match self.decoder.handle_line(line, out) {
                Ok(()) => {}
                Err(StreamEnd::Garbled) => return Err(broken(connection.garbled())),
                Err(StreamEnd::Refused(error)) => return Err(broken(error)),
                Err(StreamEnd::StateIsPartial) => return Err(LinkError::Restart),
                Err(StreamEnd::OtherFabric) => {
                    let reason = "a simulated daemon and a real one have used the same socket";
                    return Err(LinkError::Fatal(reason.into()));
                }
            }
        }
        Ok(has_progress)
    }

    fn restart(&mut self) {
        (self.connection, self.has_requested) = (None, false);
    }

    fn disconnect(&mut self, outage: Option<&Outage>, out: &mut Vec<Update>) {
        self.restart();
        let silent_for = outage.map_or(Duration::ZERO, |outage| outage.silent_for);
        self.decoder.disconnect(silent_for, out);
    }

    fn silence(&self) -> Diagnostic {
        diagnose(Connection::silence(self.path.clone()))
    }

    fn status(&self) -> Status {
        let port = LocalPort {
            stall: self.decoder.stall().cloned(),
            ..LocalPort::new("daemon".into(), None, Role::Waiting)
        };
        Status {
            ports: vec![port],
            elected: self.decoder.is_simulated().is_some(),
            simulated: self.decoder.is_simulated().unwrap_or(false),
            journal: self.decoder.journal().map(Into::into),
            ..Status::default()
        }
    }
}

fn diagnose(error: Error) -> Diagnostic {
    Diagnostic::new(
        DiagnosticKind::Daemon,
        crate::Text::from(error.to_string().as_str()),
        "it is tried again every second; `systemctl status ibwatch` may say why",
    )
}

fn broken(error: Error) -> LinkError {
    LinkError::Broken(diagnose(error))
}
