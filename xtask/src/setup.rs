//! Installs missing libraries and tools on Debian and Ubuntu, and never a service.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, output};

/// What building needs: a linker, and for rdma-sys the headers and libclang.
pub(crate) const BUILD: &[&str] = &[
    "gcc",
    "libc6-dev",
    "pkg-config",
    "libclang-dev",
    "libibverbs-dev",
    "librdmacm-dev",
];

/// What the tests need besides. The lab unpacks OpenSM and the like for itself.
pub(crate) const TEST: &[&str] = &[
    "debootstrap",
    "libibumad-dev",
    "openssl",
    "python3",
    "rpm",
    "tshark",
    "valgrind",
];

/// Packages that start a service when installed. OpenSM's would take over a real fabric.
const SERVICES: &[&str] = &[
    "ibacm",
    "munge",
    "nats-server",
    "opensm",
    "prometheus",
    "prometheus-alertmanager",
    "rdma-core",
    "slurmctld",
    "slurmd",
    "srptools",
];

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    shell::no_arguments(arguments)?;
    install(&[BUILD, TEST].concat())
}

/// Installs those of these Debian packages that are missing. On other systems it lists them.
pub(crate) fn install(packages: &[&str]) -> Result<()> {
    if !Path::new("/etc/debian_version").exists() {
        eprintln!(
            "note: this is not Debian or Ubuntu; make sure that you have what they call {}",
            packages.join(", ")
        );
        return Ok(());
    }
    let missing: Vec<_> = packages
        .iter()
        .copied()
        .filter(|package| !is_installed(package))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {}", missing.join(", "));
    // The package lists of a new machine are missing or stale.
    if simulate_install(&missing).is_err() || apt_install(&missing).is_err() {
        shell::run(apt_get()?.arg("update"))?;
        simulate_install(&missing)?;
        apt_install(&missing)?;
    }
    Ok(())
}

fn is_installed(package: &str) -> bool {
    let status = output(Command::new("dpkg-query").args([
        "--show",
        "--showformat=${db:Status-Status}\n",
        package,
    ]));
    status.is_ok_and(|status| status.lines().any(|line| line == "installed"))
}

/// Checks that apt can install these packages without installing a service too.
fn simulate_install(packages: &[&str]) -> Result<()> {
    let mut simulation = Command::new("apt-get");
    simulation
        .env("LC_ALL", "C")
        .args(["install", "--simulate", "--no-install-recommends"]);
    refuse_services(&output(simulation.args(packages))?)
}

fn refuse_services(plan: &str) -> Result<()> {
    for package in plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split([' ', ':']).next())
    {
        ensure!(
            !SERVICES.contains(&package),
            "apt would install {package}, which starts a service; install the packages yourself if you want that"
        );
    }
    Ok(())
}

fn apt_install(packages: &[&str]) -> Result<()> {
    shell::run(
        apt_get()?
            .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
            .args(packages),
    )
}

/// `apt-get` as root, non-interactive, and waiting for the dpkg lock.
fn apt_get() -> Result<Command> {
    let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    if !is_root {
        command.arg("env");
    }
    command.args([
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "--quiet",
        "-oDPkg::Lock::Timeout=300",
    ]);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_that_brings_a_service_is_refused() {
        let libraries = "Inst libopensm9 (3.3.23-2 Debian:12 [amd64])\n";
        assert!(refuse_services(libraries).is_ok());
        let error = refuse_services(&format!(
            "{libraries}Inst opensm (3.3.23-2 Debian:12 [amd64])\n"
        ));
        assert!(error.unwrap_err().to_string().contains("install opensm"));
    }
}
