//! How a command ends, and how it complains.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use sa_core::id::Escaped;

/// The exit statuses, on which scripts rely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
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

/// What went wrong, what to do about it, and the exit status that it earns.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Display) -> Self {
        Self {
            exit,
            message: message.to_string(),
            hint: None,
        }
    }

    pub(crate) fn bad_input(message: impl Display) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub(crate) fn cannot_tell(message: impl Display) -> Self {
        Self::new(Exit::CannotTell, message)
    }

    pub(crate) fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Names the place in the input.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    pub(crate) fn at_line(self, file: &str, number: u64) -> Self {
        self.at(format_args!("{file}, line {number}"))
    }

    /// Prints it as an error, and gives its status.
    pub(crate) fn report(&self) -> Exit {
        diagnose("error", AnsiColor::Red, &self.message, self.hint.as_deref());
        self.exit
    }

    /// Prints it as something that the command outlives.
    pub(crate) fn warn(&self) {
        diagnose(
            "warning",
            AnsiColor::Yellow,
            &self.message,
            self.hint.as_deref(),
        );
    }
}

/// Tells the user something on standard error.
pub(crate) fn note(message: impl Display) {
    diagnose("note", AnsiColor::Cyan, &message.to_string(), None);
}

fn diagnose(label: &str, colour: AnsiColor, message: &str, hint: Option<&str>) {
    // Messages quote arguments, files and the fabric, so all of it is escaped here.
    let line = |label, colour: AnsiColor, text: &str| {
        let style = Style::new().bold().fg_color(Some(colour.into()));
        format!("{style}{label}:{style:#} {}\n", Escaped(text.as_bytes()))
    };
    let mut text = line(label, colour, message);
    text.extend(hint.map(|hint| line("hint", AnsiColor::Cyan, hint)));
    // There is nowhere left to say that standard error has failed.
    let _: io::Result<()> = anstream::stderr().write_all(text.as_bytes());
}
