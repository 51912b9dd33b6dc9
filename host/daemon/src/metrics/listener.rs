//! Listening on an address that this host may not have yet.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::logger::Logger;

const BACKLOG: i32 = 128;

/// If no interface has the address, the kernel accepts connections as soon as one gets it.
pub(super) fn listen(address: SocketAddr, logger: &Logger) -> io::Result<TcpListener> {
    match TcpListener::bind(address) {
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {}
        bound => return bound,
    }
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Linux applies this option to IPv6 too.
    sockopt::set_ip_freebind(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    logger.warn(
        format_args!("this host does not have the address {}", address.ip()),
        "the metrics are served as soon as it does",
    );
    Ok(socket.into())
}
