//! Real OpenSM on a simulated fabric, for end-to-end tests.
//!
//! ```no_run
//! use ibwatch_lab::{Lab, Process, Topology, artifacts};
//!
//! let lab = Lab::start(Topology::small());
//! let mut watch = Process::spawn(lab.command("host1", artifacts::ibwatch()).args(["watch", "--json"]));
//! watch.expect_event("subscribed");
//!
//! lab.unlink("host5");
//! assert_eq!(watch.expect_event("port_down")["guid"], lab.guid_text("host5"));
//!
//! assert!(watch.terminate().success());
//! assert_eq!(lab.subscriptions("host1"), []);
//! ```
//!
//! A [`Lab`] is a fabric with its subnet managers. A [`Machine`] is the RDMA hardware that a
//! program sees through the libibverbs stand-in; its ports lead to a lab, or to the test itself
//! through a [`SocketWire`]. A [`Client`] speaks to the SA directly, and a [`Process`] reads a
//! program's output.
//!
//! This is test code: whatever goes wrong panics, with the evidence. Labs share nothing, so any
//! number can run at once, and all that they start ends with them or with the test process.

pub mod artifacts;
mod client;
mod inject;
mod lab;
mod losses;
mod machine;
mod packages;
mod process;
mod rates;
mod run;
mod simulator;
mod sm;
mod socket_wire;
mod sysfs;
mod tools;
mod topology;

use std::thread;
use std::time::{Duration, Instant};

pub use ibwatch_lab_wire::config::{Config, Device, Loss, Port, PortState, Wire, event};
pub use ibwatch_lab_wire::counters::Counts;
pub use ibwatch_lab_wire::datagram::{Datagram, Grh};
pub use ibwatch_lab_wire::ibsim::uninterrupted;
pub use ibwatch_lab_wire::mad;
pub use ibwatch_lab_wire::quirks::{OverQuota, Quirks};
pub use rustix::process::Signal;
pub use serde_json::Value;

pub use crate::client::{Client, Notice, Subscription};
pub use crate::inject::Pace;
pub use crate::lab::{Lab, Options};
pub use crate::machine::Machine;
pub use crate::packages::{Unpacked, unpack};
pub use crate::process::Process;
pub use crate::rates::PortId;
pub use crate::run::succeed;
pub use crate::socket_wire::SocketWire;
pub use crate::topology::{Cable, Node, Topology};

/// How long the lab waits for anything. It is long, since only a failing test waits it out.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Waits until `condition` holds. After [`TIMEOUT`] it panics, naming the condition with `what`.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(
        poll_until(TIMEOUT, condition),
        "timed out after {TIMEOUT:?} waiting until {what}"
    );
}

/// Waits at most `timeout` until `condition` holds, and returns whether it did.
#[must_use]
pub fn poll_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

/// A private folder, short enough for the paths of Unix sockets.
fn scratch_folder() -> tempfile::TempDir {
    tempfile::Builder::new()
        .prefix("ibwatch-lab-")
        .tempdir_in("/tmp")
        .expect("cannot make a folder in /tmp")
}
