//! `doctor --report`: the findings, versions and a capture, in a ustar archive.
//!
//! The archive is written here, with no crate, because four plain files need only a header each.

use std::env::consts::ARCH;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use ibwatch_client::Text;
use ibwatch_lite::capture;
use ibwatch_lite::failure::{Failure, Result, note};
use ibwatch_lite::program::{Evidence, ReportWriter};

const BLOCK: usize = 512;
const CONTENTS: &str = "It holds the names, GUIDs, LIDs and cabling of the fabric, but no key.";

/// Creates the file before the checks are run, so that a bad path is reported at once. An earlier
/// report stays until there is a new one.
pub(crate) fn create(path: &Path) -> Result<ReportWriter> {
    let name = path.display().to_string();
    let failure = |name: &str, error| Failure::bad_input(format!("cannot write {name}: {error}"));
    let opened = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path);
    let mut archive = opened.map_err(|error| failure(&name, error))?;
    Ok(Box::new(move |evidence| {
        write(&mut archive, evidence).map_err(|error| failure(&name, error))?;
        note(format_args!("wrote {name}. {CONTENTS}"));
        Ok(())
    }))
}

/// The command line is left out, since it may hold a key.
fn write(archive: &mut File, evidence: Evidence) -> io::Result<()> {
    if archive.metadata()?.is_file() {
        archive.set_len(0)?;
    }
    let fabric = match evidence.simulated {
        true => ", on a simulated fabric",
        false => "",
    };
    let readme = format!("A report of `ibwatch doctor`{fabric}.\n{CONTENTS}\n");
    let versions = versions(&evidence.devices, "/sys/class/infiniband");
    append(archive, "README", readme.as_bytes())?;
    append(
        archive,
        "findings.txt",
        (evidence.findings + "\n").as_bytes(),
    )?;
    append(archive, "versions.txt", versions.as_bytes())?;
    append(archive, "capture.pcap", &capture::encode(evidence.packets)?)?;
    archive.write_all(&[0; 2 * BLOCK])
}

/// One line for each thing whose version can be read. `sysfs` has a folder for each device.
fn versions(devices: &[Text], sysfs: &str) -> String {
    let mut text = format!("ibwatch: {} {ARCH}\n", env!("CARGO_PKG_VERSION"));
    // Adds the rest of the file's first line that has `marker`.
    let mut add = |label: &str, path: &str, marker: &str| {
        let content = fs::read_to_string(path).unwrap_or_default();
        let rest = content.split_once(marker).unwrap_or_default().1;
        if let Some(value) = rest.lines().next() {
            _ = writeln!(text, "{label}: {value}");
        }
    };
    add("kernel", "/proc/sys/kernel/osrelease", "");
    add("system", "/etc/os-release", "PRETTY_NAME=");
    add("libibverbs", "/proc/self/maps", "/libibverbs.so.");
    for device in devices {
        for file in ["hca_type", "board_id", "fw_ver"] {
            let label = format!("{device}/{file}");
            add(&label, &format!("{sysfs}/{label}"), "");
        }
    }
    text
}

/// Writes one file of the archive, in the folder `ibwatch-report`.
fn append(archive: &mut File, name: &str, content: &[u8]) -> io::Result<()> {
    const NAME: usize = 0;
    /// The mode, owner, group, size, time, checksum and type follow each other from here.
    const MODE: usize = 100;
    const CHECKSUM: usize = 148;
    const MAGIC: usize = 257;
    let put = |header: &mut [u8; BLOCK], at: usize, field: &str| {
        header[at..at + field.len()].copy_from_slice(field.as_bytes());
    };
    let size = content.len() as u64;
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    // The checksum counts its own field as blanks.
    let numbers = format!("0000644\x000000000\x000000000\0{size:011o}\0{time:011o}\0        0");
    let mut header = [0; BLOCK];
    put(&mut header, NAME, &format!("ibwatch-report/{name}"));
    put(&mut header, MODE, &numbers);
    put(&mut header, MAGIC, "ustar\x0000");
    let checksum: u64 = header.iter().map(|&byte| u64::from(byte)).sum();
    put(&mut header, CHECKSUM, &format!("{checksum:06o}\0"));

    archive.write_all(&header)?;
    archive.write_all(content)?;
    archive.write_all(&[0; BLOCK][..content.len().next_multiple_of(BLOCK) - content.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_described_by_the_files_that_it_has() {
        let sysfs = tempfile::tempdir().unwrap();
        fs::create_dir(sysfs.path().join("mlx5_0")).unwrap();
        fs::write(sysfs.path().join("mlx5_0/fw_ver"), "28.39.1002\n").unwrap();
        let text = versions(&["mlx5_0".into()], sysfs.path().to_str().unwrap());
        let lines: Vec<_> = text.lines().filter(|line| line.contains("mlx5")).collect();
        assert_eq!(lines, ["mlx5_0/fw_ver: 28.39.1002"]);
    }
}
