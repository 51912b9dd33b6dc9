//! Exit statuses, and the errors, warnings and notes on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::AnsiColor;
use sa_core::id::Escaped;

/// The exit statuses, on which scripts rely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// The answer is no.
    No = 1,
    /// Bad usage or a bad input file.
    BadInput = 2,
    CannotTell = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// What went wrong, what to do about it, and the exit status.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// Lines that follow the message.
    pub list: Vec<String>,
    pub hint: Option<String>,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    /// From an error of one of our libraries. `is_usage` is whether the user's input caused it.
    pub fn of_library(error: impl Display, is_usage: bool, hint: Option<String>) -> Self {
        let exit = match is_usage {
            true => Exit::BadInput,
            false => Exit::CannotTell,
        };
        Self {
            hint,
            ..Self::new(exit, error)
        }
    }

    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self {
            exit,
            message: message.to_string(),
            list: Vec::new(),
            hint: None,
        }
    }

    /// For a message of several lines. Everywhere else a line break is escaped.
    pub fn listing(exit: Exit, text: &str) -> Self {
        let mut lines = text.lines();
        let failure = Self::new(exit, lines.next().unwrap_or_default());
        Self {
            list: lines.map(String::from).collect(),
            ..failure
        }
    }

    pub fn bad_input(message: impl Display) -> Self {
        Self::new(Exit::BadInput, message).shortened()
    }

    /// Leaves out the middle of a message that quotes a very long input.
    fn shortened(mut self) -> Self {
        const START: usize = 100;
        const END: usize = 700;
        if self.message.len() > 2 * END {
            let boundary = |from| (from..).find(|&at| self.message.is_char_boundary(at));
            if let (Some(start), Some(end)) = (boundary(START), boundary(self.message.len() - END))
            {
                self.message = [&self.message[..start], "...", &self.message[end..]].concat();
            }
        }
        self
    }

    pub fn cannot_tell(message: impl Display) -> Self {
        Self::new(Exit::CannotTell, message)
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Prefixes the message with a location in the input.
    pub fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    pub fn at_line(self, file: &str, number: u64) -> Self {
        self.at(format_args!("{file}, line {number}"))
    }

    /// Prints it as an error, and gives its status.
    pub fn report(&self) -> Exit {
        self.print("error", AnsiColor::Red);
        self.exit
    }

    /// Prints it as a warning, after which the command continues.
    pub fn warn(&self) {
        self.print("warning", AnsiColor::Yellow);
    }

    fn print(&self, label: &str, colour: AnsiColor) {
        let mut text = labelled(label, colour, &self.message);
        text.extend(self.list.iter().map(|item| line(item)));
        text.extend(
            self.hint
                .iter()
                .map(|hint| labelled("hint", AnsiColor::Cyan, hint)),
        );
        write_stderr(&text);
    }
}

/// Prints a note on standard error.
pub fn note(message: impl Display) {
    write_stderr(&labelled("note", AnsiColor::Cyan, &message.to_string()));
}

fn labelled(label: &str, colour: AnsiColor, text: &str) -> String {
    let style = colour.on_default().bold();
    format!("{style}{label}:{style:#} {}", line(text))
}

/// Messages quote arguments, files and the fabric, so all of them are escaped here.
fn line(text: &str) -> String {
    format!("{}\n", Escaped(text.as_bytes()))
}

fn write_stderr(text: &str) {
    // A failure to write to standard error cannot be reported.
    let _: io::Result<()> = anstream::stderr().write_all(text.as_bytes());
}
