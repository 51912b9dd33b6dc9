//! A client of the socket that shares no code with the product.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use ibwatch_lab::{TIMEOUT, Value};

/// A connection, in lines of JSON.
#[derive(Debug)]
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub(crate) fn connect(path: &Path) -> Self {
        Self::new(UnixStream::connect(path).expect("cannot connect to the daemon"))
    }

    /// Either end of a connection.
    pub fn new(stream: UnixStream) -> Self {
        stream
            .set_read_timeout(Some(TIMEOUT))
            .expect("the timeout is valid");
        Self(BufReader::with_capacity(64 << 10, stream))
    }

    /// Sends text and a line ending. The other end may close the connection before it has read it all.
    pub fn send(&mut self, text: impl std::fmt::Display) {
        let _ = self.0.get_ref().write_all(format!("{text}\n").as_bytes());
    }

    /// The next whole line, or `None` at the end.
    pub fn text(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                panic!("timed out waiting for a line from the daemon")
            }
            _ => line.pop().is_some_and(|end| end == '\n').then_some(line),
        }
    }

    /// The next line as JSON, or `None` at the end.
    pub fn read(&mut self) -> Option<Value> {
        self.text()
            .map(|line| serde_json::from_str(&line).expect("a line is JSON"))
    }

    /// Every line up to and including the first whose `reply` or `event` is `name`.
    #[track_caller]
    pub fn read_until(&mut self, name: &str) -> Vec<Value> {
        let (mut lines, start) = (Vec::new(), std::time::Instant::now());
        while let Some(line) = self.read() {
            // A daemon that has nothing to say still sends `alive`.
            let is_late = line["reply"] == "alive" && start.elapsed() > TIMEOUT;
            assert!(!is_late, "no `{name}` came");
            let is_last = line["reply"] == name || line["event"] == name;
            lines.push(line);
            if is_last {
                return lines;
            }
        }
        panic!(
            "the connection ended before `{name}`, after {:?}",
            lines.last()
        );
    }

    /// The next line whose `reply` or `event` is `name`.
    #[track_caller]
    pub fn expect(&mut self, name: &str) -> Value {
        self.read_until(name)
            .pop()
            .expect("the matching line is included")
    }

    /// Asks for the stream, and reads past the state.
    #[must_use]
    pub fn live(mut self) -> Self {
        self.send(r#"{"v":1,"request":"watch"}"#);
        while !self
            .text()
            .expect("the stream has ended")
            .starts_with(r#"{"reply":"live""#)
        {}
        self
    }
}
