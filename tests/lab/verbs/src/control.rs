//! Applies the test's control requests while the program runs.

use std::io::BufReader;
use std::os::unix::net::UnixListener;
use std::{fs, mem, process};

use ibwatch_lab_wire::config::{self, Config, ControlRequest, Port, PortState, event};
use ibwatch_lab_wire::preload;

use crate::abi::Handle;
use crate::events::{Subject, subject};
use crate::state::{self, FOLDER, State};

/// Takes a request from each connection, and closes it when the request has been applied.
pub(crate) fn listen() {
    let path = FOLDER
        .join(config::PROCESSES)
        .join(process::id().to_string());
    // An earlier process may have had the same ID.
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(path).expect("cannot listen for the lab's requests");
    preload::spawn_without_signals("verbs-control", move || {
        for connection in listener.incoming().flatten() {
            if let Ok(request) = serde_json::from_reader(BufReader::new(&connection)) {
                state::with(|state| state.apply(request));
            }
        }
    });
}

/// The events that an adapter raises when a port changes like this.
fn events_between(old: &Port, new: &Port) -> impl Iterator<Item = u32> {
    let [was_active, is_active] = [old, new].map(|port| port.visible_state() == PortState::Active);
    [
        (was_active && !is_active, event::PORT_ERR),
        (old.gid() != new.gid(), event::GID_CHANGE),
        (old.lid != new.lid, event::LID_CHANGE),
        (old.pkeys != new.pkeys, event::PKEY_CHANGE),
        (
            (old.sm_lid, old.sm_sl) != (new.sm_lid, new.sm_sl),
            event::SM_CHANGE,
        ),
        (is_active && !was_active, event::PORT_ACTIVE),
    ]
    .into_iter()
    .filter_map(|(happened, event)| happened.then_some(event))
}

impl State {
    fn apply(&mut self, request: ControlRequest) {
        match request {
            ControlRequest::Configure(config) => self.configure(config),
            ControlRequest::Raise {
                device,
                port,
                event,
            } => self.raise_on(&device, port, event),
            ControlRequest::FailQps(device) => {
                self.raise_on(&device, 0, event::QP_FATAL);
                for context in self.contexts_of(&device) {
                    for qp in self.qps_of(context) {
                        self.fail_qp(qp);
                    }
                }
            }
            ControlRequest::FailDevice(device) => {
                self.raise_on(&device, 0, event::DEVICE_FATAL);
                for context in self
                    .contexts
                    .values_mut()
                    .filter(|context| context.device == device)
                {
                    context.dead = true;
                    // The kernel's descriptor stays ready from now on, and fails every read.
                    context.events.event_fd.notify(u32::MAX.into());
                }
            }
        }
    }

    pub(crate) fn configure(&mut self, config: Config) {
        let old = mem::replace(&mut self.config, config);
        let kept = old
            .losses
            .iter()
            .zip(&self.config.losses)
            .take_while(|(old, new)| old == new);
        self.loss_matches.truncate(kept.count());
        self.loss_matches.resize(self.config.losses.len(), 0);

        for context in self.contexts.values_mut() {
            context.dead |= self.config.device(&context.device).is_none();
        }
        if !self.config.sends_held {
            self.release_sends();
        }
        if self.config.quiet {
            return;
        }
        for before in &old.devices {
            let Some(after) = self.config.device(&before.name).cloned() else {
                continue;
            };
            for (number, (old, new)) in (1..).zip(before.ports.iter().zip(&after.ports)) {
                for event in events_between(old, new) {
                    self.raise_on(&after.name, number, event);
                }
            }
        }
    }

    fn raise_on(&mut self, device: &str, port: u8, event: u32) {
        for context in self.contexts_of(device) {
            let elements = match subject(event) {
                Subject::Cq => self
                    .cqs
                    .iter()
                    .filter(|(_, cq)| cq.lent.get().context == context)
                    .map(|(handle, _)| *handle)
                    .collect(),
                Subject::Qp => self.qps_of(context),
                Subject::Port => vec![port.into()],
            };
            for element in elements {
                self.raise(context, event, element);
            }
        }
    }

    fn contexts_of(&self, device: &str) -> Vec<Handle> {
        let contexts = self
            .contexts
            .iter()
            .filter(|(_, context)| context.device == device);
        contexts.map(|(handle, _)| *handle).collect()
    }

    fn qps_of(&self, context: Handle) -> Vec<Handle> {
        let qps = self.qps.iter().filter(|(_, qp)| qp.context == context);
        qps.map(|(handle, _)| *handle).collect()
    }
}
