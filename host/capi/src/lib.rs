//! `libibwatch`: the C interface of [`ibwatch_client`].
//!
//! The comments on public items become `include/ibwatch.h`, so they are written for C.

#![allow(unsafe_code, reason = "every function takes pointers from C")]
#![allow(non_camel_case_types, reason = "types have the names that C sees")]
#![allow(
    clippy::missing_safety_doc,
    reason = "all have the same contract: a pointer is NULL, or valid for what the header says"
)]

mod arguments;
pub mod error;
pub mod event;
pub mod gid;
pub mod kind;
pub mod open;
pub mod query;
pub mod register;
pub mod simulate;
