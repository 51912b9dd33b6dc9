//! Where an agent listens.

use std::net::{Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use dpu_firmware::DEFAULT_PORT;

/// A DPU agent's `HOST:PORT`, or `HOST` for the usual port. An IPv6 address before a port is
/// written in brackets. A name is looked up anew for each connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DpuAddress {
    host: String,
    port: u16,
}

/// Some text is no [`DpuAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an agent's address is HOST:PORT, such as 192.168.100.2:{DEFAULT_PORT}")]
#[non_exhaustive]
pub struct DpuAddressError;

impl DpuAddress {
    /// Tries each of the host's addresses for at most `timeout`.
    pub(super) fn connect(&self, timeout: Duration) -> io::Result<TcpStream> {
        let mut result = Err(io::Error::other("its name has no address"));
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        result
    }
}

impl FromStr for DpuAddress {
    type Err = DpuAddressError;

    fn from_str(text: &str) -> Result<Self, DpuAddressError> {
        let is_ipv6 = |host: &str| {
            host.split('%')
                .next()
                .is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(text) && !text.ends_with(']') => {
                (host, port.parse().or(Err(DpuAddressError))?)
            }
            _ => (text, DEFAULT_PORT),
        };
        let bracketed = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let host = bracketed.unwrap_or(host);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let is_allowed = |c: char| is_plain(c) || (":%".contains(c) && is_ipv6(host));
        let is_valid = port != 0 && !host.is_empty() && host.chars().all(is_allowed);
        let host = host.into();
        is_valid
            .then_some(Self { host, port })
            .ok_or(DpuAddressError)
    }
}

impl From<SocketAddr> for DpuAddress {
    fn from(address: SocketAddr) -> Self {
        let host = match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        let port = address.port();
        Self { host, port }
    }
}

impl fmt::Display for DpuAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_may_be_left_out() {
        for (text, address) in [
            ("192.168.100.2:9", "192.168.100.2:9"),
            ("node1-dpu", "node1-dpu:7465"),
            ("[fe80::1%tmfifo_net0]:9", "[fe80::1%tmfifo_net0]:9"),
            ("[::1]", "[::1]:7465"),
            ("::1", "[::1]:7465"),
        ] {
            assert_eq!(text.parse::<DpuAddress>().unwrap().to_string(), address);
        }
    }

    #[test]
    fn what_cannot_be_dialled_is_refused() {
        for text in [
            "",
            ":9",
            "dpu:",
            "dpu:0",
            "dpu:70000",
            "a:b:9",
            "//dpu:9",
            "d\x1bu:9",
        ] {
            assert_eq!(text.parse::<DpuAddress>(), Err(DpuAddressError), "{text}");
        }
    }
}
