//! Writing lines to a client.

use std::io::{self, BufWriter, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;

use ibwatch_client::socket::{Refusal, Reply};
use serde::Serialize;

use crate::journal::Line;
use crate::shared::Shared;
use crate::snapshot::HUNG_AFTER;

/// A refusal's code and message.
pub(super) type Refused = (Refusal, String);

pub(super) fn hung() -> Refused {
    let message = format!("it has not kept up with its source for {HUNG_AFTER:?} or more");
    (Refusal::Unavailable, message)
}

/// Sends a refusal without buffering, and counts it.
pub(super) fn refuse(
    mut out: &UnixStream,
    shared: &Shared,
    code: Refusal,
    message: String,
) -> io::Result<()> {
    shared.refusals.fetch_add(1, Relaxed);
    let mut line = serde_json::to_vec(&Reply::Error { code, message })?;
    line.push(b'\n');
    out.write_all(&line)
}

pub(super) struct Output<'a> {
    writer: BufWriter<&'a UnixStream>,
    shared: &'a Shared,
}

impl<'a> Output<'a> {
    pub(super) fn new(stream: &'a UnixStream, shared: &'a Shared) -> Self {
        let writer = BufWriter::with_capacity(16 << 10, stream);
        Self { writer, shared }
    }

    pub(super) fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.writer, value)?;
        self.writer.write_all(b"\n")
    }

    pub(super) fn send_lines(&mut self, lines: &[Line]) -> io::Result<()> {
        lines.iter().try_for_each(|line| {
            self.writer.write_all(line.json.as_bytes())?;
            self.writer.write_all(b"\n")
        })
    }

    pub(super) fn refuse(&mut self, (code, message): Refused) -> io::Result<()> {
        self.flush()?;
        refuse(self.writer.get_ref(), self.shared, code, message)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    /// Drops what is unsent. A plain drop would wait for a stalled client once more.
    pub(super) fn discard(self) {
        let _unsent = self.writer.into_parts();
    }
}
