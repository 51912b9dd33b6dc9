//! The daemon on a host that has not finished booting, and in a crash loop.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Process, TIMEOUT, artifacts, eventually, succeed, unpack};

const WAITS: &str = "the daemon waits for it";

/// Starts the daemon on a host of its own: with no network but loopback, and with the home's files
/// `hosts` and `group` in `/etc`. They start empty.
fn start_on_bare_host(home: &Home, arguments: &str) -> Process {
    const SCRIPT: &str = r#"
        printf 'hosts: files\ngroup: files\n' >nsswitch.conf
        for file in nsswitch.conf hosts group; do touch $file; mount --bind $file /etc/$file; done
        "$0" ip link set lo up
        exec "$@" daemon --sim quiet --config ibwatch.toml --state-dir state --socket socket $MORE
    "#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "--net", "sh", "-ec", SCRIPT]);
    unshare.args([busybox(), artifacts::ibwatch()]);
    unshare.env("MORE", arguments).env_remove("NOTIFY_SOCKET");
    Process::spawn(unshare.current_dir(home.path("")))
}

fn busybox() -> std::path::PathBuf {
    unpack(&["busybox-static"]).program("busybox")
}

/// A command of busybox, in the network of a daemon from [`start_on_bare_host`].
fn on_host_of(daemon: &Process, line: &str) -> Command {
    let mut nsenter = Command::new("nsenter");
    nsenter.args(["--user", "--net", "--preserve-credentials"]);
    nsenter.arg(format!("--target={}", daemon.id()));
    nsenter.arg(busybox()).args(line.split(' '));
    nsenter
}

fn scrape(daemon: &Process, address: &str) -> Option<String> {
    let wget = format!("wget -Y off -qO- http://{address}/metrics");
    let output = on_host_of(daemon, &wget).output().unwrap();
    let page = String::from_utf8(output.stdout).unwrap();
    output.status.success().then_some(page)
}

#[test]
fn it_watches_without_its_metrics_address_and_serves_there_once_the_host_has_it() {
    for (address, ip) in [
        ("192.0.2.1:9765", "192.0.2.1"),
        ("[2001:db8::1]:9765", "2001:db8::1"),
    ] {
        let home = Home::configured(&format!("[metrics]\nlisten = '{address}'"));
        let mut daemon = start_on_bare_host(&home, "");
        daemon.expect_stderr(&format!("does not have the address {ip}"));
        daemon.expect_stderr("is synced");
        assert_eq!(scrape(&daemon, address), None);

        succeed(&mut on_host_of(
            &daemon,
            &format!("ip address add {ip} dev lo"),
        ));
        eventually("the metrics are served", || {
            scrape(&daemon, address).is_some_and(|page| page.contains("ibwatch_synced 1"))
        });
    }
}

#[test]
fn it_waits_for_the_name_of_its_metrics_address() {
    for (toml, option) in [
        ("[metrics]\nlisten = 'admin1:9765'", ""),
        ("", "--metrics-listen admin1:9765"),
    ] {
        let home = Home::configured(toml);
        let mut daemon = start_on_bare_host(&home, option);
        daemon.expect_stderr("the name in 'admin1:9765' does not resolve");
        fs::write(home.path("hosts"), "127.0.0.7 admin1\n").unwrap();
        daemon.expect_stderr("listening on");
        assert!(scrape(&daemon, "127.0.0.7:9765").is_some());
    }
}

#[test]
fn it_waits_for_the_group_of_its_socket() {
    let home = Home::configured("[socket]\ngroup = 'operators'");
    let mut daemon = start_on_bare_host(&home, "");
    daemon.expect_stderr("line 2: this host has no such group as 'operators'");
    assert!(!home.path("socket").exists());
    fs::write(home.path("group"), "operators:x:0:\n").unwrap();
    daemon.expect_stderr("is synced");
}

