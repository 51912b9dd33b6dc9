//! This host's real ports, as they come and go.

use std::collections::HashMap;
use std::io::ErrorKind::PermissionDenied;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use ibwatch_verbs::{Error, ErrorKind, Port, Selection, VerbsLink, device_names, scan};
use sa_core::event::LocalChange;
use sa_core::time::Instant;

use super::{Adapters, Found};
use crate::{Diagnostic, DiagnosticKind, Options, Origin};

/// How often the list of devices is read, which opens none.
const LIST_INTERVAL: Duration = Duration::from_secs(2);
/// The longest wait before a device that could not be used is tried again.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(32);

pub(super) struct Verbs {
    selection: Selection,
    /// `None` before the first scan.
    list_at: Option<Instant>,
    /// The devices that have been scanned since they appeared, and when to try each again.
    devices: HashMap<String, Option<Retry>>,
}

#[derive(Clone, Copy)]
struct Retry {
    at: Instant,
    pause: Duration,
}

impl Verbs {
    pub(super) fn new(options: &Options) -> Self {
        let mut selection = Selection::default();
        selection.device.clone_from(&options.device);
        selection.port = options.port;
        selection.dialect = options.dialect;
        selection.sa_address = options.sa_address;
        Self {
            selection,
            list_at: None,
            devices: HashMap::new(),
        }
    }

    /// Scans what `selection` names, and opens those of its ports that are not open.
    fn try_ports(
        &mut self,
        now: Instant,
        selection: &Selection,
        is_open: &dyn Fn(&Origin) -> bool,
    ) -> Result<Vec<Found<VerbsLink>>, Error> {
        let scan = scan(selection)?;
        let mut errors = scan.skipped;
        let mut found = Vec::new();
        let mut retries = HashMap::new();
        for port in &scan.ports {
            retries.insert(port.device.as_str(), None);
            if !is_open(&origin(port)) {
                match port.open() {
                    Ok(link) => found.push(opened(link)),
                    Err(error) => errors.push(error),
                }
            }
        }
        for error in &errors {
            let device = error.device().unwrap_or_default();
            let retry = retries.entry(device).or_default();
            // A permanent error is tried again too: udev sets a new device's permissions late.
            if *error.kind() != ErrorKind::Ethernet {
                let last = self.devices.get(device).copied().flatten();
                let pause = last.map_or(LIST_INTERVAL, |last| MAX_RETRY_PAUSE.min(2 * last.pause));
                let at = now + pause;
                *retry = Some(Retry { at, pause });
            }
        }
        self.devices.extend(
            retries
                .into_iter()
                .map(|(name, retry)| (name.into(), retry)),
        );
        found.extend(errors.iter().map(skipped));
        Ok(found)
    }

    /// Tries the devices that are new, or whose pause is over.
    fn try_again(
        &mut self,
        now: Instant,
        is_open: &dyn Fn(&Origin) -> bool,
    ) -> Vec<Found<VerbsLink>> {
        let mut names = device_names().unwrap_or_default();
        names.retain(|name| {
            self.selection
                .device
                .as_ref()
                .is_none_or(|wanted| wanted == name)
        });
        self.devices.retain(|name, _| names.contains(name));
        let mut found = Vec::new();
        for name in names {
            let known = self.devices.get(&name);
            if known.is_none_or(|retry| retry.is_some_and(|retry| retry.at <= now)) {
                let mut selection = self.selection.clone();
                selection.device = Some(name.clone());
                match self.try_ports(now, &selection, is_open) {
                    Ok(ports) => found.extend(ports),
                    Err(error) if matches!(error.kind(), ErrorKind::NoSuchPort { .. }) => {
                        self.devices.insert(name, None);
                    }
                    // It has gone again since it was listed.
                    Err(_) => {}
                }
            }
        }
        found
    }
}

impl Adapters for Verbs {
    type Link = VerbsLink;

    fn discover(
        &mut self,
        now: Instant,
        is_open: &dyn Fn(&Origin) -> bool,
    ) -> Vec<Found<VerbsLink>> {
        let found = match self.list_at {
            Some(at) if now < at => return Vec::new(),
            Some(_) => self.try_again(now, is_open),
            None => self
                .try_ports(now, &self.selection.clone(), is_open)
                .unwrap_or_else(|error| vec![skipped(&error)]),
        };
        self.list_at = Some(now + LIST_INTERVAL);
        found
    }

    fn discover_at(&self) -> Option<Instant> {
        self.list_at
    }

    fn handle_failure(&mut self, origin: &Origin, error: Error) -> (LocalChange, Diagnostic) {
        self.devices.remove(origin.device.as_str());
        (error.local_change(), diagnostic(&error))
    }

    fn fds(link: &VerbsLink) -> impl IntoIterator<Item = BorrowedFd<'_>> {
        link.fds()
    }
}

fn origin(port: &Port) -> Origin {
    Origin {
        device: port.device.as_str().into(),
        port: port.number,
    }
}

fn opened(link: VerbsLink) -> Found<VerbsLink> {
    let origin = origin(link.port());
    let warning = link.shortfall().map(|shortfall| {
        Diagnostic::new(DiagnosticKind::FewReceives, shortfall, shortfall.hint())
            .at(origin.device.clone(), Some(origin.port))
    });
    Found::Open {
        origin,
        link,
        warning,
    }
}

fn skipped(error: &Error) -> Found<VerbsLink> {
    Found::Skipped {
        reason: diagnostic(error),
        waiting_can_help: error.waiting_can_help(),
    }
}

fn diagnostic(error: &Error) -> Diagnostic {
    let denied = |errno| std::io::Error::from_raw_os_error(errno).kind() == PermissionDenied;
    let kind = match *error.kind() {
        ErrorKind::NoRdma
        | ErrorKind::NoDevice
        | ErrorKind::NoSuchDevice { .. }
        | ErrorKind::NoSuchPort { .. } => DiagnosticKind::NoDevice,
        ErrorKind::Ethernet | ErrorKind::EthernetOnly => DiagnosticKind::Ethernet,
        ErrorKind::NoCapNetRaw | ErrorKind::Memlock => DiagnosticKind::Permission,
        ErrorKind::CannotOpen { errno } if denied(errno) => DiagnosticKind::Permission,
        _ => DiagnosticKind::Unusable,
    };
    Diagnostic {
        device: error.device().map(Into::into),
        port: error.port(),
        ..Diagnostic::new(kind, error.kind(), error.hint())
    }
}
