//! `--pcap`: writes what a watcher sends and receives, on a thread of its own.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::UNIX_EPOCH;

use ibwatch_client::Packet;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

use super::erf;
use crate::failure::{Failure, Result};

/// How many datagrams may wait for the disk. The watcher drops and counts any more.
pub(crate) const BACKLOG: usize = 65_536;

type Writer = PcapWriter<BufWriter<File>>;

/// Records until every sender is gone.
#[derive(Debug)]
pub(crate) struct Recorder(JoinHandle<()>);

impl Recorder {
    pub(crate) fn create(path: &Path) -> Result<(Self, SyncSender<Packet>)> {
        let name = path.display().to_string();
        let failed = move |error: Box<dyn Error>| {
            Failure::bad_input(format!(
                "cannot write {name}: {}",
                error.source().unwrap_or(&*error)
            ))
        };
        let writer = begin(path).map_err(&failed)?;
        let (sender, packets) = mpsc::sync_channel(BACKLOG);
        let thread = thread::spawn(move || {
            if let Err(error) = record(writer, &packets) {
                failed(error)
                    .hint("the capture ends here; watching goes on")
                    .warn();
            }
        });
        Ok((Self(thread), sender))
    }

    /// Waits until the file is complete.
    pub(crate) fn finish(self) {
        // A panic on that thread has printed its own message.
        let _ = self.0.join();
    }
}

/// A whole capture file, in memory.
pub fn encode(packets: Vec<Packet>) -> io::Result<Vec<u8>> {
    let encode = || {
        let mut writer = PcapWriter::with_header(Vec::new(), header())?;
        for packet in packets {
            write_packet(&mut writer, packet)?;
        }
        Ok::<_, Box<dyn Error>>(writer.into_inner())
    };
    encode().map_err(|error| io::Error::other(error.to_string()))
}

fn header() -> PcapHeader {
    PcapHeader {
        datalink: DataLink::ERF,
        ..PcapHeader::default()
    }
}

fn begin(path: &Path) -> Result<Writer, Box<dyn Error>> {
    let mut writer = PcapWriter::with_header(BufWriter::new(File::create(path)?), header())?;
    writer.flush()?;
    Ok(writer)
}

fn record(mut writer: Writer, packets: &Receiver<Packet>) -> Result<(), Box<dyn Error>> {
    while let Ok(first) = packets.recv() {
        for packet in [first].into_iter().chain(packets.try_iter()) {
            write_packet(&mut writer, packet)?;
        }
        writer.flush()?;
    }
    Ok(())
}

fn write_packet(
    writer: &mut PcapWriter<impl Write>,
    mut packet: Packet,
) -> Result<usize, Box<dyn Error>> {
    sa_core::wire::redact(&mut packet.mad);
    let time = packet.time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let (from, to) = if packet.sent {
        (&packet.local, &packet.remote)
    } else {
        (&packet.remote, &packet.local)
    };
    let record = erf::wrap(time, from, to, packet.pkey, &packet.mad);
    Ok(writer.write_packet(&PcapPacket::new(time, record.len() as u32, record)?)?)
}