#[test]
fn it_waits_for_each_file_on_a_mount_and_then_uses_it() {
    let home = Home::configured(
        "[fabric]\nnode_name_map = 'names/map'\n\
         [[hook]]\nname = 'a'\ncommand = 'programs/hook'",
    );
    let mut command = home.daemon(without_rdma(""), "--sim quiet");
    let mut daemon = Process::spawn(&mut command);
    let mount = |folder: &str, fill: &str| {
        let script = format!("mkdir new; (cd new; {fill}); mv new {folder}");
        let mut sh = Command::new("sh");
        succeed(sh.current_dir(home.path("")).args(["-ec", &script]));
    };
    daemon.expect_stderr("no executable file 'programs/hook'");
    mount("programs", "ln -s /bin/true hook");
    daemon.expect_stderr("cannot read names/map");
    let port = &home
        .run("nodes --json --sim quiet --timeout 60000", 0)
        .events()[0];
    mount("names", &format!("echo {} '\"mapped\"' >map", port["guid"]));
    daemon.expect_stderr("is synced");

    let nodes = home.run("nodes --from unix:socket --timeout 60000", 0);
    assert!(nodes.stdout().contains("mapped"));
    assert_eq!(daemon.stderr().matches(WAITS).count(), 2);
}

#[test]
fn check_reports_each_file_that_the_daemon_would_wait_for() {
    const NATS: &str = "--nats nats://127.0.0.1:1 --subnet a";
    for option in [
        "--smkey-file",
        "--node-name-map",
        "--ibdiag-conf",
        &format!("{NATS} --nats-creds"),
        &format!("{NATS} --nats-ca"),
        &format!("{NATS} --nats-cert"),
        &format!("{NATS} --nats-cert /dev/null --nats-key"),
    ] {
        let home = Home::default();
        let line = format!("daemon --config ibwatch.toml --state-dir state {option} late");
        let refusal = home.run(&format!("{line} --check"), 2).stderr();
        assert!(refusal.contains("cannot read late"), "{refusal}");

        let mut daemon = Process::spawn(&mut home.command(&line));
        daemon.expect_stderr(WAITS);
        assert_eq!(daemon.terminate().code(), Some(0));
    }
}

#[test]
fn what_waiting_cannot_fix_ends_it_with_status_2() {
    for (toml, words) in [
        ("[socket]\ngroup = 'absent'\nmode = 660", "in quotes"),
        ("[socket]\ngroup = ''", "a group is"),
        ("[metrics]\nlisten = 'admin1'", "127.0.0.1:9765"),
        (
            "[fabric]\nnode_name_map = 'ibwatch.toml/map'",
            "Not a directory",
        ),
        (
            "[[hook]]\nname = 'a'\ncommand = './ibwatch.toml'",
            "no executable file",
        ),
    ] {
        let home = Home::configured(toml);
        let message = Process::run(&mut home.daemon(without_rdma(""), "--sim quiet"), 2).stderr();
        assert!(message.contains(words), "{message}");
    }
    Home::default().run("daemon --sim quiet --config absent.toml", 2);
}

#[test]
fn under_systemd_it_waits_for_its_configuration_and_lets_the_boot_continue() {
    let home = Home::default();
    fs::rename(home.path("ibwatch.toml"), home.path("late")).unwrap();
    let systemd = UnixDatagram::bind(home.path("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut command = home.daemon(without_rdma(""), "--sim quiet");
    let _daemon = Process::spawn(command.env("NOTIFY_SOCKET", home.path("notify")));
    let expect = |wanted: &str| {
        let mut buffer = [0; 256];
        eventually(wanted, || {
            let len = ibwatch_lab::uninterrupted(|| systemd.recv(&mut buffer)).unwrap();
            buffer[..len].starts_with(wanted.as_bytes())
        });
    };
    expect("STATUS=waiting: cannot read ibwatch.toml");
    expect("READY=1");
    expect("WATCHDOG=1");
    fs::rename(home.path("late"), home.path("ibwatch.toml")).unwrap();
    expect("STATUS=sim0 port 1 is synced");
}

#[test]
fn five_crashes_give_a_pause_that_a_restart_ends_and_restarts_give_none() {
    let home = Home::default();
    let command = || {
        let mut command = home.daemon(without_rdma(""), "--sim quiet");
        command.env("IBWATCH_CRASH_FILE", "crashes");
        command
    };
    for _ in 0..6 {
        Daemon::listening(command()).stop();
    }
    for _ in 0..5 {
        Daemon::listening(command()).process.kill();
    }
    let mut paused = Process::spawn(&mut command());
    paused.expect_stderr("has crashed 5 times within an hour");
    assert_eq!(paused.terminate().code(), Some(0));
    assert!(!paused.stderr().contains("listening on"));
    Daemon::synced(command()).stop();
}
