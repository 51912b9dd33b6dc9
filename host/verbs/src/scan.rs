//! Finding devices and ports.

use rustix::io::Errno;
use sa_core::port::SaAddress;
use sa_core::wire::Dialect;

use crate::error::{Error, ErrorKind};
use crate::port::{LinkLayer, Port};
use crate::raw::{Context, Device, DeviceList};

/// Which ports are wanted. The default is every InfiniBand and Omni-Path port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Only this device.
    pub device: Option<String>,
    /// Only this port of each device.
    pub port: Option<u8>,
    /// Overrides the dialect, which is otherwise Omni-Path for the hfi1 driver alone.
    pub dialect: Option<Dialect>,
    /// The SA's address, if it is configured. With a GID, Ethernet ports are selected too.
    pub sa_address: Option<SaAddress>,
}

/// What a [`scan`] found. Devices are in natural order: `mlx5_2` before `mlx5_10`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// The selected ports that can be used, up or not.
    pub ports: Vec<Port>,
    /// The selected ports and devices that cannot, each with its reason.
    pub skipped: Vec<Error>,
}

impl Scan {
    /// At least one port, or else the one error that best explains why there is none.
    pub fn into_ports(self) -> Result<Vec<Port>, Error> {
        if !self.ports.is_empty() {
            return Ok(self.ports);
        }
        let most_specific = self
            .skipped
            .iter()
            .find(|error| *error.kind() != ErrorKind::Ethernet);
        Err(match (most_specific, self.skipped.as_slice()) {
            (Some(error), _) | (None, [error]) => error.clone(),
            (None, []) => Error::new(None, None, ErrorKind::NoDevice),
            (None, _) => Error::new(None, None, ErrorKind::EthernetOnly),
        })
    }
}

