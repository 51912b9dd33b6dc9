//! A minimal NATS client. It shares no code with ibwatch, so it sees what any other client would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ibwatch_lab::{TIMEOUT, Value};
use serde_json::json;

use super::Server;

/// A connection to a [`Server`] that asks for no credentials.
#[derive(Debug)]
pub struct Client(BufReader<TcpStream>);

impl Client {
    /// Connects.
    pub fn connect(server: &Server) -> Self {
        let stream = TcpStream::connect((server.host, server.port)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut client = Self(BufReader::new(stream));
        client.write(b"CONNECT {\"verbose\":false}\r\nSUB reply 1\r\n");
        client
    }

    /// Publishes a message, and gives JetStream's answer.
    pub fn request(&mut self, subject: &str, body: &[u8]) -> Value {
        self.publish(subject, body);
        self.next().1
    }

    /// Like [`request`](Self::request), but gives up after two seconds.
    pub(super) fn try_request(mut self, subject: &str, body: &[u8]) -> Option<Value> {
        self.publish(subject, body);
        let timeout = Some(Duration::from_secs(2));
        self.0.get_ref().set_read_timeout(timeout).unwrap();
        Some(self.try_next()?.1)
    }

    /// The subject and body of every message that the stream of `subnet` holds now.
    pub fn stored(&mut self, subnet: &str) -> Vec<(String, Value)> {
        let stream = format!("ibwatch-{subnet}");
        // An earlier client's consumer lingers, and would deliver to a subject that it shared.
        let inbox = format!("all{}", self.0.get_ref().local_addr().unwrap().port());
        let consumer = json!({"stream_name": stream, "config": {"deliver_subject": inbox, "ack_policy": "none"}});
        let subject = format!("$JS.API.CONSUMER.CREATE.{stream}");
        let made = self.request(&subject, consumer.to_string().as_bytes());
        let count = made["num_pending"].as_u64();
        self.write(format!("SUB {inbox} 2\r\n").as_bytes());
        (0..count.unwrap_or_else(|| panic!("{made}")))
            .map(|_| self.next())
            .collect()
    }

    fn publish(&mut self, subject: &str, body: &[u8]) {
        let head = format!("PUB {subject} reply {}\r\n", body.len());
        self.write(&[head.as_bytes(), body, b"\r\n"].concat());
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    fn next(&mut self) -> (String, Value) {
        self.try_next().expect("the server sends no message")
    }

    fn try_next(&mut self) -> Option<(String, Value)> {
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).ok()?;
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["MSG", subject, .., size] => {
                    let mut body = vec![0; size.parse::<usize>().unwrap() + "\r\n".len()];
                    self.0.read_exact(&mut body).ok()?;
                    return Some((subject.into(), serde_json::from_slice(&body).unwrap()));
                }
                ["PING"] => self.write(b"PONG\r\n"),
                ["INFO", ..] => {}
                _ => panic!("the server says {line:?}"),
            }
        }
    }
}
