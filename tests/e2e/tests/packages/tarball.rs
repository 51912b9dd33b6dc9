//! This machine's tarballs, unpacked under some prefix.

use std::env::consts::ARCH;
use std::fs;
use std::process::Command;

use crate::{C_OUTPUT, C_PROGRAM, NATIVE, succeed, untar};

#[test]
#[ignore = "slow: it builds the packages"]
fn the_library_works_under_any_prefix() {
    let prefix = tempfile::tempdir().unwrap();
    untar(&NATIVE, "ibwatch", ARCH, prefix.path());
    fs::write(prefix.path().join("synced.c"), C_PROGRAM).unwrap();
    let script = "gcc synced.c $(pkg-config --cflags --libs ibwatch) -o synced; ./synced";
    let mut sh = Command::new("sh");
    sh.args(["-ec", script])
        .current_dir(&prefix)
        .env("PKG_CONFIG_PATH", prefix.path().join("lib/pkgconfig"))
        .env("LD_LIBRARY_PATH", prefix.path().join("lib"));
    assert_eq!(succeed(&mut sh), C_OUTPUT);
}

#[test]
#[ignore = "slow: it builds the packages"]
fn the_executables_come_with_their_units_pages_and_notices() {
    let prefix = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(prefix.path().join(name)).expect(name);
    for name in ["ibwatch", "ibwatch-dpu"] {
        untar(&NATIVE, name, ARCH, prefix.path());
        let version = succeed(Command::new(prefix.path().join("bin").join(name)).arg("-V"));
        assert!(version.starts_with(name));

        let unit = read(&format!("lib/systemd/system/{name}.service"));
        assert!(unit.contains(&format!("\nExecStart=/usr/local/bin/{name} ")));
        // Without it, libibverbs cannot free what belonged to a device that has been removed.
        assert!(unit.contains("\nEnvironment=RDMAV_ALLOW_DISASSOC_DESTROY=1\n"));

        let page = prefix.path().join(format!("share/man/man1/{name}.1.gz"));
        assert!(succeed(Command::new("zcat").arg(page)).contains(r"\-\-smkey\-file"));
        let copyright = read(&format!("share/doc/{name}/copyright"));
        assert!(copyright.contains("\n  zerocopy ") && copyright.contains("Apache License"));
    }
    let unit = read("lib/systemd/system/ibwatch-slurm.service");
    assert!(unit.contains("\nExecStart=/usr/local/bin/ibwatch slurm "));
    assert!(read("share/bash-completion/completions/ibwatch").contains("reachable"));
    assert!(read("share/ibwatch/alerts.yml").contains("ibwatch_port_up"));
    assert!(!prefix.path().join("etc").exists());
}

#[test]
#[ignore = "slow: it builds the packages"]
fn the_thin_command_has_a_tarball_with_its_own_pages_completions_and_notices() {
    let prefix = tempfile::tempdir().unwrap();
    untar(&NATIVE, "ibwatch-lite", ARCH, prefix.path());
    let path = |name: &str| prefix.path().join(name);
    let version = succeed(Command::new(path("bin/ibwatch-lite")).arg("-V"));
    assert!(version.starts_with("ibwatch-lite "));
    for name in [
        "share/man/man1/ibwatch-lite-wait.1.gz",
        "share/bash-completion/completions/ibwatch-lite",
        "share/fish/vendor_completions.d/ibwatch-lite.fish",
        "share/zsh/site-functions/_ibwatch-lite",
    ] {
        assert!(path(name).exists(), "{name}");
    }
    assert!(!path("bin/ibwatch").exists() && !path("lib").exists());
    let copyright = fs::read_to_string(path("share/doc/ibwatch-lite/copyright")).unwrap();
    assert!(copyright.contains("\n  zerocopy ") && !copyright.contains("sqlite"));
}
