//! This machine's RPMs, read and installed by Debian's `rpm`.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::el8::NATIVE_RUNTIME;
use crate::root::Root;
use crate::{DEBS, NATIVE, VERSION, deb, succeed};

/// In the order of [`DEBS`].
const RPMS: [&str; 5] = [
    "ibwatch",
    "ibwatch-lite",
    "libibwatch",
    "libibwatch-devel",
    "ibwatch-dpu",
];

const NOTHING: [&str; 0] = [];

fn file(folder: &Path, package: &str, arch: &str) -> PathBuf {
    let version = VERSION.replace('-', "~");
    folder.join(format!("{package}-{version}-1.{arch}.rpm"))
}

fn query(file: &Path, question: &str) -> String {
    let database = tempfile::tempdir().unwrap();
    let mut rpm = Command::new("rpm");
    rpm.arg("--dbpath").arg(database.path());
    succeed(rpm.args(["--query", question, "--package"]).arg(file))
}

fn extract(file: &Path, into: &Path) {
    let mut sh = Command::new("bash");
    sh.args([
        "-c",
        r#"set -o pipefail; rpm2archive -n - <"$0" | tar -xC "$1""#,
    ]);
    succeed(sh.args([file, into]));
}

/// The files of all the RPMs, each of which must be for `arch` and need no glibc after 2.28.
pub(crate) fn unpack(folder: &Path, arch: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for package in RPMS {
        let file = file(folder, package, arch);
        assert_eq!(query(&file, "--queryformat=%{ARCH}"), arch);
        let needs = query(&file, "--requires");
        let minors = needs.split("(GLIBC_2.").skip(1).map(|rest| {
            let minor = rest.split(['.', ')']).next().unwrap();
            minor.parse::<u32>().unwrap()
        });
        match minors.max() {
            Some(newest) => assert!(newest <= 28, "{package} needs\n{needs}"),
            None => assert_eq!(package, "libibwatch-devel"),
        }
        extract(&file, root.path());
    }
    root
}

/// Makes an RPM with no files, which provides what these libraries do, and `more`.
fn stand_in(
    folder: &Path,
    name: &str,
    version: &str,
    libraries: &[PathBuf],
    more: &str,
) -> PathBuf {
    let mut elfdeps = Command::new("/usr/lib/rpm/elfdeps");
    let provided = succeed(elfdeps.arg("--provides").args(libraries)).replace('\n', " ");
    let spec = format!(
        "Name: {name}\nVersion: {version}\nRelease: 1\nSummary: Stand-in\nLicense: MIT\n\
         Provides: {provided} {more}\n%description\n%files\n"
    );
    fs::write(folder.join("spec"), spec).unwrap();
    let mut rpmbuild = Command::new("rpmbuild");
    for name in ["_topdir", "_dbpath"] {
        rpmbuild.arg(format!("--define={name} {}", folder.display()));
    }
    succeed(rpmbuild.arg("-bb").arg(folder.join("spec")));
    folder.join(format!("RPMS/{ARCH}/{name}-{version}-1.{ARCH}.rpm"))
}

/// A root whose RPM database has glibc 2.28, and a libibverbs with a version like NVIDIA's.
fn root_like_rhel(name: &str) -> Root {
    let (root, folder) = (Root::offline(name), tempfile::tempdir().unwrap());
    let [glibc, others] = NATIVE_RUNTIME.libraries();
    let mut base = [
        "ld",
        "libc",
        "libdl",
        "libm",
        "libpthread",
        "librt",
        "libutil",
    ]
    .map(|name| glibc.join(format!("{name}-2.28.so")))
    .to_vec();
    base.push(others.join("libgcc_s.so.1"));
    let tools = "rtld(GNU_HASH) /bin/sh /sbin/ldconfig /usr/bin/pkg-config shadow-utils";
    let verbs = [others.join("libibverbs.so.1")];
    succeed(root.rpm("--install").args([
        stand_in(folder.path(), "base", "8", &base, tools),
        stand_in(folder.path(), "libibverbs", "59mlnx44", &verbs, ""),
    ]));
    root
}

