//! The Debian packages that an executable or a library needs.
//!
//! dpkg-shlibdeps knows only installed libraries, and those of a cross build are not installed.

use anyhow::{Context, Result, bail, ensure};

/// The symbol versions that every libibverbs1 has had.
const OLD_VERBS: &[&str] = &["IBVERBS_1.0", "IBVERBS_1.1"];

/// Reads the output of `objdump --private-headers`. What it does not know is an error, so that
/// no new dependency is left out.
pub(super) fn packages(headers: &str) -> Result<Vec<String>> {
    let mut packages = Vec::new();
    let needed = headers
        .lines()
        .filter_map(|line| line.trim().strip_prefix("NEEDED"));
    for library in needed.map(str::trim) {
        match library {
            "libc.so.6" => packages.push(format!("libc6 (>= {})", newest_glibc(headers)?)),
            "libm.so.6" | "ld-linux-x86-64.so.2" | "ld-linux-aarch64.so.1" => {}
            "libgcc_s.so.1" => packages.push("libgcc-s1".into()),
            // libibverbs1 only recommends its providers, and finds no device without them.
            "libibverbs.so.1" => {
                packages.extend(["libibverbs1", "ibverbs-providers"].map(String::from))
            }
            _ => bail!("{library} is linked: name its package in {}", file!()),
        }
    }
    for version in headers
        .split_whitespace()
        .filter(|word| word.starts_with("IBVERBS_"))
    {
        ensure!(
            OLD_VERBS.contains(&version),
            "{version} is used: give libibverbs1 a least version in {}",
            file!()
        );
    }
    Ok(packages)
}

fn newest_glibc(headers: &str) -> Result<&str> {
    let versions = headers.split_whitespace().filter_map(|word| {
        let version = word.strip_prefix("GLIBC_")?;
        let numbers: Option<Vec<u32>> = version.split('.').map(|n| n.parse().ok()).collect();
        Some((numbers?, version))
    });
    Ok(versions.max().context("no version of glibc is named")?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADERS: &str = "  NEEDED   libibverbs.so.1\n  NEEDED   libc.so.6\n\
        0x1 0x00 02 IBVERBS_1.1\n0x2 0x00 03 GLIBC_2.34\n0x3 0x00 04 GLIBC_2.4\n";

    #[test]
    fn the_newest_symbol_sets_the_version_and_verbs_brings_its_providers() {
        assert_eq!(
            packages(HEADERS).unwrap(),
            ["libibverbs1", "ibverbs-providers", "libc6 (>= 2.34)"]
        );
    }

    #[test]
    fn an_unknown_library_or_symbol_version_stops_the_build() {
        for (line, culprit) in [
            ("NEEDED libssl.so.3", "libssl.so.3"),
            ("0x4 0x00 05 IBVERBS_1.11", "IBVERBS_1.11"),
        ] {
            let error = packages(&format!("{HEADERS}{line}")).unwrap_err();
            assert!(error.to_string().starts_with(culprit));
        }
    }
}
