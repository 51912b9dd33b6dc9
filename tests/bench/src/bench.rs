//! One run: the fabric that its subjects share, and the table that they fill.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, thread};

use ibwatch_lab::{Device, Lab, Machine, Topology};

use crate::row::{Row, Verdict};

/// With their 66 leaves and 20 spines, these make 1,400 ports.
const HOSTS: usize = 1314;

pub(crate) struct Bench {
    topology: Topology,
    is_published: bool,
    met: usize,
    missed: usize,
}

impl Bench {
    /// Prints the machine and the head of the table.
    pub(crate) fn begin(file: Option<&Path>) -> Self {
        let topology = file.map_or_else(|| Topology::fat_tree(HOSTS), Topology::load);
        println!("{}\n\n{}", describe_machine(), Row::HEAD);
        Self {
            topology,
            is_published: file.is_some(),
            met: 0,
            missed: 0,
        }
    }

    /// The fabric of this run: generated, or from `--topology`.
    pub(crate) fn topology(&self) -> Topology {
        self.topology.clone()
    }

    /// Whether that fabric is from `--topology`.
    pub(crate) fn is_published(&self) -> bool {
        self.is_published
    }

    /// OpenSM on that fabric.
    pub(crate) fn lab(&self) -> Lab {
        Lab::start(self.topology())
    }

    /// Prints a row.
    pub(crate) fn report(&mut self, row: Row) {
        match row.verdict() {
            Verdict::Met => self.met += 1,
            Verdict::Missed => self.missed += 1,
            Verdict::NoTarget => {}
        }
        println!("{row}");
    }

    pub(crate) fn finish(self) -> ExitCode {
        println!("\nTargets: {} met, {} missed.", self.met, self.missed);
        ExitCode::from(u8::from(self.missed > 0))
    }
}

/// Where contenders attach: the second adapter, since OpenSM has the first.
pub(crate) fn client_node(lab: &Lab) -> &str {
    let second = lab.topology().adapters().nth(1);
    &second.expect("the fabric needs two adapters").name
}

/// A new machine at the [`client_node`], whose counts are then those of one contender.
pub(crate) fn machine(lab: &Lab) -> Machine {
    lab.machine_with([Device::new("mlx5_0", [lab.port(client_node(lab))])])
}

fn describe_machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (processors, load) = (read("/proc/cpuinfo"), read("/proc/loadavg"));
    let model = processors
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    format!(
        "{}, {} cores, load {} at the start.",
        model.unwrap_or(std::env::consts::ARCH),
        thread::available_parallelism().map_or(1, usize::from),
        load.split(' ').next().unwrap_or_default(),
    )
}
