//! Real libibverbs and a real kernel, with a small SA of our own behind the kernel's MAD layer.

mod device;
mod executable;
mod link;
mod sa;
mod systemd;
#[allow(unsafe_code)]
mod umad;
