//! A minimal NATS client. It shares no code with ibwatch, so it sees what any other client would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use ibwatch_lab::{TIMEOUT, Value, eventually};
use serde_json::json;

use super::Server;

/// A connection to a [`Server`] that asks for no credentials.
#[derive(Debug)]
pub struct Client(BufReader<TcpStream>);

impl Client {
    /// Connects.
    pub fn connect(server: &Server) -> Self {
        Self::connect_to((server.host, server.port).into())
    }

    fn connect_to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut client = Self(BufReader::new(stream));
        client.write(b"CONNECT {\"verbose\":false}\r\nSUB reply 1\r\n");
        client
    }

    /// Publishes a message, and gives JetStream's answer.
    pub fn request(&mut self, subject: &str, body: &[u8]) -> Value {
        self.publish(subject, body);
        self.try_next().expect("the server does not answer").1
    }

    /// Like [`request`](Self::request), but from now on it waits only two seconds for a message.
    pub(super) fn try_request(&mut self, subject: &str, body: &[u8]) -> Option<Value> {
        self.publish(subject, body);
        let timeout = Some(Duration::from_secs(2));
        self.0.get_ref().set_read_timeout(timeout).unwrap();
        Some(self.try_next()?.1)
    }

    /// The subject and body of every message that the stream of `subnet` holds now.
    pub fn stored(&mut self, subnet: &str) -> Vec<(String, Value)> {
        let (address, mut stored) = (self.0.get_ref().peer_addr().unwrap(), None);
        // A NATS cluster refuses or ignores the request while it has no leader.
        eventually("the stream is delivered", || {
            stored = Self::connect_to(address).try_stored(subnet);
            stored.is_some()
        });
        stored.expect("it was delivered")
    }

    fn try_stored(mut self, subnet: &str) -> Option<Vec<(String, Value)>> {
        let stream = format!("ibwatch-{subnet}");
        // An earlier client's consumer lingers, and would deliver to a subject that it shared.
        let inbox = format!("all{}", self.0.get_ref().local_addr().unwrap().port());
        let consumer = json!({"stream_name": stream, "config": {"deliver_subject": inbox, "ack_policy": "none"}});
        let subject = format!("$JS.API.CONSUMER.CREATE.{stream}");
        let made = self.try_request(&subject, consumer.to_string().as_bytes())?;
        let count = made["num_pending"].as_u64()?;
        self.write(format!("SUB {inbox} 2\r\n").as_bytes());
        (0..count).map(|_| self.try_next()).collect()
    }

    fn publish(&mut self, subject: &str, body: &[u8]) {
        let head = format!("PUB {subject} reply {}\r\n", body.len());
        self.write(&[head.as_bytes(), body, b"\r\n"].concat());
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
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
