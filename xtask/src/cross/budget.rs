//! The size limits of the builds.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::output;

const MAX_IMAGE_CODE: u64 = 96 << 10;
const MAX_AGENT_FILE: u64 = 1_000_000;

/// Prints the sizes of the bare-metal image, and checks them and that it has no allocator.
pub(super) fn check_image(image: &Path) -> Result<()> {
    let sections = output(binutil("size").arg("-A").arg(image))?;
    let size = |names: &[&str]| {
        names
            .iter()
            .map(|name| section(&sections, name))
            .sum::<Result<u64>>()
    };
    let (code, constants) = (size(&[".text"])?, size(&[".rodata"])?);
    let (statics, stack) = (size(&[".data", ".bss"])?, size(&[".stack"])?);
    println!(
        "bare-metal image: {} KiB of code (at most {}) and {} KiB of constants; RAM {} KiB static and {} KiB of stack",
        code.div_ceil(1024),
        MAX_IMAGE_CODE >> 10,
        constants.div_ceil(1024),
        statics.div_ceil(1024),
        stack >> 10,
    );
    ensure!(
        code <= MAX_IMAGE_CODE,
        "the bare-metal image is over its budget"
    );

    let symbols = output(binutil("nm").arg("--demangle").arg(image))?;
    ensure!(
        symbols.contains("_start"),
        "the bare-metal image has no symbols to check"
    );
    match allocator(&symbols) {
        Some(symbol) => anyhow::bail!("the bare-metal image has an allocator: {symbol}"),
        None => println!("bare-metal image: no allocator is linked"),
    }
    Ok(())
}

/// Prints the size of `ibwatch-dpu`, and checks that and its alignment.
pub(super) fn check_agent(agent: &Path) -> Result<()> {
    let size = stripped_size(agent)?;
    println!(
        "ibwatch-dpu for aarch64: {} kB stripped (at most {})",
        size.div_ceil(1000),
        MAX_AGENT_FILE / 1000
    );
    ensure!(size <= MAX_AGENT_FILE, "ibwatch-dpu is over its budget");

    let headers = output(binutil("readelf").args(["--wide", "--segments"]).arg(agent))?;
    let mut segments = headers
        .lines()
        .filter(|line| line.trim_start().starts_with("LOAD"))
        .peekable();
    ensure!(
        segments.peek().is_some() && segments.all(|segment| segment.ends_with(" 0x10000")),
        "ibwatch-dpu would not load on a kernel with 64 KiB pages"
    );
    Ok(())
}

pub(super) fn stripped_size(executable: &Path) -> Result<u64> {
    let stripped = executable.with_extension("stripped");
    output(binutil("strip").arg("-o").args([&stripped, executable]))?;
    let size = fs::metadata(&stripped)?.len();
    fs::remove_file(stripped)?;
    Ok(size)
}

fn binutil(name: &str) -> Command {
    Command::new(format!("aarch64-linux-gnu-{name}"))
}

/// A section's size in the output of `size -A`.
fn section(table: &str, name: &str) -> Result<u64> {
    let size = table.lines().find_map(
        |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [section, size, _address] if section == name => size.parse().ok(),
            _ => None,
        },
    );
    size.with_context(|| format!("the image has no section {name}"))
}

fn allocator(symbols: &str) -> Option<&str> {
    let names = ["__rust_alloc", "alloc::alloc", "alloc::raw_vec", "malloc"];
    symbols
        .lines()
        .find(|line| names.iter().any(|name| line.contains(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocator_is_recognised() {
        assert_eq!(allocator("40080000 T _start\n"), None);
        assert!(allocator("40080000 T _start\n40081000 t __rustc::__rust_alloc\n").is_some());
    }

    #[test]
    fn a_missing_section_does_not_count_as_empty() {
        let table = "section size addr\n.text 4096 1074266112\n";
        assert_eq!(section(table, ".text").unwrap(), 4096);
        assert!(section(table, ".rodata").is_err());
    }
}
