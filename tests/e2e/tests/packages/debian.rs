//! This machine's .deb files, each installed in a clean root.

use crate::root::Root;
use crate::{C_OUTPUT, C_PROGRAM, DEBS, VERSION, assert_demo};

const NOTHING: [&str; 0] = [];

/// Runs the daemon as its unit would: as its user, in its folders, with the installed configuration.
const USE_THE_DAEMON: &str = "
    install -d -o ibwatch -g ibwatch /run/ibwatch /var/lib/ibwatch
    socket=/run/ibwatch/ibwatch.sock
    setpriv --reuid=ibwatch --regid=ibwatch --init-groups ibwatch daemon --sim quiet \
        --config /etc/ibwatch/ibwatch.toml --socket $socket --state-dir /var/lib/ibwatch >&2 &
    daemon=$!
    until [ -S $socket ]; do kill -0 $daemon; sleep 0.1; done
    ibwatch nodes --from unix:$socket --timeout 50000
    kill $daemon
    wait $daemon
";

#[test]
#[ignore = "slow: it builds the packages, and installs them with debootstrap"]
fn ibwatch_runs_once_installed_and_purging_keeps_its_journal() {
    let root = Root::new("ibwatch");
    root.install(&["ibwatch"]);
    assert_eq!(root.service_requests(), NOTHING);
    assert_eq!(root.sh("find /etc -name '*ibwatch*.service'"), "");
    assert_eq!(root.sh("dpkg --verify ibwatch"), "");
    root.sh("grep -x User=slurm /usr/lib/systemd/system/ibwatch-slurm.service");
    // libibverbs finds no device without its providers.
    root.sh("test -f /etc/libibverbs.d/mlx5.driver");

    assert_demo(&root.sh("ibwatch demo --json"));
    assert!(root.sh(USE_THE_DAEMON).contains("gpu002 mlx5_0"));
    let journal = root.sh("md5sum /var/lib/ibwatch/*");

    root.sh("echo '# mine' >>/etc/ibwatch/ibwatch.toml; dpkg --install /tmp/ibwatch.deb");
    assert_eq!(
        root.service_requests(),
        [
            "policy ibwatch-slurm.service try-restart",
            "policy ibwatch.service try-restart"
        ]
    );
    root.sh("dpkg --remove ibwatch");
    assert_eq!(
        root.service_requests(),
        [
            "policy ibwatch-slurm.service stop",
            "policy ibwatch.service stop"
        ]
    );
    assert_eq!(root.sh("tail -n1 /etc/ibwatch/ibwatch.toml"), "# mine\n");

    let message = root.sh("
        mkdir -p /etc/systemd/system/multi-user.target.wants
        ln -s /usr/lib/systemd/system/ibwatch-slurm.service /etc/systemd/system/multi-user.target.wants
        ln -s /usr/lib/systemd/system/ibwatch.service /etc/systemd/system/multi-user.target.wants
        dpkg --purge ibwatch");
    assert!(message.contains("/var/lib/ibwatch is kept"), "{message}");
    assert_eq!(root.sh("find /etc /usr -name '*ibwatch*'"), "");
    assert_eq!(root.sh("md5sum /var/lib/ibwatch/*"), journal);
    assert_eq!(root.sh("stat --format=%U /var/lib/ibwatch"), "ibwatch\n");
}

#[test]
#[ignore = "slow: it builds the packages, and installs them with debootstrap"]
fn a_c_program_builds_by_pkg_config_and_runs_without_the_header_package() {
    let root = Root::new("library");
    root.install(&["libibwatch1", "libibwatch-dev"]);
    root.apt_install("gcc libc6-dev pkg-config");
    assert_eq!(root.sh("pkg-config --modversion ibwatch").trim(), VERSION);
    root.sh(&format!(
        "cat >synced.c <<'END'\n{C_PROGRAM}END
        gcc -Wall -Werror synced.c $(pkg-config --cflags --libs ibwatch) -o synced
        dpkg --purge libibwatch-dev"
    ));
    assert_eq!(root.sh("./synced"), C_OUTPUT);
}

#[test]
#[ignore = "slow: it builds the packages, and installs them with debootstrap"]
fn the_agent_installs_alone_and_leaves_nothing_behind() {
    let root = Root::new("agent");
    root.install(&["ibwatch-dpu"]);
    assert_eq!(root.service_requests(), NOTHING);
    assert_eq!(
        root.sh("ibwatch-dpu -V"),
        format!("ibwatch-dpu {VERSION}\n")
    );
    root.sh("test -f /etc/default/ibwatch-dpu; dpkg --purge ibwatch-dpu");
    assert_eq!(root.sh("find /etc /usr /var/lib -name '*ibwatch*'"), "");
}

#[test]
#[ignore = "slow: it builds the packages, and installs them with debootstrap"]
fn the_thin_command_installs_alone_or_beside_ibwatch() {
    const NODES: &str = "ibwatch-lite nodes --sim quiet --timeout 50000";
    let root = Root::new("lite");
    root.install(&["ibwatch-lite"]);
    assert!(root.sh(NODES).contains("gpu002 mlx5_0"));
    root.sh("test -f /etc/libibverbs.d/mlx5.driver");
    assert_eq!(root.sh("find /etc /usr/lib -name '*ibwatch*'"), "");
    assert_eq!(root.sh("getent passwd ibwatch || echo none"), "none\n");

    root.install(&["ibwatch"]);
    assert_eq!(root.sh("dpkg --verify ibwatch ibwatch-lite"), "");
    root.sh("dpkg --purge ibwatch");
    assert!(root.sh(NODES).contains("gpu002 mlx5_0"));
    root.sh("dpkg --purge ibwatch-lite");
    assert_eq!(root.sh("find /etc /usr -name '*ibwatch*'"), "");
}

/// Installs empty packages of the names in `$stack`, with the version in `$version`.
const INSTALL_STAND_INS: &str = r#"
    for name in $stack; do
        mkdir -p /tmp/$name/DEBIAN
        printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: Nobody\nDescription: Stand-in\n' \
            $name $version >/tmp/$name/DEBIAN/control
        dpkg-deb --build /tmp/$name /tmp/$name.stand-in
        dpkg --install /tmp/$name.stand-in
    done
"#;

#[test]
#[ignore = "slow: it builds the packages, and installs them with debootstrap"]
fn they_install_beside_nvidias_libibverbs_old_or_new() {
    let root = Root::offline("nvidia");
    let install = |stack: &str, version: &str| {
        root.sh(&format!(
            "stack='{stack}' version={version}{INSTALL_STAND_INS}"
        ));
    };
    // A minimal root may lack adduser, which the package does not run if its user exists.
    root.sh("useradd --system ibwatch");
    install("adduser", "4");
    install("libibverbs1 libmlx5-1", "41mlnx1-1");
    // With no network, it fails if anything of Debian's own stack is needed.
    let files = root.put_debs(&DEBS);
    root.sh(&format!("dpkg --install {files}"));

    install("libibverbs1 ibverbs-providers", "59mlnx44-1");
    root.sh("dpkg --remove libmlx5-1; apt-get check");
}
