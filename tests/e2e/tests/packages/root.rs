//! A minimal Debian or Ubuntu of this machine's release, made by debootstrap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ibwatch_e2e::as_root;

use crate::{NATIVE, deb, scratch, succeed};

/// Forbids every service. There is no systemd, but the packages' scripts find stubs of it,
/// which record each request in `/asked`.
const PREPARE: &str = r#"
    printf '#!/bin/sh\necho "policy $*" >>/asked\nexit 101\n' >/usr/sbin/policy-rc.d
    printf '#!/bin/sh\necho "systemctl $*" >>/asked\n' >/usr/bin/systemctl
    chmod +x /usr/sbin/policy-rc.d /usr/bin/systemctl
    mkdir -p /run/systemd/system
    echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/scratch
"#;

/// Made once, and kept under `target/`. Tests change only copies of it.
static BASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let os_release = fs::read_to_string("/etc/os-release").unwrap();
    let release = os_release
        .lines()
        .find_map(|line| line.strip_prefix("VERSION_CODENAME="))
        .expect("these tests need a release of Debian or Ubuntu");
    let base = scratch().join(format!("root-{release}"));
    if !base.exists() {
        let partial = Root::empty("partial");
        // In namespaces of its own, it can leave nothing mounted and nothing running.
        let mut debootstrap = isolated();
        debootstrap.args(["debootstrap", "--variant=minbase", release]);
        succeed(debootstrap.arg(&partial.0).arg(mirror(release)));
        succeed(as_root("mv").args([&partial.0, &base]));
    }
    base
});

/// The mirror from which this machine's apt takes the release.
fn mirror(release: &str) -> String {
    let mut apt_get = Command::new("apt-get");
    apt_get.args(["indextargets", "--no-release-info", "--format=$(REPO_URI)"]);
    let mirrors = succeed(
        apt_get
            .arg(format!("Release: {release}"))
            .arg("Component: main"),
    );
    let first = mirrors.lines().next();
    first
        .unwrap_or_else(|| panic!("apt has no source for {release}"))
        .into()
}

/// A root that is deleted when this is dropped.
pub(crate) struct Root(PathBuf);

impl Root {
    /// A clean one, with none of our packages and none that they need.
    pub(crate) fn new(name: &str) -> Self {
        let root = Self::offline(name);
        // apt must find the mirror in the way that this machine does.
        let mut copy = as_root("cp");
        succeed(
            copy.args(["/etc/resolv.conf", "/etc/hosts"])
                .arg(root.0.join("etc")),
        );
        root.online("apt-get update");
        root
    }

    /// Likewise, but its apt knows no mirror's packages.
    pub(crate) fn offline(name: &str) -> Self {
        let root = Self::empty(name);
        succeed(as_root("cp").arg("--archive").args([&*BASE, &root.0]));
        root.sh(PREPARE);
        root
    }

    /// This machine's `rpm`, set to work on the root. It runs the packages' scripts inside.
    pub(crate) fn rpm(&self, action: &str) -> Command {
        let mut rpm = isolated();
        rpm.args([
            "--net",
            "env",
            "LC_ALL=C",
            "rpm",
            "--dbpath=/var/lib/rpm",
            "--root",
        ]);
        rpm.arg(&self.0).arg(action);
        rpm
    }

    /// Installs these packages of ours, and from the mirror only what they depend on.
    pub(crate) fn install(&self, packages: &[&str]) {
        self.apt_install(&self.put_debs(packages));
    }

    /// Copies these packages of ours inside, and returns their paths there.
    pub(crate) fn put_debs(&self, packages: &[&str]) -> String {
        let arch = self.sh("dpkg --print-architecture");
        let mut files = String::new();
        for package in packages {
            let file = format!("/tmp/{package}.deb");
            self.put(&file, &deb(&NATIVE, package, arch.trim()));
            files += &format!(" {file}");
        }
        files
    }

    pub(crate) fn apt_install(&self, packages: &str) {
        self.online(&format!(
            "apt-get install --yes --no-install-recommends {packages}"
        ));
    }

    /// Runs a script inside, with no network, and returns its output. Every line must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.run(isolated().arg("--net"), script)
    }

    /// What has been asked about our services since the last call, less the reloading of units.
    pub(crate) fn service_requests(&self) -> Vec<String> {
        let asked = self.sh("cat /asked; : >/asked");
        assert!(asked.contains("systemctl daemon-reload"), "{asked}");
        let requests = asked.lines().filter(|line| line.contains("ibwatch"));
        requests.map(String::from).collect()
    }

    fn put(&self, name: &str, file: &Path) {
        let inside = self.0.join(name.trim_start_matches('/'));
        succeed(as_root("cp").arg(file).arg(inside));
    }

    #[track_caller]
    fn online(&self, script: &str) -> String {
        self.run(&mut isolated(), script)
    }

    #[track_caller]
    fn run(&self, unshare: &mut Command, script: &str) -> String {
        unshare.arg("--mount-proc").arg("--root").arg(&self.0);
        unshare.args(["env", "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive"]);
        unshare.arg("PATH=/usr/sbin:/usr/bin:/sbin:/bin");
        succeed(unshare.args(["timeout", "--kill-after=10", "900", "sh", "-ec", script]))
    }

    fn empty(name: &str) -> Self {
        let root = Self(scratch().join(format!("root-{name}")));
        succeed(&mut root.removal());
        root
    }

    fn removal(&self) -> Command {
        let mut rm = as_root("rm");
        rm.args(["-rf", "--one-file-system"]).arg(&self.0);
        rm
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        // If this fails, the next run tries again and says why.
        let _ = self.removal().status();
    }
}

/// `unshare`, such that all that the command starts ends with it.
fn isolated() -> Command {
    let mut unshare = as_root("unshare");
    unshare.args(["--mount", "--pid", "--kill-child"]);
    unshare
}
