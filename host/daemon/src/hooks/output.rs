//! Copies what a hook prints to the log, so that a log which nobody reads cannot block the hook.

use std::io::{self, PipeReader, PipeWriter, Read};

use crate::logger::Logger;

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: usize = 4096;
/// How much is copied at a time, so that a program that never stops printing still times out.
const MAX_COPY_BYTES: u64 = 256 << 10;

/// One pipe for all the runs of a hook, and for any process that they leave behind.
#[derive(Debug)]
pub(super) struct Output {
    reader: PipeReader,
    pub(super) writer: PipeWriter,
    /// The start of a line whose end has not come.
    rest: Vec<u8>,
}

impl Output {
    pub(super) fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let rest = Vec::new();
        Ok(Self {
            reader,
            writer,
            rest,
        })
    }

    /// Logs what has been printed. With `is_whole`, a last line counts even without its line break.
    pub(super) fn copy(&mut self, name: &str, logger: &Logger, is_whole: bool) {
        // It fails with `WouldBlock` once the pipe is empty, and keeps what it has read.
        let mut pipe = (&self.reader).take(MAX_COPY_BYTES);
        let _ = pipe.read_to_end(&mut self.rest);
        let bytes = std::mem::take(&mut self.rest);
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let (line, has_ended) = match line.strip_suffix(b"\n") {
                Some(line) => (line, true),
                None => (line, is_whole),
            };
            for piece in line.chunks(MAX_LINE_BYTES) {
                if has_ended || piece.len() == MAX_LINE_BYTES {
                    let text = String::from_utf8_lossy(piece);
                    logger.bulk_note(format_args!("hook {name}: {text}"));
                } else {
                    self.rest = piece.into();
                }
            }
        }
    }
}
