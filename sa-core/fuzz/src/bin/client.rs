//! The libFuzzer program for [`client`].

#![no_main]

use sa_core_fuzz::{client, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(client::seeds), |input: &[u8]| client::run(input));
