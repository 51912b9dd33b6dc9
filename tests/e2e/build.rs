//! These tests mostly wait for timers, so many more run side by side than there are cores.
//!
//! Cargo gives this variable to this package's tests alone. `--test-threads` overrides it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=RUST_TEST_THREADS=12");
}
