//! The options of `ibwatch daemon`, and how they combine with its configuration file.

use std::fs::{self, DirBuilder};
use std::mem::take;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use ibwatch_client::{Interest, Target};
use ibwatch_daemon::Settings;
use ibwatch_lite::args::{FabricArgs, HealthArgs, NatsUrl, ProbeArgs, Remote, TrapArgs, period};
use ibwatch_lite::failure::{Failure, Result};
use ibwatch_lite::files::parse_targets;

use crate::config::{Config, ListenAddress, set_threshold};
use crate::nats::{self, Publishing};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Read this file, not /etc/ibwatch/ibwatch.toml. Options override it
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Check the configuration, show the settings, and exit
    #[arg(long)]
    pub(super) check: bool,
    /// Where programs connect [default: /run/ibwatch/ibwatch.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Let every user of this host watch and ask; none can forget or mute
    #[arg(long)]
    socket_public: bool,
    /// Where the journal is kept [default: /var/lib/ibwatch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Serve Prometheus's metrics on this address, such as 127.0.0.1:9765
    #[arg(long, value_name = "ADDR")]
    pub(super) metrics_listen: Option<ListenAddress>,
    /// Publish the subnet that --subnet names to these NATS servers, such as nats://admin1:4222
    #[arg(long = "nats", value_name = "URL", conflicts_with = "all_ports")]
    nats_url: Option<NatsUrl>,
    #[command(flatten)]
    pub(super) traps: TrapArgs,
    #[command(flatten)]
    pub(super) probing: ProbeArgs,
    /// Limit --probe and --heartbeat to these ports
    #[arg(long = "probe-targets", value_name = "TARGET[,TARGET...]")]
    probe_lists: Vec<String>,
    /// The targets of `--probe-targets`, or else of the configuration file.
    #[arg(skip)]
    pub(super) probe_targets: Vec<Target>,
    /// Compare the roster with the SA this often [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    pub(super) reconcile: Option<Duration>,
    #[command(flatten)]
    pub(super) health: HealthArgs,
    /// How far a counter may rise, such as SymbolErrorCounter=120; or in what time, such as window=1h
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    error_threshold: Vec<String>,
    #[command(flatten)]
    pub(super) fabric: FabricArgs,
}

