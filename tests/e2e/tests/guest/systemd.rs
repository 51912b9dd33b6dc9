//! The packaged unit under real systemd, which is PID 1 of a namespace in the guest.

use std::fs;
use std::process::Command;

use ibwatch_lab::{Process, eventually, succeed};

use crate::device::{self, SA_GID, command, with_device};
use crate::sa::{self, Sa};

const UNIT: &str = include_str!("../../../../host/cli/packaging/ibwatch.service");
const LOG: &str = "/var/ibwatch.log";

/// A host with the daemon's user, and with no unit but empty targets.
const PREPARE: &str = "
    mkdir -p /etc/ibwatch /etc/systemd/system/ibwatch.service.d /run /srv /usr/bin /var/lib /var/tmp
    chmod 777 /srv
    ln -sf /bin/ibwatch /usr/bin
    printf 'root:x:0:0::/:/bin/sh\\nibwatch:x:900:900::/:/bin/sh\\n' >/etc/passwd
    printf 'root:x:0:\\nibwatch:x:900:\\n' >/etc/group
    echo ID=guest >/etc/os-release
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    for target in sysinit basic default; do echo '[Unit]' >/etc/systemd/system/$target.target; done
";

/// The hook records its event, its user and its capabilities, and tries to write outside.
const CONFIGURATION: &str = r#"
[[hook]]
name = "record"
hold = "0s"
timeout = "60s"
command = ["/bin/busybox", "sh", "-c", """
    cd /var/lib/ibwatch
    { cat; cat /proc/self/status; touch /srv/escaped; } >partial 2>&1
    mv partial record"""]
"#;

struct Systemd(Process);

impl Systemd {
    fn boot() -> Self {
        succeed(Command::new("busybox").args(["sh", "-ec", PREPARE]));
        fs::write("/etc/systemd/system/ibwatch.service", UNIT).unwrap();
        fs::write("/etc/ibwatch/ibwatch.toml", CONFIGURATION).unwrap();
        // Soft-RoCE has no subnet manager to say where the SA is, and the guest has no journald.
        drop_in(
            "guest",
            &format!(
                "ExecStart=\nExecStart=/usr/bin/ibwatch daemon --sa-address {SA_GID}\n\
                 StandardOutput=append:{LOG}\nRestartSec=100ms"
            ),
        );
        let mut init = command("unshare --pid --kill-child --mount-proc /lib/systemd/systemd");
        let systemd = Self(Process::spawn(init.env("container", "test")));
        // A process that entered the namespace before systemd would be its PID 1.
        let socket = format!("/proc/{}/root/run/systemd/private", systemd.0.id());
        eventually("systemd has its socket", || fs::exists(&socket).unwrap());
        eventually("systemd answers", || {
            systemd.command("show").output().unwrap().status.success()
        });
        systemd
    }

    fn command(&self, line: &str) -> Command {
        let namespaces = format!("/proc/{}/ns", self.0.id());
        command(&format!(
            "nsenter --pid={namespaces}/pid_for_children --mount={namespaces}/mnt systemctl {line}"
        ))
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    fn show(&self, property: &str) -> String {
        let value = self.run(&format!("show --value --property={property} ibwatch"));
        value.trim().into()
    }

    #[track_caller]
    fn expect(&self, property: &str, text: &str) {
        eventually(&format!("{property} has '{text}'"), || {
            self.show(property).contains(text)
        });
    }
}

impl Drop for Systemd {
    /// The output is shown only if the test fails.
    fn drop(&mut self) {
        println!("{}", fs::read_to_string(LOG).unwrap_or_default());
    }
}

fn drop_in(name: &str, settings: &str) {
    let path = format!("/etc/systemd/system/ibwatch.service.d/{name}.conf");
    fs::write(path, format!("[Service]\n{settings}\n")).unwrap();
}

#[test]
#[ignore = "slow: boots a guest"]
fn the_unit_waits_for_its_adapter_confines_hooks_and_has_a_watchdog() {
    with_device(|| {
        assert!(device::start_removal().wait().success());
        let systemd = Systemd::boot();
        // By default, systemd gives up after five starts.
        systemd.run("start --no-block ibwatch");
        for count in 1..=6 {
            eventually("it has been started again", || {
                systemd.show("NRestarts").parse::<u32>().unwrap() >= count
            });
        }
        device::add();
        let sa = Sa::start(1..=10);
        systemd.expect("StatusText", "is synced");
        assert_eq!(systemd.show("ActiveState"), "active");

        sa.kill(1);
        let read_record = || fs::read_to_string("/var/lib/ibwatch/record");
        eventually("the hook has run", || read_record().is_ok());
        let record = read_record().unwrap();
        for text in [
            &sa::name(1),
            "Uid:\t900\t",
            "CapEff:\t0000000000000000",
            "Seccomp:\t2",
            "/srv/escaped: Read-only file system",
        ] {
            assert!(record.contains(text), "{text} is not in {record}");
        }

        let fed_at = systemd.show("WatchdogTimestampMonotonic");
        eventually("the watchdog is fed", || {
            systemd.show("WatchdogTimestampMonotonic") != fed_at
        });
        systemd.run("stop ibwatch");
        assert_eq!(systemd.show("Result"), "success");
        assert_eq!(sa.subscribers().len(), 0);

        drop_in("impatient", "WatchdogSec=5s\nRestart=no");
        systemd.run("daemon-reload");
        systemd.run("start ibwatch");
        // On an overloaded machine, the watchdog may have ended it already.
        let _ = systemd.command("kill --signal=STOP ibwatch").output();
        systemd.expect("Result", "watchdog");
        systemd.expect("ActiveState", "failed");
    });
}