#[test]
#[ignore = "slow: it builds the packages"]
fn each_rpm_holds_what_its_deb_holds() {
    let debian_arch = succeed(Command::new("dpkg").arg("--print-architecture"));
    for (rpm_name, deb_name) in RPMS.into_iter().zip(DEBS) {
        let [from_rpm, from_deb] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        extract(&file(&NATIVE, rpm_name, ARCH), from_rpm.path());
        let mut dpkg_deb = Command::new("dpkg-deb");
        dpkg_deb.arg("--extract");
        dpkg_deb.arg(deb(&NATIVE, deb_name, debian_arch.trim()));
        succeed(dpkg_deb.arg(from_deb.path()));

        let [in_rpm, in_deb] = [from_rpm, from_deb].map(|root| {
            // Only the pkg-config file names its own folder.
            let script =
                "find . -type f ! -name '*.pc' -exec md5sum {} + -o ! -type d -printf '%p %l\n'";
            let listing = succeed(Command::new("sh").current_dir(&root).args(["-c", script]))
                .replace(&format!("/lib/{ARCH}-linux-gnu/"), "/lib64/")
                .replace("/zsh/vendor-completions/", "/zsh/site-functions/")
                .replace(&format!("/doc/{deb_name}/"), &format!("/doc/{rpm_name}/"));
            let mut lines: Vec<_> = listing.lines().map(String::from).collect();
            lines.sort();
            lines
        });
        assert!(in_rpm.len() > 1, "{rpm_name}");
        assert_eq!(in_rpm, in_deb);
    }
}

#[test]
#[ignore = "slow: it builds the packages, and installs them with debootstrap"]
fn they_install_beside_nvidias_libibverbs_and_erasing_keeps_the_journal() {
    let root = root_like_rhel("rpm");
    let files = RPMS.map(|package| file(&NATIVE, package, ARCH));
    succeed(root.rpm("--install").args(&files));
    assert_eq!(root.service_requests(), NOTHING);
    assert_eq!(root.sh("find /etc -name '*ibwatch*.service'"), "");
    assert_eq!(succeed(root.rpm("--verify").args(RPMS)), "");
    let refusal = root.rpm("--erase").arg("libibverbs").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("is needed by (installed) ibwatch-"));

    root.sh("
        install -d -o ibwatch -g ibwatch /var/lib/ibwatch
        echo history >/var/lib/ibwatch/journal.db
        echo '# mine' >>/etc/ibwatch/ibwatch.toml
        mkdir -p /etc/systemd/system/multi-user.target.wants
        ln -s /usr/lib/systemd/system/ibwatch-slurm.service /etc/systemd/system/multi-user.target.wants
        ln -s /usr/lib/systemd/system/ibwatch.service /etc/systemd/system/multi-user.target.wants");
    // This runs the scripts of both the new and the old package, as an upgrade does.
    succeed(root.rpm("--reinstall").arg(&files[0]));
    assert_eq!(
        root.service_requests(),
        [
            "systemctl try-restart ibwatch-slurm.service",
            "systemctl try-restart ibwatch.service"
        ]
    );
    assert_eq!(root.sh("tail -n1 /etc/ibwatch/ibwatch.toml"), "# mine\n");
    root.sh("test -L /etc/systemd/system/multi-user.target.wants/ibwatch.service");

    let message = succeed(root.rpm("--erase").args(RPMS));
    assert!(message.contains("/var/lib/ibwatch is kept"), "{message}");
    let mut requests = root.service_requests();
    requests.sort();
    assert_eq!(
        requests,
        [
            "systemctl stop ibwatch-dpu.service",
            "systemctl stop ibwatch-slurm.service",
            "systemctl stop ibwatch.service"
        ]
    );
    assert_eq!(
        root.sh("find /etc /usr -name '*ibwatch*'"),
        "/etc/ibwatch\n/etc/ibwatch/ibwatch.toml.rpmsave\n"
    );
    assert_eq!(root.sh("cat /var/lib/ibwatch/journal.db"), "history\n");
    assert_eq!(root.sh("stat --format=%U /var/lib/ibwatch"), "ibwatch\n");
}
