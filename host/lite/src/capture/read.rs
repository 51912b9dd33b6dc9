//! Reads the management datagrams out of a pcap or pcapng file.

use std::error::Error;
use std::io::Read;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};
use sa_core::id::Lid;

use super::erf::{self, Contents};
use crate::failure::{Failure, Result};
use crate::program::command_line;

const PCAPNG: [u8; 4] = *b"\n\r\r\n";

/// Whether a file that begins with `magic` is a capture.
pub(crate) fn is_capture(magic: &[u8]) -> bool {
    matches!(
        magic,
        [0xa1, 0xb2, 0xc3, 0xd4]
            | [0xd4, 0xc3, 0xb2, 0xa1]
            | [0xa1, 0xb2, 0x3c, 0x4d]
            | [0x4d, 0x3c, 0xb2, 0xa1]
    ) || magic == PCAPNG
}

/// A datagram of any management class.
pub(crate) struct Packet {
    /// Since 1970.
    pub(crate) time: Duration,
    pub(crate) from: Lid,
    pub(crate) to: Lid,
    pub(crate) mad: Vec<u8>,
}

/// Yields one item for each record, so that counting them gives Wireshark's numbers:
/// `None` for other traffic. Damage to the file itself ends it.
pub(crate) enum Reader<R: Read> {
    Pcap(PcapReader<R>),
    PcapNg(PcapNgReader<R>),
    Ended,
}

impl<R: Read> Reader<R> {
    pub(crate) fn new(magic: &[u8], input: R) -> Result<Self> {
        if magic == PCAPNG {
            return PcapNgReader::new(input).map(Self::PcapNg).map_err(damaged);
        }
        let reader = PcapReader::new(input).map_err(damaged)?;
        require_erf(reader.header().datalink)?;
        Ok(Self::Pcap(reader))
    }

    fn record(&mut self) -> Option<Result<(Duration, Vec<u8>)>> {
        match self {
            Self::Ended => None,
            Self::Pcap(reader) => {
                let packet = reader.next_packet()?.map_err(damaged);
                Some(packet.map(|packet| (packet.timestamp(), packet.data().to_vec())))
            }
            Self::PcapNg(reader) => loop {
                match reader.next_block()? {
                    Ok((Block::EnhancedPacket(packet), _)) => {
                        return Some(Ok((packet.timestamp, packet.data.to_vec())));
                    }
                    Ok((Block::InterfaceDescription(interface), _)) => {
                        if let Err(failure) = require_erf(interface.linktype) {
                            return Some(Err(failure));
                        }
                    }
                    Ok(_) => {}
                    Err(error) => return Some(Err(damaged(error))),
                }
            },
        }
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Option<Packet>>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = self.record()?.inspect_err(|_| *self = Self::Ended);
        Some(
            record.and_then(|(time, record)| match erf::unwrap(&record) {
                Some(Contents::Mad { from, to, mad }) => Ok(Some(Packet {
                    time,
                    from,
                    to,
                    mad: mad.to_vec(),
                })),
                Some(Contents::OtherTraffic) => Ok(None),
                None => Err(Failure::bad_input("the packet is cut short")),
            }),
        )
    }
}

fn require_erf(link: DataLink) -> Result<()> {
    if link == DataLink::ERF {
        return Ok(());
    }
    Err(Failure::bad_input(format!(
        "the capture's link type is {}, not ERF (197)",
        u32::from(link)
    ))
    .hint(format!("{} and ibdump write ERF", command_line("--pcap"))))
}

fn damaged(error: impl Error) -> Failure {
    let cause = error.source().unwrap_or(&error);
    Failure::bad_input(format!("the capture is damaged or cut short ({cause})"))
}
