//! `ibwatch decode`: MADs from hex text or a packet capture, as they arrive.

mod hex;
mod records;
mod show;
mod table;

use std::io::{BufReader, Read};
use std::path::PathBuf;

use sa_core::wire::{Mad, SA_CLASS};

use self::records::Fields;
use self::show::Decoded;
use self::table::Tables;
use crate::capture::{self, Packet};
use crate::describe::counted;
use crate::failure::{Exit, Failure, Result, note};
use crate::files::{Input, Lines, unreadable};
use crate::output::Output;
use crate::shutdown::{Purpose, Shutdown};

/// A line of no more bytes than this is probably a piece of a wrapped dump.
const WRAPPED: usize = 32;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Hex text with one MAD to a line, or a pcap or pcapng file; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    Shutdown::install(Purpose::Stream)?;
    let mut decoder = Decoder {
        out: Output::new(),
        json: args.json,
        tables: Tables::default(),
        live: false,
        exit: Exit::Success,
    };
    for path in &args.files {
        let decoded = Input::open(path).and_then(|input| decoder.file(input));
        decoder.skip_bad_input(decoded)?;
    }
    decoder.out.flush()?;
    Ok(decoder.exit)
}

struct Decoder {
    out: Output,
    json: bool,
    tables: Tables,
    /// Whether the next read may block, so that output must be flushed first.
    live: bool,
    exit: Exit,
}

impl Decoder {
    fn file(
        &mut self,
        Input {
            name,
            size,
            mut reader,
        }: Input,
    ) -> Result<()> {
        self.live = size.is_none();
        self.out.flush()?;
        let mut magic = Vec::new();
        (&mut reader)
            .take(4)
            .read_to_end(&mut magic)
            .map_err(|error| unreadable(&name, &error))?;
        let whole = magic.as_slice().chain(reader);
        if capture::is_capture(&magic) {
            let packets =
                capture::Reader::new(&magic, whole).map_err(|failure| failure.at(&name))?;
            self.capture(&name, packets)
        } else {
            self.text(&name, whole)
        }
    }

    fn text(&mut self, name: &str, input: impl Read) -> Result<()> {
        for (number, line) in Lines::new(BufReader::new(input), hex::MAX_LINE) {
            let bytes = line
                .map_err(Failure::from)
                .and_then(|line| hex::parse(&line));
            let decoded = bytes.and_then(|bytes| {
                let decoded = self.mad(Fields::default().number("line", number), &bytes);
                decoded.map_err(|failure| match bytes.len() <= WRAPPED {
                    true => failure.hint("put each MAD on one line, as `xxd -p -c 2048` does"),
                    false => failure,
                })
            });
            self.skip_bad_input(decoded.map_err(|failure| failure.at_line(name, number)))?;
        }
        Ok(())
    }

    fn capture(&mut self, name: &str, packets: capture::Reader<impl Read>) -> Result<()> {
        let mut others = 0_u64;
        for (number, packet) in (1_u64..).zip(packets) {
            let decoded = packet.and_then(|packet| match packet {
                Some(packet) if packet.mad.get(1) == Some(&SA_CLASS) => {
                    self.mad(place(number, &packet), &packet.mad)
                }
                _ => {
                    others += 1;
                    Ok(())
                }
            });
            self.skip_bad_input(
                decoded.map_err(|failure| failure.at(format_args!("{name}, packet {number}"))),
            )?;
        }
        if others > 0 {
            self.out.flush()?;
            note(format_args!(
                "{name}: passed over {} of other traffic",
                counted(others, "packet")
            ));
        }
        Ok(())
    }

    fn mad(&mut self, place: Fields, bytes: &[u8]) -> Result<()> {
        let decoded = Mad::parse(bytes).and_then(|mad| Decoded::new(place, &mad, &mut self.tables));
        let decoded = decoded.map_err(Failure::bad_input)?;
        if self.json {
            self.out.json(&decoded)?;
        } else {
            decoded.print(&mut self.out)?;
        }
        if self.live {
            self.out.flush()?;
        }
        Ok(())
    }

    /// Reports bad input and continues. Any other failure is returned.
    fn skip_bad_input(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(failure) if failure.exit == Exit::BadInput => {
                self.out.flush()?;
                self.exit = failure.report();
                Ok(())
            }
            other => other,
        }
    }
}

fn place(number: u64, packet: &Packet) -> Fields {
    let time = jiff::Timestamp::UNIX_EPOCH
        .checked_add(packet.time)
        .unwrap_or_default();
    Fields::default()
        .number("packet", number)
        .text("time", format_args!("{time:.6}"))
        .number("slid", packet.from.0)
        .number("dlid", packet.to.0)
}
