//! The bare-metal image in a QEMU guest, with the simulated SA at the end of its serial line.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use defmt_decoder::Table;
use dpu_firmware::frame::{self, Decoder};
use ibwatch_dpu_bare_metal::{MadFrame, PortFrame};
use ibwatch_e2e::dpu::watch;
use ibwatch_lab::{Process, artifacts, eventually, unpack};
use ibwatch_sim::{Action, BareSa, Config, Fabric};
use sa_core::port::Address;
use sa_core::wire::{Mad, MadBuf, Method};

use crate::built;

const QPN: u32 = 0x48;

/// Returns the guest, and the address of its line to the host.
fn boot(folder: &Path) -> (Process, SocketAddr) {
    let qemu = unpack(&["qemu-system-arm"]);
    let mut guest = Process::spawn(
        qemu.command("qemu-system-aarch64")
            .current_dir(folder)
            .args([
                "-machine",
                "virt,highmem=off,gic-version=2",
                "-cpu",
                "cortex-a72",
            ])
            .args(["-nodefaults", "-display", "none", "-serial", "file:defmt"])
            .args(["-chardev", "socket,id=fabric,path=fabric"])
            // With `wait=on`, QEMU prints the port that it has bound.
            .args([
                "-chardev",
                "socket,id=host,host=127.0.0.1,port=0,server=on,wait=on,nodelay=on",
            ])
            .args([
                "-device",
                "pci-serial-2x,addr=2,chardev1=fabric,chardev2=host",
                "-kernel",
            ])
            .arg(built("BARE_METAL_IMAGE")),
    );
    let line = guest.expect_stderr("waiting for connection");
    let address = line
        .rsplit_once("tcp:")
        .and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
    (
        guest,
        address.unwrap_or_else(|| panic!("no address in `{line}`")),
    )
}

/// The guest's log so far.
fn log(folder: &Path) -> Vec<String> {
    let table = Table::parse(&fs::read(built("BARE_METAL_IMAGE")).unwrap())
        .unwrap()
        .unwrap();
    let mut decoder = table.new_stream_decoder();
    decoder.received(&fs::read(folder.join("defmt")).unwrap_or_default());
    std::iter::from_fn(|| Some(decoder.decode().ok()?.display_message().to_string())).collect()
}

/// Emulates the adapter until the guest is gone, and loses its first Set. Returns how many
/// copies of that Set arrived.
fn emulate_adapter(mut line: UnixStream, fabric: &Fabric) -> u32 {
    let mut sa = BareSa::new(fabric, fabric.local_ports()[0].guid).unwrap();
    let port = sa.port_state().unwrap();
    let description = PortFrame {
        gid: port.gid,
        lid: port.lid.0.into(),
        sm_lid: port.sm_lid.0.into(),
        qpn: QPN.into(),
        pkey: 0xffff.into(),
        entropy: *b"whatever",
    };
    let guest = Address {
        lid: port.lid,
        qpn: QPN,
        sl: 0,
        gid: None,
    };
    line.write_all(&frame::encode(PortFrame::KIND, 0, &description))
        .unwrap();
    line.set_read_timeout(Some(Duration::from_millis(2)))
        .unwrap();

    let (start, mut decoder, mut bytes) = (Instant::now(), Decoder::default(), [0; 4096]);
    let (mut lost_set, mut copies) = (None, 0);
    loop {
        let len = match line.read(&mut bytes) {
            Ok(len @ 1..) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            _ => return copies,
        };
        fabric.advance(sa_core::time::Instant::ZERO + start.elapsed());
        for &byte in &bytes[..len] {
            let Some(frame) = decoder.push(byte) else {
                continue;
            };
            let MadFrame { lid, qpn, mad } = frame.unwrap().read();
            assert_eq!((lid.get(), qpn.get()), (port.sm_lid.0, 1));
            let is_set = Mad::parse(&mad).unwrap().header.method() == Method::SET;
            if is_set && *lost_set.get_or_insert(mad) == mad {
                copies += 1;
                if copies == 1 {
                    continue;
                }
            }
            sa.handle_datagram(guest, &mad).unwrap();
        }
        let mut mad = MadBuf::new();
        while sa.poll_transmit(&mut mad).is_some() {
            let mut datagram = MadFrame {
                lid: port.sm_lid.0.into(),
                qpn: 1.into(),
                mad: [0; 256],
            };
            datagram.mad[..mad.len()].copy_from_slice(&mad);
            if line
                .write_all(&frame::encode(MadFrame::KIND, 0, &datagram))
                .is_err()
            {
                return copies;
            }
        }
    }
}

#[test]
fn the_image_subscribes_retries_by_its_own_timer_and_reports_a_death() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let fabric = Fabric::new(&Config::default()).unwrap();
    let listener = UnixListener::bind(folder.join("fabric")).unwrap();
    // Build the reader first, so that no timer of the guest runs meanwhile.
    artifacts::ibwatch();
    let (mut guest, address) = boot(folder);
    let adapter = thread::spawn({
        let (fabric, folder) = (fabric.clone(), folder.to_owned());
        move || {
            // Setting the UART up empties it.
            eventually("the guest boots", || !log(&folder).is_empty());
            emulate_adapter(listener.accept().unwrap().0, &fabric)
        }
    });

    let mut first = watch(address);
    assert_eq!(fabric.subscriptions().len(), 7);
    assert_eq!(
        first.events_named("synced")[0]["ports"],
        fabric.ports().len()
    );
    let victim = fabric.port_named("gpu003").unwrap();
    fabric.apply(Action::Kill(victim.guid)).unwrap();
    let death = first.expect_event("port_down");
    assert_eq!(
        (&death["name"], &death["trap"]),
        (&"gpu003 mlx5_0".into(), &65.into())
    );

    // The line has no connections, so the next reader joins a stream that is under way.
    assert!(first.terminate().success());
    assert_eq!(
        watch(address).events_named("port_down")[0]["guid"],
        victim.guid.to_string()
    );

    guest.kill();
    let copies = adapter.join().unwrap();
    assert!(copies >= 2, "the lost Set was not sent again");
    let log = log(folder);
    let death_message = format!("port {} is down", victim.guid);
    for message in [
        "booted: room for 1024 events",
        "sent a request again",
        "subscribed at LID",
        &death_message,
    ] {
        assert!(
            log.iter().any(|line| line.starts_with(message)),
            "no `{message}` in {log:#?}"
        );
    }
}