/// The names of the devices, in natural order; none if the kernel has no RDMA.
///
/// This opens no device, so it is cheap enough to poll. Then [`scan`] the names that are new.
pub fn device_names() -> Result<Vec<String>, Error> {
    match list() {
        Ok(list) => Ok(sorted(&list).into_iter().map(|(name, _)| name).collect()),
        Err(error) if *error.kind() == ErrorKind::NoRdma => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Opens each selected device for a moment, and reads its ports.
///
/// It fails only when the selection matches nothing. A bad device is [skipped](Scan::skipped).
pub fn scan(selection: &Selection) -> Result<Scan, Error> {
    let list = list()?;
    let mut scan = Scan::default();
    let mut highest = 0;
    for (name, device) in select(&list, selection.device.as_deref())? {
        match scan_device(&name, device, selection, &mut scan) {
            Ok(ports) => highest = highest.max(ports),
            Err(kind) => scan.skipped.push(Error::new(Some(&name), None, kind)),
        }
    }
    if selection.port.is_some() && scan.ports.is_empty() && scan.skipped.is_empty() {
        return Err(Error::new(
            selection.device.as_deref(),
            selection.port,
            ErrorKind::NoSuchPort { highest },
        ));
    }
    Ok(scan)
}

/// Adds the device's selected ports to `scan`, and returns how many it has in all.
fn scan_device(
    name: &str,
    device: Device<'_>,
    selection: &Selection,
    scan: &mut Scan,
) -> Result<u8, ErrorKind> {
    let context = open(device)?;
    let attr = context
        .query_device()
        .map_err(ErrorKind::during("query the device"))?;
    for number in (1..=attr.phys_port_cnt)
        .filter(|number| selection.port.is_none_or(|wanted| wanted == *number))
    {
        match read_port(name, &context, number, selection) {
            Ok(port) => scan.ports.push(port),
            Err(kind) => scan
                .skipped
                .push(Error::new(Some(name), Some(number), kind)),
        }
    }
    Ok(attr.phys_port_cnt)
}

fn read_port(
    name: &str,
    context: &Context,
    number: u8,
    selection: &Selection,
) -> Result<Port, ErrorKind> {
    let attr = context
        .query_port(number)
        .map_err(ErrorKind::during("query the port"))?;
    let link_layer = LinkLayer::of(&attr);
    if link_layer == LinkLayer::Ethernet && !matches!(selection.sa_address, Some(SaAddress::Gid(_)))
    {
        return Err(ErrorKind::Ethernet);
    }
    let dialect = selection
        .dialect
        .unwrap_or_else(|| dialect_of(name, context));
    let mut port = Port::new(name, number, link_layer, dialect);
    port.refresh(context)?;
    Ok(port)
}

/// udev may have renamed the device (`hfi1_0` to `opap59s0`), so its driver counts too.
fn dialect_of(name: &str, context: &Context) -> Dialect {
    let driver = context.sysfs.join("device/driver").read_link();
    if name.starts_with("hfi1") || driver.is_ok_and(|driver| driver.ends_with("hfi1")) {
        Dialect::OmniPath
    } else {
        Dialect::InfiniBand
    }
}

/// Opens the named device, or else the first.
pub(crate) fn open_device(wanted: Option<&str>) -> Result<(String, Context), Error> {
    let list = list()?;
    let (name, device) = select(&list, wanted)?.swap_remove(0);
    let context = open(device).map_err(|kind| Error::new(Some(&name), None, kind))?;
    Ok((name, context))
}

/// Finds out why a call on an open device failed: once a device is dead or removed, any call may
/// fail.
pub(crate) fn diagnose(device: &str, kind: ErrorKind) -> ErrorKind {
    if device_names().is_ok_and(|names| !names.iter().any(|name| name == device)) {
        ErrorKind::DeviceRemoved
    } else if matches!(kind.errno(), Some(Errno::IO | Errno::NODEV)) {
        ErrorKind::DeviceFatal
    } else {
        kind
    }
}

fn open(device: Device<'_>) -> Result<Context, ErrorKind> {
    device.open().map_err(|errno| ErrorKind::CannotOpen {
        errno: errno.raw_os_error(),
    })
}

fn list() -> Result<DeviceList, Error> {
    DeviceList::new().map_err(|errno| {
        let kind = match errno {
            Errno::NOSYS => ErrorKind::NoRdma,
            _ => ErrorKind::during("list RDMA devices")(errno),
        };
        Error::new(None, None, kind)
    })
}

/// The wanted device, or else all devices. An empty selection is an error.
fn select<'a>(
    list: &'a DeviceList,
    wanted: Option<&str>,
) -> Result<Vec<(String, Device<'a>)>, Error> {
    let (selected, others): (Vec<_>, Vec<_>) = sorted(list)
        .into_iter()
        .partition(|(name, _)| wanted.is_none_or(|wanted| wanted == name));
    if !selected.is_empty() {
        Ok(selected)
    } else if others.is_empty() {
        Err(Error::new(None, None, ErrorKind::NoDevice))
    } else {
        let present = others.into_iter().map(|(name, _)| name).collect();
        Err(Error::new(
            wanted,
            None,
            ErrorKind::NoSuchDevice { present },
        ))
    }
}

fn sorted(list: &DeviceList) -> Vec<(String, Device<'_>)> {
    // A host has few devices, and a standard sort is several kB of code.
    let mut devices: Vec<(String, _)> = Vec::new();
    for device in list.iter() {
        let name = device.name();
        let at = devices.partition_point(|(other, _)| natural_key(other) <= natural_key(&name));
        devices.insert(at, (name, device));
    }
    devices
}

/// Splits a name into runs of digits and of other bytes, so that a longer number sorts later.
fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                0
            },
            run.to_vec(),
        )
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let expected = [
            "hfi1_0",
            "ibp9s0",
            "ibp12s0",
            "mlx5_2",
            "mlx5_10",
            "mlx5_bond_0",
        ];
        let mut names = expected;
        names.reverse();
        names.sort_by_key(|name| natural_key(name));
        assert_eq!(names, expected);
    }
}
