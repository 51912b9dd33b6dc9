//! The files under each stand-in device's `ibdev_path`, as Linux writes them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ibwatch_lab_wire::config::{ibdev_path, uverbs_path};

use crate::{Config, Device, Port, PortState};

/// Replaces a file so that no reader sees half of it.
pub(crate) fn replace(path: &Path, content: impl AsRef<[u8]>) {
    let temporary = path.with_extension("new");
    fs::create_dir_all(path.parent().expect("a file is in a folder"))
        .and_then(|()| fs::write(&temporary, content))
        .and_then(|()| fs::rename(&temporary, path))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

pub(crate) fn update(machine: &Path, before: &Config, after: &Config) {
    for gone in before
        .devices
        .iter()
        .filter(|device| after.device(&device.name).is_none())
    {
        fs::remove_dir_all(ibdev_path(machine, &gone.name))
            .expect("cannot remove a device's files");
    }
    for device in &after.devices {
        let folder = ibdev_path(machine, &device.name);
        let old = before.device(&device.name);
        if old.is_none() {
            write_device(machine, &folder, device);
        }
        for (number, port) in (1..).zip(&device.ports) {
            if old.and_then(|old| old.port(number)) != Some(port) {
                write_port(&folder.join(format!("ports/{number}")), port);
            }
        }
    }
}

fn write_device(machine: &Path, folder: &Path, device: &Device) {
    let name = if device.is_omni_path() {
        "hfi1"
    } else {
        "mlx5_core"
    };
    replace(&folder.join("node_type"), "1: CA\n");
    replace(
        &uverbs_path(machine, &device.name).join("ibdev"),
        format!("{}\n", device.name),
    );
    replace(
        &folder.join("node_guid"),
        groups(&device.guid().to_be_bytes()) + "\n",
    );
    replace(&folder.join("device/uevent"), format!("DRIVER={name}\n"));
    let driver = machine.join("sys/bus/pci/drivers").join(name);
    fs::create_dir_all(&driver)
        .and_then(|()| symlink(&driver, folder.join("device/driver")))
        .expect("cannot link a device to its driver");
}

fn write_port(folder: &Path, port: &Port) {
    let state = port.visible_state();
    let files = [
        ("lid", format!("{:#x}", port.lid)),
        ("sm_lid", format!("{:#x}", port.sm_lid)),
        ("sm_sl", port.sm_sl.to_string()),
        (
            "state",
            format!("{}: {state:?}", state as u8).to_uppercase(),
        ),
        (
            "phys_state",
            if state == PortState::Down {
                "2: Polling"
            } else {
                "5: LinkUp"
            }
            .into(),
        ),
        (
            "link_layer",
            if port.ethernet {
                "Ethernet"
            } else {
                "InfiniBand"
            }
            .into(),
        ),
        ("gids/0", groups(&port.gid().to_be_bytes())),
    ];
    for (name, line) in files {
        replace(&folder.join(name), line + "\n");
    }
}

fn groups(bytes: &[u8]) -> String {
    bytes
        .chunks(2)
        .map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]))
        .collect::<Vec<_>>()
        .join(":")
}
