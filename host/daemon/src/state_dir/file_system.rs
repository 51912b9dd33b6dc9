//! Warns of a state folder on a file system that does not suit a journal.

use std::path::Path;

use crate::logger::Logger;

const VOLATILE: &str = "a reboot loses the history, and what changed meanwhile is not reported";
const NETWORKED: &str = "SQLite's write-ahead log needs a local file system, and the daemon \
                         stalls when the fabric that it watches cuts off the file server";

/// The name of the file system with this `f_type` of statfs(2), and what is wrong with it.
fn objection(magic: u32) -> Option<(&'static str, &'static str)> {
    Some(match magic {
        0x0102_1994 => ("tmpfs", VOLATILE),
        0x8584_58f6 => ("ramfs", VOLATILE),
        0x0000_6969 => ("NFS", NETWORKED),
        0x0bd0_0bd0 => ("Lustre", NETWORKED),
        0x4750_4653 => ("GPFS", NETWORKED),
        0x1983_0326 => ("BeeGFS", NETWORKED),
        0x00c3_6400 => ("CephFS", NETWORKED),
        0xaad7_aaea => ("PanFS", NETWORKED),
        0xff53_4d42 | 0xfe53_4d42 => ("SMB", NETWORKED),
        _ => return None,
    })
}

pub(crate) fn check_file_system(dir: &Path, logger: &Logger) {
    let about = rustix::fs::statfs(dir).ok();
    if let Some((name, why)) = about.and_then(|about| objection(about.f_type as u32)) {
        logger.warn(
            format_args!("the state folder {} is on {name}: {why}", dir.display()),
            "choose a folder on a local disk, with state_dir or --state-dir",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nfs_is_named_and_local_disks_are_accepted() {
        let nfs = objection(rustix::fs::NFS_SUPER_MAGIC as u32);
        assert_eq!(nfs, Some(("NFS", NETWORKED)));
        let (ext4, xfs) = (0xef53, 0x5846_5342);
        assert_eq!([ext4, xfs].map(objection), [None, None]);
    }
}
