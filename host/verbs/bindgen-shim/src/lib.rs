//! A current bindgen under the version number that rdma-sys 0.3 asks for.
//!
//! bindgen 0.59 panics on the names that libclang 16 and later give to anonymous unions. The
//! workspace's `[patch.crates-io]` puts this crate in its place, so that rdma-sys builds as
//! published with old and new libclang alike.

pub use current::*;