impl Args {
    /// Fills the missing options from the file, and overrides the file's settings with the options.
    pub(super) fn merge(&mut self, config: &mut Config) -> Result<()> {
        let (fabric, file) = (&mut self.fabric, &mut config.fabric);
        self.traps.default_to(take(&mut file.traps.0), file.vendor);
        self.reconcile = self
            .reconcile
            .or(file.reconcile.take().map(|period| period.0));
        if fabric.sim.is_none() && fabric.from.is_none() {
            let chooses_port = fabric.device.is_some() || fabric.port.is_some() || fabric.all_ports;
            if !chooses_port {
                fabric.from = file.from.take().map(|source| source.0);
                (fabric.device, fabric.all_ports) = (file.ca.take(), file.all_ports);
                fabric.port = file.port.take().map(|port| port.0 as u8);
            }
            fabric.smkey_file = fabric.smkey_file.take().or(file.smkey_file.take());
        }
        fabric.fabric = fabric.fabric.or(file.kind.take().map(|kind| kind.0));
        fabric.node_name_map = fabric.node_name_map.take().or(file.node_name_map.take());
        let pattern = file.name_pattern.take().map(|pattern| pattern.0);
        fabric.name_pattern = fabric.name_pattern.take().or(pattern);
        self.nats_url = self.nats_url.take().or(config.nats_url.take());
        if self.nats_url.is_some() || matches!(fabric.from, Some(Remote::Nats(_))) {
            fabric.nats = take(&mut fabric.nats).or(take(&mut config.nats));
        }

        self.probing.probe |= file.probe;
        self.probing.heartbeat = self
            .probing
            .heartbeat
            .or(file.heartbeat.take().map(|span| span.0));
        let floor = file.probe_floor.take().map(|span| span.0);
        self.probing.probe_floor = self.probing.probe_floor.or(floor);
        self.probe_targets = parse_targets(&self.probe_lists)?;
        if self.probe_targets.is_empty() {
            self.probe_targets = file.probe_targets.0.expand()?;
        }
        if self.probing.probe || self.probing.heartbeat.is_some() {
            let listed = Interest::all_ports().narrow(&self.probe_targets)?;
            let probing = self.probing.apply(listed, &self.probe_targets);
            config.settings.probing = Some(probing.map_err(|failure| {
                failure.hint("list them with --probe-targets, or probe_targets")
            })?);
        }
        if fabric.from.as_ref().is_some_and(Remote::reports_incidents) {
            config.settings.causes = None;
        }

        let health = &mut self.health;
        health.counters = health.counters.or(file.counters.take().map(|it| it.0));
        let rails = file.expect_rails.take().map(|rails| rails.0 as u32);
        health.expect_rails = health.expect_rails.or(rails);
        health.expect_rate = health
            .expect_rate
            .or(file.expect_rate.take().map(|it| it.0));
        health.plan = health.plan.take().or(file.plan.take());
        for setting in &self.error_threshold {
            let pair = setting
                .split_once('=')
                .ok_or("it is written like SymbolErrorCounter=120".into());
            let thresholds = &mut config.expectations.errors;
            pair.and_then(|(key, value)| set_threshold(thresholds, key.trim(), value.trim()))
                .map_err(|cause| Failure::bad_input(cause).at("--error-threshold"))?;
        }

        let (settings, system) = (&mut config.settings, Settings::default());
        if let Some(dir) = self.state_dir.take() {
            settings.state_dir = dir;
        } else if fabric.sim.is_some() && settings.state_dir == system.state_dir {
            settings.state_dir = scratch_folder()?;
        }
        if let Some(path) = self.socket.take() {
            settings.socket.path = path;
        } else if fabric.sim.is_some() && settings.socket.path == system.socket.path {
            // On the default socket, this host's programs would take simulated deaths for real ones.
            settings.socket.path = settings.state_dir.join("ibwatch.sock");
        }
        if self.socket_public {
            settings.socket.make_public();
        }
        if matches!(&fabric.from, Some(Remote::Unix(path)) if *path == settings.socket.path) {
            return Err(
                Failure::bad_input("a daemon cannot take its events from its own socket")
                    .hint("give it another with --socket"),
            );
        }
        Ok(())
    }

    /// The files that are read at start-up, once the configuration is merged.
    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let (fabric, nats) = (&self.fabric, &self.fabric.nats);
        [
            &fabric.smkey_file,
            &fabric.node_name_map,
            &fabric.ibdiag_conf,
            &self.health.plan,
            &nats.nats_creds,
            &nats.nats_ca,
            &nats.nats_cert,
            &nats.nats_key,
        ]
        .into_iter()
        .flatten()
    }

    /// Where to publish, if anywhere. The NATS options are then not the source's.
    pub(super) fn take_publishing(&mut self) -> Result<Option<Publishing>> {
        let Some(url) = &self.nats_url else {
            return Ok(None);
        };
        if let Some(Remote::Nats(_)) = self.fabric.from {
            return Err(Failure::bad_input(
                "a daemon cannot both read from NATS and publish to it",
            )
            .hint("readers would mistake it for a watcher; give --nats only to those that have a port"));
        }
        nats::publishing(&take(&mut self.fabric.nats), url).map(Some)
    }
}

/// A state folder for a simulated daemon, owned by this user.
fn scratch_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let dir = std::env::temp_dir().join(format!("ibwatch-sim-{user}"));
    let _may_exist = DirBuilder::new().mode(0o700).create(&dir);
    match fs::symlink_metadata(&dir) {
        Ok(about) if about.is_dir() && about.uid() == user => Ok(dir),
        _ => Err(Failure::cannot_tell(format!(
            "{} is not a folder that this user owns",
            dir.display()
        ))
        .hint("name a folder with --state-dir")),
    }
}
