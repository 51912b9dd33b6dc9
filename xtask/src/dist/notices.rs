//! A package's copyright file: our licences, and those of the crates that are linked in.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::build::Arch;
use crate::shell::{self, cargo, output};

const OURS: &str = "ibwatch is under the MIT licence or the Apache License 2.0, at your option.\n";

pub(super) fn copyright(crates: &[&str], arch: Arch) -> Result<String> {
    let mut summary = String::from(OURS);
    // Many crates have the same text, which stands once.
    let mut users_of_text = BTreeMap::<String, BTreeSet<&str>>::new();
    for text in licence_texts(shell::root())? {
        users_of_text.entry(text).or_default().insert("ibwatch");
    }
    let linked = linked(crates, arch)?;
    if !linked.is_empty() {
        summary += "\nIt is linked with Rust's standard library (MIT OR Apache-2.0), and with:\n\n";
    }
    for package in &linked {
        let field = |name| {
            package[name]
                .as_str()
                .with_context(|| format!("{} has no {name}", package["id"]))
        };
        let name = field("name")?;
        // A crate may give its licence only as a file.
        let licence = package["license"].as_str().unwrap_or("see its text below");
        summary += &format!("  {name} {} ({licence})\n", field("version")?);
        for text in licence_texts(&Path::new(field("manifest_path")?).with_file_name(""))? {
            users_of_text.entry(text).or_default().insert(name);
        }
    }
    for (text, users) in users_of_text {
        summary += &format!("\n==== {}\n\n{text}\n", Vec::from_iter(users).join(", "));
    }
    Ok(summary)
}

/// Cargo's records of the other people's crates whose code is in these.
fn linked(crates: &[&str], arch: Arch) -> Result<Vec<Value>> {
    if crates.is_empty() {
        return Ok(Vec::new());
    }
    let target = format!("{}-unknown-linux-gnu", arch.name());
    let mut tree = cargo(&[
        "tree",
        "--locked",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    ]);
    tree.args(crates.iter().map(|name| format!("--package={name}")));
    let tree = output(tree.args(["--target", &target]))?;
    let is_linked = |package: &&Value| {
        let [name, version] = ["name", "version"].map(|field| package[field].as_str());
        tree.lines().any(|line| {
            let mut words = line.split(' ');
            words.next() == name && words.next().and_then(|word| word.strip_prefix('v')) == version
        })
    };

    let mut metadata = cargo(&["metadata", "--locked", "--format-version=1"]);
    let metadata: Value =
        serde_json::from_str(&output(metadata.args(["--filter-platform", &target]))?)?;
    let packages = metadata["packages"]
        .as_array()
        .context("Cargo lists no packages")?;
    let foreign = packages
        .iter()
        .filter(|package| !package["source"].is_null());
    Ok(foreign.filter(is_linked).cloned().collect())
}

fn licence_texts(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_uppercase();
        let is_licence = ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"]
            .iter()
            .any(|start| name.starts_with(start));
        if is_licence && entry.path().is_file() {
            texts.push(
                String::from_utf8_lossy(&fs::read(entry.path())?)
                    .trim()
                    .into(),
            );
        }
    }
    Ok(texts)
}
