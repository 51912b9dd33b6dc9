//! Standard output, in whole lines.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;
use serde::Serialize;

use crate::failure::{Failure, Result};

/// What a piece of text means, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Bad,
    Doubtful,
    Quiet,
}

/// Buffers lines until [`flush`](Self::flush). A pipe takes each write whole or not at all,
/// so however the process ends, a reader sees no partial line.
///
/// A closed pipe is not an error: the remaining output is dropped.
#[derive(Debug)]
pub struct Output {
    pending: Vec<u8>,
    colour: bool,
    /// What each line of text begins with.
    pub(crate) prefix: &'static str,
}

impl Default for Output {
    fn default() -> Self {
        Self::new()
    }
}

impl Output {
    pub fn new() -> Self {
        Self {
            pending: Vec::with_capacity(2 * PIPE_BUF),
            colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            prefix: "",
        }
    }

    /// `text` in its colour, if this is a terminal. A width applies to the text alone.
    pub fn paint<T: Display>(&self, tone: Tone, text: T) -> impl Display + use<T> {
        let bold = |colour: AnsiColor| colour.on_default().bold();
        let style = match tone {
            _ if !self.colour => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Good => bold(AnsiColor::Green),
            Tone::Bad => bold(AnsiColor::Red),
            Tone::Doubtful => bold(AnsiColor::Yellow),
            Tone::Quiet => Style::new().dimmed(),
        };
        Painted(style, text)
    }

    pub fn line(&mut self, text: impl Display) -> Result<()> {
        let prefix = self.prefix;
        self.append(|pending| write!(pending, "{prefix}{text}"))
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        self.append(|pending| Ok(serde_json::to_writer(pending, value)?))
    }

    /// One JSON line of an answer, which says so if the fabric is simulated.
    pub fn json_row(&mut self, row: &impl Serialize, simulated: bool) -> Result<()> {
        #[derive(Serialize)]
        struct Marked<T> {
            #[serde(flatten)]
            row: T,
            #[serde(skip_serializing_if = "Option::is_none")]
            simulated: Option<bool>,
        }
        self.json(&Marked {
            row,
            simulated: simulated.then_some(true),
        })
    }

    /// A plain cell of a table, with a dash for what is not known.
    pub fn cell(value: Option<impl Display>) -> (Tone, String) {
        (
            Tone::Plain,
            value.map_or_else(|| "-".into(), |value| value.to_string()),
        )
    }

    /// Prints rows under a heading, each column as wide as its widest cell.
    pub fn table<const N: usize>(
        &mut self,
        heading: [&str; N],
        rows: &[[(Tone, String); N]],
    ) -> Result<()> {
        let heading = heading.map(|title| (Tone::Quiet, title.to_owned()));
        let all = || [&heading].into_iter().chain(rows);
        let widths: Vec<usize> = (0..N - 1)
            .map(|column| {
                all()
                    .map(|row| row[column].1.chars().count() + 2)
                    .max()
                    .unwrap_or(0)
            })
            .chain([0])
            .collect();
        for row in all() {
            let cells = row.iter().zip(&widths);
            let text: String = cells
                .map(|((tone, text), &width)| format!("{:width$}", self.paint(*tone, text)))
                .collect();
            self.line(text.trim_end())?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write_out(self.pending.len())
    }

    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<()> {
        let earlier = self.pending.len();
        write(&mut self.pending).map_err(unwritable)?;
        self.pending.push(b'\n');
        if self.pending.len() > PIPE_BUF {
            self.write_out(earlier)?;
        }
        Ok(())
    }

    fn write_out(&mut self, len: usize) -> Result<()> {
        let stdout = io::stdout();
        let due = self.pending.drain(..len);
        let mut rest = due.as_slice();
        while !rest.is_empty() {
            match rustix::io::write(&stdout, rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::PIPE | Errno::CONNRESET) => break,
                Err(Errno::INTR) => {}
                // Another process that shares the descriptor may have made it non-blocking.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None),
                Err(errno) => return Err(unwritable(errno.into())),
            }
        }
        Ok(())
    }
}

fn unwritable(error: io::Error) -> Failure {
    Failure::cannot_tell(format!("cannot write to standard output: {error}"))
}

struct Painted<T>(Style, T);

impl<T: Display> Display for Painted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.fmt(f)?;
        write!(f, "{:#}", self.0)
    }
}
