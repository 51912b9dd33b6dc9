//! Subnet managers: starting, killing, failing over and repartitioning.

use std::fs::{self, File};
use std::path::PathBuf;

use ibwatch_lab_wire::ibsim::{CUT_TABLE_FILE, RETRANSMIT_VARIABLE};
use ibwatch_lab_wire::quirks;

use crate::process::ChildGuard;
use crate::{Lab, Signal, eventually};

pub(crate) const DEFAULT_PARTITIONS: &str = "Default=0x7fff, ipoib : ALL=full;";
const SWEPT: &str = "SUBNET UP";

/// A running OpenSM.
#[derive(Debug)]
pub(crate) struct Manager {
    node: String,
    log: PathBuf,
    process: ChildGuard,
}

impl Manager {
    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// What it has logged since it last changed its state, from the name of that state on.
    fn current_state(&mut self) -> String {
        let log = self.log();
        assert_eq!(
            self.process.status(),
            None,
            "OpenSM at {} has ended:\n{log}",
            self.node
        );
        log.rsplit_once("Entering ")
            .map_or("", |(_, state)| state)
            .into()
    }

    fn is_master(&mut self) -> bool {
        let state = self.current_state();
        state.starts_with("MASTER") && state.contains(SWEPT)
    }

    pub(crate) fn show_log(&self) {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        eprintln!(
            "--- OpenSM at {}\n{}",
            self.node,
            lines[lines.len().saturating_sub(20)..].join("\n")
        );
    }
}

impl Lab {
    /// Starts OpenSM at the first adapter, and waits until it has brought the subnet up.
    pub fn start_sm(&self) {
        self.start_sm_at(self.first_adapter(), 0);
    }

    /// Starts OpenSM at a node, and waits until it is the master or stands by.
    ///
    /// A standby takes over about 3 s after the master dies. A master hands over to a newcomer of
    /// higher priority (0 to 15); [wait](Self::wait_for_master) for that.
    pub fn start_sm_at(&self, node: &str, priority: u8) {
        self.spawn_sm(node, priority, "");
    }

    fn spawn_sm(&self, node: &str, priority: u8, more_conf: &str) {
        let folder = self.node_folder(node);
        let log = folder.join("opensm.log");
        let settings = format!(
            "force_log_flush TRUE\ndump_files_dir {}\nsminfo_polling_timeout 500\nsm_priority {priority}\n{}\n{more_conf}\n",
            folder.display(),
            self.options.opensm_conf,
        );
        fs::write(folder.join("opensm.conf"), settings).expect("cannot write opensm.conf");
        File::create(&log).expect("cannot empty OpenSM's log");
        let output = File::options()
            .append(true)
            .open(&log)
            .expect("cannot open OpenSM's log");

        let quirks = serde_json::to_string(&self.options.quirks).expect("quirks are plain data");
        let mut command = self.tool(node, "opensm");
        command
            .args(["-F", "opensm.conf", "-g", &self.guid_text(node), "-f"])
            .arg(&log)
            .arg("-P")
            .arg(self.partitions_file())
            .env("OSM_CACHE_DIR", &folder)
            .env("OSM_TMP_DIR", &folder)
            .env(quirks::VARIABLE, quirks)
            // With more unanswered Reports than this, OpenSM crashes.
            .env("OSM_UMAD_MAX_PENDING", "20000")
            .stdout(std::process::Stdio::null())
            .stderr(output);
        if self.options.retransmit_reports {
            command.env(RETRANSMIT_VARIABLE, "1");
        }
        self.managers().push(Manager {
            node: self.name(node).into(),
            log,
            process: ChildGuard::spawn(&mut command),
        });
        eventually("OpenSM is master or standby", || {
            self.with_manager(node, |manager| {
                manager.is_master() || manager.current_state().starts_with("STANDBY")
            })
        });
        self.refresh_ports();
    }

    /// Makes the master's next table of nodes lack its second half, with no sign of that.
    pub fn cut_next_node_table(&self) {
        File::create(self.node_folder(&self.master()).join(CUT_TABLE_FILE))
            .expect("cannot write in OpenSM's folder");
    }

    /// Kills the master with SIGKILL. Its subscriptions die with it.
    pub fn kill_sm(&self) {
        self.kill_sm_at(&self.master());
    }

    /// Kills the OpenSM at a node with SIGKILL.
    pub fn kill_sm_at(&self, node: &str) {
        self.with_manager(node, |manager| manager.process.signal(Signal::KILL));
        self.managers()
            .retain(|manager| manager.node != self.name(node));
        self.simulator().reap().expect("ibsim does not answer");
    }

    /// Kills the master and starts it again at the same node. No port sees any event.
    pub fn restart_sm(&self) {
        self.restart_sm_with("");
    }

    /// Like [`restart_sm`](Self::restart_sm), with more lines for this run's `opensm.conf`.
    pub fn restart_sm_with(&self, more_conf: &str) {
        let node = self.master();
        self.kill_sm_at(&node);
        self.spawn_sm(&node, 0, more_conf);
    }

    /// Sends a signal, such as SIGSTOP, to the OpenSM at a node.
    pub fn signal_sm(&self, node: &str, signal: Signal) {
        self.with_manager(node, |manager| manager.process.signal(signal));
    }

    /// The node of the master, once there is one that has brought the subnet up.
    pub fn master(&self) -> String {
        let mut master = None;
        eventually("an OpenSM is master", || {
            master = self
                .managers()
                .iter_mut()
                .find_map(|manager| manager.is_master().then(|| manager.node.clone()));
            master.is_some()
        });
        master.expect("it was found")
    }

    /// Waits until the OpenSM at a node is master and has brought the subnet up.
    pub fn wait_for_master(&self, node: &str) {
        eventually(&format!("{node} is master"), || {
            self.with_manager(node, Manager::is_master)
        });
        self.refresh_ports();
    }

    /// Makes the master sweep the whole fabric, and waits until it knows of every earlier change.
    pub fn sweep(&self) {
        let master = self.master();
        // The first sweep to end may have begun before this call.
        for _ in 0..2 {
            let before = self.sweep_count();
            self.signal_sm(&master, Signal::HUP);
            eventually("OpenSM has swept", || self.sweep_count() > before);
        }
        self.refresh_ports();
    }

    /// How many sweeps the master has finished.
    pub fn sweep_count(&self) -> usize {
        self.sm_log(&self.master()).matches(SWEPT).count()
    }

    /// Replaces `partitions.conf`, and waits until the master has applied it.
    pub fn set_partitions(&self, partitions: &str) {
        self.write_partitions(partitions);
        self.sweep();
    }

    /// The log of the OpenSM that runs at a node.
    pub fn sm_log(&self, node: &str) -> String {
        self.with_manager(node, |manager| manager.log())
    }

    pub(crate) fn write_partitions(&self, partitions: &str) {
        crate::sysfs::replace(&self.partitions_file(), format!("{partitions}\n"));
    }

    fn partitions_file(&self) -> PathBuf {
        self.folder().join("partitions.conf")
    }

    fn with_manager<T>(&self, node: &str, action: impl FnOnce(&mut Manager) -> T) -> T {
        let mut managers = self.managers();
        let manager = managers
            .iter_mut()
            .find(|manager| manager.node == self.name(node));
        action(manager.unwrap_or_else(|| panic!("no OpenSM runs at {node}")))
    }
}
