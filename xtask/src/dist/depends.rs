//! What an executable or a library needs: its glibc, and its Debian packages.
//!
//! dpkg-shlibdeps knows only installed libraries, and those of a cross build are not installed.

use anyhow::{Context, Result, bail, ensure};

use crate::cross::glibc;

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
            "libdl.so.2" | "libm.so.6" | "libpthread.so.0" | "librt.so.1" | "libutil.so.1" => {}
            "ld-linux-x86-64.so.2" | "ld-linux-aarch64.so.1" => {}
            "libgcc_s.so.1" => packages.push("libgcc-s1 | libgcc1".into()),
            // libibverbs1 only recommends its providers, and finds no device without them.
            // Older releases of NVIDIA's stack have libmlx5-1 instead. No version is named,
            // since NVIDIA numbers its packages in its own way.
            "libibverbs.so.1" => {
                packages.extend(["libibverbs1", "ibverbs-providers | libmlx5-1"].map(String::from))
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

/// Refuses a file that needs more than the oldest supported glibc has.
pub(super) fn check_glibc(headers: &str) -> Result<()> {
    let limit = numbers(glibc::VERSION);
    for version in glibc_versions(headers) {
        ensure!(
            numbers(version).is_some_and(|needed| Some(needed) <= limit),
            "it needs GLIBC_{version}, which glibc {} lacks",
            glibc::VERSION
        );
    }
    Ok(())
}

fn newest_glibc(headers: &str) -> Result<&str> {
    let newest = glibc_versions(headers).max_by_key(|version| numbers(version));
    newest.context("no version of glibc is named")
}

fn glibc_versions(headers: &str) -> impl Iterator<Item = &str> {
    headers
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("GLIBC_"))
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version
        .split('.')
        .map(|number| number.parse().ok())
        .collect()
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
            [
                "libibverbs1",
                "ibverbs-providers | libmlx5-1",
                "libc6 (>= 2.34)"
            ]
        );
    }

    #[test]
    fn a_symbol_that_the_old_glibc_lacks_stops_the_build() {
        assert!(check_glibc("GLIBC_2.4 GLIBC_2.28 GLIBC_2.2.5").is_ok());
        for culprit in ["GLIBC_2.29", "GLIBC_2.100", "GLIBC_ABI_DT_RELR"] {
            let error = check_glibc(&format!("GLIBC_2.4 {culprit}")).unwrap_err();
            assert!(error.to_string().contains(culprit), "{error}");
        }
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
