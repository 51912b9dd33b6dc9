//! `ibwatch._native`. The package's interface is written in Python, in `python/ibwatch`.
//!
//! No thread of this module calls Python. Python waits for events on the watcher's descriptor,
//! and gets them as JSON.

mod error;
mod process;
mod sim;
mod source;
mod status;
mod watcher;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{sim::Fabric, status::status, watcher::Watcher};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
