//! The crates that programs depend on.

use std::fs;
use std::path::Path;
use std::process::Command;

use ibwatch_lab::artifacts::{target_dir, workspace};

use crate::{VERSION, fresh_path, succeed};

/// Named together, each finds the others though they are in no registry.
const CRATES: &[&str] = &[
    "sa-core",
    "dpu-firmware",
    "ibwatch-verbs",
    "ibwatch-sim",
    "ibwatch-client",
    "ibwatch-insight",
];

#[test]
#[ignore = "slow: it builds each crate again, from its archive"]
fn each_library_builds_from_its_archive_which_has_its_readme_and_licences() {
    // Cargo's own verification caches each sibling by its version, so a second run would build
    // against the code of the first.
    let packages = CRATES.iter().map(|name| format!("--package={name}"));
    succeed(
        cargo("package", workspace())
            .args(["--allow-dirty", "--no-verify"])
            .args(packages),
    );

    let user = fresh_path("crates");
    fs::create_dir(&user).unwrap();
    let mut patches = String::new();
    for name in CRATES {
        let top = format!("{name}-{VERSION}");
        let archive = target_dir().join(format!("package/{top}.crate"));
        succeed(
            Command::new("tar")
                .current_dir(&user)
                .args(["--touch", "-xf"])
                .arg(archive),
        );
        for (file, text) in [
            ("README.md", *name),
            ("LICENSE-MIT", "MIT License"),
            ("LICENSE-APACHE", "Apache License"),
        ] {
            let path = user.join(&top).join(file);
            assert!(
                fs::read_to_string(path).expect(file).contains(text),
                "{top}/{file}"
            );
        }
        patches += &format!("{name}.path = '{top}'\n");
    }

    // With the workspace's versions and profile, the other dependencies are built already.
    let shim = workspace().join("host/verbs/bindgen-shim");
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'user.rs'\n[workspace]\n\
         [dependencies]\nibwatch-client = '{VERSION}'\nibwatch-insight = '{VERSION}'\n\
         [patch.crates-io]\n{patches}bindgen.path = '{}'\n\
         [profile.dev]\ndebug = false\nincremental = false\n",
        shim.display()
    );
    fs::write(user.join("Cargo.toml"), manifest).unwrap();
    let source = "pub use {ibwatch_client::Watcher, ibwatch_insight::HostInterest};";
    fs::write(user.join("user.rs"), source).unwrap();
    fs::copy(workspace().join("Cargo.lock"), user.join("Cargo.lock")).unwrap();
    succeed(&mut cargo("build", &user));
}

fn cargo(subcommand: &str, folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(folder)
        .args([subcommand, "--target-dir"])
        .arg(target_dir());
    cargo
}
