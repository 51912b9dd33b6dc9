//! An address to listen on, whose host name may not resolve yet.

use std::net::SocketAddr;
use std::str::FromStr;

use ibwatch_lite::args::listen_address;

/// `HOST:PORT`, well formed but not yet resolved.
#[derive(Clone, Debug)]
pub(crate) struct ListenAddress(String);

impl ListenAddress {
    pub(crate) fn resolve(&self) -> Result<SocketAddr, String> {
        listen_address(&self.0).map_err(|_| format!("the name in '{}' does not resolve", self.0))
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !is_name_and_port(text) {
            listen_address(text)?;
        }
        Ok(Self(text.into()))
    }
}

fn is_name_and_port(text: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(is_allowed)
    };
    text.split_once(':').is_some_and(|(host, port)| {
        // Digits and dots alone are an address, if a mistyped one.
        host.contains(char::is_alphabetic)
            && host
                .strip_suffix('.')
                .unwrap_or(host)
                .split('.')
                .all(is_label)
            && port.parse::<u16>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_be_a_host_name_is_waited_for() {
        for text in ["admin1:9765", "admin1-ib.cluster.:0"] {
            assert!(is_name_and_port(text), "{text}");
        }
        for text in [
            "admin1",
            "admin1:70000",
            "10.0.0.256:1",
            "a b:1",
            "a..b:1",
            "http://a:1",
        ] {
            assert!(!is_name_and_port(text), "{text}");
        }
    }
}
