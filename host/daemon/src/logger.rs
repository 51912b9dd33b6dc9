//! Messages for the operator.

use std::fmt::{self, Display};
use std::sync::Arc;

/// A message for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogMessage {
    /// Information about normal operation.
    Note(String),
    /// Something is wrong, and the daemon keeps running.
    Warning {
        /// What is wrong.
        message: String,
        /// What to do about it.
        remedy: String,
    },
}

/// Passes messages to the caller's function, which may block.
#[derive(Clone)]
pub(crate) struct Logger(Arc<dyn Fn(LogMessage) + Send + Sync>);

impl Logger {
    pub(crate) fn new(log: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        Self(Arc::new(log))
    }

    pub(crate) fn note(&self, message: impl Display) {
        self.0(LogMessage::Note(message.to_string()));
    }

    pub(crate) fn warn(&self, message: impl Display, remedy: impl Display) {
        self.0(LogMessage::Warning {
            message: message.to_string(),
            remedy: remedy.to_string(),
        });
    }
}

impl fmt::Debug for Logger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Logger")
    }
}
